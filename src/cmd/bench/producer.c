#include "cmd/bench/producer.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "codec/amqp091/frame.h"
#include "codec/amqp091/properties.h"
#include "os/socket.h"

/* One write is large enough to be cheap, and small enough that the broker works meanwhile. */
#define BATCH_BYTES (128 * KIB)
#define LONGEST_COPIED_TAIL (16 * KIB)

/* Appends the content frames, and returns where the stamp lies in them. */
static size_t put_content(struct buffer *out, const struct load *load, uint32_t frame_max) {
    struct buffer properties = {0}, body = {0};
    struct properties persistent = {.present = PROPERTY_DELIVERY_MODE,
                                    .delivery_mode = DELIVERY_MODE_PERSISTENT};
    properties_put(&properties, load->options->persistent ? &persistent : &(struct properties){0});
    payload_put(&body, &load->pattern, load->options->size);
    content_put(out, PEER_CHANNEL, frame_max, buffer_bytes(&properties), buffer_bytes(&body));
    size_t header_size = FRAME_OVERHEAD + CONTENT_HEADER_FIXED_SIZE + properties.len;
    buffer_free(&properties);
    buffer_free(&body);
    return header_size + FRAME_PREFIX_SIZE;
}

void encoding_init(struct encoding *encoding, const struct load *load, uint32_t frame_max) {
    struct buffer content = {0};
    size_t stamp_at = put_content(&content, load, frame_max);
    *encoding = (struct encoding){.route_count = topology_routes(&load->topology)};
    encoding->heads = memory_zalloc(encoding->route_count * sizeof *encoding->heads);
    for (size_t i = 0; i < encoding->route_count; i++) {
        struct buffer *head = &encoding->heads[i];
        struct name key = topology_routing_key(&load->topology, i);
        method_put(head, PEER_CHANNEL,
                   &(struct method){.id = METHOD_BASIC_PUBLISH,
                                    .exchange = bytes_of(load->topology.exchange.text),
                                    .routing_key = bytes_of(key.text)});
        encoding->longest = max_u64(encoding->longest, head->len + content.len);
        write_bytes(head, (struct bytes){content.data, stamp_at});
    }
    buffer_drop_front(&content, stamp_at + STAMP_SIZE);
    encoding->tail = buffer_take(&content);
}

void encoding_free(struct encoding *encoding) {
    for (size_t i = 0; i < encoding->route_count; i++)
        buffer_free(&encoding->heads[i]);
    free(encoding->heads);
    slice_release(&encoding->tail);
    *encoding = (struct encoding){0};
}

static void on_confirmed(struct peer *peer, struct basic_ack ack) {
    struct producer *producer = container_of(peer, struct producer, peer);
    uint64_t before = producer->window.waiting;
    if (producer->load->options->confirms == 0 || !confirm_window_ack(&producer->window, ack))
        driver_fail(peer->driver, "the broker confirmed publish %ju, which was not waiting",
                    (uintmax_t)ack.delivery_tag);
    producer->load->results.counts.confirmed += before - producer->window.waiting;
}

static void on_room(struct peer *peer) {
    load_advance(container_of(peer, struct producer, peer)->load);
}

bool producer_open(struct producer *producer, struct load *load, uint16_t number) {
    static const struct peer_events events = {
        .confirmed = on_confirmed, .drained = on_room, .input_done = on_room};
    *producer = (struct producer){.load = load, .number = number, .sequence = 1};
    confirm_window_init(&producer->window, load->options->confirms);
    return peer_open(&producer->peer, &load->driver, &load->target, &events) &&
           (load->options->confirms == 0 ||
            peer_call(&producer->peer, &(struct method){.id = METHOD_CONFIRM_SELECT}));
}

void producer_close(struct producer *producer) {
    peer_close(&producer->peer);
    confirm_window_free(&producer->window);
}

/* Appends `count` publishes, each ending in `tail`. */
static void put_publishes(struct producer *producer, const struct encoding *encoding,
                          uint64_t count, struct bytes tail, uint64_t sent_ns) {
    struct buffer *out = socket_output(producer->peer.socket);
    uint8_t *at =
        buffer_reserve(out, count * (encoding->longest - encoding->tail.bytes.len + tail.len));
    size_t route = producer->route;
    uint64_t sequence = producer->sequence, digest = 0;
    for (uint64_t i = 0; i < count; i++) {
        struct stamp stamp = {stamp_id(producer->number, sequence), sent_ns};
        digest += stamp_digest(stamp.id);
        at = bytes_put(at, buffer_bytes(&encoding->heads[route]));
        stamp_store(at, stamp);
        at = bytes_put(at + STAMP_SIZE, tail);
        if (++route == encoding->route_count) {
            route = 0;
            sequence++;
        }
    }
    out->len = (size_t)(at - out->data);
    producer->route = route;
    producer->sequence = sequence;
    producer->load->results.published_digest += digest;
}

uint64_t producer_publish(struct producer *producer, const struct encoding *encoding,
                          uint64_t wanted, uint64_t sent_ns) {
    struct socket *socket = producer->peer.socket;
    bool confirming = producer->load->options->confirms > 0;
    if (confirming)
        wanted = min_u64(wanted, confirm_window_room(&producer->window));
    uint64_t free_bytes = subtract_saturating(BATCH_BYTES, socket_backlog(socket));
    uint64_t count = min_u64(wanted, (free_bytes + encoding->longest - 1) / encoding->longest);
    if (count < wanted)
        socket_await_drain(socket);
    if (count == 0)
        return 0;
    if (encoding->tail.bytes.len <= LONGEST_COPIED_TAIL) {
        put_publishes(producer, encoding, count, encoding->tail.bytes, sent_ns);
    } else {
        for (uint64_t i = 0; i < count; i++) {
            put_publishes(producer, encoding, 1, (struct bytes){0}, sent_ns);
            socket_send_slice(socket, encoding->tail);
        }
    }
    if (confirming)
        confirm_window_sent(&producer->window, count);
    producer->load->results.counts.published += count;
    return count;
}
