#include "broker/topology_op.h"

#include "broker/inquiry.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "queue/settings/arguments.h"

enum { MAX_ATTEMPTS = 100, STRANDED_GRACE_MS = 1500 };

static void op_free(struct topology_op *op) {
    task_cancel(&op->answer);
    timer_stop(os_loop(op->parts->os), &op->wait);
    catalog_cancel(&op->request);
    inquiry_cancel(&op->inquiry);
    release_detach(&op->release);
    answers_clear(&op->answers);
    principal_release(&op->caller.principal);
    for (size_t i = 0; i < op->kept_count; i++)
        bytes_free(&op->kept[i]);
    free(op);
}

static void answer(struct task *task) {
    struct topology_op *op = container_of(task, struct topology_op, answer);
    if (op->caller.done != NULL)
        op->caller.done(op->caller.context, &op->result);
    op_free(op);
}

static void begin_again(struct task *task) {
    struct topology_op *op = container_of(task, struct topology_op, answers.resume);
    op->result.error = (struct error){0};
    op->first_step(op);
}

struct topology_op *op_begin(struct topology_op *op, topology_step *first) {
    op->first_step = first;
    first(op);
    return op;
}

struct topology_op *op_new(const struct topology_caller *caller) {
    struct topology_op *op = memory_zalloc(sizeof *op);
    op->caller = *caller;
    op->caller.vhost = op_keep(op, caller->vhost);
    principal_retain(caller->principal);
    if (caller->principal != NULL && caller->actor.user[0] == '\0')
        actor_set_user(&op->caller.actor, caller->principal->name);
    op->parts = broker_parts(caller->broker);
    op->access = (struct access){op->parts->catalog, caller->principal, op->caller.vhost,
                                 &op->answers, .unrestricted = caller->unrestricted};
    op->answers.resume.run = begin_again;
    op->answer = (struct task){.run = answer, .phase = PHASE_CLIENT};
    return op;
}

void topology_cancel(struct topology_op **op) {
    if (*op != NULL)
        op_free(*op);
    *op = NULL;
}

struct bytes op_keep(struct topology_op *op, struct bytes text) {
    assert(op->kept_count < ARRAY_LEN(op->kept));
    return op->kept[op->kept_count++] = bytes_copy(text);
}

struct bytes op_keep_name(struct topology_op *op, struct bytes name) {
    struct buffer clean = {0};
    for (size_t i = 0; i < name.len; i++)
        if (name.data[i] != '\r' && name.data[i] != '\n')
            write_u8(&clean, name.data[i]);
    struct bytes kept = op_keep(op, buffer_bytes(&clean));
    buffer_free(&clean);
    return kept;
}

struct topology_op *op_finish(struct topology_op *op, bool ok) {
    if (!ok && op->result.error.code == REPLY_UNDECIDED)
        return op;
    op->result.ok = ok;
    task_schedule(os_loop(op->parts->os), &op->answer);
    return op;
}

static void on_committed(void *context, const struct catalog_result *result) {
    struct topology_op *op = context;
    op->request = NULL;
    op->is_current = true;
    op->result.created = result->created;
    if (!result->ok)
        op->result.error = result->error;
    if (result->ok && op->after_commit != NULL)
        op->after_commit(op);
    else
        op_finish(op, result->ok);
}

struct topology_op *op_commit(struct topology_op *op, struct catalog_command command,
                              topology_step *then) {
    command.vhost = op->caller.vhost;
    command.actor = command.actor != NULL ? command.actor : &op->caller.actor;
    op->after_commit = then;
    op->request = catalog_submit(op->parts->catalog, &command, on_committed, op);
    return op;
}

bool op_is_current(struct topology_op *op, topology_step *again) {
    if (op->is_current || catalog_is_alone(op->parts->catalog))
        return true;
    op->after_commit = again;
    op->request = catalog_await_current(op->parts->catalog, on_committed, op);
    return false;
}

bool op_may_start_again(struct topology_op *op) {
    if (++op->attempts < MAX_ATTEMPTS)
        return true;
    op_finish(op, error_set(&op->result.error, REPLY_RESOURCE_LOCKED,
                            "other clients keep declaring and deleting the same name"));
    return false;
}

struct vhost *op_vhost(struct topology_op *op) {
    return catalog_require_vhost(op->parts->catalog, op->caller.vhost, &op->result.error);
}

bool op_may(struct topology_op *op, enum access_right right, enum resource_kind kind,
            struct bytes name) {
    return access_check(&op->access, right, kind, name, &op->result.error);
}

bool op_may_use(struct topology_op *op, const struct queue_def *queue) {
    return op->caller.unrestricted || queue_check_owner(queue, op_owner(op), &op->result.error);
}

/* A node whose sockets have just closed is down a moment before it is known to be gone. */
bool op_is_stranded(const struct topology_op *op, const struct queue_def *queue) {
    const struct peers *peers = op->parts->peers;
    return !queue->durable && !peers_is_up(peers, queue->home) &&
           (peers_is_gone(peers, queue->home) ||
            catalog_node_down_ms(op->parts->catalog, queue->home) < STRANDED_GRACE_MS);
}

struct queue_owner op_owner(const struct topology_op *op) {
    const struct peers *peers = op->parts->peers;
    return (struct queue_owner){peers_self(peers), peers_incarnation(peers), op->caller.connection};
}

bool op_may_divert(struct topology_op *op, enum resource_kind kind, struct bytes name,
                   struct bytes arguments, const char *argument) {
    struct field_value value = table_find(arguments, argument);
    if (value.type == FIELD_ABSENT)
        return true;
    if (value.type != FIELD_STRING)
        return error_set(&op->result.error, REPLY_PRECONDITION_FAILED,
                         "invalid type '%s' for arg '%s' in %s", field_type_name(value.type),
                         argument, resource_label(kind, name, op->caller.vhost).text);
    return op_may(op, ACCESS_READ, kind, name) &&
           op_may(op, ACCESS_WRITE, RESOURCE_EXCHANGE, value.data);
}

bool check_not_default(struct bytes name, struct error *err) {
    return name.len > 0 ||
           error_set(err, REPLY_ACCESS_REFUSED, "operation not permitted on the default exchange");
}

bool check_unreserved(const char *kind, struct bytes name, struct error *err) {
    return !bytes_starts_with(name, BYTES("amq.")) ||
           error_set(err, REPLY_ACCESS_REFUSED, "%s name '%.*s' contains reserved prefix 'amq.*'",
                     kind, BYTES_ARG(name));
}

bool check_same_flag(const char *name, bool received, bool current, const char *label,
                     struct error *err) {
    return received == current || refuse_as_inequivalent(name, label, received ? "true" : "false",
                                                         current ? "true" : "false", err);
}
