#include "cmd/bench/consumer.h"

#include "base/memory.h"
#include "cmd/bench/dialect.h"
#include "codec/amqp091/table.h"
#include "os/socket.h"

/* False until the body is whole. A damaged one is counted, and ends the run unacknowledged: it may
 * be someone's real message. */
static bool read_body(struct consumer *consumer, struct bytes piece, struct stamp *stamp) {
    struct load *load = consumer->load;
    const struct peer_delivery *delivery = &consumer->peer.delivery;
    bool damaged = false;
    if (delivery->size == STAMP_SIZE && piece.len == STAMP_SIZE) {
        *stamp = stamp_load(piece.data);
    } else {
        payload_read(&consumer->body, &load->pattern, piece);
        if (delivery->missing > 0)
            return false;
        *stamp = stamp_load(consumer->body.stamp);
        damaged = consumer->body.damaged || delivery->size < STAMP_SIZE;
        consumer->body = (struct payload_reader){0};
    }
    damaged |= load->options->producers > 0 && delivery->size != load->options->size;
    load->results.damaged += damaged;
    return !damaged;
}

static void leave_straggler(struct consumer *consumer) {
    uint64_t prefetch = consumer->load->options->prefetch;
    if (++consumer->stragglers == prefetch * consumer->trail_count)
        driver_fail(consumer->peer.driver, "stragglers have filled a --prefetch of %ju",
                    (uintmax_t)prefetch);
}

static void on_delivered(struct peer *peer, struct bytes piece) {
    struct consumer *consumer = container_of(peer, struct consumer, peer);
    struct load *load = consumer->load;
    struct stamp stamp;
    if (load->results.counts.delivered >= consumer->quota || !read_body(consumer, piece, &stamp))
        return;
    if (stamp.id == STRAGGLER_ID) {
        leave_straggler(consumer);
        return;
    }
    if (peer->delivery.subscription >= consumer->trail_count) {
        driver_fail(peer->driver, "the broker delivered to a consumer that does not exist");
        return;
    }
    results_delivery(&load->results, &consumer->trails[peer->delivery.subscription], stamp,
                     peer->read_ns);
    if (load->options->prefetch > 0 && load->options->dialect == NULL)
        method_put_ack(socket_output(peer->socket), PEER_CHANNEL,
                       (struct basic_ack){.delivery_tag = peer->delivery.tag});
}

static void on_input_done(struct peer *peer) {
    load_advance(container_of(peer, struct consumer, peer)->load);
}

bool consumer_open(struct consumer *consumer, struct load *load, uint64_t number) {
    static const struct peer_events events = {.delivered = on_delivered,
                                              .input_done = on_input_done};
    const struct bench_options *options = load->options;
    bool counted = options->producers == 0 && options->messages > 0;
    *consumer = (struct consumer){
        .load = load, .number = number, .quota = counted ? options->messages : UINT64_MAX};
    consumer->trail_count = (bench_subscriptions(options) - number - 1) / options->consumers + 1;
    consumer->trails = memory_zalloc(consumer->trail_count * sizeof *consumer->trails);
    bool unordered = options->delay_ms > 0 || options->ordering_keys > 0;
    bool alone = options->consumers <= options->queues || bench_uses_streams(options);
    for (size_t i = 0; i < consumer->trail_count; i++)
        consumer->trails[i] = (struct trail){.alone = alone && !unordered, .unordered = unordered};
    struct method qos = {.id = METHOD_BASIC_QOS, .prefetch_count = (uint16_t)options->prefetch};
    return peer_open_for_traffic(&consumer->peer, load, &load->consumer_target, &events) &&
           (options->prefetch == 0 || options->dialect != NULL || peer_call(&consumer->peer, &qos));
}

static void put_stream_offset(struct buffer *arguments, const char *offset) {
    uint64_t number;
    if (bytes_to_u64(bytes_of(offset), &number) && number <= INT64_MAX)
        table_put_i64(arguments, "x-stream-offset", (int64_t)number);
    else
        table_put_text(arguments, "x-stream-offset", offset);
}

bool consumer_subscribe(struct consumer *consumer) {
    const struct bench_options *options = consumer->load->options;
    struct buffer arguments = {0};
    if (bench_uses_streams(options))
        put_stream_offset(&arguments, options->stream_offset);
    bool ok = true;
    for (size_t i = 0; ok && i < consumer->trail_count; i++) {
        uint64_t subscription = consumer->number + i * options->consumers;
        if (options->dialect != NULL) {
            ok = options->dialect->subscribe(&consumer->peer, i, subscription % options->queues);
            continue;
        }
        struct name queue =
            topology_queue(&consumer->load->topology, subscription % options->queues);
        char tag[24];
        snprintf(tag, sizeof tag, "%zu", i);
        ok = peer_call(&consumer->peer, &(struct method){.id = METHOD_BASIC_CONSUME,
                                                         .queue = bytes_of(queue.text),
                                                         .consumer_tag = bytes_of(tag),
                                                         .no_ack = options->prefetch == 0,
                                                         .arguments = buffer_bytes(&arguments)});
    }
    buffer_free(&arguments);
    return ok;
}

void consumer_stop(struct consumer *consumer) {
    consumer->quota = 0;
}

void consumer_close(struct consumer *consumer) {
    consumer_stop(consumer);
    peer_close(&consumer->peer);
    for (size_t i = 0; i < consumer->trail_count; i++)
        trail_free(&consumer->trails[i]);
    free(consumer->trails);
    *consumer = (struct consumer){0};
}
