#include "sim/devices.h"

#include "codec/mqtt/packet.h"
#include "os/socket.h"
#include "sim/run.h"

enum { MOST_IN_FLIGHT = 8, PULSE_MS = 20, SILENCE_MS = 4000, MOST_MESSAGES = 3000 };

struct device {
    struct devices *devices;
    const char *name;
    struct socket *socket;
    struct timer pulse;
    uint64_t heard_ms;
    bool is_open, has_session;
};

/* Its packet identifier is its place in `flights`, plus one. */
struct flight {
    enum { FREE, PUBLISHED, RELEASED } state;
    uint32_t number;
};

struct note {
    uint8_t qos;
    bool is_acknowledged, has_arrived;
};

struct devices {
    struct run *run;
    struct device sensor, collector;
    struct flight flights[MOST_IN_FLIGHT];
    struct note notes[MOST_MESSAGES];
    uint32_t count, next_at_qos_2;
    bool is_received[UINT16_MAX + 1]; /* by the collector at QoS 2, and not yet released */
    bool is_subscribed, is_finishing;
};

static void send_packet(struct device *device, enum mqtt_type type, struct buffer *body) {
    mqtt_put_header(socket_output(device->socket), type, body->len);
    socket_send(device->socket, buffer_bytes(body));
    buffer_free(body);
}

static void send_ack(struct device *device, enum mqtt_type type, uint16_t id) {
    mqtt_put_ack(socket_output(device->socket), MQTT_5, type, id, MQTT_SUCCESS);
}

static void drop(struct device *device, const char *why) {
    if (device->is_open)
        run_note(device->devices->run, "%s: disconnected: %s", device->name, why);
    socket_abort(&device->socket);
    device->is_open = false;
}

/* The sensor */

static void send_flight(struct devices *devices, const struct flight *flight, bool is_repeat) {
    uint16_t id = (uint16_t)(flight - devices->flights + 1);
    uint8_t payload[sizeof flight->number];
    store_u32(payload, flight->number);
    if (flight->state == RELEASED)
        send_ack(&devices->sensor, MQTT_PUBREL, id);
    else
        mqtt_put_publish(socket_output(devices->sensor.socket), MQTT_5,
                         &(struct mqtt_publish){devices->notes[flight->number].qos,
                                                .retain = flight->number % 16 == 0, is_repeat, id,
                                                BYTES("meter/1.0"),
                                                .payload = {payload, sizeof payload}},
                         (struct bytes){0});
}

static void resend_in_order(struct devices *devices) {
    for (uint32_t number = 0; number < devices->count; number++)
        for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
            if (devices->flights[i].state != FREE && devices->flights[i].number == number)
                send_flight(devices, &devices->flights[i], true);
}

static void publish_some(struct devices *devices) {
    struct sim *sim = devices->run->sim;
    for (size_t i = 0; i < MOST_IN_FLIGHT && devices->count < MOST_MESSAGES; i++) {
        if (devices->flights[i].state != FREE || !sim_chance(sim, 20))
            continue;
        devices->notes[devices->count].qos = sim_chance(sim, 70) ? 2 : 1;
        devices->flights[i] = (struct flight){PUBLISHED, devices->count++};
        send_flight(devices, &devices->flights[i], false);
    }
}

static void take_answer(struct devices *devices, enum mqtt_type type, const struct mqtt_ack *ack) {
    struct flight *flight = &devices->flights[(ack->id - 1) % MOST_IN_FLIGHT];
    if (flight->state != (type == MQTT_PUBCOMP ? RELEASED : PUBLISHED))
        run_fail(devices->run, "the sensor got a packet of type %u for the identifier %u", type,
                 ack->id);
    bool is_refused = ack->reason >= MQTT_UNSPECIFIED;
    if (type != MQTT_PUBCOMP)
        devices->notes[flight->number].is_acknowledged = !is_refused;
    flight->state = type == MQTT_PUBREC && !is_refused ? RELEASED : FREE;
    if (flight->state == RELEASED)
        send_flight(devices, flight, false);
}

/* The collector */

static void collect(struct devices *devices, const struct mqtt_publish *publish) {
    uint32_t number = load_u32(publish->payload.data);
    struct note *note = &devices->notes[number];
    send_ack(&devices->collector, publish->qos == 1 ? MQTT_PUBACK : MQTT_PUBREC, publish->id);
    if (publish->qos != note->qos || !bytes_is(publish->topic, "meter/1.0"))
        run_fail(devices->run, "MQTT message %u has changed", number);
    if (publish->qos == 2 && devices->is_received[publish->id])
        return;
    if (publish->qos == 2) {
        if (number < devices->next_at_qos_2)
            run_fail(devices->run, "MQTT message %u came %s at QoS 2", number,
                     note->has_arrived ? "twice" : "out of order");
        devices->next_at_qos_2 = number + 1;
        devices->is_received[publish->id] = true;
    }
    note->has_arrived = true;
}

static void subscribe(struct device *device) {
    struct buffer body = {0};
    write_u16(&body, 1);
    write_u8(&body, 0);
    mqtt_write_string(&body, BYTES("meter/+"));
    write_u8(&body, 2 | MQTT_OPTION_RETAINED_NEVER);
    send_packet(device, MQTT_SUBSCRIBE, &body);
}

/* Both */

static void take_connack(struct device *device, struct bytes body) {
    struct devices *devices = device->devices;
    if (body.data[1] != MQTT_SUCCESS) {
        run_note(devices->run, "%s: refused with 0x%02X", device->name, body.data[1]);
        return;
    }
    if (device->has_session && body.data[0] == 0)
        run_fail(devices->run, "the %s has lost its session", device->name);
    run_note(devices->run, "%s: connected", device->name);
    device->is_open = device->has_session = true;
    if (device == &devices->sensor)
        resend_in_order(devices);
    else if (!devices->is_subscribed)
        subscribe(device);
}

static void take_packet(struct device *device, const struct mqtt_packet *packet) {
    struct devices *devices = device->devices;
    struct mqtt_publish publish;
    struct mqtt_ack ack;
    if (packet->type == MQTT_CONNACK) {
        take_connack(device, packet->body);
    } else if (packet->type == MQTT_SUBACK) {
        devices->is_subscribed = packet->body.data[packet->body.len - 1] == 2;
        if (!devices->is_subscribed)
            subscribe(device);
    } else if (packet->type == MQTT_PUBLISH && !mqtt_decode_publish(packet, MQTT_5, &publish)) {
        collect(devices, &publish);
    } else if (packet->type == MQTT_PUBREL && !mqtt_decode_ack(packet, MQTT_5, &ack)) {
        devices->is_received[ack.id] = false;
        send_ack(device, MQTT_PUBCOMP, ack.id);
    } else if (packet->type <= MQTT_PUBCOMP && !mqtt_decode_ack(packet, MQTT_5, &ack)) {
        take_answer(devices, packet->type, &ack);
    } else if (packet->type != MQTT_DISCONNECT) {
        run_fail(devices->run, "the %s got a bad packet of type %u", device->name, packet->type);
    }
}

static size_t on_received(void *context, struct bytes data) {
    struct device *device = context;
    struct bytes rest = data;
    device->heard_ms = run_now_ms(device->devices->run);
    for (struct mqtt_packet packet; mqtt_frame(rest, &packet) == MQTT_PACKET_WHOLE;
         rest = bytes_skip(rest, packet.size))
        take_packet(device, &packet);
    return data.len - rest.len;
}

static void on_closed(void *device, const char *reason) {
    drop(device, reason != NULL ? reason : "closed");
}

static void connect_anywhere(struct device *device) {
    static const struct socket_events events = {.received = on_received, .closed = on_closed};
    struct run *run = device->devices->run;
    struct endpoint where = {.host = run_any_site(run)->host_name, .port = MQTT_PORT};
    device->socket = socket_connect(run->client_os, where, NULL, &events, device);
    device->heard_ms = run_now_ms(run);
    struct buffer body = {0};
    mqtt_write_string(&body, BYTES("MQTT"));
    write_bytes(&body, BYTES("\5\0\0\0\5")); /* no clean start, no keep-alive, one property */
    mqtt_put_number(&body, MQTT_SESSION_EXPIRY, 86400);
    mqtt_write_string(&body, bytes_of(device->name));
    send_packet(device, MQTT_CONNECT, &body);
}

static void on_pulse(struct timer *timer) {
    struct device *device = container_of(timer, struct device, pulse);
    struct devices *devices = device->devices;
    struct run *run = devices->run;
    timer_start(os_loop(run->client_os), timer, 1 + sim_random(run->sim, 2 * (uint64_t)PULSE_MS));
    if (device->socket == NULL)
        connect_anywhere(device);
    else if (run_now_ms(run) > device->heard_ms + SILENCE_MS)
        drop(device, "it hears nothing");
    else if (!devices->is_finishing && sim_chance(run->sim, 2))
        drop(device, "it crashes");
    else if (device == &devices->sensor && device->is_open && devices->is_subscribed &&
             !devices->is_finishing)
        publish_some(devices);
}

struct devices *devices_new(struct run *run) {
    struct devices *devices = memory_zalloc(sizeof *devices);
    devices->run = run;
    devices->sensor = (struct device){devices, "sensor", .pulse.run = on_pulse};
    devices->collector = (struct device){devices, "collector", .pulse.run = on_pulse};
    on_pulse(&devices->sensor.pulse);
    on_pulse(&devices->collector.pulse);
    return devices;
}

void devices_wind_down(struct devices *devices) {
    if (devices != NULL)
        devices->is_finishing = true;
}

const char *devices_unfinished(const struct devices *devices) {
    if (devices == NULL)
        return NULL;
    if (!devices->is_subscribed)
        return "the collector cannot subscribe";
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        if (devices->flights[i].state != FREE)
            return "the sensor gets no acknowledgement";
    for (uint32_t number = 0; number < devices->count; number++)
        if (devices->notes[number].is_acknowledged && !devices->notes[number].has_arrived)
            return memory_printf("MQTT message %u does not arrive", number);
    return NULL;
}

void devices_quit(struct devices *devices) {
    if (devices == NULL)
        return;
    struct device *both[] = {&devices->sensor, &devices->collector};
    for (size_t i = 0; i < ARRAY_LEN(both); i++) {
        drop(both[i], "it quits");
        timer_stop(os_loop(devices->run->client_os), &both[i]->pulse);
    }
}
