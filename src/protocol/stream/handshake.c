/* handshake.c: peer properties, SASL, tune and open, in that order; and the versions of commands.
 */
#include "protocol/stream/connection.h"

#include "base/numbers.h"
#include "client/announcement.h"
#include "client/sasl.h"
#include "codec/amqp091/table.h"

#include <stdio.h>

void stream_pairs_to_table(struct stream_array pairs, struct buffer *out) {
    for (struct cursor in = cursor_over(pairs.items); cursor_has_more(&in);) {
        struct bytes name = read_stream_string(&in);
        name.len = min_u64(name.len, UINT8_MAX);
        table_put_name(out, name);
        table_put_string(out, NULL, read_stream_string(&in));
    }
}

bool stream_peer_properties(struct stream_connection *c, const struct stream_command *command) {
    c->client_properties.len = 0;
    stream_pairs_to_table(command->pairs, &c->client_properties);

    struct buffer table = {0};
    announcement_put(&table, c->client.server);
    struct stream_frame frame =
        stream_begin_response(c, command->key, command->correlation, CODE_OK);
    size_t count_at = frame.out->len;
    uint32_t count = 0;
    write_u32(frame.out, 0);
    struct field field;
    for (struct bytes rest = buffer_bytes(&table); table_next(&rest, &field); count++)
        write_stream_pair(frame.out, field.name, field.value.data);
    store_u32(frame.out->data + count_at, count);
    stream_send(c, frame);
    buffer_free(&table);
    return true;
}

bool stream_sasl_handshake(struct stream_connection *c, const struct stream_command *command) {
    const char *names[SASL_MECHANISM_COUNT];
    size_t count = sasl_offered(&c->client, names);
    struct stream_frame frame =
        stream_begin_response(c, command->key, command->correlation, CODE_OK);
    write_u32(frame.out, (uint32_t)count);
    for (size_t i = 0; i < count; i++)
        write_stream_string(frame.out, bytes_of(names[i]));
    stream_send(c, frame);
    return true;
}

static enum stream_code refusal_of(const struct error *err, bool is_renewal) {
    if (err->code == REPLY_COMMAND_INVALID)
        return is_renewal ? CODE_CANNOT_CHANGE_MECHANISM : CODE_UNKNOWN_MECHANISM;
    if (err->code == REPLY_PRECONDITION_FAILED)
        return CODE_CANNOT_CHANGE_USER;
    if (err->code == REPLY_NOT_ALLOWED)
        return CODE_VHOST_REFUSED;
    return err->code == REPLY_SYNTAX_ERROR ? CODE_SASL_ERROR : CODE_AUTHENTICATION_FAILURE;
}

bool stream_authenticate(struct stream_connection *c, const struct stream_command *command) {
    bool is_renewal = c->stage > STAGE_LOGGING_IN;
    struct error err;
    if (!(is_renewal ? sasl_log_in_again : sasl_log_in)(&c->client, command->text, command->data,
                                                        &err)) {
        if (err.code == REPLY_UNDECIDED)
            return false;
        if (is_renewal || err.code != REPLY_ACCESS_REFUSED)
            client_log(&c->client, LEVEL_ERROR, "closed: %s", error_detail(&err));
        stream_respond(c, command, refusal_of(&err, is_renewal));
        stream_hang_up(c);
        return true;
    }
    stream_respond(c, command, CODE_OK);
    if (is_renewal)
        return true;
    c->stage = STAGE_TUNING;
    c->frame_max = stream_settings_of(c)->frame_max;
    struct stream_frame frame = stream_begin(c, KEY_TUNE);
    write_u32(frame.out, c->frame_max);
    write_u32(frame.out, stream_settings_of(c)->heartbeat_s);
    stream_send(c, frame);
    return true;
}

static void send_heartbeat(struct client *client) {
    struct stream_connection *c = stream_connection_of(client);
    stream_send(c, stream_begin(c, KEY_HEARTBEAT));
}

static void heartbeats_missed(struct client *client) {
    struct stream_connection *c = stream_connection_of(client);
    client_log(client, LEVEL_ERROR, "closed: missed heartbeats from client, timeout: %us",
               c->heartbeat_s);
    stream_hang_up(c);
}

/* Some clients answer from another thread than the one that opens, so this may come after open. */
bool stream_tune(struct stream_connection *c, const struct stream_command *command) {
    uint64_t most = c->frame_max != 0 ? c->frame_max : c->client.server->options.max_message_size;
    if (command->frame_max != 0)
        c->frame_max = (uint32_t)min_u64(command->frame_max, most);
    c->heartbeat_s = command->heartbeat_s;
    heartbeat_stop(&c->heartbeat);
    c->heartbeat = (struct heartbeat){.client = &c->client,
                                      .interval_ms = (uint64_t)c->heartbeat_s * 1000 / 2,
                                      .timeout_ms = (uint64_t)c->heartbeat_s * 1000 * 2,
                                      .send = send_heartbeat,
                                      .missed = heartbeats_missed};
    heartbeat_begin(&c->heartbeat);
    if (c->stage == STAGE_TUNING)
        c->stage = STAGE_OPENING;
    return true;
}

/* A reader ends only with its stream, which rights.c has noticed by then. */
static void reader_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                             const struct error *why) {
    (void)context, (void)tag, (void)cause, (void)why;
}

static void relieved(void *context) {
    struct stream_connection *c = context;
    c->is_congested = false;
    stream_throttle(c);
}

static bool open_vhost(struct stream_connection *c, struct bytes name, struct error *err) {
    static const struct session_handler handler = {.chunk_stored = stream_chunk_stored,
                                                   .chunk_delivered = stream_chunk_delivered,
                                                   .answered = stream_reader_started,
                                                   .cancelled = reader_cancelled,
                                                   .relieved = relieved};
    struct vhost *vhost = client_choose_vhost(&c->client, name, err);
    if (vhost != NULL && client_open(&c->client, vhost, err))
        c->session = client_open_session(&c->client, 1, &handler, c, err);
    return c->session != NULL;
}

bool stream_open(struct stream_connection *c, const struct stream_command *command) {
    struct error err;
    if (!open_vhost(c, command->text, &err)) {
        if (err.code == REPLY_UNDECIDED)
            return false;
        client_log(&c->client, LEVEL_ERROR, "closed: %s", error_detail(&err));
        stream_respond(c, command, CODE_VHOST_REFUSED);
        stream_hang_up(c);
        return true;
    }
    c->stage = STAGE_RUNNING;
    struct socket *socket = c->client.socket;
    struct advertised address = client_advertised(
        c->client.server, c->client.service, socket_tls(socket) != NULL, socket_own_port(socket));
    client_server_advertised(c->client.server, socket_tls(socket) != NULL, &address);
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", address.port);
    struct stream_frame frame =
        stream_begin_response(c, command->key, command->correlation, CODE_OK);
    write_u32(frame.out, 2);
    write_stream_pair(frame.out, BYTES("advertised_host"), bytes_of(address.host));
    write_stream_pair(frame.out, BYTES("advertised_port"), bytes_of(port));
    stream_send(c, frame);
    return true;
}

bool stream_command_versions(struct stream_connection *c, const struct stream_command *command) {
    for (struct cursor in = cursor_over(command->versions.items); cursor_has_more(&in);) {
        uint16_t key = read_u16(&in);
        read_u16(&in);
        uint16_t highest = read_u16(&in);
        if (key == KEY_DELIVER && highest >= 2)
            c->deliver_version = 2;
    }
    struct stream_frame frame =
        stream_begin_response(c, command->key, command->correlation, CODE_OK);
    write_u32(frame.out, KEY_END - 1);
    for (enum stream_key key = 1; key < KEY_END; key++) {
        write_u16(frame.out, key);
        write_u16(frame.out, 1);
        write_u16(frame.out, stream_highest_version(key));
    }
    stream_send(c, frame);
    return true;
}
