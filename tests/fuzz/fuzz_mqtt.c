/* Clients speak MQTT to a whole node on a simulated machine. The input is a series of steps: a byte
 * that picks one of two connections and what it does, a length, and that many bytes to send.
 * Whatever those are, the node answers in valid packets and forgets the clients once they have
 * left. */
#include "client/inspect.h"
#include "codec/mqtt/packet.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { PORT = 1883, STEP_SECOND = 1, STEP_HANGS_UP = 2, STEP_PAUSE_SHIFT = 2 };

static size_t check_answers(void *context, struct bytes data) {
    (void)context;
    struct bytes rest = data;
    struct mqtt_packet packet;
    enum mqtt_framing framing;
    for (; (framing = mqtt_frame(rest, &packet)) == MQTT_PACKET_WHOLE;
         rest = bytes_skip(rest, packet.size)) {
        struct mqtt_publish publish; /* read as in 3.1.1, where properties pass for the payload */
        assert(packet.type > MQTT_CONNECT && packet.type < MQTT_AUTH);
        assert(packet.type != MQTT_PUBLISH || !mqtt_decode_publish(&packet, MQTT_3_1_1, &publish));
    }
    assert(framing == MQTT_PACKET_PARTIAL);
    return data.len - rest.len;
}

static void hung_up(void *socket, const char *reason) {
    (void)reason;
    socket_abort(socket);
}

static bool has_no_clients(void *node) {
    struct client_server_facts facts = client_server_facts(node_parts(node)->clients);
    return facts.connections == 0 && facts.publishers == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct socket_events events = {.received = check_answers, .closed = hung_up};
    static const struct config *config;
    if (config == NULL)
        config = node_rig_configure("mqtt.listeners.tcp.1 = 1883\nmqtt.prefetch = 2\n"
                                    "mqtt.max_retained_messages = 3\nmqtt.max_subscriptions = 4");
    struct node_rig rig = {0};
    node_rig_start_with(&rig, config);
    struct socket *sockets[2] = {NULL};
    for (struct cursor script = cursor_over((struct bytes){data, size});
         cursor_has_more(&script);) {
        uint8_t step = read_u8(&script);
        struct socket **socket = &sockets[step & STEP_SECOND];
        if (*socket == NULL)
            *socket = socket_connect(rig.os, (struct endpoint){.host = "localhost", .port = PORT},
                                     NULL, &events, (void *)socket);
        socket_send(*socket, read_short_string(&script));
        if (step & STEP_HANGS_UP)
            socket_close(socket, RIG_TIMEOUT_MS);
        uint64_t pause = step >> STEP_PAUSE_SHIFT;
        sim_run_for(rig.sim, pause * pause);
    }
    socket_close(&sockets[0], RIG_TIMEOUT_MS);
    socket_close(&sockets[1], RIG_TIMEOUT_MS);
    sim_run_for(rig.sim, 100);
    bool is_forgotten = sim_run_until(rig.sim, has_no_clients, rig.node, RIG_TIMEOUT_MS);
    assert(is_forgotten);
    node_rig_stop(&rig);
    return 0;
}
