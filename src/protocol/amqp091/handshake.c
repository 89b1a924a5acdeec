/* The methods of channel 0: start, tune and open, in that order. */
#include "base/numbers.h"
#include "client/announcement.h"
#include "client/sasl.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/table.h"
#include "protocol/amqp091/connection.h"

static const char *const capabilities[] = {
    "publisher_confirms",           "exchange_exchange_bindings", "basic.nack",
    "consumer_cancel_notify",       "connection.blocked",         "consumer_priorities",
    "authentication_failure_close", "per_consumer_qos",           "direct_reply_to",
};

static void put_server_properties(struct buffer *out, const struct client_server *server) {
    size_t opened = table_open(out, "capabilities", FIELD_TABLE);
    for (size_t i = 0; i < ARRAY_LEN(capabilities); i++)
        table_put_bool(out, capabilities[i], true);
    table_close(out, opened);
    announcement_put(out, server);
}

static const char *describe_stranger(struct bytes header) {
    if (bytes_starts_with(header, BYTES("AMQP")))
        return "the client wants another version of AMQP than 0-9-1";
    if (bytes_starts_with(header, BYTES("\x16\x03")))
        return "the client speaks TLS, and this port does not";
    if (bytes_starts_with(header, BYTES("GET ")))
        return "the client speaks HTTP, and this port is for AMQP";
    return "the client does not speak AMQP";
}

void handshake_header(struct connection *connection, struct bytes header) {
    /* AMQP 0-9 is a subset in practice, and py-amqp long asked for it. */
    if (!bytes_equal(header, BYTES(PROTOCOL_HEADER)) &&
        !bytes_equal(header, BYTES("AMQP\x01\x01\x00\x09"))) {
        connection_log(connection, LEVEL_ERROR, "refused: %s", describe_stranger(header));
        connection_hang_up(connection, BYTES(PROTOCOL_HEADER));
        return;
    }
    connection->frame_max = connection->client.server->options.initial_frame_max;
    struct buffer properties = {0};
    struct buffer mechanisms = {0};
    put_server_properties(&properties, connection->client.server);
    const char *names[SASL_MECHANISM_COUNT];
    for (size_t i = 0, count = sasl_offered(&connection->client, names); i < count; i++)
        buffer_printf(&mechanisms, "%s%s", i > 0 ? " " : "", names[i]);
    connection_send(connection, 0,
                    &(struct method){.id = METHOD_CONNECTION_START,
                                     .version_minor = 9,
                                     .peer_properties = buffer_bytes(&properties),
                                     .mechanisms = buffer_bytes(&mechanisms),
                                     .locales = BYTES("en_US")});
    buffer_free(&properties);
    buffer_free(&mechanisms);
    connection->state = CONNECTION_STARTING;
}

static unsigned read_traits(struct bytes properties) {
    static const struct {
        const char *capability;
        enum client_trait trait;
    } known[] = {
        {"authentication_failure_close", TRAIT_HEARS_REFUSAL},
        {"connection.blocked", TRAIT_HEARS_BLOCKED},
        {"consumer_cancel_notify", TRAIT_HEARS_CANCEL},
    };
    unsigned traits = 0;
    struct field_value claimed = table_find(properties, "capabilities");
    for (size_t i = 0; claimed.type == FIELD_TABLE && i < ARRAY_LEN(known); i++) {
        bool has = false;
        if (field_get_bool(table_find(claimed.data, known[i].capability), &has) && has)
            traits |= known[i].trait;
    }
    if (bytes_is(table_find(properties, "product").data, "py-amqp"))
        traits |= TRAIT_ADJUSTS_PREFETCH;
    return traits;
}

static bool start_ok(struct connection *connection, const struct method *method,
                     struct error *err) {
    struct client_server *server = connection->client.server;
    connection->traits = read_traits(method->peer_properties);
    if (!sasl_log_in(&connection->client, method->mechanism, method->response, err)) {
        if (err->code == REPLY_ACCESS_REFUSED && !(connection->traits & TRAIT_HEARS_REFUSAL))
            connection_hang_up(connection, (struct bytes){0});
        return false;
    }
    connection->client_properties = bytes_copy(method->peer_properties);
    connection_send(connection, 0,
                    &(struct method){.id = METHOD_CONNECTION_TUNE,
                                     .channel_max = (uint16_t)server->options.channel_max,
                                     .frame_max = server->options.frame_max,
                                     .heartbeat = (uint16_t)server->options.heartbeat_s});
    connection->state = CONNECTION_TUNING;
    return true;
}

/* On either side, 0 means no limit. */
static bool check_tuned(const char *name, uint32_t asked, uint32_t lowest, uint32_t highest,
                        struct error *err) {
    if (asked != 0 && asked < lowest)
        return error_set(err, REPLY_NOT_ALLOWED,
                         "negotiated %s = %u is lower than the minimum allowed value (%u)", name,
                         asked, lowest);
    if (highest != 0 && (asked == 0 || asked > highest))
        return error_set(err, REPLY_NOT_ALLOWED,
                         "negotiated %s = %u%s is higher than the maximum allowed value (%u)", name,
                         asked, asked == 0 ? " (no limit)" : "", highest);
    return true;
}

static bool tune_ok(struct connection *connection, const struct method *method, struct error *err) {
    const struct client_options *options = &connection->client.server->options;
    if (!check_tuned("frame_max", method->frame_max, FRAME_MAX_LOWEST, options->frame_max, err) ||
        !check_tuned("channel_max", method->channel_max, 1, options->channel_max, err))
        return false;
    /* Even without a limit, no frame needs to be larger than the largest message. */
    uint64_t largest = max_u64(options->max_message_size + FRAME_OVERHEAD, MIB);
    connection->frame_max =
        (uint32_t)min_u64(method->frame_max == 0 ? UINT32_MAX : method->frame_max, largest);
    connection->channel_max = method->channel_max;
    connection->heartbeat_s = method->heartbeat;
    connection->state = CONNECTION_OPENING;
    return true;
}

static bool open_vhost(struct connection *connection, const struct method *method,
                       struct error *err) {
    struct vhost *vhost = client_choose_vhost(&connection->client, method->virtual_host, err);
    if (vhost == NULL || !client_open(&connection->client, vhost, err))
        return false;
    connection->state = CONNECTION_RUNNING;
    heartbeat_start(connection);
    connection_send(connection, 0, &(struct method){.id = METHOD_CONNECTION_OPEN_OK});
    return true;
}

static bool update_secret(struct connection *connection, const struct method *method,
                          struct error *err) {
    if (!client_update_secret(&connection->client, method->response, err))
        return false;
    connection_log(connection, LEVEL_INFO, "user '%.*s' updated secret, reason: %.*s",
                   BYTES_ARG(connection->client.user), BYTES_ARG(method->reason));
    connection_send(connection, 0, &(struct method){.id = METHOD_CONNECTION_UPDATE_SECRET_OK});
    return true;
}

bool handshake_method(struct connection *connection, const struct method *method,
                      struct error *err) {
    static const struct {
        const char *state;
        enum method_id expected;
        bool (*handle)(struct connection *connection, const struct method *method,
                       struct error *err);
    } steps[] = {
        [CONNECTION_STARTING] = {"starting", METHOD_CONNECTION_START_OK, start_ok},
        [CONNECTION_TUNING] = {"tuning", METHOD_CONNECTION_TUNE_OK, tune_ok},
        [CONNECTION_OPENING] = {"opening", METHOD_CONNECTION_OPEN, open_vhost},
        [CONNECTION_RUNNING] = {"running", METHOD_CONNECTION_UPDATE_SECRET, update_secret},
    };
    assert(connection->state < ARRAY_LEN(steps) && steps[connection->state].handle != NULL);
    if (method->id != steps[connection->state].expected)
        return error_set(err, REPLY_CHANNEL_ERROR, "unexpected method in connection state %s",
                         steps[connection->state].state);
    return steps[connection->state].handle(connection, method, err);
}
