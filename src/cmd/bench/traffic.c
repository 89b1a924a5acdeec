#include "cmd/bench/traffic.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "cmd/bench/consumer.h"
#include "cmd/bench/pacer.h"
#include "cmd/bench/producer.h"
#include "cmd/bench/reply_queues.h"
#include "os/os.h"

struct traffic {
    struct load *load;
    struct meter *meter;
    struct producer *producers;
    struct consumer *consumers;
    struct peer reply_queues;
    struct encoding encoding;
    struct pacer pacer;
    uint64_t copies;
    size_t turn; /* the producer that publishes next */
    size_t last_reconnected;
    bool started;
};

static bool is_publishing(const struct traffic *traffic) {
    const struct bench_options *options = traffic->load->options;
    return options->producers > 0 && traffic->started && traffic->meter->state != METER_ENDED &&
           (options->messages == 0 || traffic->load->results.counts.published < options->messages);
}

static bool is_finished(const struct traffic *traffic) {
    const struct bench_options *options = traffic->load->options;
    const struct results *results = &traffic->load->results;
    struct counts counts = results->counts;
    if (options->producers == 0)
        return traffic->meter->state == METER_ENDED || results->damaged > 0 ||
               (options->messages > 0 && counts.delivered >= options->messages);
    return results->damaged > 0 ||
           (!is_publishing(traffic) &&
            counts.delivered >= results_awaited(results) * traffic->copies &&
            (!bench_awaits_confirms(options) || counts.confirmed == counts.published));
}

static uint64_t allowance(const struct traffic *traffic) {
    const struct bench_options *options = traffic->load->options;
    struct counts counts = traffic->load->results.counts;
    uint64_t left = options->messages > 0 ? options->messages - counts.published : UINT64_MAX;
    if (traffic->copies == 0)
        return left;
    uint64_t ceiling = counts.delivered / traffic->copies + options->in_flight;
    return min_u64(left, subtract_saturating(ceiling, results_awaited(&traffic->load->results)));
}

static uint64_t publish_in_turn(struct traffic *traffic, uint64_t wanted, uint64_t sent_ns) {
    const struct bench_options *options = traffic->load->options;
    uint64_t share = options->in_flight / options->producers + 1, sent = 0;
    for (size_t asked = 0; asked < options->producers && sent < wanted; asked++) {
        sent += producer_publish(&traffic->producers[traffic->turn], &traffic->encoding,
                                 min_u64(share, wanted - sent), sent_ns);
        traffic->turn = (traffic->turn + 1) % options->producers;
    }
    return sent;
}

/* A message is stamped with the time when it was due, so that a broker's stalls count in its
 * latency. */
static void publish_what_is_due(struct traffic *traffic, uint64_t now_ns) {
    uint64_t due_ns;
    do
        due_ns = pacer_due_ns(&traffic->pacer, traffic->load->results.counts.published);
    while (due_ns <= now_ns && allowance(traffic) > 0 && publish_in_turn(traffic, 1, due_ns) > 0);
    pacer_wake_at(&traffic->pacer, due_ns > now_ns ? due_ns : 0);
}

static void publish(struct traffic *traffic) {
    struct load *load = traffic->load;
    uint64_t now_ns = os_clock_ns(load->driver.os), before = load->results.counts.published;
    if (load->options->rate > 0)
        publish_what_is_due(traffic, now_ns);
    else
        while (publish_in_turn(traffic, allowance(traffic), now_ns) > 0)
            continue;
    if (load->results.counts.published > before)
        driver_note_progress(&load->driver);
}

static void stop_publishing(struct traffic *traffic) {
    pacer_stop(&traffic->pacer);
    for (size_t i = 0; i < traffic->load->options->producers; i++)
        producer_commit(&traffic->producers[i]);
}

/* The search starts after the last one, so that each gets its turn. */
static struct producer *producer_to_reconnect(const struct traffic *traffic) {
    const struct bench_options *options = traffic->load->options;
    if (options->reconnect == 0 || !is_publishing(traffic))
        return NULL;
    for (size_t i = 0; i < options->producers; i++) {
        struct producer *producer =
            &traffic->producers[(traffic->last_reconnected + 1 + i) % options->producers];
        if (producer_is_spent(producer))
            return producer;
    }
    return NULL;
}

static void advance(struct task *task) {
    struct traffic *traffic = container_of(task, struct load, advance)->traffic;
    if (!traffic->started)
        return;
    if (is_publishing(traffic))
        publish(traffic);
    if (!is_publishing(traffic))
        stop_publishing(traffic);
    if (is_finished(traffic) || producer_to_reconnect(traffic) != NULL)
        driver_wake(&traffic->load->driver);
}

static void on_due(void *ctx) {
    load_advance(ctx);
}

static bool connect_all(struct traffic *traffic) {
    struct load *load = traffic->load;
    for (size_t i = 0; i < load->options->consumers; i++)
        if (!consumer_open(&traffic->consumers[i], load, i))
            return false;
    for (size_t i = 0; i < load->options->producers; i++)
        if (!producer_open(&traffic->producers[i], load, (uint16_t)i))
            return false;
    if (load->options->producers > 0)
        encoding_init(&traffic->encoding, load, traffic->producers[0].peer.frame_max);
    return !load->options->reply_queues || reply_queues_open(&traffic->reply_queues, load);
}

static bool start(struct traffic *traffic) {
    struct load *load = traffic->load;
    const struct bench_options *options = load->options;
    if (options->producers == 0) /* a backlog flows from the first subscription on */
        meter_start(traffic->meter);
    for (size_t i = 0; i < options->consumers; i++)
        if (!consumer_subscribe(&traffic->consumers[i]))
            return false;
    if (options->producers > 0)
        meter_start(traffic->meter);
    traffic->started = true;
    load_advance(load);
    return options->rate == 0 ||
           pacer_start(&traffic->pacer, &load->driver, options->rate, on_due, load);
}

/* Missing deliveries are reported with the results. */
static bool explain_stall(struct traffic *traffic) {
    struct load *load = traffic->load;
    const struct bench_options *options = load->options;
    struct counts counts = load->results.counts;
    double seconds = (double)options->timeout_ms / 1000;
    if (options->producers == 0)
        return driver_fail(&load->driver, "%ju of %ju messages came, then none for %g s",
                           (uintmax_t)counts.delivered, (uintmax_t)options->messages, seconds);
    if (traffic->copies == 0 ||
        (bench_awaits_confirms(options) && counts.confirmed < counts.published))
        return driver_fail(&load->driver, "the broker took no message for %g s: is it in alarm?",
                           seconds);
    return true;
}

static void interrupt(struct traffic *traffic) {
    meter_end(traffic->meter);
    load_advance(traffic->load);
}

/* Reconnects and reply queues wait for each answer, so they cannot be made from within the loop.
 * Messages flow meanwhile. False if there was nothing to do. */
static bool make_calls(struct traffic *traffic) {
    struct load *load = traffic->load;
    struct producer *spent = producer_to_reconnect(traffic);
    bool sending = load->options->producers == 0 ? traffic->meter->state != METER_ENDED
                                                 : is_publishing(traffic);
    bool cycling = load->options->reply_queues && sending;
    if (spent == NULL && !cycling)
        return false;
    load->driver.defers_interrupt = true;
    if (spent != NULL && producer_reconnect(spent)) {
        traffic->last_reconnected = spent->number;
        load_advance(load);
    }
    if (cycling)
        reply_queues_cycle(&traffic->reply_queues, load);
    if (!load->driver.defers_interrupt)
        interrupt(traffic);
    load->driver.defers_interrupt = false;
    return true;
}

static bool flow(struct traffic *traffic) {
    struct driver *driver = &traffic->load->driver;
    while (!driver->failed && !is_finished(traffic)) {
        if (make_calls(traffic))
            continue;
        bool ending = traffic->meter->state == METER_ENDED;
        /* When only listening for a fixed time, silence is not a failure. */
        bool patient =
            traffic->load->options->producers == 0 && traffic->load->options->duration_ms;
        enum wake_reason reason = driver_run(driver, patient);
        if (reason == WAKE_FAILED)
            return false;
        if (reason == WAKE_STALLED)
            return explain_stall(traffic);
        if (reason == WAKE_INTERRUPTED && ending)
            return driver_fail(driver, "interrupted while waiting for the last messages");
        if (reason == WAKE_INTERRUPTED)
            interrupt(traffic);
    }
    return !driver->failed;
}

static void stop_all(struct traffic *traffic) {
    const struct bench_options *options = traffic->load->options;
    traffic->started = false;
    pacer_stop(&traffic->pacer);
    for (size_t i = 0; i < options->consumers; i++)
        consumer_stop(&traffic->consumers[i]);
    for (size_t i = 0; i < options->producers; i++)
        producer_close(&traffic->producers[i]);
    peer_close(&traffic->reply_queues);
}

static void close_consumers(struct traffic *traffic) {
    for (size_t i = 0; i < traffic->load->options->consumers; i++)
        consumer_close(&traffic->consumers[i]);
}

bool traffic_run(struct load *load, struct meter *meter) {
    const struct bench_options *options = load->options;
    struct traffic *traffic = memory_zalloc(sizeof *traffic);
    *traffic = (struct traffic){
        .load = load,
        .meter = meter,
        .producers = memory_zalloc(options->producers * sizeof(struct producer)),
        .consumers = memory_zalloc(options->consumers * sizeof(struct consumer)),
        .copies = bench_copies(options),
    };
    load->traffic = traffic;
    load->advance = (struct task){.run = advance, .phase = PHASE_CLIENT};
    if (connect_all(traffic) && start(traffic))
        flow(traffic);
    meter_end(meter);
    stop_all(traffic);
    if (!options->hold)
        close_consumers(traffic);
    return !load->driver.failed;
}

void traffic_free(struct load *load) {
    struct traffic *traffic = load->traffic;
    if (traffic == NULL)
        return;
    close_consumers(traffic);
    task_cancel(&load->advance);
    encoding_free(&traffic->encoding);
    free(traffic->producers);
    free(traffic->consumers);
    free(traffic);
    load->traffic = NULL;
}
