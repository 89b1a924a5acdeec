/* declarer.h: the client that changes definitions. It first declares the plan's queues. During the
 * faults it declares and deletes others, and records the answers. */
#pragma once

#include "sim/client.h"

#define FANOUT_EXCHANGE "amq.fanout"
#define DELAYED_EXCHANGE "later"
#define DETOUR_EXCHANGE "amq.match" /* with no arguments, a binding matches everything */
#define CLOSED_QUEUE "closed"

enum { SCRATCH_QUEUES = 6 };

enum existence { ABSENT, PRESENT, UNCERTAIN };

struct declarer {
    struct client client;
    size_t awaited; /* replies */
    bool has_declared;

    enum existence scratch[SCRATCH_QUEUES];
    size_t changing; /* the scratch queue that the awaited reply is about */
    bool is_churning;
    struct timer next_change;
};

struct declarer *declarer_new(struct run *run);
void declarer_set_churning(struct declarer *declarer, bool is_churning);

/* Fails the run if a node has lost a queue that was declared, or kept one that was deleted. */
void declarer_check(const struct declarer *declarer, const struct site *site);
