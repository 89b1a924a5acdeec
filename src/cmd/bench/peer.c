#include "cmd/bench/peer.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "cmd/bench/dialect.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "os/socket.h"

enum { PREFERRED_FRAME_MAX = 131072, LEAST_FRAME_MAX = 4096 };

bool peer_fail(struct peer *peer, const char *what, struct bytes detail) {
    return driver_fail(peer->driver, "%s:%u %s%.*s", peer->target->host, peer->port, what,
                       BYTES_ARG(detail));
}

static void take_answer(struct peer *peer, const struct method *method) {
    if (method->id == METHOD_CONNECTION_TUNE && method->frame_max != 0)
        peer->frame_max = (uint32_t)min_u64(method->frame_max, PREFERRED_FRAME_MAX);
    peer->message_count = method->message_count;
    peer->closed_well = method->id == METHOD_CONNECTION_CLOSE_OK;
    peer->awaited = METHOD_NONE;
    driver_wake(peer->driver);
}

static void take_rare_method(struct peer *peer, struct bytes payload) {
    struct method method;
    struct error err;
    if (!method_decode(payload, &method, &err))
        peer_fail(peer, "sent a malformed method: ", bytes_of(error_detail(&err)));
    else if (method.id == peer->awaited)
        take_answer(peer, &method);
    else if (method.id == METHOD_CONNECTION_CLOSE || method.id == METHOD_CHANNEL_CLOSE)
        peer_fail(peer, "refused: ", method.reply_text);
    else if (method.id == METHOD_BASIC_NACK)
        peer_fail(peer, "rejected a published message", (struct bytes){0});
    else if (method.id == METHOD_TX_COMMIT_OK && peer->events->committed != NULL)
        peer->events->committed(peer);
    else if (method.id != METHOD_BASIC_CANCEL)
        peer_fail(peer, "sent an unexpected ", bytes_of(method_name(method.id)));
    else if (!peer->events->expects_cancels)
        peer_fail(peer, "cancelled a consumer", (struct bytes){0});
}

static void take_method(struct peer *peer, struct bytes payload) {
    struct basic_deliver deliver;
    struct basic_ack ack;
    if (peer->events->delivered != NULL && method_decode_deliver(payload, &deliver)) {
        peer->delivery.tag = deliver.delivery_tag;
        if (!bytes_to_u64(deliver.consumer_tag, &peer->delivery.subscription))
            peer->delivery.subscription = UINT64_MAX;
    } else if (peer->events->confirmed != NULL && method_decode_ack(payload, &ack)) {
        peer->events->confirmed(peer, ack);
    } else {
        take_rare_method(peer, payload);
    }
}

static void take_body(struct peer *peer, struct bytes piece) {
    if (peer->events->delivered == NULL || piece.len > peer->delivery.missing) {
        peer_fail(peer, "sent a body that it had not announced", (struct bytes){0});
        return;
    }
    peer->delivery.missing -= piece.len;
    peer->events->delivered(peer, piece);
}

static void take_frame(struct peer *peer, struct frame frame) {
    struct content_header header;
    if (frame.type == FRAME_METHOD) {
        take_method(peer, frame.payload);
    } else if (frame.type == FRAME_BODY) {
        take_body(peer, frame.payload);
    } else if (frame.type == FRAME_HEADER && content_header_decode(frame.payload, &header)) {
        peer->delivery.size = peer->delivery.missing = header.body_size;
        if (header.body_size == 0)
            take_body(peer, (struct bytes){0});
    } else if (frame.type != FRAME_HEARTBEAT) {
        peer_fail(peer, "sent a malformed frame", (struct bytes){0});
    }
}

/* A large body is checked as it arrives, so that the socket need not gather its frames. */
static struct bytes continue_body_frame(struct peer *peer, struct bytes input) {
    size_t taken = min_u64(input.len, peer->frame_left);
    peer->frame_left -= taken;
    size_t marker = peer->frame_left == 0;
    if (taken > marker)
        take_body(peer, (struct bytes){input.data, taken - marker});
    if (marker && input.data[taken - 1] != FRAME_END)
        peer_fail(peer, "sent a malformed frame", (struct bytes){0});
    return bytes_skip(input, taken);
}

static struct bytes take_frames(struct peer *peer, struct bytes input) {
    struct frame frame;
    enum frame_status status;
    while ((status = frame_next(&input, peer->frame_max, &frame)) == FRAME_COMPLETE)
        take_frame(peer, frame);
    if (status != FRAME_INCOMPLETE) {
        peer_fail(peer, "does not speak AMQP 0-9-1", (struct bytes){0});
    } else if (frame.type == FRAME_BODY) {
        peer->frame_left = frame.payload.len + 1;
        return continue_body_frame(peer, bytes_skip(input, FRAME_PREFIX_SIZE));
    }
    return input;
}

static size_t on_received(void *ctx, struct bytes data) {
    struct peer *peer = ctx;
    peer->read_ns = os_clock_ns(peer->driver->os);
    driver_note_progress(peer->driver);
    struct bytes rest =
        peer->load != NULL
            ? bytes_skip(data, peer->load->options->dialect->received(peer, data))
            : take_frames(peer, peer->frame_left ? continue_body_frame(peer, data) : data);
    if (peer->events->input_done != NULL)
        peer->events->input_done(peer);
    return data.len - rest.len;
}

static void on_drained(void *ctx) {
    struct peer *peer = ctx;
    driver_note_progress(peer->driver);
    peer->events->drained(peer);
}

static void on_closed(void *ctx, const char *reason) {
    struct peer *peer = ctx;
    if (peer->closed_well)
        return;
    bool never_open = socket_traffic(peer->socket).received.total == 0;
    peer_fail(peer, never_open ? "cannot be reached: " : "was lost: ",
              bytes_of(reason != NULL ? reason : "it closed the connection"));
}

static bool await(struct peer *peer, enum method_id id) {
    peer->awaited = id;
    while (peer->awaited != METHOD_NONE)
        if (!driver_await(peer->driver, method_name(id)))
            return false;
    return true;
}

static bool exchange(struct peer *peer, uint16_t channel, const struct method *method,
                     enum method_id answer) {
    method_put(socket_output(peer->socket), channel, method);
    return await(peer, answer);
}

static bool log_in(struct peer *peer) {
    struct buffer properties = {0}, response = {0};
    table_put_text(&properties, "product", "coney-bench");
    table_put_text(&properties, "version", CONEY_VERSION);
    size_t capabilities = table_open(&properties, "capabilities", FIELD_TABLE);
    table_put_bool(&properties, "authentication_failure_close", true);
    table_put_bool(&properties, "consumer_cancel_notify", true);
    table_close(&properties, capabilities);
    buffer_printf(&response, "%c%s%c%s", 0, peer->target->user, 0, peer->target->password);
    struct method start_ok = {.id = METHOD_CONNECTION_START_OK,
                              .peer_properties = buffer_bytes(&properties),
                              .mechanism = BYTES("PLAIN"),
                              .response = buffer_bytes(&response),
                              .locale = BYTES("en_US")};
    bool accepted = exchange(peer, 0, &start_ok, METHOD_CONNECTION_TUNE);
    buffer_free(&properties);
    buffer_free(&response);
    return accepted;
}

static bool open_vhost(struct peer *peer) {
    if (peer->frame_max < LEAST_FRAME_MAX)
        return peer_fail(peer, "allows smaller frames than AMQP does", (struct bytes){0});
    struct method tune_ok = {
        .id = METHOD_CONNECTION_TUNE_OK, .channel_max = PEER_CHANNEL, .frame_max = peer->frame_max};
    struct method open = {.id = METHOD_CONNECTION_OPEN,
                          .virtual_host = bytes_of(peer->target->vhost)};
    method_put(socket_output(peer->socket), 0, &tune_ok);
    return exchange(peer, 0, &open, METHOD_CONNECTION_OPEN_OK);
}

static void dial(struct peer *peer, struct driver *driver, const struct target *target,
                 uint16_t port, const struct peer_events *events) {
    static const struct socket_events socket_events = {
        .received = on_received, .drained = on_drained, .closed = on_closed};
    static const struct peer_events no_events = {0};
    *peer = (struct peer){.driver = driver,
                          .target = target,
                          .port = port,
                          .events = events != NULL ? events : &no_events,
                          .frame_max = PREFERRED_FRAME_MAX};
    struct endpoint where = {.host = target->host, .port = port};
    peer->socket = socket_connect(driver->os, where, target->tls, &socket_events, peer);
}

bool peer_open(struct peer *peer, struct driver *driver, const struct target *target,
               const struct peer_events *events) {
    dial(peer, driver, target, target->port, events);
    socket_send(peer->socket, BYTES(PROTOCOL_HEADER));
    return await(peer, METHOD_CONNECTION_START) && log_in(peer) && open_vhost(peer) &&
           peer_call(peer, &(struct method){.id = METHOD_CHANNEL_OPEN});
}

bool peer_open_for_traffic(struct peer *peer, struct load *load, const struct target *target,
                           const struct peer_events *events) {
    const struct bench_options *options = load->options;
    if (options->dialect == NULL)
        return peer_open(peer, &load->driver, target, events);
    uint64_t port = target == &load->consumer_target ? options->consumer_port : options->port;
    dial(peer, &load->driver, target, port != 0 ? (uint16_t)port : target->port, events);
    peer->load = load;
    peer->state = memory_zalloc(options->dialect->state_size);
    return options->dialect->open(peer);
}

bool peer_call(struct peer *peer, const struct method *method) {
    return exchange(peer, PEER_CHANNEL, method, method->id + 1);
}

void peer_close(struct peer *peer) {
    if (peer->socket == NULL)
        return;
    struct method close = {.id = METHOD_CHANNEL_CLOSE, .reply_code = REPLY_SUCCESS};
    if (peer->load != NULL) {
        peer->load->options->dialect->close(peer);
    } else if (!peer->driver->failed && peer_call(peer, &close)) {
        /* The channel first: its close-ok says that the broker has taken every publish and ack. */
        close.id = METHOD_CONNECTION_CLOSE;
        exchange(peer, 0, &close, METHOD_CONNECTION_CLOSE_OK);
    }
    socket_abort(&peer->socket);
    free(peer->state);
    peer->state = NULL;
}
