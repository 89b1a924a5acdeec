/* A connection's input, its keep-alive, and its end. */
#include "protocol/mqtt/flow.h"

#include <inttypes.h>
#include <stdarg.h>

enum mqtt_reason mqtt_reason_for(const struct error *err) {
    switch (err->code) {
    case REPLY_ACCESS_REFUSED:
    case REPLY_NOT_ALLOWED:
        return MQTT_NOT_AUTHORIZED;
    default:
        return MQTT_BROKER_ERROR;
    }
}

void mqtt_connection_send_ack(struct connection *connection, enum mqtt_type type, uint16_t id,
                              enum mqtt_reason reason) {
    if (connection == NULL)
        return;
    struct output_mark mark = output_begin(connection);
    mqtt_put_ack(mark.out, connection->version, type, id, reason);
    output_end(connection, mark, true);
}

void mqtt_session_throttle(struct mqtt_session *session) {
    const struct flow *flow = session->flow;
    if (session->connection == NULL)
        return;
    struct client *client = &session->connection->client;
    client_set_congested(client,
                         flow != NULL && (flow->is_congested || list_is_linked(&flow->in_held)));
    if (session->job != NULL || (flow != NULL && flow->awaits_routing))
        client_hold_input(client);
    else if (client->input.is_held)
        client_release_input(client);
    if (client->is_cut_off && !client_holds_input(client))
        timer_start(client->server->loop, &client->timer, 0);
}

/* Closing */

void mqtt_connection_free(struct client *client) {
    struct connection *connection = connection_of(client);
    if (connection->session != NULL)
        mqtt_session_detach(connection->session);
    client_release(client);
    free(connection);
}

static void free_when_due(struct timer *timer) {
    mqtt_connection_free(container_of(timer, struct client, timer));
}

void mqtt_connection_close(struct connection *connection) {
    struct client *client = &connection->client;
    if (connection->is_closed)
        return;
    connection->is_closed = true;
    if (connection->session != NULL)
        mqtt_session_detach(connection->session);
    client_begin_closing(client);
    client_withdraw(client);
    client->timer.run = free_when_due;
    timer_start(client->server->loop, &client->timer, 0);
}

static void close_cut_off(struct timer *timer) {
    struct client *client = container_of(timer, struct client, timer);
    if (connection_of(client)->is_accepted)
        client_log(client, LEVEL_WARNING, "closed %s", "without a DISCONNECT");
    mqtt_connection_close(connection_of(client));
}

/* A client may send its packets and leave at once. Those that are held still take effect. */
void mqtt_connection_disconnected(struct client *client, const char *reason) {
    enum { HELD_INPUT_TIMEOUT_MS = 10000 };
    struct connection *connection = connection_of(client);
    client->is_cut_off = true;
    if (connection->is_closed)
        return;
    if (reason != NULL && connection->session != NULL)
        client_log(client, LEVEL_WARNING, "%s", reason);
    client->timer.run = close_cut_off;
    if (connection->session != NULL && client->input.kept.len > 0)
        timer_start(client->server->loop, &client->timer, HELD_INPUT_TIMEOUT_MS);
    else
        close_cut_off(&client->timer);
}

/* Before 5.0 only a CONNECT that is well-formed gets a reason. */
static void send_reason(struct connection *connection, enum mqtt_reason reason, const char *text) {
    enum { OTHER_BYTES = 16 };
    bool is_bad_packet = reason == MQTT_MALFORMED || reason == MQTT_PROTOCOL_ERROR;
    if (connection->version == 0 ||
        (connection->version != MQTT_5 && (connection->is_accepted || is_bad_packet)))
        return;
    struct buffer properties = {0};
    if (mqtt_is_string(bytes_of(text)) && strlen(text) + OTHER_BYTES <= connection->max_packet_size)
        mqtt_put_text(&properties, MQTT_REASON_STRING, bytes_of(text));
    struct output_mark mark = output_begin(connection);
    bool is_for_disconnect_only = reason == MQTT_TAKEN_OVER || reason == MQTT_SHUTTING_DOWN ||
                                  reason == MQTT_ADMINISTRATIVE_ACTION;
    if (connection->is_accepted)
        mqtt_put_disconnect(mark.out, reason, buffer_bytes(&properties));
    else
        mqtt_put_connack(mark.out, connection->version, false,
                         is_for_disconnect_only ? MQTT_UNAVAILABLE : reason,
                         buffer_bytes(&properties));
    output_end(connection, mark, false);
    buffer_free(&properties);
}

bool mqtt_connection_fail(struct connection *connection, enum mqtt_reason reason,
                          const char *format, ...) {
    if (connection == NULL || connection->is_closed)
        return false;
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    struct error why;
    error_set(&why, REPLY_PLAIN, "%s", (const char *)text.data);
    buffer_free(&text);
    client_log(&connection->client, reason == MQTT_SHUTTING_DOWN ? LEVEL_INFO : LEVEL_WARNING,
               "closed: %s", why.text);
    /* Why a login was refused is for the log alone. */
    bool is_secret = connection->client.principal == NULL &&
                     (reason == MQTT_BAD_LOGIN || reason == MQTT_NOT_AUTHORIZED);
    send_reason(connection, reason, is_secret ? "the login was refused" : why.text);
    mqtt_connection_close(connection);
    return false;
}

bool mqtt_connection_fail_with(struct connection *connection, const struct error *err) {
    return mqtt_connection_fail(connection, mqtt_reason_for(err), "%s", error_detail(err));
}

/* Keep-alive */

static void check_keep_alive(struct timer *timer) {
    struct client *client = container_of(timer, struct client, timer);
    struct connection *connection = connection_of(client);
    struct loop *loop = client->server->loop;
    if (client->is_paused || client->input.is_held) /* then it is not the client that is silent */
        connection->heard_ms = loop->now_ms;
    uint64_t due_ms = connection->heard_ms + connection->keep_alive_s * UINT64_C(1500);
    if (loop->now_ms < due_ms) {
        connection->is_overdue = false;
        timer_start(loop, timer, due_ms - loop->now_ms);
    } else if (!connection->is_overdue) { /* after a stall, its socket is read once more */
        connection->is_overdue = true;
        timer_start(loop, timer, 1);
    } else {
        mqtt_connection_fail(connection, MQTT_KEEP_ALIVE_TIMEOUT,
                             "it has been silent for one and a half times its keep-alive of %u s",
                             connection->keep_alive_s);
    }
}

void mqtt_connection_accept(struct connection *connection, bool session_present,
                            struct bytes properties) {
    struct client *client = &connection->client;
    struct output_mark mark = output_begin(connection);
    mqtt_put_connack(mark.out, connection->version, session_present, MQTT_SUCCESS, properties);
    if (mark.out->len - mark.start > connection->max_packet_size) {
        mark.out->len = mark.start;
        mqtt_connection_fail(connection, MQTT_TOO_LARGE,
                             "its Maximum Packet Size leaves no room for CONNACK");
        return;
    }
    output_end(connection, mark, true);
    connection->is_accepted = true;
    connection->heard_ms = client->server->loop->now_ms;
    if (connection->keep_alive_s > 0 && !client->is_cut_off) {
        client->timer.run = check_keep_alive;
        check_keep_alive(&client->timer);
    }
}

/* Input */

static void disconnect(struct mqtt_session *session, const struct mqtt_ack *goodbye) {
    struct connection *connection = session->connection;
    uint32_t expiry_s =
        mqtt_property_number(goodbye->properties, MQTT_SESSION_EXPIRY, session->expiry_s);
    if (session->expiry_s == 0 && expiry_s > 0) {
        mqtt_connection_fail(connection, MQTT_PROTOCOL_ERROR,
                             "bad DISCONNECT: a session without an expiry interval cannot get one");
        return;
    }
    uint32_t most_s = settings_of(connection)->max_session_expiry_s;
    session->expiry_s = expiry_s < most_s ? expiry_s : most_s;
    if (goodbye->reason == MQTT_SUCCESS)
        slice_release(&session->will);
    client_log(&connection->client, LEVEL_INFO, "closed by its client (reason 0x%02X)",
               goodbye->reason);
    mqtt_connection_close(connection);
}

static void receive_ack(struct mqtt_session *session, const struct mqtt_packet *packet) {
    struct mqtt_ack ack;
    const char *fault = mqtt_decode_ack(packet, session->connection->version, &ack);
    if (fault != NULL)
        mqtt_connection_fail(session->connection, MQTT_MALFORMED, "bad packet of type %u: %s",
                             packet->type, fault);
    else if (packet->type == MQTT_DISCONNECT)
        disconnect(session, &ack);
    else if (packet->type == MQTT_PUBREL)
        mqtt_publish_release(session, ack.id);
    else
        acks_receive(session, packet->type, &ack);
}

static void receive_ping(struct connection *connection, const struct mqtt_packet *packet) {
    if (packet->flags != 0 || packet->body.len > 0) {
        mqtt_connection_fail(connection, MQTT_MALFORMED, "bad PINGREQ: it has flags or a body");
        return;
    }
    struct output_mark mark = output_begin(connection);
    mqtt_put_header(mark.out, MQTT_PINGRESP, 0);
    output_end(connection, mark, true);
}

/* False leaves the packet unused. */
static bool receive(struct connection *connection, const struct mqtt_packet *packet) {
    struct mqtt_session *session = connection->session;
    if (session == NULL)
        return mqtt_connect_receive(connection, packet);
    switch (packet->type) {
    case MQTT_PUBLISH:
        return mqtt_publish_receive(session, packet);
    case MQTT_PUBACK:
    case MQTT_PUBREC:
    case MQTT_PUBREL:
    case MQTT_PUBCOMP:
    case MQTT_DISCONNECT:
        receive_ack(session, packet);
        return true;
    case MQTT_SUBSCRIBE:
    case MQTT_UNSUBSCRIBE:
        mqtt_subscribe_receive(session, packet);
        return true;
    case MQTT_PINGREQ:
        receive_ping(connection, packet);
        return true;
    default:
        return mqtt_connection_fail(connection, MQTT_PROTOCOL_ERROR,
                                    "a packet of type %u is not expected from a connected client",
                                    packet->type);
    }
}

static bool check_frame(struct connection *connection, enum mqtt_framing framing,
                        const struct mqtt_packet *packet) {
    const struct mqtt_settings *settings = settings_of(connection);
    bool is_known = connection->session != NULL;
    uint32_t limit = is_known ? settings->max_packet_size_authenticated
                              : settings->max_packet_size_unauthenticated;
    if (framing == MQTT_PACKET_BAD_LENGTH)
        return mqtt_connection_fail(connection, MQTT_MALFORMED,
                                    "a packet's length has over four bytes");
    return packet->size <= limit ||
           mqtt_connection_fail(
               connection, MQTT_TOO_LARGE,
               "a packet of %zu bytes is larger than mqtt.max_packet_size_%sauthenticated "
               "(%" PRIu32 ")",
               packet->size, is_known ? "" : "un", limit);
}

size_t mqtt_connection_received(struct client *client, struct bytes data) {
    struct connection *connection = connection_of(client);
    struct bytes rest = data;
    connection->heard_ms = client->server->loop->now_ms;
    if (connection->session == NULL && rest.len > 0 && rest.data[0] >> 4 != MQTT_CONNECT)
        mqtt_connection_fail(connection, MQTT_PROTOCOL_ERROR,
                             "its first packet is not an MQTT CONNECT");
    while (!connection->is_closed && !client->is_paused && !client->input.is_held) {
        struct mqtt_packet packet;
        enum mqtt_framing framing = mqtt_frame(rest, &packet);
        if (!check_frame(connection, framing, &packet) || framing != MQTT_PACKET_WHOLE ||
            !receive(connection, &packet))
            break;
        rest = bytes_skip(rest, packet.size);
    }
    if (client->is_cut_off && !connection->is_closed && !client->is_paused &&
        !client->input.is_held)
        close_cut_off(&client->timer);
    return connection->is_closed ? data.len : data.len - rest.len;
}
