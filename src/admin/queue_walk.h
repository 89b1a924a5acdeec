/* queue_walk.h: a walk over the queues of some vhosts that can pause between turns, even if queues
 * are declared or deleted meanwhile. */
#pragma once

#include "admin/api/traffic.h"
#include "admin/http/route.h"

enum { QUEUES_PER_SLICE = 1000 };

struct queue_walk {
    json_t *vhosts;         /* an array of names, borrowed */
    size_t index;           /* the position in `vhosts` of the queue returned last */
    uint64_t next_id;       /* 0 before a vhost's first queue, and UINT64_MAX after its last */
    struct queue_def *next; /* that queue, as long as the catalog is of this generation */
    uint64_t generation;
};

struct queue_def *queue_walk_next(struct queue_walk *walk, const struct catalog *catalog);

/* Makes such a walk, a slice in each turn. `vhost` is the index in `vhosts`. */
void queue_walk_run(struct request *req, json_t *vhosts,
                    void (*visit)(void *ctx, const struct queue_def *queue, size_t vhost),
                    void (*done)(struct request *req, void *ctx), void *ctx);

/* The names of the vhosts that request_next_vhost gives. The array lasts as long as the request. */
json_t *request_vhost_names(struct request *req);

/* Adds up, in slices, the queues that this node leads: one total for each vhost, or one for all.
 * Past samples of queues that have left the node are in their vhosts' meters. */
struct queue_totals {
    struct depth depth;
    uint64_t consumers;
};
void queue_totals_count(struct request *req, json_t *vhosts, bool for_each_vhost,
                        void (*done)(struct request *req, void *ctx,
                                     const struct queue_totals *totals),
                        void *ctx);
