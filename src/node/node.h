/* node.h: one broker node: every layer, started and stopped in order. It never blocks and never
 * runs the loop, so the simulator can hold several. */
#pragma once

#include "admin/admin.h"
#include "node/config.h"

struct auth_backend;
struct node;

enum node_event {
    NODE_READY,      /* its ports are open. In a cluster that waits for a majority */
    NODE_STOPPED,    /* after node_stop or an operator's shutdown */
    NODE_FAILED,     /* it could not start, has logged why, and has stopped */
    NODE_RESTARTING, /* it has stopped, and is to be started again on a new `struct os` */
};

/* What it points to must outlive the node. */
struct node_options {
    const struct config *config; /* finished */
    const char *name;            /* "name@host" */
    const char *data_dir;        /* created if it is missing */
    const char *config_path;     /* for reports; may be NULL */
    const char *log_path;        /* likewise */
    bool without_http;           /* open no HTTP port and no control socket */
    bool without_peer_tls;       /* for the simulator, to which it would add only time */
    struct app_state *app;       /* zeroed at first, and kept over restarts; NULL without HTTP */

    const struct auth_backend *last_backend; /* optional: it ends the chain of auth_backends */

    /* Called from the loop. After any event but NODE_READY, call node_free. */
    void (*notify)(void *context, enum node_event event);
    void *context;
};

/* NULL if the node cannot even begin, as when another holds the directory. */
struct node *node_start(struct os *os, const struct node_options *options, struct error *err);

/* Begins an orderly stop, which takes some seconds at most. Harmless if one has begun. */
void node_stop(struct node *node);

/* Frees the node in whatever state it is. Its last writes may go on until os_free. */
void node_free(struct node **node);

/* Reads the TLS certificates and the cluster's secret again, and logs how that went. */
void node_reload(struct node *node);

/* The layers, for tests. */
struct node_parts {
    struct store *store;
    struct peers *peers;
    struct clock *clock;
    struct groups *groups;
    struct catalog *catalog;
    struct auth *auth;
    struct web *web;
    struct broker *broker;
    struct steward *steward;
    struct alarms *alarms;
    struct client_server *clients;
    struct bridges *bridges;
    struct admin *admin;
};
const struct node_parts *node_parts(const struct node *node);
