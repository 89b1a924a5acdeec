/* bridges.h: a node's shovels and federation links. They follow the catalog: every node knows every
 * link, and runs those that the catalog gives it. A node with no parameters has no timer. */
#pragma once

#include "catalog/entities.h"

struct auth;
struct bridges;
struct broker;
struct link;
struct os;

/* What these point to outlives the bridges. */
struct bridge_options {
    struct os *os;
    struct broker *broker;
    struct auth *auth;
    uint64_t max_message_size;
};

struct bridges *bridges_new(const struct bridge_options *options);
void bridges_start(struct bridges *bridges); /* once the node serves */
/* For a stop: the links take no more messages. True once they have settled those in flight. */
bool bridges_wind_down(struct bridges *bridges);
void bridges_free(struct bridges **bridges); /* before the broker; harmless if NULL */

/* Whether this node is to do the parameter's work now. The catalog's leader gives every parameter a
 * node that is up and not drained, and a node that lacks a majority does none. */
bool bridges_runs_here(const struct bridges *bridges, const struct vhost_parameter *parameter);

/* For other work that parameters define. `check` is called ten times a second while there are any,
 * and once more after the last has gone. list_remove(&watcher->in_bridges) ends the watch. */
struct parameter_watcher {
    void (*check)(struct parameter_watcher *watcher);
    struct list_node in_bridges;
};
void bridges_watch(struct bridges *bridges, struct parameter_watcher *watcher);

/* Those that are defined, wherever they run. The first after NULL, and NULL after the last. */
struct link *bridges_next_link(struct bridges *bridges, const struct link *previous);
/* For a walk over several turns. It is quick if each position follows the one before. */
struct link *bridges_link_at(struct bridges *bridges, size_t position);
