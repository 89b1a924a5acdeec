/* Cuts what a client sends into frames, and hands each to its session or to the connection. */
#include "protocol/amqp10/session.h"

enum {
    PROTOCOL_HEADER_SIZE = 8,
    /* An alarm closes the sessions' windows and leaves the socket readable, so that the client can
     * go on consuming. This much of what it had sent by then is still taken. */
    ALARM_MARGIN_BYTES = 8 * 1024 * 1024,
};

static bool may_transfer(struct container *container, const struct amqp10_frame *frame) {
    if (!container->is_alarmed || container->client.is_leaving ||
        container->bytes_in_alarm > ALARM_MARGIN_BYTES)
        return client_may_publish(&container->client);
    container->bytes_in_alarm += frame->size;
    return true;
}

static bool decode(const struct container *container, const struct amqp10_frame *frame,
                   struct arrived_frame *out, struct fault *fault) {
    bool is_sasl = container->state == CONTAINER_AUTHENTICATING;
    const char *why = arrived_frame_decode(frame->body, out);
    if (frame->type != (is_sasl ? AMQP10_FRAME_SASL : AMQP10_FRAME_AMQP))
        return fault_set(fault, FAULT_CONNECTION, CONDITION_FRAMING, "unexpected frame type %u",
                         frame->type);
    return why == NULL || fault_set(fault, FAULT_CONNECTION, CONDITION_DECODE,
                                    "cannot decode %s on channel %u: %s",
                                    amqp10_kind_name(out->performative.kind), frame->channel, why);
}

static bool dispatch(struct container *container, uint16_t channel,
                     const struct arrived_frame *frame, struct fault *fault) {
    enum amqp10_kind kind = frame->performative.kind;
    if (container->state != CONTAINER_RUNNING)
        return opening_receive(container, &frame->performative, fault);
    if (kind < AMQP10_BEGIN || kind > AMQP10_END)
        return fault_set(fault, FAULT_CONNECTION,
                         kind == AMQP10_OPEN ? CONDITION_ILLEGAL_STATE : CONDITION_DECODE,
                         "unexpected performative: %s", amqp10_kind_name(kind));
    return amqp_session_receive(container, channel, frame, fault);
}

/* Returns false to leave the frame for later. */
static bool receive_frame(struct container *container, const struct amqp10_frame *frame) {
    struct arrived_frame arrived;
    struct fault fault;
    if (frame->body.len == 0)
        return true;
    if (!decode(container, frame, &arrived, &fault)) {
        container_fail(container, &fault);
        return true;
    }
    enum amqp10_kind kind = arrived.performative.kind;
    if (kind == AMQP10_CLOSE && container->state >= CONTAINER_RUNNING)
        return container_receive_close(container, arrived.performative.reason);
    if (container->state > CONTAINER_RUNNING)
        return true;
    if (kind == AMQP10_TRANSFER && container->state == CONTAINER_RUNNING &&
        !may_transfer(container, frame))
        return false;
    if (dispatch(container, frame->channel, &arrived, &fault))
        return true;
    if (fault.scope != FAULT_UNDECIDED)
        container_fail(container, &fault);
    return fault.scope != FAULT_UNDECIDED;
}

/* After this there is no telling where the next frame starts. */
static void lose_framing(struct container *container, const struct amqp10_frame *frame) {
    struct fault fault;
    if (frame->size > container->frame_max_in)
        fault_set(&fault, FAULT_CONNECTION, CONDITION_FRAMING,
                  "frame size (%u bytes) > maximum frame size (%u bytes)", frame->size,
                  container->frame_max_in);
    else
        fault_set(&fault, FAULT_CONNECTION, CONDITION_FRAMING,
                  "a frame of %u bytes has a bad data offset", frame->size);
    container_fail(container, &fault);
    container_hang_up(container);
}

/* Returns how many bytes it took, or 0. */
static size_t take(struct container *container, struct bytes input) {
    if (container->state == CONTAINER_AWAITING_SASL_HEADER ||
        container->state == CONTAINER_AWAITING_HEADER) {
        if (input.len < PROTOCOL_HEADER_SIZE)
            return 0;
        container->frame_max_in = container->client.server->options.initial_frame_max;
        opening_receive_header(container, (struct bytes){input.data, PROTOCOL_HEADER_SIZE});
        return PROTOCOL_HEADER_SIZE;
    }
    struct amqp10_frame frame;
    enum amqp10_frame_verdict verdict = amqp10_frame_parse(input, container->frame_max_in, &frame);
    if (verdict == AMQP10_FRAME_WHOLE)
        return receive_frame(container, &frame) ? frame.size : 0;
    if (verdict != AMQP10_FRAME_PARTIAL)
        lose_framing(container, &frame);
    return 0;
}

size_t container_received(struct client *client, struct bytes data) {
    struct container *container = container_of_client(client);
    size_t used = 0;
    for (size_t taken = 1; taken > 0 && !client->is_paused; used += taken) {
        if (client->is_cut_off || container->state == CONTAINER_GONE)
            return data.len;
        taken = take(container, bytes_skip(data, used));
    }
    return client->is_cut_off ? data.len : used;
}
