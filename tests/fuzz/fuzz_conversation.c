/* Two clients talk to a whole node on a simulated machine. The input is a script: most steps send a
 * well-formed method on a few names, so that runs reach deep states, and some send any bytes.
 * Whatever they do, the node answers in valid frames and forgets them once they have left. */
#include "base/cursor.h"
#include "base/memory.h"
#include "client/inspect.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/method.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { CLIENTS = 2 };

struct client {
    struct socket *socket;
};

struct world {
    struct node_rig rig;
    struct client clients[CLIENTS];
};

#define PICK(script, choices) (choices)[read_u8(script) % ARRAY_LEN(choices)]

static struct bytes pick_name(struct cursor *script) {
    static const char *const names[] = {"a", "b", "", "c", "amq.topic", "amq.rabbitmq.reply-to",
                                        "#"};
    return bytes_of(PICK(script, names));
}

static void put_arguments(struct buffer *out, struct cursor *script) {
    static const char *const numbers[] = {
        "x-message-ttl",  "x-expires",      "x-max-length",     "x-max-length-bytes",
        "x-max-priority", "x-priority",     "x-delivery-limit", "x-consumer-timeout",
        "x-delay",        "x-stream-offset"};
    static const char *const texts[][2] = {{"x-queue-type", "quorum"},
                                           {"x-queue-type", "stream"},
                                           {"x-dead-letter-exchange", ""},
                                           {"x-dead-letter-exchange", "a"},
                                           {"x-dead-letter-routing-key", "b"},
                                           {"x-overflow", "reject-publish"},
                                           {"x-overflow", "reject-publish-dlx"},
                                           {"x-dead-letter-strategy", "at-least-once"},
                                           {"alternate-exchange", "b"},
                                           {"x-delayed-type", "fanout"},
                                           {"x-match", "any"}};
    for (uint8_t kind; (kind = read_u8(script) % 8) >= 4;) {
        if (kind == 4) {
            const char *name = PICK(script, numbers);
            table_put_i32(out, name, read_u8(script));
        } else if (kind == 5) {
            table_put_bool(out, "x-single-active-consumer", true);
        } else {
            const char *const *pair = PICK(script, texts);
            table_put_text(out, pair[0], pair[1]);
        }
    }
}

static void put_content(struct buffer *out, uint16_t channel, struct bytes headers,
                        struct cursor *script) {
    static const uint8_t body[40000];
    static const size_t sizes[] = {1, 0, 100, RIG_FRAME_MAX, sizeof body};
    struct properties properties = {
        .headers = headers, .delivery_mode = DELIVERY_MODE_PERSISTENT, .expiration = BYTES("5")};
    properties.present =
        (read_u8(script) << 8) & (PROPERTY_HEADERS | PROPERTY_DELIVERY_MODE | PROPERTY_PRIORITY |
                                  PROPERTY_REPLY_TO | PROPERTY_EXPIRATION);
    properties.priority = read_u8(script);
    properties.reply_to = pick_name(script);
    struct buffer encoded = {0};
    properties_put(&encoded, &properties);
    content_put(out, channel, RIG_FRAME_MAX, buffer_bytes(&encoded),
                (struct bytes){body, PICK(script, sizes)});
    buffer_free(&encoded);
}

static void pick_flags(struct method *method, uint8_t bits) {
    method->durable = method->requeue = method->active = !(bits & 1);
    method->multiple = method->mandatory = method->auto_delete = method->global = bits & 2;
    method->no_ack = method->if_unused = bits & 4;
    method->exclusive = method->if_empty = bits & 8;
    method->no_wait = bits & 16;
    method->passive = (bits & 96) == 96;
}

static void put_method(struct buffer *out, uint16_t channel, struct cursor *script) {
    static const enum method_id ids[] = {
        METHOD_BASIC_PUBLISH,    METHOD_QUEUE_DECLARE,   METHOD_BASIC_CONSUME,
        METHOD_BASIC_GET,        METHOD_BASIC_ACK,       METHOD_BASIC_NACK,
        METHOD_BASIC_REJECT,     METHOD_BASIC_RECOVER,   METHOD_BASIC_CANCEL,
        METHOD_BASIC_QOS,        METHOD_QUEUE_BIND,      METHOD_QUEUE_UNBIND,
        METHOD_QUEUE_PURGE,      METHOD_QUEUE_DELETE,    METHOD_EXCHANGE_DECLARE,
        METHOD_EXCHANGE_DELETE,  METHOD_EXCHANGE_BIND,   METHOD_EXCHANGE_UNBIND,
        METHOD_CONFIRM_SELECT,   METHOD_TX_SELECT,       METHOD_TX_COMMIT,
        METHOD_TX_ROLLBACK,      METHOD_CHANNEL_OPEN,    METHOD_CHANNEL_CLOSE,
        METHOD_CHANNEL_CLOSE_OK, METHOD_CONNECTION_CLOSE};
    static const char *const types[] = {
        "direct",         "fanout",           "topic", "headers", "x-consistent-hash",
        "x-modulus-hash", "x-delayed-message"};
    struct method method = {.id = PICK(script, ids)};
    pick_flags(&method, read_u8(script));
    method.queue = method.routing_key = method.destination = pick_name(script);
    method.exchange = method.source = method.consumer_tag = pick_name(script);
    method.delivery_tag = method.prefetch_count = read_u8(script);
    method.type = bytes_of(types[method.delivery_tag % ARRAY_LEN(types)]);
    struct buffer arguments = {0};
    put_arguments(&arguments, script);
    method.arguments = buffer_bytes(&arguments);

    method_put(out, method.id == METHOD_CONNECTION_CLOSE ? 0 : channel, &method);
    if (method.id == METHOD_BASIC_PUBLISH)
        put_content(out, channel, method.arguments, script);
    buffer_free(&arguments);
}

static size_t check_answers(void *context, struct bytes data) {
    (void)context;
    if (bytes_starts_with(data, BYTES("A"))) /* the protocol header, in answer to a stranger */
        return data.len;
    struct bytes rest = data;
    struct frame frame;
    enum frame_status status;
    while ((status = frame_next(&rest, FRAME_MAX_INITIAL * 2, &frame)) == FRAME_COMPLETE) {
        struct method method;
        struct error err;
        assert(frame.type != FRAME_METHOD || method_decode(frame.payload, &method, &err));
    }
    assert(status == FRAME_INCOMPLETE);
    return data.len - rest.len;
}

static void hung_up(void *context, const char *reason) {
    (void)reason;
    socket_abort(&((struct client *)context)->socket);
}

static void dial(struct world *world, struct client *client, bool shakes_hands) {
    static const struct socket_events events = {.received = check_answers, .closed = hung_up};
    client->socket =
        socket_connect(world->rig.os, (struct endpoint){.host = "localhost", .port = RIG_PORT},
                       NULL, &events, client);
    if (!shakes_hands)
        return;
    struct buffer *out = socket_output(client->socket);
    put_guest_handshake(out);
    for (uint16_t channel = 1; channel <= 2; channel++)
        method_put(out, channel, &(struct method){.id = METHOD_CHANNEL_OPEN});
}

static void take_step(struct world *world, struct cursor *script) {
    uint8_t step = read_u8(script);
    struct client *client = &world->clients[step & 1];
    uint16_t channel = 1 + (step >> 1 & 1);
    unsigned action = step >> 2;
    if (client->socket == NULL)
        dial(world, client, action != 63);
    if (action < 48)
        put_method(socket_output(client->socket), channel, script);
    else if (action < 60)
        sim_run_for(world->rig.sim, read_u8(script));
    else if (action == 60)
        socket_abort(&client->socket);
    else if (action == 61)
        frame_put(socket_output(client->socket), FRAME_METHOD + step % 3, channel,
                  read_short_string(script));
    else
        socket_send(client->socket, read_short_string(script));
}

static bool has_no_clients(void *node) {
    struct client_server_facts facts = client_server_facts(node_parts(node)->clients);
    return facts.connections == 0 && facts.channels == 0 && facts.publishers == 0;
}

/* With the features of a whole node, the books of libFuzzer's entropic schedule take longer to keep
 * than the inputs take to run. The flag goes first, so that the command line overrides it. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static char **arguments; /* NOLINT(*-global-variables): libFuzzer keeps no copy */
    arguments = memory_alloc((*argc + 2) * sizeof *arguments);
    arguments[0] = (*argv)[0];
    arguments[1] = "-entropic=0";
    memcpy(arguments + 2, *argv + 1, (*argc)++ * sizeof *arguments);
    *argv = arguments;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("");
    struct world world = {0};
    node_rig_start_with(&world.rig, config);
    for (struct cursor script = cursor_over((struct bytes){data, size}); cursor_has_more(&script);)
        take_step(&world, &script);
    sim_run_for(world.rig.sim, 100);
    for (size_t i = 0; i < CLIENTS; i++)
        if (world.clients[i].socket != NULL)
            socket_abort(&world.clients[i].socket);
    bool are_forgotten =
        sim_run_until(world.rig.sim, has_no_clients, world.rig.node, RIG_TIMEOUT_MS);
    assert(are_forgotten);
    node_rig_stop(&world.rig);
    return 0;
}
