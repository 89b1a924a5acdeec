/* stats.h: what this node knows of its queues and its traffic, exactly, at the time of the call. */
#pragma once

#include "queue/report.h"

struct broker;
struct exchange;
struct queue_def;
struct vhost;

/* False unless this node leads the queue and it is serving. */
bool broker_queue_report(struct broker *broker, const struct queue_def *queue,
                         struct queue_report *report);
/* Only after that has returned true. */
struct head_report broker_head_report(const struct queue_def *queue);
/* Likewise: see queue_blocked_keys. */
size_t broker_blocked_keys(const struct queue_def *queue, struct blocked_key *keys, size_t most);
uint64_t broker_disk_bytes(const struct broker *broker,
                           const struct queue_def *queue); /* likewise */
/* True on a stream's replica that does not lead. It reports only the consumers and the meter of the
 * readers that it serves, to be added to the leader's. */
bool broker_readers_report(const struct queue_def *queue, struct queue_report *report);

/* The meter of this node's replica, covering the times when it led; or NULL. */
const struct meter *broker_queue_meter(const struct queue_def *queue);

/* The traffic of this node's sessions, and the past levels of the queues that have left the node. A
 * vhost or an exchange that has had none gives NULL. An exchange has COUNT_PUBLISH (in) and
 * COUNT_ROUTED (out). */
const struct meter *broker_meter(const struct broker *broker);
const struct meter *broker_vhost_meter(const struct broker *broker, const struct vhost *vhost);
const struct meter *broker_exchange_meter(const struct exchange *exchange);

/* What a group of sessions has done: see session_set_traffic. */
struct traffic {
    uint64_t counts[COUNTER_KINDS];
    uint64_t consumers; /* now */
};

struct broker_totals {
    struct traffic own; /* of the sessions that belong to no group */
    uint64_t consumers;
    struct death_counts deaths; /* in the queues led here, since the start */
};

struct broker_totals broker_totals(const struct broker *broker);

/* Recent publishes on this node that reached no queue, one for each exchange and key. */
enum { UNROUTABLE_KEPT = 128 };

struct unroutable {
    struct bytes vhost, exchange, routing_key;
    uint64_t vhost_id, count;
    uint64_t last_ms, last_loop_ms; /* wall time, and the loop's */
    bool has_headers;               /* false if the last message's were too large to keep */
    struct bytes headers;
};

/* The first after NULL, and NULL after the last; the oldest comes first. */
const struct unroutable *broker_next_unroutable(const struct broker *broker,
                                                const struct unroutable *previous);
