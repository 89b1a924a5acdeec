/* state.h: what node.c, layers.c, host.c and stop.c share. */
#pragma once

#include "base/loop.h"
#include "bridge/bridges.h"
#include "broker/membership/steward.h"
#include "node/backends.h"
#include "node/node.h"
#include "node/plugins.h"
#include "node/ports.h"

enum node_state {
    STATE_STARTING,
    STATE_SERVING,
    STATE_STOP_ASKED,
    STATE_CLOSING_CLIENTS,
    STATE_SETTLING,
    STATE_STOPPED
};

struct node {
    struct os *os;
    struct loop *loop;
    struct node_options options;
    const struct config *config;

    struct file *lock;
    bool has_secret;        /* and so listens for peers */
    struct plugins plugins; /* none without HTTP */
    struct ports ports;
    struct backends backends;
    struct node_parts parts;

    enum node_state state;
    enum node_event outcome; /* of the stop */
    bool clients_closed;
    uint64_t started_ns, deadline_ms;
    struct timer timer; /* the notice while starting, then the steps of the stop */
};

bool node_open_layers(struct node *node, struct error *err);
bool node_open_peers(struct node *node, struct error *err);
void node_free_layers(struct node *node); /* however many were opened */

void node_on_catalog_ready(void *context, const struct error *err);
void node_begin_stop(struct node *node, enum node_event outcome);

struct admin_host node_admin_host(struct node *node);
struct steward_host node_steward_host(struct node *node);
