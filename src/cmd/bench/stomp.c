/* STOMP 1.2, with a receipt as the confirm of a message. */
#include "cmd/bench/dialect.h"
#include "codec/stomp/destination.h"
#include "codec/stomp/frame.h"
#include "os/socket.h"

#define ANSWER "answer" /* the receipt of a frame that is waited for */

struct state {
    struct stomp_reader reader;
    bool is_answered;
};

static const char *contradiction(const struct bench_options *options) {
    return strcmp(options->stream_offset != NULL ? options->stream_offset : "first", "first") != 0
               ? "--protocol stomp reads a stream only from its first message"
               : NULL;
}

/* Ends a frame that has no body, and waits for its answer. */
static bool call(struct peer *peer, const char *what) {
    struct state *state = peer->state;
    write_bytes(socket_output(peer->socket), BYTES("receipt:" ANSWER "\n\n\0"));
    for (state->is_answered = false; !state->is_answered;)
        if (!driver_await(peer->driver, what))
            return false;
    return true;
}

static bool open_connection(struct peer *peer) {
    struct state *state = peer->state;
    const struct target *target = peer->target;
    state->reader = (struct stomp_reader){.version = STOMP_1_2, .max_frame_bytes = INT32_MAX};
    buffer_printf(socket_output(peer->socket),
                  "CONNECT\naccept-version:1.2\nhost:%s\nlogin:%s\npasscode:%s\n", target->vhost,
                  target->user, target->password);
    return call(peer, "CONNECTED");
}

static void take_message(struct peer *peer, const struct stomp_frame *frame) {
    uint64_t subscription = UINT64_MAX;
    bytes_to_u64(stomp_header(frame, "subscription"), &subscription);
    if (!peer_delivered(peer, subscription, frame->body) || peer->load->options->prefetch == 0)
        return;
    struct buffer *out = socket_output(peer->socket);
    write_bytes(out, BYTES("ACK\nid:"));
    stomp_put_escaped(out, STOMP_1_2, stomp_header(frame, "ack"));
    write_bytes(out, BYTES("\n\n\0"));
}

static void take_frame(struct peer *peer, const struct stomp_frame *frame) {
    struct state *state = peer->state;
    uint64_t number;
    if (bytes_is(frame->command, "MESSAGE")) {
        take_message(peer, frame);
    } else if (bytes_is(frame->command, "ERROR")) {
        peer_fail(peer, "refused: ", frame->body);
    } else if (bytes_to_u64(stomp_header(frame, "receipt-id"), &number)) {
        peer_confirmed(peer, number, false);
    } else {
        state->is_answered = true;
        driver_wake(peer->driver);
    }
}

static size_t received(struct peer *peer, struct bytes data) {
    struct state *state = peer->state;
    struct bytes rest = data;
    struct stomp_frame frame;
    struct error err;
    enum stomp_status status;
    while ((status = stomp_read(&state->reader, &rest, &frame, &err)) == STOMP_COMPLETE)
        take_frame(peer, &frame);
    if (status == STOMP_MALFORMED)
        peer_fail(peer, "does not speak STOMP: ", bytes_of(err.text));
    return data.len - rest.len;
}

static void close_connection(struct peer *peer) {
    struct state *state = peer->state;
    if (!peer->driver->failed) {
        peer->closed_well = true;
        write_bytes(socket_output(peer->socket), BYTES("DISCONNECT\n"));
        call(peer, "the receipt of DISCONNECT");
    }
    buffer_free(&state->reader.unescaped);
}

/* Queues exist already, and /queue would declare them anew without their arguments. */
static void put_destination(struct buffer *out, const char *exchange, const char *key) {
    struct buffer text = {0};
    if (exchange[0] == '\0')
        write_bytes(&text, BYTES("/amq"));
    destination_put(&text, bytes_of(exchange), bytes_of(key), BYTES("amq.topic"));
    stomp_put_header(out, STOMP_1_2, BYTES("destination"), buffer_bytes(&text));
    buffer_free(&text);
}

static void publish(struct peer *peer, const struct outgoing *messages, size_t count) {
    const struct load *load = peer->load;
    struct buffer *out = socket_output(peer->socket), head = {0};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || messages[i].route != messages[i - 1].route) {
            struct name key = topology_routing_key(&load->topology, messages[i].route);
            head.len = 0;
            buffer_printf(&head, "SEND\n%s", load->options->persistent ? "persistent:true\n" : "");
            put_destination(&head, load->topology.exchange.text, key.text);
        }
        write_bytes(out, buffer_bytes(&head));
        if (load->options->confirms > 0) {
            write_bytes(out, BYTES("receipt:"));
            stomp_put_number(out, messages[i].number);
            write_u8(out, '\n');
        }
        stomp_end_head(out, load->options->size);
        dialect_put_body(out, load, messages[i].stamp);
        write_u8(out, 0);
    }
    buffer_free(&head);
}

static bool subscribe(struct peer *peer, size_t subscription, uint64_t queue) {
    const struct bench_options *options = peer->load->options;
    struct buffer *out = socket_output(peer->socket);
    buffer_printf(out, "SUBSCRIBE\nid:%zu\n", subscription);
    put_destination(out, "", topology_queue(&peer->load->topology, queue).text);
    if (options->prefetch > 0)
        buffer_printf(out, "ack:client-individual\nprefetch-count:%ju\n",
                      (uintmax_t)options->prefetch);
    if (bench_uses_streams(options))
        buffer_printf(out, "x-stream-offset:%s\n", options->stream_offset);
    return call(peer, "the receipt of SUBSCRIBE");
}

const struct dialect stomp_dialect = {
    .name = "stomp",
    .port = 61613,
    .state_size = sizeof(struct state),
    .contradiction = contradiction,
    .open = open_connection,
    .received = received,
    .close = close_connection,
    .publish = publish,
    .subscribe = subscribe,
};
