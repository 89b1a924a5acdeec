/* SUBSCRIBE and UNSUBSCRIBE, and the consumers of temporary destinations. */
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "protocol/stomp/connection.h"

#define TEMP_QUEUE_PREFIX "/temp-queue/"

/* Consumer tags are RabbitMQ's, and have at most 255 bytes. */
struct tag {
    uint8_t text[UINT8_MAX];
    size_t len;
};

static struct bytes tag_bytes(const struct tag *tag) {
    return (struct bytes){tag->text, tag->len};
}

static bool make_tag(struct stomp_call *call, struct bytes prefix, struct bytes name,
                     struct tag *tag) {
    tag->len = prefix.len + name.len;
    if (tag->len > sizeof tag->text || (name.len > 0 && memchr(name.data, 0, name.len) != NULL)) {
        stomp_refuse(call, "Invalid id",
                     "'%.*s' names a subscription, so it may have no NUL and "
                     "at most %zu bytes",
                     BYTES_ARG(name), sizeof tag->text - prefix.len);
        return false;
    }
    bytes_put(bytes_put(tag->text, prefix), name);
    return true;
}

static bool read_tag(struct stomp_call *call, struct tag *tag) {
    struct bytes id = stomp_header(call->frame, "id");
    struct bytes destination = stomp_header(call->frame, "destination");
    if (id.data == NULL && stomp_asks_for_durable(call->frame))
        stomp_refuse(call, "Missing Header", "Header 'id' is required for durable subscriptions");
    else if (id.data != NULL && bytes_starts_with(id, BYTES(TEMP_QUEUE_PREFIX)))
        stomp_refuse(call, "Invalid id", "%.*s 'id' may not start with " TEMP_QUEUE_PREFIX,
                     BYTES_ARG(call->frame->command));
    else if (id.data == NULL && destination.data == NULL)
        stomp_refuse(call, "Missing destination or id",
                     "UNSUBSCRIBE must include a 'destination' or 'id' header");
    else
        return id.data != NULL ? make_tag(call, BYTES("T_"), id, tag)
                               : make_tag(call, BYTES("Q_"), destination, tag);
    return false;
}

static struct bytes name_in(struct bytes tag) {
    return bytes_skip(tag, strlen("T_"));
}

static const char *kind_of(struct bytes tag) {
    return tag.data[0] == 'T' ? "id" : "destination";
}

/* The table of subscriptions */

struct stomp_subscription *stomp_find_subscription(const struct stomp *stomp, struct bytes tag) {
    struct name_node *node = name_map_find(&stomp->subscriptions, tag);
    return node == NULL ? NULL : container_of(node, struct stomp_subscription, named);
}

static struct stomp_subscription *find_running(const struct stomp *stomp, const struct tag *tag) {
    struct stomp_subscription *subscription = stomp_find_subscription(stomp, tag_bytes(tag));
    return subscription != NULL && !subscription->has_ended ? subscription : NULL;
}

static void forget(struct stomp *stomp, struct stomp_subscription *subscription) {
    name_map_remove(&stomp->subscriptions, &subscription->named);
    bytes_free(&subscription->named.name);
    bytes_free(&subscription->queue);
    ring_free(&subscription->unacked);
    free(subscription);
}

void stomp_end_subscription(struct stomp *stomp, struct stomp_subscription *subscription) {
    subscription->has_ended = true;
    if (subscription->unacked.count == 0)
        forget(stomp, subscription);
}

void stomp_free_subscriptions(struct stomp *stomp) {
    for (struct name_node *node; (node = name_map_first(&stomp->subscriptions)) != NULL;)
        forget(stomp, container_of(node, struct stomp_subscription, named));
    name_map_free(&stomp->subscriptions);
}

static bool has_room(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    uint64_t most = stomp->client.server->options.consumer_max_per_channel;
    if (most > STOMP_MAX_SUBSCRIPTIONS)
        most = STOMP_MAX_SUBSCRIPTIONS;
    return stomp->subscriptions.count < most ||
           error_set(&call->error, REPLY_NOT_ALLOWED,
                     "reached maximum (%ju) of subscriptions per connection", (uintmax_t)most);
}

/* Subscribing */

struct wish {
    struct tag tag;
    enum ack_mode mode;
    uint64_t prefetch;
    struct buffer arguments;
    bool is_topic;
};

static enum stomp_outcome consume(struct stomp_call *call, struct bytes name,
                                  const struct wish *wish) {
    struct stomp *stomp = call->stomp;
    struct peers *peers = stomp->client.server->peers;
    struct queue_owner asker = {peers_self(peers), peers_incarnation(peers), stomp->client.id};
    struct queue_def *queue = NULL;
    if (!bytes_is(name, DIRECT_REPLY_QUEUE)) {
        queue =
            access_readable_queue(&stomp->access, stomp->client.vhost, name, asker, &call->error);
        if (queue == NULL)
            return STOMP_REFUSED;
    }
    struct consume request = {.tag = tag_bytes(&wish->tag),
                              .no_ack = wish->mode == ACK_AUTO,
                              .prefetch = (uint32_t)wish->prefetch,
                              .arguments = buffer_bytes(&wish->arguments)};
    if (!session_consume(stomp->session, queue, &request, &call->error))
        return STOMP_REFUSED;
    /* What an ended one of that name still holds can then be acknowledged only one by one. */
    struct stomp_subscription *subscription = stomp_find_subscription(stomp, request.tag);
    if (subscription != NULL)
        forget(stomp, subscription);
    subscription = memory_alloc(sizeof *subscription);
    *subscription = (struct stomp_subscription){.named.name = bytes_copy(request.tag),
                                                .queue = bytes_copy(name),
                                                .mode = wish->mode,
                                                .is_topic = wish->is_topic};
    name_map_insert(&stomp->subscriptions, &subscription->named);
    return stomp_await(stomp, STEP_CONSUME, NULL);
}

enum stomp_outcome stomp_open_temp_queue(struct stomp_call *call,
                                         const struct destination *destination,
                                         struct bytes *queue) {
    struct stomp *stomp = call->stomp;
    struct wish wish = {0};
    if (!make_tag(call, BYTES("T_" TEMP_QUEUE_PREFIX), destination->key, &wish.tag))
        return STOMP_REFUSED;
    const struct stomp_subscription *subscription = find_running(stomp, &wish.tag);
    if (subscription != NULL) {
        stomp->progress.is_queue_new = false;
        *queue = subscription->queue;
        return STOMP_DONE;
    }
    enum stomp_outcome outcome =
        has_room(call) ? stomp_declare_own(call, destination) : STOMP_REFUSED;
    return outcome == STOMP_DONE ? consume(call, stomp->progress.queue, &wish) : outcome;
}

static bool read_mode(struct stomp_call *call, enum ack_mode *mode) {
    static const char *const names[] = {
        [ACK_AUTO] = "auto", [ACK_CUMULATIVE] = "client", [ACK_INDIVIDUAL] = "client-individual"};
    struct bytes name = stomp_header(call->frame, "ack");
    for (*mode = 0; *mode < ARRAY_LEN(names); ++*mode)
        if (name.data == NULL || bytes_is(name, names[*mode]))
            return true;
    stomp_refuse(call, "Invalid header",
                 "'ack' must be auto, client or client-individual, not '%.*s'", BYTES_ARG(name));
    return false;
}

static bool number_after(struct bytes text, struct bytes prefix, uint64_t *number) {
    return bytes_starts_with(text, prefix) && bytes_to_u64(bytes_skip(text, prefix.len), number) &&
           *number <= INT64_MAX;
}

/* The session checks a text, and refuses what is neither a place nor an age. */
static void put_stream_arguments(const struct stomp_frame *frame, struct buffer *out) {
    struct bytes offset = stomp_header(frame, "x-stream-offset");
    uint64_t number;
    if (number_after(offset, BYTES("offset="), &number))
        table_put_i64(out, "x-stream-offset", (int64_t)number);
    else if (number_after(offset, BYTES("timestamp="), &number))
        table_put_timestamp(out, "x-stream-offset", number);
    else if (offset.data != NULL)
        table_put_string(out, "x-stream-offset", offset);

    struct bytes filters = stomp_header(frame, "x-stream-filter");
    if (filters.data != NULL) {
        size_t array = table_open(out, "x-stream-filter", FIELD_ARRAY);
        while (filters.len > 0)
            table_put_string(out, NULL, stomp_take_item(&filters));
        table_close(out, array);
    }
    if (stomp_flag(frame, "x-stream-match-unfiltered", false))
        table_put_bool(out, "x-stream-match-unfiltered", true);
}

static bool put_priority(struct stomp_call *call, struct buffer *out) {
    struct bytes text = stomp_trim(stomp_header(call->frame, "x-priority"));
    bool is_negative = bytes_starts_with(text, BYTES("-"));
    uint64_t size;
    if (text.data == NULL)
        return true;
    if (!bytes_to_u64(bytes_skip(text, is_negative), &size) || size > INT64_MAX) {
        stomp_refuse(call, "Invalid header", "'x-priority' must be a whole number, not '%.*s'",
                     BYTES_ARG(text));
        return false;
    }
    table_put_i64(out, "x-priority", is_negative ? -(int64_t)size : (int64_t)size);
    return true;
}

static enum stomp_outcome subscribe(struct stomp_call *call, const struct destination *destination,
                                    const struct wish *wish) {
    struct stomp *stomp = call->stomp;
    struct bytes exchange = stomp_exchange_of(stomp, destination);
    enum stomp_outcome outcome = STOMP_DONE;
    if (destination->kind == DESTINATION_QUEUE)
        outcome = stomp_declare_named(call, destination->key);
    else if (exchange.len > 0)
        outcome = stomp_declare_own(call, destination);
    if (outcome != STOMP_DONE)
        return outcome;
    if (exchange.len == 0)
        return consume(call, destination->key, wish);
    if (stomp_has_made(stomp, STEP_BIND))
        return consume(call, stomp->progress.queue, wish);
    struct topology_caller caller = stomp_caller(stomp);
    struct binding_declaration binding = {
        .source = exchange, .destination = stomp->progress.queue, .key = destination->key};
    return stomp_await(stomp, STEP_BIND, topology_bind(&caller, &binding));
}

enum stomp_outcome stomp_serve_subscribe(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    if (stomp_has_made(stomp, STEP_CONSUME)) {
        stomp->progress.is_queue_new = false;
        call->receipt = (struct bytes){0};
        return STOMP_DONE;
    }
    struct destination destination;
    struct wish wish = {0};
    if (!stomp_read_destination(call, &destination) || !read_tag(call, &wish.tag) ||
        !read_mode(call, &wish.mode) ||
        !stomp_read_number(call, "prefetch-count", UINT16_MAX, &wish.prefetch) || !has_room(call))
        return STOMP_REFUSED;
    if (find_running(stomp, &wish.tag) != NULL) {
        call->is_fatal = true;
        return stomp_refuse(call, "Duplicated subscription identifier",
                            "A subscription identified by '%.*s' already exists.",
                            BYTES_ARG(tag_bytes(&wish.tag)));
    }
    wish.is_topic = destination.kind == DESTINATION_TOPIC;
    put_stream_arguments(call->frame, &wish.arguments);
    enum stomp_outcome outcome =
        put_priority(call, &wish.arguments) ? subscribe(call, &destination, &wish) : STOMP_REFUSED;
    buffer_free(&wish.arguments);
    if (stomp_has_made(stomp, STEP_CONSUME) && call->receipt.data != NULL)
        stomp->progress.receipt = bytes_copy(call->receipt);
    return outcome;
}

/* Messages may follow before the frame is served again, and its receipt is to precede them. */
void stomp_consumer_answered(void *context, const struct session_answer *answer) {
    struct stomp *stomp = context;
    if (answer->error == NULL && stomp->progress.receipt.data != NULL)
        stomp_send_receipt(stomp, stomp->progress.receipt);
    stomp_step_done(stomp, answer->error);
}

/* Ending */

enum stomp_outcome stomp_serve_unsubscribe(struct stomp_call *call) {
    struct stomp *stomp = call->stomp;
    struct tag tag;
    if (!read_tag(call, &tag))
        return STOMP_REFUSED;
    struct stomp_subscription *subscription = find_running(stomp, &tag);
    if (!stomp_has_made(stomp, STEP_CANCEL)) {
        if (subscription == NULL)
            return stomp_refuse(call, "No subscription found",
                                "UNSUBSCRIBE must refer to an existing subscription.\n"
                                "Subscription to \"%s='%.*s'\" not found.\n",
                                kind_of(tag_bytes(&tag)), BYTES_ARG(name_in(tag_bytes(&tag))));
        if (subscription->is_topic && stomp_asks_for_durable(call->frame))
            stomp->progress.queue = bytes_copy(subscription->queue);
        stomp->progress.steps |= STEP_CANCEL;
        struct subscription *consumer = session_find_subscription(stomp->session, tag_bytes(&tag));
        if (consumer != NULL) {
            session_cancel(stomp->session, consumer);
            return stomp_await(stomp, STEP_CANCEL, NULL);
        }
    }
    if (subscription != NULL)
        stomp_end_subscription(stomp, subscription);
    if (stomp->progress.queue.len == 0 || stomp_has_made(stomp, STEP_DELETE))
        return STOMP_DONE;
    struct topology_caller caller = stomp_caller(stomp);
    return stomp_await(stomp, STEP_DELETE,
                       topology_delete_queue(&caller, stomp->progress.queue, false, false));
}

void stomp_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                     const struct error *why) {
    struct stomp *stomp = context;
    if (tag.len == 0) {
        stomp_fail(&stomp->client, why);
        return;
    }
    struct stomp_subscription *subscription = stomp_find_subscription(stomp, tag);
    if (subscription == NULL || subscription->has_ended ||
        session_find_subscription(stomp->session, tag) != NULL)
        return;
    struct error err;
    error_set(&err, REPLY_PLAIN,
              "The server has canceled a subscription.\nNo more messages will be delivered for "
              "\"%s='%.*s'\".\n%s",
              kind_of(tag), BYTES_ARG(name_in(tag)),
              cause == CANCEL_TIMED_OUT ? "It did not acknowledge a message in time.\n" : "");
    stomp_send_error(stomp, (struct stomp_error){"Server cancelled subscription",
                                                 &err,
                                                 {BYTES("subscription"), name_in(tag)}});
    stomp_end_subscription(stomp, subscription);
}

void stomp_recheck_consumers(struct stomp *stomp) {
    stomp->exchange = NULL;
    if (stomp->state != STOMP_RUNNING)
        return;
    struct access access = client_access(&stomp->client, &stomp->recheck);
    for (struct subscription *consumer = NULL;
         (consumer = session_next_subscription(stomp->session, consumer)) != NULL;) {
        const struct queue_def *queue = subscription_facts(consumer).queue;
        struct error err;
        if (queue != NULL &&
            !access_check(&access, ACCESS_READ, RESOURCE_QUEUE, queue->name, &err) &&
            err.code != REPLY_UNDECIDED) {
            stomp_fail(&stomp->client, &err);
            return;
        }
    }
    if (stomp->recheck.open_count == 0)
        answers_clear(&stomp->recheck);
}
