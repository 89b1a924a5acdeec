#include "cmd/bench/producer.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "cmd/bench/dialect.h"
#include "codec/amqp091/frame.h"
#include "os/os.h"
#include "os/socket.h"

#include <time.h>

/* One write is large enough to be cheap, and small enough that the broker works meanwhile. */
#define BATCH_BYTES (128 * KIB)
#define LONGEST_COPIED_TAIL (16 * KIB)

/* Appends the content frames, and returns where the stamp lies in them. */
static size_t put_content(struct buffer *out, const struct load *load, struct bytes properties,
                          uint32_t frame_max) {
    struct buffer body = {0};
    payload_put(&body, &load->pattern, load->options->size);
    content_put(out, PEER_CHANNEL, frame_max, properties, buffer_bytes(&body));
    buffer_free(&body);
    return FRAME_OVERHEAD + CONTENT_HEADER_FIXED_SIZE + properties.len + FRAME_PREFIX_SIZE;
}

void encoding_init(struct encoding *encoding, const struct load *load, uint32_t frame_max) {
    enum { AFTER_ROUTING_KEY = 2 }; /* the flags of basic.publish, and the frame's end marker */
    const struct bench_options *options = load->options;
    *encoding = (struct encoding){
        .route_count = topology_routes(&load->topology),
        .varies = options->properties || options->keys > 0 || options->priority > 0 ||
                  options->delay_ms > 0 || options->stragglers > 0 || options->ordering_keys > 0 ||
                  options->deduplicate_ms > 0,
    };
    metadata_init(&encoding->metadata, options, os_random_u64(load->driver.os));
    struct buffer content = {0};
    size_t stamp_at =
        put_content(&content, load, buffer_bytes(&encoding->metadata.encoded), frame_max);
    encoding->properties_back = stamp_at - FRAME_PREFIX_SIZE - CONTENT_HEADER_FIXED_SIZE;
    encoding->key_word_back = stamp_at + AFTER_ROUTING_KEY + KEY_WORD_SIZE;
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
    metadata_free(&encoding->metadata);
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

static void on_committed(struct peer *peer) {
    struct producer *producer = container_of(peer, struct producer, peer);
    if (!producer->committing)
        driver_fail(peer->driver, "the broker answered a commit that was not made");
    producer->load->results.counts.confirmed += producer->uncommitted;
    producer->uncommitted = 0;
    producer->committing = false;
}

static void on_room(struct peer *peer) {
    load_advance(container_of(peer, struct producer, peer)->load);
}

static bool prepare_to_publish(struct producer *producer) {
    const struct bench_options *options = producer->load->options;
    struct peer *peer = &producer->peer;
    if (options->dialect != NULL)
        return options->dialect->prepare_to_publish == NULL ||
               options->dialect->prepare_to_publish(peer);
    struct method mode = {.id = options->confirms > 0 ? METHOD_CONFIRM_SELECT : METHOD_TX_SELECT};
    return (options->reconnect == 0 ||
            topology_redeclare(&producer->load->topology, peer, producer->route)) &&
           (!bench_awaits_confirms(options) || peer_call(peer, &mode));
}

static bool open_channel(struct producer *producer) {
    static const struct peer_events events = {.confirmed = on_confirmed,
                                              .committed = on_committed,
                                              .drained = on_room,
                                              .input_done = on_room};
    struct load *load = producer->load;
    const struct bench_options *options = load->options;
    struct peer *peer = &producer->peer;
    confirm_window_init(&producer->window, options->confirms);
    if (!peer_open_for_traffic(peer, load, &load->target, &events) || !prepare_to_publish(producer))
        return false;
    producer->left = options->reconnect > 0 ? options->reconnect : UINT64_MAX;
    return true;
}

bool producer_open(struct producer *producer, struct load *load, uint16_t number) {
    *producer = (struct producer){.load = load, .number = number, .sequence = 1};
    return open_channel(producer);
}

void producer_close(struct producer *producer) {
    peer_close(&producer->peer);
    confirm_window_free(&producer->window);
}

bool producer_is_spent(const struct producer *producer) {
    return producer->left == 0 && producer->window.waiting == 0 && producer->uncommitted == 0;
}

bool producer_reconnect(struct producer *producer) {
    producer_close(producer);
    return open_channel(producer);
}

void producer_commit(struct producer *producer) {
    if (producer->uncommitted == 0 || producer->committing)
        return;
    producer->committing = true;
    method_put(socket_output(producer->peer.socket), PEER_CHANNEL,
               &(struct method){.id = METHOD_TX_COMMIT});
}

/* Gives the head that ends at `end` the values of one message. True if that is a straggler. */
static bool vary_head(const struct encoding *encoding, uint8_t *end, struct variation variation) {
    const struct bench_options *options = encoding->metadata.options;
    variation.straggles =
        options->stragglers > 0 && (variation.serial + 1) % options->stragglers == 0;
    metadata_vary(&encoding->metadata, end - encoding->properties_back, variation);
    if (options->keys > 0)
        metadata_vary_key(&encoding->metadata, end - encoding->key_word_back, variation.serial);
    return variation.straggles;
}

/* Appends `count` publishes, each ending in `tail`. */
static void put_publishes(struct producer *producer, const struct encoding *encoding,
                          uint64_t count, struct bytes tail, uint64_t sent_ns) {
    struct buffer *out = socket_output(producer->peer.socket);
    uint8_t *at =
        buffer_reserve(out, count * (encoding->longest - encoding->tail.bytes.len + tail.len));
    size_t route = producer->route;
    uint64_t sequence = producer->sequence, digest = 0;
    struct results *results = &producer->load->results;
    bool varies = encoding->varies;
    uint64_t unix_seconds = varies ? (uint64_t)time(NULL) : 0;
    for (uint64_t i = 0; i < count; i++) {
        at = bytes_put(at, buffer_bytes(&encoding->heads[route]));
        bool straggles =
            varies && vary_head(encoding, at,
                                (struct variation){.serial = results->counts.published + i,
                                                   .unix_seconds = unix_seconds});
        struct stamp stamp = {straggles ? STRAGGLER_ID : stamp_id(producer->number, sequence),
                              sent_ns};
        stamp_store(at, stamp);
        at = bytes_put(at + STAMP_SIZE, tail);
        if (straggles) {
            results->stragglers++;
            continue;
        }
        digest += stamp_digest(stamp.id);
        if (++route == encoding->route_count) {
            route = 0;
            sequence++;
        }
    }
    out->len = (size_t)(at - out->data);
    producer->route = route;
    producer->sequence = sequence;
    results->published_digest += digest;
    results->counts.published += count;
}

static void publish_in_dialect(struct producer *producer, size_t route_count, uint64_t count,
                               uint64_t sent_ns) {
    enum { MESSAGES_PER_CALL = 1000 };
    struct load *load = producer->load;
    struct outgoing messages[MESSAGES_PER_CALL];
    load->results.counts.published += count;
    while (count > 0) {
        size_t now = min_u64(count, MESSAGES_PER_CALL);
        for (size_t i = 0; i < now; i++) {
            struct stamp stamp = {stamp_id(producer->number, producer->sequence), sent_ns};
            messages[i] = (struct outgoing){producer->route, ++producer->numbered, stamp};
            load->results.published_digest += stamp_digest(stamp.id);
            if (++producer->route == route_count) {
                producer->route = 0;
                producer->sequence++;
            }
        }
        load->options->dialect->publish(&producer->peer, messages, now);
        count -= now;
    }
}

/* How many publishes it may make before it must wait for the broker's answer. */
static uint64_t room(const struct producer *producer) {
    const struct bench_options *options = producer->load->options;
    if (producer->left == 0 || producer->committing)
        return 0;
    if (options->confirms > 0)
        return min_u64(producer->left, confirm_window_room(&producer->window));
    if (options->transaction > 0)
        return min_u64(producer->left, options->transaction - producer->uncommitted);
    return producer->left;
}

static void note_sent(struct producer *producer, uint64_t count) {
    const struct bench_options *options = producer->load->options;
    producer->left -= count;
    if (options->confirms > 0)
        confirm_window_sent(&producer->window, count);
    if (options->transaction == 0)
        return;
    producer->uncommitted += count;
    if (producer->uncommitted == options->transaction || producer->left == 0)
        producer_commit(producer);
}

uint64_t producer_publish(struct producer *producer, const struct encoding *encoding,
                          uint64_t wanted, uint64_t sent_ns) {
    struct socket *socket = producer->peer.socket;
    wanted = min_u64(wanted, room(producer));
    if (wanted == 0)
        return 0;
    uint64_t free_bytes = subtract_saturating(BATCH_BYTES, socket_backlog(socket));
    uint64_t count = min_u64(wanted, (free_bytes + encoding->longest - 1) / encoding->longest);
    if (count < wanted)
        socket_await_drain(socket);
    if (count == 0)
        return 0;
    if (producer->load->options->dialect != NULL) {
        publish_in_dialect(producer, encoding->route_count, count, sent_ns);
    } else if (encoding->tail.bytes.len <= LONGEST_COPIED_TAIL) {
        put_publishes(producer, encoding, count, encoding->tail.bytes, sent_ns);
    } else {
        for (uint64_t i = 0; i < count; i++) {
            put_publishes(producer, encoding, 1, (struct bytes){0}, sent_ns);
            socket_send_slice(socket, encoding->tail);
        }
    }
    note_sent(producer, count);
    return count;
}
