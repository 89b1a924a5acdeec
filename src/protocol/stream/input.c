/* input.c: from bytes to commands, each in the stages that allow it. */
#include "protocol/stream/connection.h"

#include "base/numbers.h"

#include <inttypes.h>

enum { FRAME_OVERHEAD_BYTES = 64 * 1024 }; /* around the largest message */

static bool ignore(struct stream_connection *c, const struct stream_command *command) {
    (void)c, (void)command;
    return true;
}

static bool take_close(struct stream_connection *c, const struct stream_command *command) {
    if (c->stage <= STAGE_RUNNING)
        client_log(&c->client, LEVEL_INFO, "closed by the client (vhost '%.*s', user '%.*s')",
                   BYTES_ARG(c->client.vhost_name), BYTES_ARG(c->client.user));
    if (!command->is_response)
        stream_respond(c, command, CODE_OK);
    stream_hang_up(c);
    return true;
}

static const struct {
    stream_handler *handle;
    enum stream_stage first, last;
} commands[KEY_END] = {
#define RUNNING(handler)                                                                           \
    { handler, STAGE_RUNNING, STAGE_RUNNING }
    [KEY_PEER_PROPERTIES] = {stream_peer_properties, STAGE_LOGGING_IN, STAGE_LOGGING_IN},
    [KEY_SASL_HANDSHAKE] = {stream_sasl_handshake, STAGE_LOGGING_IN, STAGE_RUNNING},
    [KEY_SASL_AUTHENTICATE] = {stream_authenticate, STAGE_LOGGING_IN, STAGE_RUNNING},
    [KEY_TUNE] = {stream_tune, STAGE_TUNING, STAGE_RUNNING},
    [KEY_OPEN] = {stream_open, STAGE_TUNING, STAGE_OPENING},
    [KEY_CLOSE] = {take_close, STAGE_LOGGING_IN, STAGE_CLOSED},
    [KEY_HEARTBEAT] = {ignore, STAGE_LOGGING_IN, STAGE_RUNNING},
    [KEY_COMMAND_VERSIONS] = RUNNING(stream_command_versions),
    [KEY_DECLARE_PUBLISHER] = RUNNING(stream_declare_publisher),
    [KEY_PUBLISH] = RUNNING(stream_publish),
    [KEY_DELETE_PUBLISHER] = RUNNING(stream_delete_publisher),
    [KEY_SUBSCRIBE] = RUNNING(stream_subscribe),
    [KEY_CREDIT] = RUNNING(stream_credit),
    [KEY_UNSUBSCRIBE] = RUNNING(stream_unsubscribe),
    [KEY_CONSUMER_UPDATE] = RUNNING(stream_consumer_updated),
    [KEY_STORE_OFFSET] = RUNNING(stream_store),
    [KEY_QUERY_OFFSET] = RUNNING(stream_query),
    [KEY_QUERY_SEQUENCE] = RUNNING(stream_query),
    [KEY_STATS] = RUNNING(stream_ask_for_ends),
    [KEY_RESOLVE_OFFSET] = RUNNING(stream_ask_for_ends),
    [KEY_METADATA] = RUNNING(stream_metadata),
    [KEY_CREATE] = RUNNING(stream_create),
    [KEY_DELETE] = RUNNING(stream_delete),
    [KEY_CREATE_SUPER_STREAM] = RUNNING(stream_create_super),
    [KEY_DELETE_SUPER_STREAM] = RUNNING(stream_delete_super),
    [KEY_ROUTE] = RUNNING(stream_route),
    [KEY_PARTITIONS] = RUNNING(stream_partitions),
};

static bool take_frame(struct stream_connection *c, struct bytes frame) {
    struct stream_command command;
    bool is_known = stream_command_decode(frame, &command);
    if (!is_known || command.key != KEY_PUBLISH)
        stream_seal_chunk(c);
    if (is_known && c->stage >= commands[command.key].first &&
        c->stage <= commands[command.key].last)
        return commands[command.key].handle(c, &command);
    stream_fail(c, CODE_UNKNOWN_FRAME, "%s frame with key 0x%04x, version %u",
                is_known ? "unexpected" : "unknown or malformed", command.key, command.version);
    return true;
}

static uint64_t frame_limit(const struct stream_connection *c) {
    if (c->stage < STAGE_RUNNING)
        return stream_settings_of(c)->initial_frame_max;
    return c->frame_max != 0 ? c->frame_max
                             : c->client.server->options.max_message_size + FRAME_OVERHEAD_BYTES;
}

size_t stream_received(struct client *client, struct bytes data) {
    struct stream_connection *c = stream_connection_of(client);
    struct bytes rest = data;
    while (!client->is_cut_off && !client->is_paused && rest.len >= sizeof(uint32_t)) {
        size_t size = load_u32(rest.data);
        if (size > frame_limit(c)) {
            stream_fail(c, CODE_FRAME_TOO_LARGE,
                        "frame too large: %zu bytes, and the limit is %" PRIu64 " (stream.%s)",
                        size, frame_limit(c),
                        c->stage < STAGE_RUNNING ? "initial_frame_max" : "frame_max");
            stream_hang_up(c);
            break;
        }
        if (rest.len - sizeof(uint32_t) < size ||
            !take_frame(c, (struct bytes){rest.data + sizeof(uint32_t), size}))
            break;
        rest = bytes_skip(rest, sizeof(uint32_t) + size);
        answers_trim(&client->answers);
    }
    stream_seal_chunk(c);
    return client->is_cut_off ? data.len : data.len - rest.len;
}
