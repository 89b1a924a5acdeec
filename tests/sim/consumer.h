/* consumer.h: a client that consumes from one queue or stream. It settles late and out of order,
 * returns some messages, and holds on to a few for long. */
#pragma once

#include "sim/client.h"
#include "sim/ledger.h"

struct held {
    uint64_t tag, id;
    uint64_t until_ms;
};

struct consumer {
    struct client client;
    struct witness witness;
    bool is_prompt; /* settles each message as it comes */
    bool is_subscribed;
    bool is_polling; /* uses basic.get, until consumer_hurry */
    bool awaits_get;
    uint64_t first_offset; /* that it has read of a stream since it subscribed, or UINT64_MAX */

    struct held *held;
    size_t held_count, held_capacity;
    struct timer work;

    uint16_t prefetch;
    uint64_t home_boots; /* of the classic queues' node, when it subscribed */
    struct consumer *earlier;
};

/* It starts after a while, to let a backlog grow, unless it is given a site to use. */
struct consumer *consumer_new(struct run *run, enum queue_id queue, struct site *only_site);
void consumer_hurry(struct consumer *consumer);
/* summed over the queue's consumers */
uint64_t consumers_prefetch(const struct run *run, enum queue_id queue);
