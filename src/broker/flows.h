/* flows.h: who sends what where. A flow counts the messages between two or three of a channel, an
 * exchange and a queue, on the channel's node.
 *
 * A flow ends with its channel or its queue. A node keeps at most FLOWS_MAX. Beyond that a new one
 * replaces one that has been idle for a minute, and otherwise is not counted. */
#pragma once

#include "broker/session.h"

enum { FLOWS_MAX = 65536 };

enum flow_kind {
    FLOW_CHANNEL_EXCHANGE,       /* COUNT_PUBLISH, COUNT_CONFIRM and those of unroutable messages */
    FLOW_CHANNEL_EXCHANGE_QUEUE, /* COUNT_PUBLISH, stored or not */
    FLOW_EXCHANGE_QUEUE,         /* the same for all channels, past and present */
    FLOW_QUEUE_CHANNEL,          /* from COUNT_DELIVER to COUNT_ACK */
};

enum { FLOW_KINDS = FLOW_QUEUE_CHANNEL + 1 };

/* Borrowed until the caller returns to the loop. */
struct flow_facts {
    uint64_t key;
    enum flow_kind kind;
    struct bytes vhost, exchange;
    const struct queue_def *queue;        /* NULL if the kind has none */
    const struct session_origin *channel; /* likewise */
    unsigned counters;                    /* those that it keeps, as a set of 1 << counter */
    uint64_t counts[COUNTER_KINDS];
    double rates[COUNTER_KINDS]; /* as meter_rate's */
};

/* These pass over the flows of deleted exchanges. `visit` must not publish or consume. */
typedef void flow_visitor(void *context, const struct flow_facts *flow);
void flows_visit_queue(const struct queue_def *queue, flow_visitor *visit, void *context);
void flows_visit_exchange(const struct broker *broker, const struct vhost *vhost, struct bytes name,
                          flow_visitor *visit, void *context);
void flows_visit_session(const struct session *session, flow_visitor *visit, void *context);

/* For a walk in slices: the keys of all flows of a kind, in an array that the caller frees. */
uint64_t *flows_keys(const struct broker *broker, enum flow_kind kind, size_t *count);
bool flows_find(const struct broker *broker, uint64_t key, struct flow_facts *facts);

struct flow_usage {
    uint64_t count;
    uint64_t turned_away; /* how often there was no room for one */
};

struct flow_usage flows_usage(const struct broker *broker);
