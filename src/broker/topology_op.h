/* topology_op.h: what the operations of topology.h share. An operation is a chain of steps, each of
 * which ends by starting to wait or by finishing. Steps keep no pointer into the catalog. */
#pragma once

#include "broker/broker.h"
#include "broker/topology.h"
#include "queue/settings/settings.h"

struct inquiry;
struct release;

typedef void topology_step(struct topology_op *op);

struct topology_op {
    struct topology_caller caller;
    const struct broker_options *parts;
    struct access access;
    struct answers answers;
    topology_step *first_step;
    struct topology_result result;
    struct task answer;
    struct timer wait;
    struct catalog_request *request;
    struct inquiry *inquiry;
    struct release *release;
    topology_step *after_commit;
    unsigned attempts;

    struct queue_declaration queue;
    struct exchange_declaration exchange;
    struct catalog_command binding_command;
    uint64_t queue_id;
    bool is_current; /* the catalog has caught up since the operation began */

    /* Of a deletion. */
    struct bytes name;
    bool if_unused, if_empty;
    uint64_t made_ms;  /* cluster time */
    uint64_t began_ms; /* on the loop's clock */

    struct bytes kept[8];
    size_t kept_count;
};

struct topology_op *op_new(const struct topology_caller *caller);

/* Runs the first step. If a step fails on a check that is undecided, the operation starts from here
 * again once the back end has answered. Returns `op`. */
struct topology_op *op_begin(struct topology_op *op, topology_step *first);

/* Copies that last as long as the operation. A name loses any CR and LF, as in RabbitMQ. */
struct bytes op_keep(struct topology_op *op, struct bytes text);
struct bytes op_keep_name(struct topology_op *op, struct bytes name);

/* With `ok` false, result.error has been set. Returns `op`. */
struct topology_op *op_finish(struct topology_op *op, bool ok);

/* Submits a command in the caller's vhost. On success `then` runs next; if it is NULL, the
 * operation finishes. */
struct topology_op *op_commit(struct topology_op *op, struct catalog_command command,
                              topology_step *then);

/* Call it before answering from this node's catalog alone, which may be behind or cut off. If it
 * returns false, `again` is called once the catalog is current, or the operation fails. */
bool op_is_current(struct topology_op *op, topology_step *again);

/* Counts a return to the first step, after a race with another client. False if there have been too
 * many, which finishes the operation. */
bool op_may_start_again(struct topology_op *op);

struct vhost *op_vhost(struct topology_op *op); /* NULL, with the error set, if it is gone */
bool op_may(struct topology_op *op, enum access_right right, enum resource_kind kind,
            struct bytes name);
bool op_may_use(struct topology_op *op, const struct queue_def *queue); /* if it is exclusive */
/* Whether the queue is about to be deleted because its node is gone. */
bool op_is_stranded(const struct topology_op *op, const struct queue_def *queue);
enum { STRANDED_POLL_MS = 50 };
struct queue_owner op_owner(const struct topology_op *op);

/* If `argument` names an exchange to divert messages to, checks for read permission on the resource
 * and write permission on that exchange. */
bool op_may_divert(struct topology_op *op, enum resource_kind kind, struct bytes name,
                   struct bytes arguments, const char *argument);

/* The release of a connection goes on without its operation. Harmless if *release is NULL. */
void release_detach(struct release **release);

bool check_not_default(struct bytes name, struct error *err);
bool check_unreserved(const char *kind, struct bytes name, struct error *err);
bool check_same_flag(const char *name, bool received, bool current, const char *label,
                     struct error *err);

/* Chooses the members of a new queue, its leader first. `near` is the node that client-local means.
 * An import's queues are spread at random instead, since they would all see the same loads. */
struct members place_queue(const struct broker_options *parts, const struct queue_def *queue,
                           uint32_t near, bool is_import);
