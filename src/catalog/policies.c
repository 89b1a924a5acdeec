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

/* Chooses the policy again after `changed` was added, changed or emptied of targets. All policies
 * are tried only where `changed` was in effect. */
static const struct policy *choose_again(const struct vhost *vhost, enum policy_kind kind,
                                         const struct policy *changed, const struct policy *current,
                                         enum target target, struct bytes name) {
    if (current == changed)
        return vhost_choose_policy(vhost, kind, target, name);
    return outranks(changed, current) && policy_matches(changed, target, name) ? changed : current;
}

static void reapply(struct catalog *catalog, struct vhost *vhost, enum policy_kind kind,
                    const struct policy *changed) {
    catalog_for_each (struct queue_def, queue, &vhost->queues) {
        const struct policy *before = queue->policies[kind];
        queue->policies[kind] =
            choose_again(vhost, kind, changed, before, 1U << queue->type, queue->name);
        if (before == changed || queue->policies[kind] == changed)
            state_notify(catalog, (struct catalog_event){CATALOG_QUEUE_CHANGED, .queue = queue});
    }
    if (kind != POLICY_USER)
        return;
    catalog_for_each (struct exchange, exchange, &vhost->exchanges)
        if (exchange != vhost->default_exchange)
            exchange_set_policy(exchange, choose_again(vhost, kind, changed, exchange->policy,
                                                       TARGET_EXCHANGE, exchange->name));
}

bool apply_put_policy(struct change *change) {
    const struct command_policy *command = &change->command->policy;
    enum policy_kind kind = command->kind;
    struct policy *policy = vhost_find_policy(change->vhost, kind, command->name);
    change->result->created = policy == NULL;
    if (policy == NULL)
        policy = named_new(&change->vhost->policies[kind], sizeof *policy, command->name);
    /* Queues point into the old definition until they have been told of the new one. */
    struct bytes old_definition = policy->definition;
    policy->definition = bytes_copy(command->definition);
    pattern_free(&policy->pattern);
    policy->pattern = pattern_load(command->pattern);
    text_replace(&policy->source, command->pattern);
    policy->priority = command->priority;
    policy->apply_to = command->apply_to;
    policy->targets = command->targets;
    reapply(change->catalog, change->vhost, kind, policy);
    bytes_free(&old_definition);
    return true;
}

void policy_remove(struct catalog *catalog, struct vhost *vhost, enum policy_kind kind,
                   struct policy *policy) {
    policy->targets = 0;
    reapply(catalog, vhost, kind, policy);
    pattern_free(&policy->pattern);
    bytes_free(&policy->source);
    bytes_free(&policy->definition);
    named_delete(&vhost->policies[kind], &policy->named);
}

bool apply_delete_policy(struct change *change) {
    const struct command_policy *command = &change->command->policy;
    struct policy *policy = vhost_find_policy(change->vhost, command->kind, command->name);
    if (policy == NULL)
        return error_set(change->err, REPLY_NOT_FOUND, "no %spolicy '%.*s' in vhost '%.*s'",
                         command->kind == POLICY_OPERATOR ? "operator " : "",
                         BYTES_ARG(command->name), BYTES_ARG(change->vhost->name));
    policy_remove(change->catalog, change->vhost, command->kind, policy);
    return true;
}
