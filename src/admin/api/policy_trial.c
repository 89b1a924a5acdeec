#include "admin/api/policy_trial.h"

#include "base/memory.h"

struct coming_policy {
    struct bytes vhost, name;
    enum policy_kind kind;
    unsigned targets;
    struct pattern *pattern;
};

struct policy_trial {
    const struct catalog *catalog;
    struct pattern_budget budget;
    struct coming_policy *coming;
    size_t count, capacity;
};

static void try_on_vhost(const struct vhost *vhost, const struct pattern *pattern, unsigned targets,
                         struct pattern_budget *budget) {
    catalog_for_each (struct queue_def, queue, &vhost->queues)
        if (targets & 1U << queue->type)
            pattern_matches_within(pattern, queue->name, budget);
    if (targets & TARGET_EXCHANGE)
        catalog_for_each (struct exchange, exchange, &vhost->exchanges)
            pattern_matches_within(pattern, exchange->name, budget);
}

bool policy_try_on_catalog(const struct catalog *catalog, const struct catalog_command *command,
                           struct error *err) {
    struct pattern *pattern = pattern_compile(command->policy.pattern, err);
    if (pattern == NULL)
        return false;
    struct pattern_budget budget = pattern_budget_for_names();
    const struct vhost *vhost = catalog_find_vhost(catalog, command->vhost);
    if (vhost != NULL)
        try_on_vhost(vhost, pattern, command->policy.targets, &budget);
    pattern_free(&pattern);
    return pattern_budget_check(&budget, err);
}

struct policy_trial *policy_trial_new(const struct catalog *catalog) {
    struct policy_trial *trial = memory_alloc(sizeof *trial);
    *trial = (struct policy_trial){.catalog = catalog, .budget = pattern_budget_for_names()};
    return trial;
}

void policy_trial_free(struct policy_trial **trial) {
    for (size_t i = 0; i < (*trial)->count; i++) {
        struct coming_policy *policy = &(*trial)->coming[i];
        bytes_free(&policy->vhost);
        bytes_free(&policy->name);
        pattern_free(&policy->pattern);
    }
    free((*trial)->coming);
    free(*trial);
    *trial = NULL;
}

void policy_trial_add(struct policy_trial *trial, const struct catalog_command *command) {
    struct error impossible;
    trial->coming =
        array_reserve(trial->coming, &trial->capacity, trial->count + 1, sizeof *trial->coming);
    trial->coming[trial->count++] = (struct coming_policy){
        bytes_copy(command->vhost), bytes_copy(command->policy.name), command->policy.kind,
        command->policy.targets, pattern_compile(command->policy.pattern, &impossible)};
}

static bool is_replaced(const struct policy_trial *trial, struct bytes vhost, enum policy_kind kind,
                        struct bytes name) {
    for (size_t i = 0; i < trial->count; i++)
        if (trial->coming[i].kind == kind && bytes_equal(trial->coming[i].name, name) &&
            bytes_equal(trial->coming[i].vhost, vhost))
            return true;
    return false;
}

static bool try_one(struct policy_trial *trial, struct bytes policy_name,
                    const struct pattern *pattern, struct bytes name, struct error *err) {
    struct error cause;
    pattern_matches_within(pattern, name, &trial->budget);
    return pattern_budget_check(&trial->budget, &cause) ||
           error_set(err, REPLY_PLAIN, "policy '%.*s': %s", BYTES_ARG(policy_name),
                     error_detail(&cause));
}

static bool try_existing(struct policy_trial *trial, const struct vhost *vhost,
                         enum policy_kind kind, unsigned targets, struct bytes name,
                         struct error *err) {
    catalog_for_each (struct policy, policy, &vhost->policies[kind])
        if ((policy->targets & targets) && !is_replaced(trial, vhost->name, kind, policy->name) &&
            !try_one(trial, policy->name, policy->pattern, name, err))
            return false;
    return true;
}

bool policy_trial_try(struct policy_trial *trial, struct bytes vhost, unsigned targets,
                      struct bytes name, struct error *err) {
    for (size_t i = 0; i < trial->count; i++) {
        const struct coming_policy *policy = &trial->coming[i];
        if ((policy->targets & targets) && bytes_equal(policy->vhost, vhost) &&
            !try_one(trial, policy->name, policy->pattern, name, err))
            return false;
    }
    const struct vhost *found = catalog_find_vhost(trial->catalog, vhost);
    return found == NULL || (try_existing(trial, found, POLICY_USER, targets, name, err) &&
                             try_existing(trial, found, POLICY_OPERATOR, targets, name, err));
}
