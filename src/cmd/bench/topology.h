/* topology.h: the queues, exchange and bindings of a run, and their names. */
#pragma once

#include "cmd/bench/options.h"
#include "cmd/bench/peer.h"

struct name {
    char text[256];
};

struct topology {
    const struct bench_options *options;
    char stem[224];       /* that all names start with */
    struct name exchange; /* empty for the default one */
    bool exchange_declared;
    uint64_t queues_declared, expiring_declared;
};

void topology_init(struct topology *topology, const struct bench_options *options, uint32_t random);
bool topology_declare(struct topology *topology, struct peer *peer);

/* Declares one of the queues again, as a client does after it connects. */
bool topology_redeclare(const struct topology *topology, struct peer *peer, uint64_t index);

/* True if there is something to delete: never the queues that the user named. */
bool topology_needs_cleanup(const struct topology *topology);
bool topology_clean_up(const struct topology *topology, struct peer *peer);

/* A queue that consumers read. With --expire, each has one before it that takes the publishes. */
struct name topology_queue(const struct topology *topology, uint64_t index);

/* A producer takes the routes in turn. Each leads to one queue, or a fanout's one to all. */
uint64_t topology_routes(const struct topology *topology);
struct name topology_routing_key(const struct topology *topology, uint64_t route);

struct name topology_reply_key(const struct topology *topology, uint64_t number);
