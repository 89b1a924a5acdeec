/* Declaring queues. */
#include "broker/topology_op.h"

#include "broker/inquiry.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "queue/settings/arguments.h"

static const char queue_type_argument[] = "x-queue-type";

/* A declaration as the catalog will keep it: with a type, which its arguments name. */
struct plan {
    struct queue_declaration queue;
    struct bytes vhost;
    enum queue_type type;
    bool has_type; /* false if the client named one that does not exist */
    struct buffer arguments;
};

static void plan_init(struct plan *plan, const struct broker_options *parts, struct bytes vhost,
                      struct bytes default_type, const struct queue_declaration *queue) {
    *plan = (struct plan){*queue, vhost, parts->topology->default_queue_type, true, {0}};
    plan->queue.durable = queue->durable && !queue->exclusive;
    struct field_value named = table_find(queue->arguments, queue_type_argument);
    bool is_blank =
        named.type == FIELD_STRING && (named.data.len == 0 || bytes_is(named.data, "undefined"));
    if (named.type != FIELD_ABSENT && !is_blank) {
        plan->has_type = named.type == FIELD_STRING && queue_type_parse(named.data, &plan->type);
        if (!plan->has_type)
            return;
    } else if (plan->queue.durable && !queue->auto_delete) {
        queue_type_parse(default_type, &plan->type);
    } else {
        plan->type = QUEUE_CLASSIC;
    }
    struct field field;
    for (struct bytes rest = queue->arguments; table_next(&rest, &field);)
        if (!bytes_is(field.name, queue_type_argument))
            write_bytes(&plan->arguments, field.encoded);
    table_put_text(&plan->arguments, queue_type_argument, queue_type_name(plan->type));
    plan->queue.arguments = buffer_bytes(&plan->arguments);
}

static bool refuse_deprecated(const char *feature, struct error *err) {
    return error_set(err, REPLY_INTERNAL_ERROR,
                     "Feature `%s` is deprecated.\nIts use is not permitted per the configuration: "
                     "\"deprecated_features.permit.%s = false\"",
                     feature, feature);
}

static bool refuse_type(const struct plan *plan, const char *label, struct error *err) {
    struct field_value named = table_find(plan->queue.arguments, queue_type_argument);
    if (named.type != FIELD_STRING)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg '%s' for %s: {unacceptable_type,%s}", queue_type_argument,
                         label, field_type_name(named.type));
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "invalid arg '%s' for %s: \"unsupported queue type '%.*s'\"",
                     queue_type_argument, label, BYTES_ARG(named.data));
}

static const char *unreplicable_property(const struct queue_declaration *queue) {
    if (queue->auto_delete)
        return "auto-delete";
    if (queue->exclusive)
        return "exclusive-owner";
    return queue->durable ? NULL : "non-durable";
}

static bool plan_check(const struct plan *plan, const struct topology_options *options,
                       struct error *err) {
    const struct queue_declaration *queue = &plan->queue;
    struct label label = resource_label(RESOURCE_QUEUE, queue->name, plan->vhost);
    if (!plan->has_type)
        return refuse_type(plan, label.text, err);
    if (!queue_arguments_validate(plan->type, queue->arguments, label.text, err))
        return false;
    if (options->deny_queue_type[plan->type])
        return error_set(err, REPLY_INTERNAL_ERROR,
                         "Cannot declare a %s: queue_types.%s.enabled is false", label.text,
                         queue_type_name(plan->type));
    if (options->deny_transient_queues && !queue->durable && !queue->exclusive)
        return refuse_deprecated("transient_nonexcl_queues", err);
    if (options->deny_master_locator &&
        table_find(queue->arguments, "x-queue-master-locator").type != FIELD_ABSENT)
        return refuse_deprecated("queue_master_locator", err);
    const char *property =
        !queue_type_traits[plan->type].is_replicated ? NULL : unreplicable_property(queue);
    return property == NULL || error_set(err, REPLY_PRECONDITION_FAILED,
                                         "invalid property '%s' for %s", property, label.text);
}

static struct catalog_command plan_command(const struct plan *plan,
                                           const struct broker_options *parts, bool is_import) {
    const struct queue_declaration *queue = &plan->queue;
    const struct vhost *vhost = catalog_find_vhost(parts->catalog, plan->vhost);
    struct queue_def draft = {
        .type = plan->type, .exclusive = queue->exclusive, .arguments = queue->arguments};
    for (int kind = 0; vhost != NULL && kind < POLICY_KIND_COUNT; kind++)
        draft.policies[kind] = vhost_choose_policy(vhost, kind, 1U << plan->type, queue->name);
    uint32_t near = queue->node != 0 ? queue->node : peers_self(parts->peers);
    return (struct catalog_command){
        CATALOG_ADD_QUEUE, .vhost = plan->vhost,
        .add_queue = {.name = queue->name,
                      .type = plan->type,
                      .durable = queue->durable,
                      .auto_delete = queue->auto_delete,
                      .arguments = queue->arguments,
                      .placement.members = place_queue(parts, &draft, near, is_import),
                      .max_queues = parts->topology->max_queues}};
}

bool topology_import_queue(struct broker *broker, struct catalog_import *import, struct bytes vhost,
                           struct bytes default_queue_type, const struct queue_declaration *queue,
                           struct error *err) {
    const struct broker_options *parts = broker_parts(broker);
    struct plan plan;
    assert(!queue->exclusive);
    plan_init(&plan, parts, vhost, default_queue_type, queue);
    bool ok = plan_check(&plan, parts->topology, err);
    if (ok) {
        struct catalog_command command = plan_command(&plan, parts, true);
        /* An import ignores the limit: the export may predate it. */
        command.add_queue.max_queues = 0;
        catalog_import_add(import, &command);
    }
    buffer_free(&plan.arguments);
    return ok;
}

static bool is_equivalent(struct topology_op *op, const struct queue_def *queue,
                          const struct plan *plan) {
    struct error *err = &op->result.error;
    const struct queue_declaration *wanted = &plan->queue;
    if (op->parts->topology->relaxed_redeclare && queue->type == QUEUE_QUORUM && plan->has_type &&
        plan->type == QUEUE_CLASSIC)
        return queue_arguments_equivalent(queue, wanted->arguments, true, err);
    if (wanted->exclusive != queue->exclusive)
        return queue_refuse_as_locked(queue, err);
    struct label label = queue_label(queue);
    return op_may_use(op, queue) &&
           check_same_flag("durable", wanted->durable, queue->durable, label.text, err) &&
           check_same_flag("auto_delete", wanted->auto_delete, queue->auto_delete, label.text,
                           err) &&
           queue_arguments_equivalent(queue, wanted->arguments, false, err);
}

static void warn_of_mistakes(struct topology_op *op, const struct queue_def *queue) {
    struct logger *logger = &os_loop(op->parts->os)->logger;
    struct field field;
    for (struct bytes rest = queue->arguments; table_next(&rest, &field);) {
        const char *meant = queue_argument_near_miss(field.name);
        if (meant != NULL)
            logger_write(
                logger, LEVEL_WARNING,
                "%s has the unknown argument '%.*s', which does nothing; did you mean '%s'?",
                queue_label(queue).text, BYTES_ARG(field.name), meant);
    }
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, op->parts->queue_defaults);
    struct bytes exchange = settings.dead_letter_exchange;
    if (exchange.data != NULL && vhost_find_exchange(queue->vhost, exchange) == NULL)
        logger_write(logger, LEVEL_WARNING,
                     "%s has the dead-letter exchange '%.*s', which does not exist",
                     queue_label(queue).text, BYTES_ARG(exchange));
    const char *idle = queue_setting_without_effect(queue);
    if (idle != NULL)
        logger_write(logger, LEVEL_WARNING, "%s: %s", queue_label(queue).text, idle);
}

static void declare(struct topology_op *op);

static void declare_again(struct topology_op *op) {
    if (op_may_start_again(op))
        declare(op);
}

static void on_counted(void *context, const struct inquiry_answer *answer) {
    struct topology_op *op = context;
    op->inquiry = NULL;
    if (answer->error != NULL && catalog_queue_by_id(op->parts->catalog, op->queue_id) == NULL) {
        declare_again(op);
        return;
    }
    if (answer->error != NULL)
        op->result.error = *answer->error;
    op->result.messages = answer->messages;
    op->result.consumers = answer->consumers;
    op_finish(op, answer->error == NULL);
}

/* A queue that can delete itself is asked even if the counts are not needed: a declaration resets
 * x-expires, and the deletion may have begun already. */
static void count(struct topology_op *op, struct queue_def *queue) {
    if (op->queue.skip_counts && !queue->auto_delete) {
        struct queue_settings settings;
        queue_settings_resolve(&settings, queue, op->parts->queue_defaults);
        if (settings.expires_ms == UNLIMITED) {
            op_finish(op, true);
            return;
        }
    }
    op->queue_id = queue->id;
    op->inquiry = inquiry_start(op->caller.broker, queue, &(struct question){.kind = ASK_DECLARE},
                                on_counted, op);
}

static void after_adding(struct topology_op *op) {
    if (!op->result.created) {
        declare_again(op);
        return;
    }
    const struct vhost *vhost = op_vhost(op);
    const struct queue_def *queue = vhost == NULL ? NULL : vhost_find_queue(vhost, op->queue.name);
    if (queue != NULL)
        warn_of_mistakes(op, queue);
    op_finish(op, true);
}

static void add(struct topology_op *op, const struct plan *plan) {
    if (!op_may_divert(op, RESOURCE_QUEUE, op->queue.name, op->queue.arguments,
                       "x-dead-letter-exchange") ||
        !plan_check(plan, op->parts->topology, &op->result.error)) {
        op_finish(op, false);
        return;
    }
    struct catalog_command command = plan_command(plan, op->parts, false);
    if (op->queue.exclusive)
        command.add_queue.owner = op_owner(op);
    op_commit(op, command, after_adding);
}

static void after_waiting(struct timer *timer) {
    declare_again(container_of(timer, struct topology_op, wait));
}

/* The queue is about to be deleted with its node, and a client that has failed over must not find
 * it locked. */
static void replace_stranded(struct topology_op *op, const struct queue_def *queue) {
    if (peers_is_gone(op->parts->peers, queue->home)) {
        op_commit(op,
                  (struct catalog_command){
                      CATALOG_DELETE_QUEUE,
                      .actor = &(struct actor){.reason = "it was transient, and its node was lost"},
                      .delete_queue = {.id = queue->id}},
                  declare_again);
        return;
    }
    op->wait.run = after_waiting;
    timer_start(os_loop(op->parts->os), &op->wait, STRANDED_POLL_MS);
}

static void declare_actively(struct topology_op *op, const struct vhost *vhost) {
    struct queue_def *queue = vhost_find_queue(vhost, op->queue.name);
    if (queue != NULL && !op_is_current(op, declare))
        return;
    struct plan plan;
    plan_init(&plan, op->parts, vhost->name, vhost->default_queue_type, &op->queue);
    if (queue == NULL)
        add(op, &plan);
    else if (op_is_stranded(op, queue))
        replace_stranded(op, queue);
    else if (is_equivalent(op, queue, &plan))
        count(op, queue);
    else
        op_finish(op, false);
    buffer_free(&plan.arguments);
}

static void declare_passively(struct topology_op *op, const struct vhost *vhost) {
    struct queue_def *queue = vhost_require_queue(vhost, op->queue.name, &op->result.error);
    if (queue != NULL && (op_is_stranded(op, queue) || op_may_use(op, queue)))
        count(op, queue);
    else
        op_finish(op, false);
}

static void declare(struct topology_op *op) {
    const struct vhost *vhost = op_vhost(op);
    if (vhost == NULL)
        op_finish(op, false);
    else if (op->queue.passive)
        declare_passively(op, vhost);
    else
        declare_actively(op, vhost);
}

static bool choose_name(struct topology_op *op) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    const struct vhost *vhost = op_vhost(op);
    if (vhost == NULL)
        return false;
    struct plan plan;
    plan_init(&plan, op->parts, vhost->name, vhost->default_queue_type, &op->queue);
    buffer_free(&plan.arguments);
    if (plan.has_type && queue_type_traits[plan.type].is_replicated)
        return error_set(&op->result.error, REPLY_PRECONDITION_FAILED,
                         "Cannot declare a server-named queue for type rabbit_%s_queue",
                         queue_type_name(plan.type));
    uint8_t name[8 + 22];
    uint8_t *random = bytes_put(name, op->queue.is_dynamic ? BYTES("amq.dyn-") : BYTES("amq.gen-"));
    os_random(op->parts->os, random, (size_t)(name + sizeof name - random));
    for (; random < name + sizeof name; random++)
        *random = (uint8_t)alphabet[*random % 64];
    op->queue.name = op_keep(op, (struct bytes){name, sizeof name});
    return true;
}

static bool settle_name(struct topology_op *op) {
    struct error *err = &op->result.error;
    if (op->queue.exclusive && op->caller.connection == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "only an AMQP connection can declare an exclusive queue");
    return op->queue.name.len > 0 ? check_unreserved("queue", op->queue.name, err)
                                  : choose_name(op);
}

static void declare_if_permitted(struct topology_op *op) {
    if (op->queue.passive
            ? access_check_any(&op->access, RESOURCE_QUEUE, op->queue.name, &op->result.error)
            : op_may(op, ACCESS_CONFIGURE, RESOURCE_QUEUE, op->queue.name))
        declare(op);
    else
        op_finish(op, false);
}

struct topology_op *topology_declare_queue(const struct topology_caller *caller,
                                           const struct queue_declaration *queue) {
    struct topology_op *op = op_new(caller);
    op->queue = *queue;
    op->queue.name = op_keep_name(op, queue->name);
    op->queue.arguments = op_keep(op, queue->arguments);
    if (!queue->passive && !settle_name(op))
        return op_finish(op, false);
    op->result.queue = op->queue.name;
    return op_begin(op, declare_if_permitted);
}
