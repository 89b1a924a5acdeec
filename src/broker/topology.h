/* topology.h: declaring, deleting and binding queues and exchanges, with RabbitMQ's checks,
 * permissions and errors, for AMQP clients and the HTTP API alike.
 *
 * Each operation copies what it is given and calls `done` once, never from within the call. The
 * operation is gone by then. `done` may be NULL. */
#pragma once

#include "auth/access.h"
#include "catalog/witness.h"

struct broker;
struct topology_op;

/* From the node's configuration. All zero gives the defaults. */
struct topology_options {
    enum queue_type default_queue_type;
    bool deny_transient_queues; /* deprecated_features.permit.transient_nonexcl_queues */
    bool deny_master_locator;   /* deprecated_features.permit.queue_master_locator */
    bool deny_local_random;     /* exchange_types.local_random.enabled */
    bool deny_queue_type[QUEUE_STREAM + 1]; /* queue_types.*.enabled */
    bool relaxed_redeclare;            /* quorum_queue.property_equivalence.relaxed_checks_... */
    int64_t max_queues, max_exchanges; /* in the cluster; 0 for no limit */
};

struct topology_result {
    bool ok;
    bool created;       /* the queue, exchange or binding is new */
    struct error error; /* unless ok */
    struct bytes queue; /* the declared queue's name, valid during `done` */
    uint64_t messages, consumers;
};

/* Who asks, and whom to answer. */
struct topology_caller {
    struct broker *broker;
    struct bytes vhost;
    struct principal *principal; /* NULL only if it is unrestricted */
    bool unrestricted;           /* no permission is checked, nor who owns an exclusive queue */
    uint64_t connection;         /* this node's id for an AMQP connection, above 0; otherwise 0 */
    void (*done)(void *context, const struct topology_result *result);
    void *context;
    struct actor actor; /* for the audit trail. Its user is the principal by default */
};

struct queue_declaration {
    struct bytes name; /* empty for a name of the server's choice */
    bool is_dynamic;   /* that name says that an AMQP 1.0 link owns the queue */
    bool passive, durable, exclusive, auto_delete;
    bool skip_counts; /* the caller does not need `messages` and `consumers` */
    struct bytes arguments;
    uint32_t node; /* where the caller wants it, or 0 for the usual choice */
};

struct exchange_declaration {
    struct bytes name, type;
    bool passive, durable, auto_delete, internal;
    struct bytes arguments;
};

struct binding_declaration {
    struct bytes source, destination;
    bool to_exchange;
    struct bytes key, arguments;
};

struct topology_op *topology_declare_queue(const struct topology_caller *caller,
                                           const struct queue_declaration *queue);
/* `messages` is how many it held. */
struct topology_op *topology_delete_queue(const struct topology_caller *caller, struct bytes name,
                                          bool if_unused, bool if_empty);
struct topology_op *topology_declare_exchange(const struct topology_caller *caller,
                                              const struct exchange_declaration *exchange);
struct topology_op *topology_delete_exchange(const struct topology_caller *caller,
                                             struct bytes name, bool if_unused);
struct topology_op *topology_delete_vhost(const struct topology_caller *caller); /* the caller's */
struct topology_op *topology_bind(const struct topology_caller *caller,
                                  const struct binding_declaration *binding);
struct topology_op *topology_unbind(const struct topology_caller *caller,
                                    const struct binding_declaration *binding);

/* Deletes the exclusive queues of caller->connection. Call it when a connection that ever asked for
 * one ends, after cancelling its other operations. They go even if this one is cancelled. */
struct topology_op *topology_release_connection(const struct topology_caller *caller);

/* `done` will not be called; the change may still happen. Clears *op, which may be NULL. */
void topology_cancel(struct topology_op **op);

/* For importing definitions: each makes the checks of a declaration, but for permissions and what
 * exists, and adds the command to `import`. `default_queue_type` is the vhost's as it will be after
 * the import, or empty. A binding needs no help: add a CATALOG_BIND. */
bool topology_import_queue(struct broker *broker, struct catalog_import *import, struct bytes vhost,
                           struct bytes default_queue_type, const struct queue_declaration *queue,
                           struct error *err);
bool topology_import_exchange(struct broker *broker, struct catalog_import *import,
                              struct bytes vhost, const struct exchange_declaration *exchange,
                              struct error *err);
