#include "cmd/bench/meter.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "os/os.h"

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}};

static struct mark mark_now(const struct load *load) {
    return (struct mark){os_clock_ns(load->driver.os), load->results.counts};
}

static void set_rate(json_t *figures, const char *name, uint64_t count, double seconds) {
    json_object_set_new(figures, name, json_real(seconds > 0 ? (double)count / seconds : 0));
}

static json_t *figures_between(const struct bench_options *options, struct mark from,
                               struct mark to, const struct histogram *latency_ns) {
    double seconds = (double)(to.time_ns - from.time_ns) / 1e9;
    json_t *figures = json_pack("{sf}", "seconds", seconds);
    uint64_t delivered = to.counts.delivered - from.counts.delivered;
    if (options->producers > 0)
        set_rate(figures, "published_per_second", to.counts.published - from.counts.published,
                 seconds);
    if (options->producers > 0 && bench_awaits_confirms(options))
        set_rate(figures, "confirmed_per_second", to.counts.confirmed - from.counts.confirmed,
                 seconds);
    if (options->consumers > 0)
        set_rate(figures, "delivered_per_second", delivered, seconds);
    if (options->reply_queues)
        set_rate(figures, "reply_queues_per_second",
                 to.counts.reply_queues - from.counts.reply_queues, seconds);
    if (options->producers > 0 && delivered > 0) {
        json_t *latency = json_object();
        for (size_t i = 0; i < ARRAY_LEN(percentiles); i++) {
            double ns = (double)histogram_quantile(latency_ns, percentiles[i].fraction);
            json_object_set_new(latency, percentiles[i].name, json_real(ns / 1000));
        }
        json_object_set_new(figures, "latency_us", latency);
    }
    return figures;
}

void meter_print(FILE *to, const char *label, const json_t *figures) {
    static const struct {
        const char *name, *label;
    } rates[] = {{"published_per_second", "published"},
                 {"confirmed_per_second", "confirmed"},
                 {"delivered_per_second", "delivered"},
                 {"reply_queues_per_second", "reply queues"}};
    fprintf(to, "%9s", label);
    for (size_t i = 0; i < ARRAY_LEN(rates); i++) {
        const json_t *rate = json_object_get(figures, rates[i].name);
        if (rate != NULL)
            fprintf(to, "  %s %8.0f/s", rates[i].label, json_real_value(rate));
    }
    const json_t *latency = json_object_get(figures, "latency_us");
    for (size_t i = 0; latency != NULL && i < ARRAY_LEN(percentiles); i++)
        fprintf(to, "%s %s %.0f", i == 0 ? "  latency in µs:" : ",", percentiles[i].name,
                json_real_value(json_object_get(latency, percentiles[i].name)));
    fputc('\n', to);
}

static void close_interval(struct meter *meter) {
    struct load *load = meter->load;
    struct mark now = mark_now(load);
    json_t *figures = figures_between(load->options, meter->last, now, &load->results.latency_ns);
    char label[32] = "warm-up";
    if (meter->state == METER_MEASURING) {
        snprintf(label, sizeof label, "%.1f s", (double)(now.time_ns - meter->first.time_ns) / 1e9);
        histogram_merge(&meter->latency_ns, &load->results.latency_ns);
        json_array_append(meter->intervals, figures);
    } else {
        meter->first = now;
    }
    if (!load->options->quiet)
        meter_print(stderr, label, figures);
    json_decref(figures);
    memset(&load->results.latency_ns, 0, sizeof load->results.latency_ns);
    meter->last = now;
}

static void await_next_interval(struct meter *meter) {
    const struct bench_options *options = meter->load->options;
    uint64_t due_ms = ++meter->ticks * options->interval_ms;
    if (options->duration_ms > 0)
        due_ms = min_u64(due_ms, options->duration_ms);
    uint64_t elapsed_ms = (meter->last.time_ns - meter->first.time_ns) / 1000000;
    meter->state = METER_MEASURING;
    timer_start(meter->load->driver.loop, &meter->timer, subtract_saturating(due_ms, elapsed_ms));
}

static void on_tick(struct timer *timer) {
    struct meter *meter = container_of(timer, struct meter, timer);
    const struct bench_options *options = meter->load->options;
    if (options->duration_ms > 0 && meter->ticks * options->interval_ms >= options->duration_ms) {
        meter_end(meter);
        load_advance(meter->load);
        return;
    }
    close_interval(meter);
    await_next_interval(meter);
}

void meter_init(struct meter *meter, struct load *load) {
    memset(meter, 0, sizeof *meter);
    meter->load = load;
    meter->timer.run = on_tick;
    meter->intervals = json_array();
}

void meter_free(struct meter *meter) {
    timer_stop(meter->load->driver.loop, &meter->timer);
    json_decref(meter->intervals);
}

void meter_start(struct meter *meter) {
    meter->first = meter->last = mark_now(meter->load);
    meter->state = METER_WARMING;
    if (meter->load->options->warmup_ms > 0)
        timer_start(meter->load->driver.loop, &meter->timer, meter->load->options->warmup_ms);
    else
        await_next_interval(meter);
}

void meter_end(struct meter *meter) {
    if (meter->state == METER_WARMING || meter->state == METER_MEASURING)
        close_interval(meter);
    timer_stop(meter->load->driver.loop, &meter->timer);
    meter->state = METER_ENDED;
}

json_t *meter_summary(const struct meter *meter) {
    json_t *summary =
        figures_between(meter->load->options, meter->first, meter->last, &meter->latency_ns);
    json_object_set(summary, "intervals", meter->intervals);
    return summary;
}
