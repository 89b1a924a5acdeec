/* Cuts what a client sends into frames, and hands each to its channel or to the connection. */
#include "base/numbers.h"
#include "codec/amqp091/frame.h"
#include "protocol/amqp091/channel.h"

/* A body frame of which this much has arrived is passed on without waiting for the rest, which
 * spares the socket from copying it aside. */
enum { SMALLEST_PIECE = 4096 };

/* Returns false to leave the frame until an authentication back end has answered. */
static bool receive_control(struct connection *connection, struct bytes payload) {
    struct method method;
    struct error err;
    bool ok = method_decode(payload, &method, &err);
    if (ok && method.id == METHOD_CONNECTION_CLOSE)
        connection_client_closed(connection);
    else if (ok && connection->state <= CONNECTION_RUNNING)
        ok = handshake_method(connection, &method, &err);
    else if (ok && method.id == METHOD_CONNECTION_CLOSE_OK)
        connection_client_closed_ok(connection);
    if (!ok && err.code == REPLY_UNDECIDED)
        return false;
    if (!ok && connection->state <= CONNECTION_RUNNING)
        connection_fail(connection, &err, method.id);
    return true;
}

static bool is_heartbeat(const struct frame *frame) {
    return frame->type == FRAME_HEARTBEAT && frame->payload.len == 0;
}

static void refuse_frame(struct connection *connection, const struct frame *frame) {
    struct error err;
    if (is_heartbeat(frame) || (frame->type >= FRAME_METHOD && frame->type <= FRAME_BODY))
        error_set(&err, REPLY_UNEXPECTED_FRAME, "type %u on channel %u", frame->type,
                  frame->channel);
    else
        error_set(&err, REPLY_FRAME_ERROR, "type %u on channel %u: unknown_frame", frame->type,
                  frame->channel);
    connection_fail(connection, &err, METHOD_NONE);
}

static bool is_publish(const struct frame *frame) {
    return frame->type == FRAME_METHOD && frame->payload.len >= sizeof(uint32_t) &&
           load_u32(frame->payload.data) == METHOD_BASIC_PUBLISH;
}

/* Returns false to leave the frame for later. A channel may take further frames off *rest. */
static bool receive_frame(struct connection *connection, const struct frame *frame,
                          struct bytes *rest) {
    if (connection->state == CONNECTION_RUNNING && frame->channel != 0 &&
        frame->type >= FRAME_METHOD && frame->type <= FRAME_BODY) {
        if (is_publish(frame) && !client_may_publish(&connection->client))
            return false;
        channel_receive(connection, frame, rest);
    } else if (frame->channel == 0 && frame->type == FRAME_METHOD) {
        return receive_control(connection, frame->payload);
    } else if (connection->state <= CONNECTION_RUNNING &&
               !(frame->channel == 0 && is_heartbeat(frame))) {
        refuse_frame(connection, frame);
    }
    return true;
}

/* After this there is no telling where the next frame starts. */
static void lose_framing(struct connection *connection, const struct frame *frame,
                         enum frame_status status) {
    struct error err;
    if (status == FRAME_TOO_LARGE)
        error_set(&err, REPLY_FRAME_ERROR,
                  "type %u on channel %u: frame_too_large, %zu octets where frame_max is %u",
                  frame->type, frame->channel, frame->payload.len + FRAME_OVERHEAD,
                  connection->frame_max);
    else
        error_set(&err, REPLY_FRAME_ERROR, "type %u on channel %u: invalid_frame_end_marker",
                  frame->type, frame->channel);
    connection_fail(connection, &err, METHOD_NONE);
    connection_hang_up(connection, (struct bytes){0});
}

/* A body may be cut into frames anywhere, so each piece passes for a frame. The last byte waits for
 * the end marker, so that a damaged frame never completes a message. */
static bool take_piece(struct connection *connection, struct bytes *input) {
    bool is_last = input->len > connection->piece_left;
    size_t len = is_last ? connection->piece_left : min_u64(input->len, connection->piece_left - 1);
    if (len == 0)
        return false;
    struct frame piece = {FRAME_BODY, connection->piece_channel, {input->data, len}};
    if (is_last && input->data[len] != FRAME_END) {
        lose_framing(connection, &piece, FRAME_BAD_END);
        return false;
    }
    *input = bytes_skip(*input, len + is_last);
    connection->piece_left -= len;
    return receive_frame(connection, &piece, &(struct bytes){0});
}

static bool take_frame(struct connection *connection, struct bytes *input) {
    struct frame frame;
    struct bytes rest = *input;
    enum frame_status status = frame_next(&rest, connection_max_payload(connection), &frame);
    if (status == FRAME_COMPLETE) {
        if (!receive_frame(connection, &frame, &rest))
            return false;
        *input = rest;
        return true;
    }
    if (status != FRAME_INCOMPLETE) {
        lose_framing(connection, &frame, status);
        return false;
    }
    if (frame.type != FRAME_BODY || input->len < SMALLEST_PIECE)
        return false;
    connection->piece_left = (uint32_t)frame.payload.len;
    connection->piece_channel = frame.channel;
    *input = bytes_skip(*input, FRAME_PREFIX_SIZE);
    return true;
}

static bool take_protocol_header(struct connection *connection, struct bytes *input) {
    if (input->len < PROTOCOL_HEADER_SIZE)
        return false;
    handshake_header(connection, (struct bytes){input->data, PROTOCOL_HEADER_SIZE});
    *input = bytes_skip(*input, PROTOCOL_HEADER_SIZE);
    return true;
}

static bool is_listened_to(const struct connection *connection) {
    return !connection->client.is_cut_off && connection->state != CONNECTION_GONE;
}

size_t connection_received(struct client *client, struct bytes data) {
    struct connection *connection = connection_of(client);
    struct bytes input = data;
    bool goes_on =
        connection->state != CONNECTION_AWAITING_HEADER || take_protocol_header(connection, &input);
    while (goes_on && !connection->client.is_paused && is_listened_to(connection))
        goes_on = connection->piece_left > 0 ? take_piece(connection, &input)
                                             : take_frame(connection, &input);
    return is_listened_to(connection) ? data.len - input.len : data.len;
}
