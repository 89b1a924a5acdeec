/* traffic.h: counters in RabbitMQ's form, "x": 12 beside "x_details": {"rate": 0.4}. Each node
 * words its own share, and the shares add up member by member. */
#pragma once

#include "admin/route.h"
#include "queue/meter.h"

/* Which past values a request wants, from msg_rates_age and _incr, and lengths_age and _incr. */
struct history {
    struct window {
        unsigned samples, periods_apart;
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
void depth_add_queue(struct depth *depth, const struct loop *loop,
                     const struct queue_report *report);

/* Sets messages, messages_ready and messages_unacknowledged, with their details. */
void traffic_set_depth(json_t *object, const struct loop *loop, const struct depth *depth,
                       struct history history);

/* Sets message_stats. An exchange or a queue that has had no traffic gets none. */
enum traffic_subject {
    TRAFFIC_QUEUE = 1 << 0,
    TRAFFIC_EXCHANGE = 1 << 1,
    TRAFFIC_SESSIONS = 1 << 2, /* a channel, a vhost or a node */
};
void traffic_set_stats(json_t *object, const struct loop *loop, const struct meter *meter,
                       enum traffic_subject subject, struct history history);

/* For a counter that keeps no history: the values that earlier requests saw. Start it with the time
 * at which the counter was 0. */
struct sightings {
    struct sighting {
        uint64_t value, at_ms;
    } older, newer;
};

/* Sets the counter, with its rate since a sighting that is at least a period old, or its start. */
void traffic_set_sighted(json_t *object, const char *name, uint64_t value,
                         struct sightings *sightings, uint64_t now_ms);

/* Adds `share` to `sum` and returns the result. It takes the reference to `sum`, which may be NULL.
 * Where values are not counts, the first one stays. Null adds nothing. */
json_t *traffic_add(json_t *sum, json_t *share);
