/* Which policy is in effect where. What a policy's keys mean is in queue/settings/arguments.c. */
#include "catalog/state.h"

#include "base/pattern.h"
#include "codec/amqp091/table.h"

bool policy_matches(const struct policy *policy, enum target target, struct bytes name) {
    return (policy->targets & target) != 0 && pattern_matches(policy->pattern, name);
}

static bool outranks(const struct policy *policy, const struct policy *other) {
    if (other == NULL)
        return true;
    if (policy->priority != other->priority)
        return policy->priority > other->priority;
    return bytes_compare(policy->name, other->name) < 0;
}

const struct policy *vhost_choose_policy(const struct vhost *vhost, enum policy_kind kind,
                                         enum target target, struct bytes name) {
    const struct policy *best = NULL;
    catalog_for_each (struct policy, policy, &vhost->policies[kind])
        if (outranks(policy, best) && policy_matches(policy, target, name))
            best = policy;
    return best;
}

void exchange_set_policy(struct exchange *exchange, const struct policy *policy) {
    exchange->policy = policy;
    struct field_value alternate = table_find(exchange->arguments, "alternate-exchange");
    if (alternate.type == FIELD_ABSENT && policy != NULL)
        alternate = table_find(policy->definition, "alternate-exchange");
    exchange->alternate = (struct bytes){0};
    exchange->has_alternate = field_get_string(alternate, &exchange->alternate);
}

/* All policies are tried only where the former one was in effect. */
static const struct policy *choose_again(const struct sweep *sweep, const struct policy *current,
                                         enum target target, struct bytes name) {
    const struct policy *policy = sweep->policy;
    if (current != NULL && current == sweep->former)
        return vhost_choose_policy(sweep->vhost, sweep->kind, target, name);
    return policy != NULL && outranks(policy, current) && policy_matches(policy, target, name)
               ? policy
               : current;
}

static void reapply_to_queue(struct catalog *catalog, const struct sweep *sweep,
                             struct queue_def *queue) {
    const struct policy *before = queue->policies[sweep->kind];
    queue->policies[sweep->kind] = choose_again(sweep, before, 1U << queue->type, queue->name);
    if (queue->policies[sweep->kind] != before)
        state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
}

static void policy_free(struct policy *policy) {
    if (policy == NULL)
        return;
    pattern_free(&policy->pattern);
    bytes_free(&policy->source);
    bytes_free(&policy->definition);
    free(policy);
}

static bool reapply_to_next(struct catalog *catalog, struct sweep *sweep) {
    struct vhost *vhost = sweep->vhost;
    struct exchange *exchange = sweep->exchange;
    if (sweep->queue != NULL) {
        reapply_to_queue(catalog, sweep, sweep->queue);
        sweep->queue = (void *)name_map_next(&vhost->queues, &sweep->queue->named);
    } else if (exchange != NULL && sweep->kind == POLICY_USER) {
        const struct policy *before = exchange->policy;
        if (exchange != vhost->default_exchange)
            exchange_set_policy(exchange,
                                choose_again(sweep, before, TARGET_EXCHANGE, exchange->name));
        if (exchange->policy != before)
            state_notify(catalog,
                         (struct catalog_event){CATALOG_EXCHANGE_CHANGED, .exchange = exchange});
        sweep->exchange = (void *)name_map_next(&vhost->exchanges, &exchange->named);
    } else {
        policy_free(sweep->former);
        return false;
    }
    return true;
}

/* The former policy stays intact, outside its map, for the queues that the sweep has yet to reach.
 */
static struct sweep withdraw(struct vhost *vhost, enum policy_kind kind, struct policy *former) {
    if (former != NULL)
        name_map_remove(&vhost->policies[kind], &former->named);
    return (struct sweep){.step = reapply_to_next,
                          .vhost = vhost,
                          .queue = (void *)name_map_first(&vhost->queues),
                          .exchange = (void *)name_map_first(&vhost->exchanges),
                          .created = former == NULL,
                          .kind = kind,
                          .former = former};
}

bool apply_put_policy(struct change *change) {
    const struct command_policy *command = &change->command->policy;
    struct vhost *vhost = change->vhost;
    struct sweep sweep =
        withdraw(vhost, command->kind, vhost_find_policy(vhost, command->kind, command->name));
    struct policy *policy = sweep.policy =
        named_new(&vhost->policies[command->kind], sizeof *policy, command->name);
    policy->definition = bytes_copy(command->definition);
    policy->pattern = pattern_load(command->pattern);
    text_replace(&policy->source, command->pattern);
    policy->priority = command->priority;
    policy->apply_to = command->apply_to;
    policy->targets = command->targets;
    change->result->created = sweep.created;
    sweep_start(change->catalog, sweep);
    return true;
}

void policy_remove(struct catalog *catalog, struct vhost *vhost, enum policy_kind kind,
                   struct policy *policy) {
    struct sweep sweep = withdraw(vhost, kind, policy);
    while (reapply_to_next(catalog, &sweep))
        continue;
}

bool apply_delete_policy(struct change *change) {
    const struct command_policy *command = &change->command->policy;
    struct policy *policy = vhost_find_policy(change->vhost, command->kind, command->name);
    if (policy == NULL)
        return error_set(change->err, REPLY_NOT_FOUND, "no %spolicy '%.*s' in vhost '%.*s'",
                         command->kind == POLICY_OPERATOR ? "operator " : "",
                         BYTES_ARG(command->name), BYTES_ARG(change->vhost->name));
    sweep_start(change->catalog, withdraw(change->vhost, command->kind, policy));
    return true;
}
