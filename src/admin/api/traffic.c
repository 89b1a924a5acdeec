#include "admin/api/traffic.h"

#include "admin/json.h"
#include "base/numbers.h"
#include "broker/flows.h"
#include "os/os.h"
#include "queue/report.h"

#include <math.h>
#include <stdio.h>

enum { PERIOD_S = METER_PERIOD_MS / 1000 };

static uint64_t read_seconds(const struct request *req, const char *name) {
    const char *text = request_query(req, name);
    uint64_t seconds;
    return text != NULL && bytes_to_u64(bytes_of(text), &seconds) ? seconds : 0;
}

/* A window is cut to the minute that meters keep. */
static json_t *window_json(const struct request *req, const char *age, const char *step) {
    uint64_t periods = min_u64(read_seconds(req, age) / PERIOD_S, METER_SAMPLES - 1);
    uint64_t apart = min_u64(max_u64(read_seconds(req, step) / PERIOD_S, 1), METER_SAMPLES - 1);
    const struct loop *loop = os_loop(request_node(req)->os);
    uint64_t age_ms = loop->now_ms % METER_PERIOD_MS;
    return json_pack("[iiII]", periods == 0 ? 0 : (int)max_u64(periods / apart, 1) + 1, (int)apart,
                     (json_int_t)(loop->wall_ms - age_ms), (json_int_t)age_ms);
}

json_t *history_args(const struct request *req) {
    return json_pack("{so so}", "rates", window_json(req, "msg_rates_age", "msg_rates_incr"),
                     "lengths", window_json(req, "lengths_age", "lengths_incr"));
}

static struct window window_from_json(const json_t *json) {
    return (struct window){(unsigned)json_integer_value(json_array_get(json, 0)),
                           (unsigned)json_integer_value(json_array_get(json, 1)),
                           (uint64_t)json_integer_value(json_array_get(json, 2)),
                           (uint64_t)json_integer_value(json_array_get(json, 3))};
}

struct history history_from_args(const json_t *args) {
    return (struct history){window_from_json(json_object_get(args, "rates")),
                            window_from_json(json_object_get(args, "lengths"))};
}

static void series_add_past(struct series *series, const struct loop *loop,
                            const struct meter *meter, enum counter counter, unsigned periods) {
    for (unsigned age = 0; age < periods; age++)
        series->past[age] += meter_sample(meter, loop, counter, age);
}

void depth_add_present(struct depth *depth, const struct queue_report *report) {
    depth->ready.now += report->ready;
    depth->unacked.now += report->unacked;
    depth->waiting.now += report->delayed + report->dead_letters;
}

void depth_add_past(struct depth *depth, const struct loop *loop, const struct meter *meter) {
    if (meter == NULL)
        return;
    series_add_past(&depth->ready, loop, meter, LEVEL_READY, METER_SAMPLES);
    series_add_past(&depth->unacked, loop, meter, LEVEL_UNACKED, METER_SAMPLES);
    series_add_past(&depth->waiting, loop, meter, LEVEL_WAITING, METER_SAMPLES);
}

static json_t *rate_json(double rate) {
    return json_real(round(rate * 100) / 100);
}

static json_t *per_second(uint64_t from, uint64_t to, uint64_t elapsed_ms) {
    return rate_json((double)(int64_t)(to - from) * 1000 / (double)max_u64(elapsed_ms, 1));
}

/* Sampling periods begin at different moments on two machines. Returns this node's sample nearest
 * to the asking node's sample of that age, so that it matches the timestamp. */
static uint64_t sample_at(const struct series *series, const struct loop *loop,
                          struct window window, unsigned age) {
    int64_t lead_ms = (int64_t)(loop->now_ms % METER_PERIOD_MS) - (int64_t)window.latest_age_ms;
    if (lead_ms > METER_PERIOD_MS / 2)
        return age == 0 ? series->now : series->past[age - 1];
    return series->past[min_u64(age + (lead_ms <= -METER_PERIOD_MS / 2), METER_SAMPLES - 1)];
}

static void add_samples(json_t *details, const struct loop *loop, const struct series *series,
                        struct window window) {
    uint64_t sample = 0, total = 0, age_ms = 0;
    json_t *samples = json_array();
    for (unsigned i = 0; i < window.samples && i * window.periods_apart < METER_SAMPLES; i++) {
        age_ms = (uint64_t)i * window.periods_apart * METER_PERIOD_MS;
        sample = sample_at(series, loop, window, i * window.periods_apart);
        total += sample;
        json_array_append_new(samples,
                              json_pack("{sI sI}", "sample", (json_int_t)sample, "timestamp",
                                        (json_int_t)(window.latest_ms - age_ms)));
    }
    json_object_set_new(details, "avg",
                        json_real((double)total / (double)json_array_size(samples)));
    json_object_set_new(details, "avg_rate",
                        per_second(sample, sample_at(series, loop, window, 0), age_ms));
    json_object_set_new(details, "samples", samples);
}

/* Returns the details, borrowed. */
static json_t *set_with_rate(json_t *object, const char *name, uint64_t value, json_t *rate) {
    char details_name[64];
    (void)snprintf(details_name, sizeof details_name, "%s_details", name);
    json_t *details = json_object();
    json_object_set_new_nocheck(details, "rate", rate);
    json_set_count(object, name, value);
    json_object_set_new_nocheck(object, details_name, details);
    return details;
}

/* The rate is over the previous period and the current one so far, as meter_rate's is. */
static void set_series(json_t *object, const char *name, const struct loop *loop,
                       const struct series *series, struct window window) {
    uint64_t elapsed_ms = METER_PERIOD_MS + loop->now_ms % METER_PERIOD_MS;
    json_t *details = set_with_rate(object, name, series->now,
                                    per_second(series->past[1], series->now, elapsed_ms));
    if (window.samples > 0)
        add_samples(details, loop, series, window);
}

void traffic_set_depth(json_t *object, const struct loop *loop, const struct depth *depth,
                       struct history history) {
    struct series all = {.now = depth->ready.now + depth->unacked.now + depth->waiting.now};
    for (unsigned age = 0; age < METER_SAMPLES; age++)
        all.past[age] =
            depth->ready.past[age] + depth->unacked.past[age] + depth->waiting.past[age];
    set_series(object, "messages", loop, &all, history.lengths);
    set_series(object, "messages_ready", loop, &depth->ready, history.lengths);
    set_series(object, "messages_unacknowledged", loop, &depth->unacked, history.lengths);
}

void traffic_set_past_depth(json_t *object, const struct loop *loop, const struct meter *meter,
                            struct history history) {
    struct depth depth = {0};
    depth_add_past(&depth, loop, meter);
    traffic_set_depth(object, loop, &depth, history);
    json_object_del(object, "messages");
    json_object_del(object, "messages_ready");
    json_object_del(object, "messages_unacknowledged");
}

enum { QUEUE_OR_SESSIONS = TRAFFIC_QUEUE | TRAFFIC_SESSIONS };

static const struct statistic {
    const char *name;
    unsigned counters; /* a set of 1 << counter, which are added */
    unsigned subjects;
} statistics[] = {
    {"publish", 1 << COUNT_PUBLISH, QUEUE_OR_SESSIONS},
    {"publish_in", 1 << COUNT_PUBLISH, TRAFFIC_EXCHANGE},
    {"publish_out", 1 << COUNT_ROUTED, TRAFFIC_EXCHANGE},
    {"confirm", 1 << COUNT_CONFIRM, TRAFFIC_SESSIONS},
    {"return_unroutable", 1 << COUNT_RETURN_UNROUTABLE, TRAFFIC_SESSIONS},
    {"drop_unroutable", 1 << COUNT_DROP_UNROUTABLE, TRAFFIC_SESSIONS},
    {"deliver", 1 << COUNT_DELIVER, QUEUE_OR_SESSIONS},
    {"deliver_no_ack", 1 << COUNT_DELIVER_NO_ACK, QUEUE_OR_SESSIONS},
    {"get", 1 << COUNT_GET, QUEUE_OR_SESSIONS},
    {"get_no_ack", 1 << COUNT_GET_NO_ACK, QUEUE_OR_SESSIONS},
    {"get_empty", 1 << COUNT_GET_EMPTY, QUEUE_OR_SESSIONS},
    {"deliver_get",
     1 << COUNT_DELIVER | 1 << COUNT_DELIVER_NO_ACK | 1 << COUNT_GET | 1 << COUNT_GET_NO_ACK,
     QUEUE_OR_SESSIONS},
    {"redeliver", 1 << COUNT_REDELIVER, QUEUE_OR_SESSIONS},
    {"ack", 1 << COUNT_ACK, QUEUE_OR_SESSIONS},
    {0},
};

static bool has_traffic(const struct meter *meter) {
    unsigned moved = 0;
    for (unsigned counter = 0; counter < COUNTER_KINDS; counter++)
        moved |= (meter->counts[counter] > 0 ? 1U : 0U) << counter;
    return (moved & ~(1U << LEVEL_READY | 1U << LEVEL_UNACKED | 1U << LEVEL_WAITING)) != 0;
}

void traffic_set_stats(json_t *object, const struct loop *loop, const struct meter *meter,
                       enum traffic_subject subject, struct history history) {
    static const struct meter quiet;
    if (meter == NULL)
        meter = &quiet;
    if (subject != TRAFFIC_SESSIONS && !has_traffic(meter))
        return;
    json_t *stats = json_object();
    for (const struct statistic *s = statistics; s->name != NULL; s++) {
        if (!(s->subjects & subject))
            continue;
        struct series series = {0};
        for (unsigned counter = 0; counter < COUNTER_KINDS; counter++) {
            if (!(s->counters & (1U << counter)))
                continue;
            series.now += meter->counts[counter];
            series_add_past(&series, loop, meter, counter,
                            history.rates.samples > 0 ? METER_SAMPLES : 2);
        }
        set_series(stats, s->name, loop, &series, history.rates);
    }
    json_object_set_new(object, "message_stats", stats);
}

json_t *traffic_of_flow(const struct flow_facts *flow) {
    json_t *stats = json_object();
    for (const struct statistic *s = statistics; s->name != NULL; s++) {
        if (!(s->subjects & TRAFFIC_SESSIONS) || (s->counters & ~flow->counters))
            continue;
        uint64_t count = 0;
        double rate = 0;
        for (unsigned counter = 0; counter < COUNTER_KINDS; counter++) {
            count += s->counters & (1U << counter) ? flow->counts[counter] : 0;
            rate += s->counters & (1U << counter) ? flow->rates[counter] : 0;
        }
        set_with_rate(stats, s->name, count, rate_json(rate));
    }
    return stats;
}

struct traffic_figure traffic_find_figure(struct bytes member, enum traffic_subject subject) {
    const struct bytes prefix = BYTES("message_stats.");
    struct bytes rest =
        bytes_starts_with(member, prefix) ? bytes_skip(member, prefix.len) : (struct bytes){0};
    for (const struct statistic *s = statistics; s->name != NULL; s++) {
        if (!(s->subjects & subject) || !bytes_starts_with(rest, bytes_of(s->name)))
            continue;
        struct bytes ending = bytes_skip(rest, strlen(s->name));
        if (ending.len == 0 || bytes_is(ending, "_details.rate"))
            return (struct traffic_figure){s->counters, ending.len > 0};
    }
    return (struct traffic_figure){0};
}

bool traffic_measure(struct traffic_figure figure, const struct loop *loop,
                     const struct meter *meter, uint64_t *value) {
    if (meter == NULL || !has_traffic(meter))
        return false;
    double sum = 0;
    for (unsigned counter = 0; counter < COUNTER_KINDS; counter++)
        if (figure.counters & (1U << counter))
            sum += figure.is_rate ? 100 * meter_rate(meter, loop, counter)
                                  : (double)meter->counts[counter];
    *value = (uint64_t)round(sum);
    return true;
}

void traffic_set_pace(json_t *object, const char *name, struct pace pace, const struct loop *loop) {
    set_with_rate(object, name, pace.total, rate_json(pace_rate(pace, loop->now_ms)));
}

json_t *traffic_add(json_t *sum, json_t *share) {
    if (share == NULL || json_is_null(share))
        return sum;
    if (sum == NULL || json_is_null(sum))
        return json_incref(share);
    if (json_is_integer(sum) && json_is_integer(share))
        json_integer_set(sum, json_integer_value(sum) + json_integer_value(share));
    else if (json_is_real(sum))
        json_real_set(sum, json_real_value(sum) + json_number_value(share));

    const char *key;
    json_t *value;
    json_object_foreach(share, key, value) {
        if (strcmp(key, "timestamp") != 0)
            json_object_set_new_nocheck(sum, key,
                                        traffic_add(json_incref(json_object_get(sum, key)), value));
    }
    for (size_t i = 0; i < json_array_size(sum); i++)
        json_array_set_new(
            sum, i, traffic_add(json_incref(json_array_get(sum, i)), json_array_get(share, i)));
    return sum;
}
