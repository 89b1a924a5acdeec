/* discovery.h: finds the other nodes of a deployment by their names, in place of a fixed list. It
 * only looks them up; founding.c decides what follows. */
#pragma once

#include "cluster/peers/roster.h"

enum { DISCOVERY_NODES_MAX = CLUSTER_NODES_MAX + 1 };

/* What one round of lookups found. */
struct discovered {
    struct contact nodes[DISCOVERY_NODES_MAX]; /* not including this node */
    size_t count;
    bool has_self;
    struct error gap; /* why the list may be incomplete; its text is empty if it is complete */
};

struct discovery;

/* Looks at once, and calls `found` on the loop after each round. That returns the milliseconds
 * until the next round, or 0 for no more. Nodes are taken to have the port of `self`. */
struct discovery *discovery_new(struct os *os, const struct discovery_options *options,
                                const struct contact *self, uint64_t (*found)(void *ctx), void *ctx,
                                struct error *err);
void discovery_free(struct discovery **discovery); /* harmless if NULL */

const struct discovered *discovery_latest(const struct discovery *discovery);

/* The only node that may found the cluster, or NULL if any may. */
const char *discovery_founder(const struct discovery *discovery);
