/* catalog.h: the cluster's definitions, as a state machine over a log. Reads are local and
 * immediate (entities.h). A change is a command, which goes through the log's leader and is applied
 * in the same order on every node. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "catalog/command.h"
#include "catalog/entities.h"

struct group;
struct log;
struct loop;
struct peers;

struct catalog_options {
    struct loop *loop;
    struct log *log; /* borrowed, like the peers */
    struct peers *peers;
    /* The least number of bytes of entries between snapshots; 0 for the default. */
    size_t snapshot_every_bytes;
    uint64_t highest_log_id; /* on this node's disk; new queues get higher ids */
    struct bytes zone;       /* this node's; it may be empty */

    /* Called once, when the catalog is up to date and has recorded this node's start. In a cluster,
     * that needs a majority. `err` is NULL, or says why the log cannot be read. */
    void (*ready)(void *context, const struct error *err);

    uint32_t newest_level; /* that this node speaks; 0 for CLUSTER_LEVEL_NEWEST */
    /* Both are optional. `level_raised` is called before anything of that level is applied; without
     * it a new catalog stays at the oldest level. `outdated` is called after `ready` if the log
     * continues with data that only a newer release can read: the node must stop, since its
     * definitions no longer follow the cluster's. */
    void (*level_raised)(void *context, uint32_t level);
    void (*outdated)(void *context, const struct error *err);
    void *context;

    /* The group behind `log`, which a cluster needs. `restart` is called if this node has applied a
     * change that the cluster has lost: it must stop, and read the catalog anew. */
    struct group *group;
    void (*restart)(void *context);
};

/* The log is read in later tasks, so an observer added at once sees every change. Until `ready` the
 * catalog may be older than before the node stopped, so delete no data because the catalog lacks
 * it. */
struct catalog *catalog_open(const struct catalog_options *options);

/* Notifies no observer and runs no callback. */
void catalog_close(struct catalog **catalog);

struct catalog_result {
    bool ok;
    bool created;     /* a PUT, ADD, SET_PERMISSIONS or BIND made something new */
    bool is_conflict; /* it failed because of its expected_version */
    struct error error;
    size_t
        failed_command; /* of an import, counted from 0; SIZE_MAX if the import failed as a whole */
};

typedef void catalog_done(void *context, const struct catalog_result *result);
struct catalog_request;

/* Copies the command. `done`, which may be NULL, is called once and never from within this call:
 * when the change is durable (unless it concerns only transient queues) and every live node has
 * applied it, or when it has failed. Without a majority it fails within seconds with
 * INTERNAL_ERROR. The request is gone when `done` is called. With no `done` it is tried until it is
 * applied. One node's commands are applied in the order that it submitted them. */
struct catalog_request *catalog_submit(struct catalog *catalog,
                                       const struct catalog_command *command, catalog_done *done,
                                       void *context);

/* Calls `done` once this node has heard from a majority, and has applied every change that was made
 * before this call. It writes nothing, and fails as a command would. */
struct catalog_request *catalog_await_current(struct catalog *catalog, catalog_done *done,
                                              void *context);
bool catalog_is_alone(const struct catalog *catalog); /* it has no peer, so it is always current */

/* `done` will not be called; the change may still happen. Clears *request, which may be NULL. */
void catalog_cancel(struct catalog_request **request);

/* For how long a node has been unreachable from this one; 0 while it is up. */
uint64_t catalog_node_down_ms(struct catalog *catalog, uint32_t node);

/* An import is a list of commands that take effect all together or not at all. They may add or set
 * anything except nodes and members. It starts as {0}. Adding touches only the import, so a worker
 * may build one. */
struct catalog_import {
    struct buffer commands;
    bool only_if_unseeded; /* for the defaults of a first start: do nothing if catalog->seeded */
    const struct actor *actor; /* as in a command */
    bool keeps_administrator;  /* as in a command, but checked once all are applied */

    size_t valid_count; /* the commands before the first with a bad value */
    bool is_refused;    /* some command has a bad value, and `refusal` says why */
    struct error refusal;
};

void catalog_import_add(struct catalog_import *import, const struct catalog_command *command);
void catalog_import_free(struct catalog_import *import);

/* As catalog_submit. It frees the import. */
struct catalog_request *catalog_import_submit(struct catalog *catalog,
                                              struct catalog_import *import, catalog_done *done,
                                              void *context);

/* A REMOVING event comes while the object is still intact, and a vhost's comes before those of its
 * contents. */
enum catalog_change {
    CATALOG_QUEUE_ADDED,
    CATALOG_QUEUE_CHANGED, /* its policies, members, home or pause */
    CATALOG_QUEUE_REMOVING,
    CATALOG_EXCHANGE_ADDED,
    CATALOG_EXCHANGE_REMOVING,
    CATALOG_VHOST_ADDED,
    CATALOG_VHOST_CHANGED,
    CATALOG_VHOST_REMOVING,
    CATALOG_USER_CHANGED, /* or added */
    CATALOG_USER_REMOVING,
    CATALOG_PERMISSIONS_CHANGED, /* of `user` in `vhost` */
    CATALOG_NODE_CHANGED,        /* or added */
    CATALOG_NODE_REMOVING,
    CATALOG_EXCHANGE_CHANGED,   /* its policy */
    CATALOG_PARAMETERS_CHANGED, /* of `vhost`, other than in their progress */
};

/* Only the members that the change names are set. */
struct catalog_event {
    enum catalog_change change;
    struct queue_def *queue;
    struct exchange *exchange;
    struct vhost *vhost;
    struct user *user;
    struct catalog_node *node;
};

/* Embedded in its owner. It hears of changes made after catalog_observe, so walk what exists first.
 * `changed` may read the catalog and submit commands. */
struct catalog_observer {
    void (*changed)(struct catalog_observer *observer, const struct catalog_event *event);
    struct list_node in_catalog;
};

void catalog_observe(struct catalog *catalog, struct catalog_observer *observer);
void catalog_unobserve(struct catalog_observer *observer);
