/* actions.h: an operator's actions on nodes and replicas, from any node.
 *
 * An action records what is wanted in the catalog, and then watches until it is so. The groups do
 * the work, so it is finished even if this node dies or the action gives up waiting. */
#pragma once

#include "broker/broker.h"
#include "cluster/repair/survey.h"

enum cluster_verb {
    CLUSTER_SURVEY,          /* queues: only looks */
    CLUSTER_ADD_REPLICA,     /* queues, node */
    CLUSTER_DELETE_REPLICA,  /* queues, node */
    CLUSTER_REBALANCE,       /* queues, and perhaps the node that is to lead them all */
    CLUSTER_SPREAD,          /* queues: moves replicas to zones that have fewer */
    CLUSTER_SALVAGE,         /* queues */
    CLUSTER_SALVAGE_CATALOG, /* queues: just the catalog's log */
    CLUSTER_OVERRULE,        /* queues, node: whose replica replaces those that differ */
    CLUSTER_DRAIN,           /* node */
    CLUSTER_REVIVE,          /* node */
    CLUSTER_FORGET,          /* node, which is down */
    CLUSTER_REPLACE,         /* node, which runs again with an empty disk */
};

struct cluster_order {
    enum cluster_verb verb;
    uint32_t node;
    const uint64_t *queues; /* ids of replicated queues; copied */
    size_t queue_count;
    bool is_forced; /* forgetting, replacing or deleting goes ahead although it may lose messages */
    bool is_leaving;   /* the node to forget is being reset, and has connected only to ask for it */
    bool is_automatic; /* started by the steward, which will retry */
};

/* The result of an action for one queue. */
struct cluster_step {
    const char *problem; /* NULL where it succeeded */
    bool is_begun;       /* a change was started, and continues after the action ends */
    bool is_finished;
    uint32_t proposed_version;
};

/* Valid during `done`. The arrays parallel the order's queues. When a node is forgotten or replaced
 * they list its logs instead, with a problem for each that may lose data. */
struct cluster_outcome {
    const struct error *error; /* NULL unless the whole action failed; then no other field is set */
    const uint64_t *queues;
    size_t queue_count;
    const struct cluster_step *steps;
    const struct survey *survey; /* how things stood at the end */
    bool is_refused; /* the node was not forgotten or replaced, because of the problems */
};

/* Names what forgetting or replacing a node may lose, and why. */
struct buffer;
void cluster_describe_losses(const struct broker_options *node,
                             const struct cluster_outcome *outcome, struct buffer *out);

struct cluster_action;

/* `done` is called once, in a later turn and within about a minute; the action is gone afterwards.
 * Cancel what is under way before the node's layers are freed. */
struct cluster_action *cluster_act(const struct broker_options *node, struct cluster_order order,
                                   void (*done)(void *ctx, const struct cluster_outcome *outcome),
                                   void *ctx);
void cluster_action_cancel(struct cluster_action **action); /* harmless if NULL */
