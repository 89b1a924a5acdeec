/* traffic.h: counters in RabbitMQ's form, "x": 12 beside "x_details": {"rate": 0.4}. Each node
 * reports its own share, and the shares are added member by member. */
#pragma once

#include "admin/http/route.h"
#include "base/pace.h"
#include "queue/meter.h"

/* Which past values a request wants, from msg_rates_age and _incr, and lengths_age and _incr. */
struct history {
    struct window {
        unsigned samples, periods_apart;
        /* From the asking node's clock: when its current period began, and how long ago that
         * was. */
        uint64_t latest_ms, latest_age_ms;
    } rates, lengths;
};

json_t *history_args(const struct request *req); /* a new object, to pass to a procedure */
struct history history_from_args(const json_t *args);

/* A value now and at the start of each of the last periods, the latest first. */
struct series {
    uint64_t now, past[METER_SAMPLES];
};

struct depth {
    struct series ready, unacked, waiting;
};

struct queue_report;
void depth_add_present(struct depth *depth, const struct queue_report *report);
void depth_add_past(struct depth *depth, const struct loop *loop, const struct meter *meter);

/* Sets messages, messages_ready and messages_unacknowledged, with their details. */
void traffic_set_depth(json_t *object, const struct loop *loop, const struct depth *depth,
                       struct history history);

/* The same without the three values, for a node that has a queue's past samples but no longer leads
 * it. */
void traffic_set_past_depth(json_t *object, const struct loop *loop, const struct meter *meter,
                            struct history history);

/* Sets message_stats. An exchange or a queue that has had no traffic gets none. */
enum traffic_subject {
    TRAFFIC_QUEUE = 1 << 0,
    TRAFFIC_EXCHANGE = 1 << 1,
    TRAFFIC_SESSIONS = 1 << 2, /* a channel, a vhost or a node */
};
void traffic_set_stats(json_t *object, const struct loop *loop, const struct meter *meter,
                       enum traffic_subject subject, struct history history);

/* The "stats" of a flow. They have rates but no samples. */
struct flow_facts;
json_t *traffic_of_flow(const struct flow_facts *flow);

/* Sets a counter that has a rate but no samples. */
void traffic_set_pace(json_t *object, const char *name, struct pace pace, const struct loop *loop);

/* Adds `share` to `sum` and returns the result. It takes the reference to `sum`, which may be NULL.
 * Where values are not counts, the first one stays. Null adds nothing. */
json_t *traffic_add(json_t *sum, json_t *share);

/* A count or a rate of message_stats, by its path in a row. `counters` is 0 if it is neither. */
struct traffic_figure {
    unsigned counters;
    bool is_rate;
};
struct traffic_figure traffic_find_figure(struct bytes member, enum traffic_subject subject);
/* False where traffic_set_stats would set nothing. A rate is in hundredths. */
bool traffic_measure(struct traffic_figure figure, const struct loop *loop,
                     const struct meter *meter, uint64_t *value);
