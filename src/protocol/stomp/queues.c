/* The queues that frames declare, and how their headers shape them. */
#include "base/base64.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "protocol/stomp/connection.h"

#include <openssl/evp.h>

enum { DECLARED_MAX = 10000 };

struct bytes stomp_exchange_of(const struct stomp *stomp, const struct destination *destination) {
    return destination->kind == DESTINATION_TOPIC ? bytes_of(stomp->settings->topic_exchange)
                                                  : destination->exchange;
}

bool stomp_asks_for_durable(const struct stomp_frame *frame) {
    return stomp_flag(frame, "durable", false) || stomp_flag(frame, "persistent", false);
}

static bool put_arguments(struct stomp_call *call, struct buffer *out) {
    static const char *const texts[] = {"x-dead-letter-exchange", "x-dead-letter-routing-key",
                                        "x-max-age", "x-ordering-header", "x-queue-type"};
    static const char *const numbers[] = {"x-deduplication-max-ids",
                                          "x-deduplication-window",
                                          "x-expires",
                                          "x-max-length",
                                          "x-max-length-bytes",
                                          "x-max-priority",
                                          "x-message-ttl",
                                          "x-stream-max-segment-size-bytes",
                                          "x-stream-filter-size-bytes"};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        struct bytes value = stomp_header(call->frame, texts[i]);
        if (value.data != NULL)
            table_put_string(out, texts[i], stomp_trim(value));
    }
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        uint64_t number = UINT64_MAX;
        if (!stomp_read_number(call, numbers[i], INT64_MAX, &number))
            return false;
        if (number != UINT64_MAX)
            table_put_i64(out, numbers[i], (int64_t)number);
    }
    return true;
}

/* RabbitMQ's defaults. On a SEND, `persistent` describes only the message. */
static void shape(struct queue_declaration *queue, const struct stomp_frame *frame,
                  enum destination_kind kind) {
    bool is_named = kind == DESTINATION_QUEUE;
    bool is_persistent =
        bytes_is(frame->command, "SEND") ? is_named : stomp_flag(frame, "persistent", is_named);
    queue->durable = stomp_flag(frame, "durable", is_persistent);
    queue->auto_delete = stomp_flag(frame, "auto-delete", !is_named || !queue->durable);
    queue->exclusive =
        stomp_flag(frame, "exclusive", kind == DESTINATION_EXCHANGE || !queue->durable);
    enum queue_type type;
    if (queue_type_parse(stomp_trim(stomp_header(frame, "x-queue-type")), &type) &&
        queue_type_traits[type].is_replicated) {
        queue->durable = true;
        queue->exclusive = false;
    }
}

static enum stomp_outcome start_declaring(struct stomp *stomp, enum stomp_step step,
                                          struct queue_declaration queue) {
    struct client *client = &stomp->client;
    struct topology_caller caller = stomp_caller(stomp);
    queue.skip_counts = true;
    client->has_exclusive_queues |= queue.exclusive;
    pace_add(&client->server->facts.queues_declared, stomp_loop(stomp)->now_ms, 1);
    return stomp_await(stomp, step, topology_declare_queue(&caller, &queue));
}

static enum stomp_outcome declare(struct stomp_call *call, enum stomp_step step,
                                  enum destination_kind kind, struct bytes name) {
    struct buffer arguments = {0};
    enum stomp_outcome outcome = STOMP_REFUSED;
    if (put_arguments(call, &arguments)) {
        struct queue_declaration queue = {.name = name, .arguments = buffer_bytes(&arguments)};
        shape(&queue, call->frame, kind);
        outcome = start_declaring(call->stomp, step, queue);
    }
    buffer_free(&arguments);
    return outcome;
}

/* Named queues */

static void forget_oldest(struct name_map *declared) {
    struct name_node *node = name_map_first(declared);
    name_map_remove(declared, node);
    bytes_free(&node->name);
    free(node);
}

void stomp_forget_declared(struct stomp *stomp) {
    while (stomp->declared.count > 0)
        forget_oldest(&stomp->declared);
    name_map_free(&stomp->declared);
}

/* Only a connection's first frame for a queue declares it, so the later ones need not repeat its
 * headers. One that has been deleted since is declared again, or messages would be dropped. */
enum stomp_outcome stomp_declare_named(struct stomp_call *call, struct bytes name) {
    struct stomp *stomp = call->stomp;
    bool is_known = name_map_find(&stomp->declared, name) != NULL;
    if (is_known && vhost_find_queue(stomp->client.vhost, name) != NULL)
        return STOMP_DONE;
    if (memchr(name.data, '\n', name.len) != NULL || memchr(name.data, '\r', name.len) != NULL)
        return stomp_refuse(call, "Invalid destination", "A queue's name cannot hold a line break");
    if (!stomp_has_made(stomp, STEP_DECLARE))
        return declare(call, STEP_DECLARE, DESTINATION_QUEUE, name);
    if (is_known)
        return STOMP_DONE;
    if (stomp->declared.count == DECLARED_MAX)
        forget_oldest(&stomp->declared);
    struct name_node *node = memory_alloc(sizeof *node);
    *node = (struct name_node){.name = bytes_copy(name)};
    name_map_insert(&stomp->declared, node);
    return STOMP_DONE;
}

/* The queues of subscriptions */

void stomp_put_name(struct buffer *out, const char *prefix, const uint8_t bytes[16]) {
    write_bytes(out, bytes_of(prefix));
    size_t start = out->len;
    base64_encode(out, (struct bytes){bytes, 16});
    out->len = start + RANDOM_NAME_BYTES;
    for (uint8_t *c = out->data + start; c < out->data + out->len; c++)
        *c = *c == '+' ? '-' : *c == '/' ? '_' : *c;
}

static void put_erlang_string(struct buffer *out, struct bytes text) {
    enum { NIL_EXT = 106, STRING_EXT = 107 };
    write_u8(out, text.len == 0 ? NIL_EXT : STRING_EXT);
    if (text.len > 0)
        write_u16(out, (uint16_t)text.len);
    write_bytes(out, text);
}

/* The MD5 of the pair in Erlang's external format. That gives RabbitMQ's name, so a subscriber
 * finds the queue that was imported from there. */
static void digest_subscription(struct bytes key, struct bytes id, uint8_t digest[16]) {
    struct buffer term = {0};
    write_bytes(&term, BYTES("\x83\x68\x02"));
    put_erlang_string(&term, key);
    put_erlang_string(&term, id);
    EVP_Digest(term.data, term.len, digest, NULL, EVP_md5(), NULL);
    buffer_free(&term);
}

enum stomp_outcome stomp_declare_own(struct stomp_call *call,
                                     const struct destination *destination) {
    struct stomp *stomp = call->stomp;
    if (stomp_has_made(stomp, STEP_DECLARE_OWN))
        return STOMP_DONE;
    if (destination->kind == DESTINATION_TEMP_QUEUE)
        return start_declaring(stomp, STEP_DECLARE_OWN,
                               (struct queue_declaration){.exclusive = true, .auto_delete = true});
    struct bytes chosen = stomp_header(call->frame, "x-queue-name");
    if (chosen.len > UINT8_MAX)
        return stomp_refuse(call, "Invalid header", "'x-queue-name' is longer than 255 bytes");
    if (chosen.len > 0)
        return declare(call, STEP_DECLARE_OWN, destination->kind, chosen);
    uint8_t bytes[16] = {0};
    if (stomp_asks_for_durable(call->frame))
        digest_subscription(destination->key, stomp_header(call->frame, "id"), bytes);
    else
        os_random(stomp->client.server->os, bytes, sizeof bytes);
    struct buffer name = {0};
    stomp_put_name(&name, "stomp-subscription-", bytes);
    enum stomp_outcome outcome =
        declare(call, STEP_DECLARE_OWN, destination->kind, buffer_bytes(&name));
    buffer_free(&name);
    return outcome;
}
