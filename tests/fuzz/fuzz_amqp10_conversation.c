/* Two clients of AMQP 1.0 talk to a whole node on a simulated machine. The input is a script of
 * frames with any bodies. Whatever they are, the node answers in valid frames, numbers its
 * deliveries without gaps, and forgets the clients once they have left. */
#include "client/inspect.h"
#include "codec/amqp10/frame.h"
#include "unit/node_rig.h"

#include <assert.h>

enum { CALLERS = 2, CHANNELS = 2 };

struct caller {
    struct socket *socket;
    uint32_t next_delivery_id[CHANNELS];
};

static void check_frame(struct caller *caller, const struct amqp10_frame *frame) {
    struct amqp10_composite performative;
    assert(amqp10_decode_composite(frame->body, &performative) == NULL);
    assert(frame->channel < CHANNELS);
    uint32_t *next_id = &caller->next_delivery_id[frame->channel];
    if (performative.kind == AMQP10_BEGIN)
        *next_id = 0;
    if (performative.kind == AMQP10_TRANSFER) {
        uint32_t id = performative.transfer.delivery_id.value;
        assert(id == *next_id || id + 1 == *next_id);
        *next_id = id + 1;
    }
}

static size_t heard(void *caller, struct bytes data) {
    for (size_t used = 0;;) {
        struct bytes rest = bytes_skip(data, used);
        struct amqp10_frame frame;
        enum amqp10_frame_verdict verdict = amqp10_frame_parse(rest, UINT32_MAX, &frame);
        if (rest.len >= AMQP10_SASL_HEADER.len && bytes_starts_with(rest, BYTES("AMQP"))) {
            used += AMQP10_SASL_HEADER.len;
            continue;
        }
        assert(verdict == AMQP10_FRAME_WHOLE || verdict == AMQP10_FRAME_PARTIAL);
        if (verdict == AMQP10_FRAME_PARTIAL)
            return used;
        check_frame(caller, &frame);
        used += frame.size;
    }
}

static void dropped(void *caller, const char *reason) {
    (void)reason;
    socket_abort(&((struct caller *)caller)->socket);
}

static void call(struct node_rig *rig, struct caller *caller, bool opens) {
    static const struct socket_events events = {.received = heard, .closed = dropped};
    caller->socket = socket_connect(
        rig->os, (struct endpoint){.host = "localhost", .port = RIG_PORT}, NULL, &events, caller);
    struct buffer *out = socket_output(caller->socket);
    write_bytes(out, AMQP10_SASL_HEADER);
    if (!opens)
        return;
    amqp10_put_frame(
        out, 0, &(struct amqp10_composite){AMQP10_SASL_INIT, .sasl.mechanism = BYTES("ANONYMOUS")});
    write_bytes(out, AMQP10_PROTOCOL_HEADER);
    amqp10_put_frame(out, 0,
                     &(struct amqp10_composite){
                         AMQP10_OPEN, .open.max_frame_size = {true, AMQP10_SMALLEST_MAX_FRAME}});
}

/* A step's bits are, from the lowest: the client, the channel, and the action. */
static void play(struct node_rig *rig, struct caller *callers, struct cursor *script) {
    uint8_t step = read_u8(script);
    struct caller *caller = &callers[step & 1];
    unsigned action = step >> 2;
    if (caller->socket == NULL)
        call(rig, caller, action < 62);
    if (action >= 48 && action < 60) {
        sim_run_for(rig->sim, read_u8(script));
    } else if (action == 60) {
        socket_abort(&caller->socket);
    } else if (action == 61) {
        socket_send(caller->socket, read_short_string(script));
    } else {
        struct bytes body = read_bytes(script, read_u16(script) % 1024);
        size_t size = AMQP10_FRAME_HEADER_SIZE + body.len;
        bytes_put(amqp10_store_frame_header(
                      buffer_extend(socket_output(caller->socket), size), size,
                      action >= 62 ? AMQP10_FRAME_SASL : AMQP10_FRAME_AMQP, step >> 1 & 1),
                  body);
    }
}

static bool is_deserted(void *node) {
    struct client_server_facts facts = client_server_facts(node_parts(node)->clients);
    return facts.connections + facts.channels + facts.publishers == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct config *config;
    config = config != NULL ? config : node_rig_configure("session_max_per_connection = 2\n");
    struct node_rig rig = {0};
    struct caller callers[CALLERS] = {0};
    node_rig_start_with(&rig, config);
    for (struct cursor script = cursor_over((struct bytes){data, size}); cursor_has_more(&script);)
        play(&rig, callers, &script);
    sim_run_for(rig.sim, 100);
    for (struct caller *caller = callers; caller < callers + CALLERS; caller++)
        if (caller->socket != NULL)
            socket_abort(&caller->socket);
    bool is_forgotten = sim_run_until(rig.sim, is_deserted, rig.node, RIG_TIMEOUT_MS);
    assert(is_forgotten);
    node_rig_stop(&rig);
    return 0;
}
