/* MQTT 5.0, with clean sessions. --confirms publishes at QoS 1, and --prefetch subscribes at it.
 * A queue is a topic, and an idle connection subscribes to one of its own. */
#include "base/numbers.h"
#include "cmd/bench/dialect.h"
#include "codec/mqtt/packet.h"
#include "os/socket.h"

struct state {
    bool is_answered;
    uint64_t confirmed;
};

static const char *contradiction(const struct bench_options *options) {
    if (options->idle_bindings + options->expire_ms > 0 ||
        (options->producers == 0 && options->consumers > 0))
        return "--protocol mqtt has no --idle-bindings, no --expire and no backlog to consume";
    if (options->consumers > 0 && options->consumers != options->queues)
        return "--protocol mqtt needs as many --consumers as --queues, which are topics";
    return options->confirms > INT16_MAX ? "--protocol mqtt takes at most 32767 --confirms" : NULL;
}

static bool call(struct peer *peer, enum mqtt_type type, struct buffer *body, const char *what) {
    struct state *state = peer->state;
    mqtt_put_header(socket_output(peer->socket), type, body->len);
    write_bytes(socket_output(peer->socket), buffer_bytes(body));
    buffer_free(body);
    for (state->is_answered = false; !state->is_answered;)
        if (!driver_await(peer->driver, what))
            return false;
    return true;
}

static bool subscribe_to(struct peer *peer, const char *filter, uint8_t qos) {
    struct buffer body = {0};
    write_u16(&body, 1);
    write_u8(&body, 0);
    mqtt_write_string(&body, bytes_of(filter));
    write_u8(&body, qos);
    return call(peer, MQTT_SUBSCRIBE, &body, "SUBACK");
}

static struct name topic_of(const struct load *load, const char *kind, uint64_t number) {
    struct name topic;
    (void)snprintf(topic.text, sizeof topic.text, "%.200s/%s%ju", load->topology.stem, kind,
                   (uintmax_t)number);
    return topic;
}

static bool open_connection(struct peer *peer) {
    enum { CLEAN_START_WITH_LOGIN = 0xc2 };
    const struct target *target = peer->target;
    uint64_t prefetch = peer->load->options->prefetch;
    struct buffer body = {0}, text = {0};
    mqtt_write_string(&body, BYTES("MQTT"));
    write_u8(&body, MQTT_5);
    write_u8(&body, CLEAN_START_WITH_LOGIN);
    write_u16(&body, 0);
    mqtt_put_number(&text, MQTT_RECEIVE_MAXIMUM, prefetch > 0 ? (uint32_t)prefetch : UINT16_MAX);
    write_varint(&body, text.len);
    write_bytes(&body, buffer_bytes(&text));
    mqtt_write_string(&body, (struct bytes){0});
    text.len = 0;
    if (strcmp(target->vhost, "/") != 0)
        buffer_printf(&text, "%s:", target->vhost);
    buffer_printf(&text, "%s", target->user);
    mqtt_write_string(&body, buffer_bytes(&text));
    mqtt_write_string(&body, bytes_of(target->password));
    buffer_free(&text);
    bool is_idle = peer->events == NULL || peer->events->input_done == NULL;
    return call(peer, MQTT_CONNECT, &body, "CONNACK") &&
           (!is_idle ||
            subscribe_to(peer,
                         topic_of(peer->load, "idle", socket_local_address(peer->socket).port).text,
                         0));
}

static void take_publish(struct peer *peer, const struct mqtt_packet *packet) {
    struct mqtt_publish publish;
    if (mqtt_decode_publish(packet, MQTT_5, &publish) != NULL)
        peer_fail(peer, "sent a malformed PUBLISH", (struct bytes){0});
    else if (peer_delivered(peer, 0, publish.payload) && publish.qos > 0)
        mqtt_put_ack(socket_output(peer->socket), MQTT_5, MQTT_PUBACK, publish.id, MQTT_SUCCESS);
}

/* The reason code is the third byte of a PUBACK, the second of a CONNACK and the last of a SUBACK.
 */
static void take_packet(struct peer *peer, const struct mqtt_packet *packet) {
    struct state *state = peer->state;
    struct cursor in = cursor_over(packet->body);
    uint16_t id = packet->type == MQTT_PUBACK ? read_u16(&in) : 0;
    read_bytes(&in, packet->type == MQTT_CONNACK  ? 1
                    : packet->type == MQTT_SUBACK ? subtract_saturating(in.rest.len, 1)
                                                  : 0);
    uint8_t reason = read_u8(&in);
    if (reason >= MQTT_UNSPECIFIED || packet->type == MQTT_DISCONNECT) {
        char code[8];
        (void)snprintf(code, sizeof code, "0x%02X", reason);
        peer_fail(peer, "refused with the reason ", bytes_of(code));
    } else if (packet->type == MQTT_PUBACK) { /* they may come out of order */
        uint64_t ahead = (id + UINT16_MAX - 1 - state->confirmed % UINT16_MAX) % UINT16_MAX;
        uint64_t number = state->confirmed + 1 + ahead - (ahead > UINT16_MAX / 2 ? UINT16_MAX : 0);
        state->confirmed = max_u64(state->confirmed, number);
        peer_confirmed(peer, number, false);
    } else {
        state->is_answered = true;
        driver_wake(peer->driver);
    }
}

static size_t received(struct peer *peer, struct bytes data) {
    struct bytes rest = data;
    struct mqtt_packet packet;
    enum mqtt_framing framing;
    for (; (framing = mqtt_frame(rest, &packet)) == MQTT_PACKET_WHOLE;
         rest = bytes_skip(rest, packet.size))
        (packet.type == MQTT_PUBLISH ? take_publish : take_packet)(peer, &packet);
    if (framing == MQTT_PACKET_BAD_LENGTH)
        peer_fail(peer, "does not speak MQTT", (struct bytes){0});
    return data.len - rest.len;
}

static void close_connection(struct peer *peer) {
    if (peer->driver->failed)
        return;
    peer->closed_well = true;
    mqtt_put_header(socket_output(peer->socket), MQTT_DISCONNECT, 0);
}

static void publish(struct peer *peer, const struct outgoing *messages, size_t count) {
    const struct load *load = peer->load;
    struct buffer *out = socket_output(peer->socket);
    struct name topic;
    struct mqtt_publish packet = {.qos = load->options->confirms > 0,
                                  .payload = buffer_bytes(&load->body)};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || messages[i].route != messages[i - 1].route) {
            topic = topic_of(load, "", messages[i].route);
            packet.topic = bytes_of(topic.text);
        }
        packet.id = (uint16_t)((messages[i].number - 1) % UINT16_MAX + 1);
        mqtt_put_publish(out, MQTT_5, &packet, (struct bytes){0});
        stamp_store(out->data + out->len - packet.payload.len, messages[i].stamp);
    }
}

static bool subscribe(struct peer *peer, size_t subscription, uint64_t queue) {
    (void)subscription;
    const struct load *load = peer->load;
    return subscribe_to(peer, topic_of(load, "", queue % topology_routes(&load->topology)).text,
                        load->options->prefetch > 0);
}

const struct dialect mqtt_dialect = {
    .name = "mqtt",
    .port = 1883,
    .has_no_queues = true,
    .state_size = sizeof(struct state),
    .contradiction = contradiction,
    .open = open_connection,
    .received = received,
    .close = close_connection,
    .publish = publish,
    .subscribe = subscribe,
};
