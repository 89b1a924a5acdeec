/* plan.h: what a seed decides before its run begins. Runs differ in kind as well as in timing: each
 * has its own cluster, queues and sizes, and favours some faults over the others. */
#pragma once

#include "sim/os/sim.h"
#include "store/store.h"

enum { MAX_NODES = 5, MIN_CONFIRMED_MESSAGES = 1000, MIN_FAULTS = 5 };

enum queue_id {
    Q_CLASSIC,
    Q_QUORUM,
    Q_RANKED,  /* with priorities and a single active consumer */
    Q_ORDERS,  /* whose consumers reject some messages... */
    Q_WAITING, /* a classic queue without consumers, whose messages expire... */
    Q_PARKED,  /* ...and both dead-letter them here */
    Q_SHELF,   /* without consumers: its messages are moved to the parked queue... */
    Q_TRAY,    /* ...some by way of this, which has a length limit */
    Q_DELAYED, /* behind a delayed exchange */
    Q_STREAM,
    Q_RECENT, /* a stream with retention */
    QUEUE_COUNT
};

enum { RECENT_MAX_BYTES = 16 * 1024, RECENT_SEGMENT_BYTES = 4 * 1024, RANKS = 4 };
enum { WAITING_MAX_LENGTH = 60, PARKED_MAX_LENGTH = 100, TRAY_MAX_LENGTH = 80 };

struct queue_kind {
    const char *name, *type;
    bool is_stream;
    bool is_fed_by_transfer; /* at least once and in no order, so it may hold a message twice */
};

extern const struct queue_kind queue_kinds[QUEUE_COUNT];

typedef unsigned queue_set;

static inline queue_set queue_bit(enum queue_id queue) {
    return 1U << queue;
}

enum {
    CLASSIC_QUEUES = 1 << Q_CLASSIC | 1 << Q_WAITING,
    DEAD_LETTERING_QUEUES = 1 << Q_ORDERS | 1 << Q_WAITING,
    MOVED_QUEUES = 1 << Q_SHELF | 1 << Q_TRAY,
    UNCONSUMED_QUEUES = 1 << Q_WAITING | MOVED_QUEUES,
};

struct plan {
    unsigned node_count, replica_count;
    unsigned founder_count; /* the other nodes join while the faults strike */
    unsigned classic_home;  /* the node that declares, and so holds, the classic queues */
    queue_set queues;
    const char *waiting_overflow; /* NULL if that queue has no length limit */
    const char *tray_overflow;
    bool parked_is_small;   /* and refuses what it has no room for */
    bool has_closed_target; /* the orders' dead letters first go to a queue that takes none */
    unsigned return_limit;  /* of the orders, or 0. With one, an operator also removes some. */
    struct store_options store;
    uint64_t window_bytes; /* in flight to a replica */
    uint64_t snapshot_every_bytes;
    unsigned tick_time_s; /* net_ticktime */
    unsigned fault_count;
    bool has_upgrade;          /* the cluster starts a level below the newest... */
    unsigned upgrade_after;    /* ...and is upgraded after this many faults */
    uint64_t fault_kinds;      /* bit i favours row i of the table in faults.c */
    bool may_lose_a_node;      /* or its data, so every queue keeps three replicas */
    bool leaves_a_node_dead;   /* in place of losing data */
    bool moves_classic_queues; /* from `classic_home` to any node */
    bool compares_entries;     /* not in every run, because reading them warms the cache */
};

struct plan plan_draw(struct sim *sim);

static inline bool plan_has(const struct plan *plan, enum queue_id queue) {
    return plan->queues & queue_bit(queue);
}
