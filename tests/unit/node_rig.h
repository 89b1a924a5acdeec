/* node_rig.h: one whole node on a simulated host, for tests that speak AMQP to it. */
#pragma once

#include "node/node.h"
#include "sim/os/sim.h"

#define RIG_HOST "host"
enum { RIG_PORT = 5672, RIG_FRAME_MAX = 4096, RIG_TIMEOUT_MS = 60000 };

struct node_rig {
    struct sim *sim;
    struct os *os;
    struct config *config; /* NULL if it is borrowed */
    struct node *node;
    enum node_event event;
    bool has_event;
};

/* Returns when the node serves. `settings` is the text of its rabbitmq.conf. */
void node_rig_start(struct node_rig *rig, const char *settings);
void node_rig_stop(struct node_rig *rig);

/* The same in two steps, for many nodes in a row. The caller frees the configuration. */
struct config *node_rig_configure(const char *settings);
void node_rig_start_with(struct node_rig *rig, const struct config *config);

/* As node_rig_start, with a further source of users. */
void node_rig_start_with_backend(struct node_rig *rig, const char *settings,
                                 const struct auth_backend *backend);

/* Appends all that a client sends to log in as guest and open the default vhost. */
void put_guest_handshake(struct buffer *out);
