/* route.h: finds the queues that a message reaches. The cost grows with the bindings that match and
 * not with those that do not, and nothing is allocated once a route's arrays have grown. */
#pragma once

#include "catalog/entities.h"
#include "message/message.h"

struct route_request {
    struct exchange *exchange;
    /* Only its routing_key, properties, headers and hidden_keys are read. The strings of the CC
     * header and of hidden_keys are further keys. */
    const struct message *message;
    /* The message has waited in the delay queue of `exchange`, which now routes it. Delayed
     * exchanges further on do not hold it again. */
    bool released;
};

enum route_step_kind {
    ROUTE_BINDING,   /* `binding` of `exchange` matched */
    ROUTE_DEFAULT,   /* the default exchange found `queue` by its name */
    ROUTE_DELAYED,   /* `exchange` put it in `queue`, its delay queue */
    ROUTE_ALTERNATE, /* nothing matched, so it went to `alternate`, or NULL if that is missing */
    ROUTE_DEAD_END,  /* nothing matched in `exchange`, which has no alternate */
};

struct route_step {
    enum route_step_kind kind;
    const struct exchange *exchange, *alternate;
    const struct binding *binding;
    const struct queue_def *queue;
};

/* An exchange that a message reached from another. */
struct route_hop {
    struct exchange *exchange;
    size_t passed_to; /* how many queues and exchanges it gave the message to */
};

/* Starts as {0}, and is reused for message after message. Results last until the next use, or the
 * next change to the catalog. */
struct route_result {
    struct queue_def **queues; /* each at most once */
    size_t count;

    struct filter_entry **taps; /* the node's own entries of filter_index.h, each at most once */
    size_t tap_count;

    struct route_hop *hops; /* each at most once */
    size_t hop_count;

    /* Keys given to the default exchange that name no queue: direct reply-to looks here. They point
     * into the message. */
    struct bytes *unknown_keys;
    size_t unknown_count;

    /* Optional: told each step, for explaining a route. */
    void (*trace)(void *context, const struct route_step *step);
    void *trace_context;

    size_t capacity, tap_capacity, hop_capacity, unknown_capacity;
    struct route_scratch *scratch;
};

void route_message(struct route_result *route, struct catalog *catalog,
                   const struct route_request *request);
void route_free(struct route_result *route);

/* How long a delayed exchange holds a message with these headers: its x-delay, or 0. */
int64_t route_delay_ms(struct bytes headers);
