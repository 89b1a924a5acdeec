/* Deleting what holds messages: queues, delayed exchanges and vhosts. Each is first made to hold
 * back new messages (queue/core/removal.c), so a deletion that lands late takes none that was
 * confirmed meanwhile. */
#include "broker/topology_op.h"

#include "broker/inquiry.h"
#include "cluster/clock.h"
#include "cluster/peers/peers.h"

static void retire_again(struct topology_op *op);

static void delete_retired(struct topology_op *op, const struct queue_def *queue, bool is_retired,
                           uint64_t kept_index) {
    struct deletion_guard guard = {is_retired, kept_index};
    struct catalog_command command = {CATALOG_DELETE_QUEUE, .delete_queue = {queue->id, guard}};
    if (queue_traits(queue)->is_hidden)
        command = (struct catalog_command){CATALOG_DELETE_EXCHANGE,
                                           .delete_exchange = {.name = queue->name,
                                                               .id = queue->delayed_exchange->id,
                                                               .if_unused = op->if_unused,
                                                               .guard = guard}};
    op_commit(op, command, retire_again);
}

static bool has_majority_up(const struct topology_op *op, const struct queue_def *queue) {
    size_t up = 0;
    for (size_t i = 0; i < queue->members.count; i++)
        up += peers_is_up(op->parts->peers, queue->members.nodes[i]);
    return 2 * up > queue->members.count;
}

/* Whether to delete a queue that does not answer. Deletion is the only remedy when its node or
 * majority is lost for good, so it is allowed unless if-unused or if-empty must be checked. A
 * durable classic queue may return with its messages, so only an operator may delete it. A node
 * that was itself cut off cannot tell which side was silent. */
static bool may_delete_unasked(const struct topology_op *op, const struct queue_def *queue) {
    if (op->parts->clock->serving_since_ms > op->began_ms)
        return false;
    return queue_traits(queue)->is_hidden ||
           (!op->if_unused && !op->if_empty &&
            (queue_traits(queue)->is_replicated || !queue->durable || op->caller.unrestricted));
}

static void on_retired(void *context, const struct inquiry_answer *answer) {
    struct topology_op *op = context;
    op->inquiry = NULL;
    op->result.messages = answer->messages;
    const struct queue_def *queue = catalog_queue_by_id(op->parts->catalog, op->queue_id);
    if (queue == NULL) {
        op_finish(op, true);
    } else if (answer->error == NULL) {
        delete_retired(op, queue, true, answer->kept_index);
    } else if (answer->error->code != REPLY_PRECONDITION_FAILED && may_delete_unasked(op, queue)) {
        delete_retired(op, queue, false, 0);
    } else {
        op->result.error = *answer->error;
        op_finish(op, false);
    }
}

static void retire(struct topology_op *op, struct queue_def *queue) {
    op->queue_id = queue->id;
    if (!has_majority_up(op, queue) && may_delete_unasked(op, queue)) {
        delete_retired(op, queue, false, 0);
        return;
    }
    struct question question = {ASK_RETIRE, .if_empty = op->if_empty, .position = op->made_ms,
                                .if_unused = op->if_unused && !queue_traits(queue)->is_hidden};
    op->inquiry = inquiry_start(op->caller.broker, queue, &question, on_retired, op);
}

/* After the first attempt: the queue still exists if it was kept before the deletion committed. */
static void retire_again(struct topology_op *op) {
    struct queue_def *queue = catalog_queue_by_id(op->parts->catalog, op->queue_id);
    if (queue == NULL)
        op_finish(op, true);
    else if (op_may_start_again(op))
        retire(op, queue);
}

static bool check_conditions(struct topology_op *op, const struct queue_def *queue) {
    return queue_traits(queue)->deletes_conditionally || (!op->if_unused && !op->if_empty) ||
           error_set(&op->result.error, REPLY_NOT_IMPLEMENTED,
                     "cannot delete %s. queue.delete operations with %s flag set "
                     "are not supported by quorum queues",
                     queue_label(queue).text, op->if_unused ? "if-unused" : "if-empty");
}

/* Its owner means this very queue, whatever the rest of the cluster has done with the name. */
static bool is_callers_own(const struct topology_op *op, const struct queue_def *queue) {
    struct error unused;
    return queue != NULL && queue->exclusive && queue_check_owner(queue, op_owner(op), &unused);
}

static void delete_queue(struct topology_op *op) {
    const struct vhost *vhost = op_vhost(op);
    struct queue_def *queue = vhost == NULL ? NULL : vhost_find_queue(vhost, op->name);
    if (!is_callers_own(op, queue) && !op_is_current(op, delete_queue))
        return;
    if (queue == NULL)
        op_finish(op, vhost != NULL);
    else if (op_may_use(op, queue) && check_conditions(op, queue))
        retire(op, queue);
    else
        op_finish(op, false);
}

static struct topology_op *deletion_new(const struct topology_caller *caller, struct bytes name) {
    struct topology_op *op = op_new(caller);
    op->name = op_keep_name(op, name);
    op->made_ms = clock_request_ms(op->parts->clock);
    op->began_ms = op->parts->clock->loop->now_ms;
    return op;
}

static void delete_queue_if_permitted(struct topology_op *op) {
    if (op_vhost(op) != NULL && op_may(op, ACCESS_CONFIGURE, RESOURCE_QUEUE, op->name))
        delete_queue(op);
    else
        op_finish(op, false);
}

struct topology_op *topology_delete_queue(const struct topology_caller *caller, struct bytes name,
                                          bool if_unused, bool if_empty) {
    struct topology_op *op = deletion_new(caller, name);
    op->if_unused = if_unused;
    op->if_empty = if_empty;
    return op_begin(op, delete_queue_if_permitted);
}

static void delete_exchange(struct topology_op *op) {
    if (!op_is_current(op, delete_exchange))
        return;
    const struct vhost *vhost = op_vhost(op);
    const struct exchange *exchange = vhost == NULL ? NULL : vhost_find_exchange(vhost, op->name);
    if (exchange == NULL)
        op_finish(op, vhost != NULL);
    else if (exchange->delay_queue != NULL && !(op->if_unused && exchange->bindings.count > 0))
        retire(op, exchange->delay_queue);
    else
        op_commit(op,
                  (struct catalog_command){CATALOG_DELETE_EXCHANGE,
                                           .delete_exchange = {.name = op->name,
                                                               .id = exchange->id,
                                                               .if_unused = op->if_unused}},
                  NULL);
}

static void delete_exchange_if_permitted(struct topology_op *op) {
    if (op_may(op, ACCESS_CONFIGURE, RESOURCE_EXCHANGE, op->name))
        delete_exchange(op);
    else
        op_finish(op, false);
}

struct topology_op *topology_delete_exchange(const struct topology_caller *caller,
                                             struct bytes name, bool if_unused) {
    struct topology_op *op = deletion_new(caller, name);
    struct error *err = &op->result.error;
    op->if_unused = if_unused;
    const struct vhost *vhost = op_vhost(op);
    if (vhost == NULL || !check_not_default(op->name, err))
        return op_finish(op, false);
    if (bytes_starts_with(op->name, BYTES("amq.")))
        return op_finish(op,
                         error_set(err, REPLY_ACCESS_REFUSED, "deletion of system %s not allowed",
                                   resource_label(RESOURCE_EXCHANGE, op->name, vhost->name).text));
    return op_begin(op, delete_exchange_if_permitted);
}

static void delete_closed_vhost(struct topology_op *op) {
    op_commit(
        op,
        (struct catalog_command){CATALOG_DELETE_VHOST, .delete_vhost = {.name = op->caller.vhost,
                                                                        .only_if_closing = true}},
        NULL);
}

struct topology_op *topology_delete_vhost(const struct topology_caller *caller) {
    struct topology_op *op = deletion_new(caller, caller->vhost);
    if (op->made_ms < clock_ms(op->parts->clock))
        return op_finish(op, error_set(&op->result.error, REPLY_PRECONDITION_FAILED,
                                       "this node was stalled, so the request may be an old one; "
                                       "nothing was deleted"));
    return op_commit(op,
                     (struct catalog_command){CATALOG_SET_CLOSING, .vhost_flag = {.is_set = true}},
                     delete_closed_vhost);
}
