/* Declaring exchanges, and binding to them. */
#include "broker/topology_op.h"

#include "catalog/password.h"

#include "broker/history.h"
#include "broker/session.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "queue/settings/arguments.h"

enum {
    LONGEST_CHAIN = 64, /* of auto-delete exchanges, which may form a circle */
    MOST_WAITS = 80,    /* of STRANDED_POLL_MS each */
};

static bool parse_type(struct bytes name, enum exchange_type *type, struct error *err) {
    return exchange_type_parse(name, type) ||
           error_set(err, REPLY_PRECONDITION_FAILED, "unknown exchange type '%.*s'",
                     BYTES_ARG(name));
}

static bool make_command(struct catalog_command *command, const struct broker_options *parts,
                         struct bytes vhost, const struct exchange_declaration *exchange,
                         struct error *err) {
    *command =
        (struct catalog_command){CATALOG_ADD_EXCHANGE, .vhost = vhost,
                                 .add_exchange = {.name = exchange->name,
                                                  .durable = exchange->durable,
                                                  .auto_delete = exchange->auto_delete,
                                                  .internal = exchange->internal,
                                                  .arguments = exchange->arguments,
                                                  .max_exchanges = parts->topology->max_exchanges}};
    if (!parse_type(exchange->type, &command->add_exchange.type, err) ||
        !check_not_default(exchange->name, err) ||
        !check_unreserved("exchange", exchange->name, err))
        return false;
    if (command->add_exchange.type == EXCHANGE_LOCAL_RANDOM && parts->topology->deny_local_random)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "x-local-random exchange is disabled by configuration");
    if (command->add_exchange.type == EXCHANGE_DELAYED)
        command->add_exchange.placement.members = place_queue(
            parts, &(struct queue_def){.type = QUEUE_DELAY}, peers_self(parts->peers), false);
    return exchange_check_arguments(command->add_exchange.type, exchange->arguments,
                                    resource_label(RESOURCE_EXCHANGE, exchange->name, vhost).text,
                                    err);
}

bool topology_import_exchange(struct broker *broker, struct catalog_import *import,
                              struct bytes vhost, const struct exchange_declaration *exchange,
                              struct error *err) {
    struct catalog_command command;
    if (!make_command(&command, broker_parts(broker), vhost, exchange, err))
        return false;
    /* An import ignores the limit: the export may predate it. */
    command.add_exchange.max_exchanges = 0;
    catalog_import_add(import, &command);
    return true;
}

static bool is_equivalent(const struct exchange *exchange,
                          const struct exchange_declaration *wanted, struct error *err) {
    struct label label = exchange_label(exchange);
    enum exchange_type type;
    if (!parse_type(wanted->type, &type, err))
        return false;
    if (type != exchange->type)
        return refuse_as_inequivalent("type", label.text, exchange_type_name(type),
                                      exchange_type_name(exchange->type), err);
    return check_same_flag("durable", wanted->durable, exchange->durable, label.text, err) &&
           check_same_flag("auto_delete", wanted->auto_delete, exchange->auto_delete, label.text,
                           err) &&
           check_same_flag("internal", wanted->internal, exchange->internal, label.text, err) &&
           argument_equivalent("alternate-exchange", exchange->arguments, wanted->arguments,
                               label.text, err) &&
           (type != EXCHANGE_DELAYED || argument_equivalent("x-delayed-type", exchange->arguments,
                                                            wanted->arguments, label.text, err));
}

/* Whether an auto-delete exchange may be about to be deleted with the queues of a node that is
 * gone. Checking one binding is enough: if it stays, so does the exchange. */
static bool awaits_deletion(const struct topology_op *op, const struct exchange *exchange) {
    for (int i = 0; i < LONGEST_CHAIN && exchange->auto_delete && exchange->bindings.count > 0;
         i++) {
        const struct binding *binding = (void *)name_map_first(&exchange->bindings);
        if (binding->queue != NULL)
            return op_is_stranded(op, binding->queue);
        exchange = binding->exchange;
    }
    return false;
}

static void declare(struct topology_op *op);

static void after_waiting(struct timer *timer) {
    declare(container_of(timer, struct topology_op, wait));
}

/* A client that has failed over binds next. So wait for the deletion and declare anew, or the
 * exchange would vanish after the declare-ok. */
static void wait_for_deletion(struct topology_op *op) {
    op->wait.run = after_waiting;
    op->is_current = false;
    timer_start(os_loop(op->parts->os), &op->wait, STRANDED_POLL_MS);
}

static void after_adding(struct topology_op *op) {
    if (op->result.created)
        op_finish(op, true);
    else if (op_may_start_again(op))
        declare(op);
}

static void declare(struct topology_op *op) {
    const struct exchange_declaration *wanted = &op->exchange;
    struct error *err = &op->result.error;
    const struct vhost *vhost = op_vhost(op);
    const struct exchange *exchange =
        vhost == NULL ? NULL : vhost_require_exchange(vhost, wanted->name, err);
    if (exchange != NULL && !wanted->passive && !op_is_current(op, declare))
        return;
    struct catalog_command command;
    if (vhost == NULL || wanted->passive)
        op_finish(op, exchange != NULL);
    else if (exchange != NULL && awaits_deletion(op, exchange) && op->attempts++ < MOST_WAITS)
        wait_for_deletion(op);
    else if (exchange != NULL)
        op_finish(op, is_equivalent(exchange, wanted, err));
    else if (make_command(&command, op->parts, vhost->name, wanted, err) &&
             op_may_divert(op, RESOURCE_EXCHANGE, wanted->name, wanted->arguments,
                           "alternate-exchange"))
        op_commit(op, command, after_adding);
    else
        op_finish(op, false);
}

static bool may_declare(struct topology_op *op) {
    struct bytes name = op->exchange.name;
    struct error *err = &op->result.error;
    enum exchange_type type;
    if (op->exchange.passive)
        return check_not_default(name, err) &&
               access_check_any(&op->access, RESOURCE_EXCHANGE, name, err);
    return parse_type(op->exchange.type, &type, err) && check_not_default(name, err) &&
           op_may(op, ACCESS_CONFIGURE, RESOURCE_EXCHANGE, name);
}

static void declare_if_permitted(struct topology_op *op) {
    if (may_declare(op))
        declare(op);
    else
        op_finish(op, false);
}

struct topology_op *topology_declare_exchange(const struct topology_caller *caller,
                                              const struct exchange_declaration *exchange) {
    struct topology_op *op = op_new(caller);
    op->exchange = *exchange;
    op->exchange.name = op_keep_name(op, exchange->name);
    op->exchange.type = op_keep(op, exchange->type);
    op->exchange.arguments = op_keep(op, exchange->arguments);
    return op_begin(op, declare_if_permitted);
}

/* Events tell of every vhost. So unless the operator has asked for them, a permission that was
 * written for all the exchanges of one vhost, such as ".*", does not extend to them. */
static bool may_watch_events(struct topology_op *op, struct error *err) {
    struct access *access = &op->access;
    if (op->parts->events_are_asked_for || access->unrestricted ||
        (access->principal->roles & ROLE_MONITORING))
        return true;
    bool is_singled_out =
        !access_may_wait(access) &&
        !access_check(access, ACCESS_READ, RESOURCE_EXCHANGE, BYTES("any-other"), err);
    return is_singled_out ||
           error_set(err, REPLY_ACCESS_REFUSED,
                     "binding to " EVENT_EXCHANGE
                     " takes the monitoring tag, a read permission that "
                     "does not match every name, or event_exchange.vhost in the configuration");
}

static bool may_bind(struct topology_op *op, const struct vhost *vhost,
                     const struct command_binding *command) {
    struct error *err = &op->result.error;
    if (!command->to_exchange &&
        bytes_starts_with(command->destination, BYTES(DIRECT_REPLY_QUEUE ".")))
        return error_set(err, REPLY_ACCESS_REFUSED,
                         "cannot bind or unbind to a volatile (direct reply-to) queue");
    const struct exchange *source = vhost_find_exchange(vhost, command->source);
    return op_may(op, ACCESS_WRITE, command->to_exchange ? RESOURCE_EXCHANGE : RESOURCE_QUEUE,
                  command->destination) &&
           (!command->to_exchange || check_not_default(command->destination, err)) &&
           check_not_default(command->source, err) &&
           op_may(op, ACCESS_READ, RESOURCE_EXCHANGE, command->source) &&
           (!bytes_is(command->source, EVENT_EXCHANGE) || may_watch_events(op, err)) &&
           (source == NULL ||
            access_check_topic(&op->access, ACCESS_READ, source, command->key, err));
}

enum binding_work { BINDING_REFUSED, BINDING_DONE, BINDING_TO_COMMIT };

static enum binding_work examine_binding(struct topology_op *op, const struct vhost *vhost,
                                         const struct binding **found) {
    *found = NULL;
    const struct command_binding *command = &op->binding_command.binding;
    struct error *err = &op->result.error;
    const struct exchange *source = vhost_require_exchange(vhost, command->source, err);
    const struct exchange *exchange = NULL;
    const struct queue_def *queue = NULL;
    if (source != NULL && command->to_exchange)
        exchange = vhost_require_exchange(vhost, command->destination, err);
    else if (source != NULL)
        queue = vhost_require_queue(vhost, command->destination, err);
    if (exchange == NULL && queue == NULL)
        return op->binding_command.op == CATALOG_UNBIND ? BINDING_DONE : BINDING_REFUSED;
    if (queue != NULL && !op_may_use(op, queue))
        return BINDING_REFUSED;
    *found = exchange_find_binding(source, queue != NULL ? queue->id : exchange->id, command->key,
                                   command->arguments);
    return (*found != NULL) == (op->binding_command.op == CATALOG_BIND) ? BINDING_DONE
                                                                        : BINDING_TO_COMMIT;
}

static void after_binding(struct topology_op *op) {
    const struct vhost *vhost = op->result.created ? op_vhost(op) : NULL;
    const struct binding *binding;
    if (vhost != NULL && examine_binding(op, vhost, &binding) == BINDING_DONE && binding != NULL)
        history_replay(op->caller.broker, binding);
    op_finish(op, true);
}

/* Commits only what is a change, so that clients which declare their topology on every connection
 * write nothing. */
static void bind_or_unbind(struct topology_op *op) {
    const struct vhost *vhost = op_vhost(op);
    const struct binding *binding;
    enum binding_work work = vhost == NULL ? BINDING_REFUSED : examine_binding(op, vhost, &binding);
    if (work == BINDING_TO_COMMIT)
        op_commit(op, op->binding_command, after_binding);
    else if (op_is_current(op, bind_or_unbind))
        op_finish(op, work == BINDING_DONE);
}

static void bind_if_permitted(struct topology_op *op) {
    const struct vhost *vhost = op_vhost(op);
    if (vhost != NULL && may_bind(op, vhost, &op->binding_command.binding))
        bind_or_unbind(op);
    else
        op_finish(op, false);
}

static struct topology_op *change_binding(const struct topology_caller *caller,
                                          enum catalog_op verb,
                                          const struct binding_declaration *binding) {
    struct topology_op *op = op_new(caller);
    op->binding_command = (struct catalog_command){
        verb, .binding = {.source = op_keep_name(op, binding->source),
                          .destination = op_keep_name(op, binding->destination),
                          .to_exchange = binding->to_exchange,
                          .key = op_keep(op, binding->key),
                          .arguments = op_keep(op, binding->arguments),
                          .requester = op_owner(op),
                          .ignores_owner = caller->unrestricted}};
    return op_begin(op, bind_if_permitted);
}

struct topology_op *topology_bind(const struct topology_caller *caller,
                                  const struct binding_declaration *binding) {
    return change_binding(caller, CATALOG_BIND, binding);
}

struct topology_op *topology_unbind(const struct topology_caller *caller,
                                    const struct binding_declaration *binding) {
    return change_binding(caller, CATALOG_UNBIND, binding);
}
