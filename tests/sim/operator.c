#include "sim/operator.h"

#include "admin/http/route.h"
#include "broker/membership/steward.h"
#include "catalog/entities.h"
#include "cluster/raft/group.h"
#include "sim/run.h"

static enum queue_id draw_queue(struct run *run) {
    enum queue_id queue;
    do
        queue = sim_random(run->sim, QUEUE_COUNT);
    while (!plan_has(&run->plan, queue));
    return queue;
}

/* For a classic queue, which has none, the catalog's group stands in. */
static struct group *find_group(const struct site *site, enum queue_id queue) {
    const struct node_parts *parts = site_parts(site);
    if (parts == NULL)
        return NULL;
    if (queue_bit(queue) & CLASSIC_QUEUES)
        return groups_catalog(parts->groups);
    const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
    return def != NULL ? groups_find(parts->groups, def->log_id) : NULL;
}

struct site *operator_find_leader(struct run *run) {
    enum queue_id queue = sim_chance(run->sim, 15) ? Q_CLASSIC : draw_queue(run);
    for (struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        struct group *group = find_group(site, queue);
        if (group != NULL && log_can_append(group_log(group)))
            return site;
    }
    return run_any_site(run);
}

void operator_hand_over(struct site *site) {
    for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++) {
        struct group *group = find_group(site, queue);
        if (group != NULL)
            group_transfer(group, 0);
    }
}

static void note_outcome(void *ctx, const struct cluster_outcome *outcome) {
    struct site *site = ctx;
    site->action = NULL;
    const char *problem = outcome->error != NULL     ? outcome->error->text
                          : outcome->queue_count > 0 ? outcome->steps[0].problem
                                                     : NULL;
    run_note(site->run, "operator on %s: %s", site->host_name, problem != NULL ? problem : "done");
}

static void act(struct site *site, struct cluster_order order) {
    cluster_action_cancel(&site->action);
    site->action = cluster_act(broker_parts(site_parts(site)->broker), order, note_outcome, site);
}

/* The subject as `site` knows it; NULL if it does not, or cannot be asked. */
static const struct catalog_node *find_node(const struct site *site, const struct site *subject) {
    const struct node_parts *parts = site_parts(site);
    return parts != NULL && site->is_ready
               ? catalog_find_node(parts->catalog, bytes_of(subject->node_name))
               : NULL;
}

void operator_change_members(struct site *site, const struct site *subject) {
    enum queue_id queue = draw_queue(site->run);
    const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
    const struct catalog_node *node = find_node(site, subject);
    if (def == NULL || node == NULL || def->type == QUEUE_CLASSIC)
        return;
    bool is_added = !members_keeps(&def->members, node->id);
    /* What this node knows may be out of date, so it edits the list itself where three must stay:
     * the catalog refuses an edit of an old list. */
    if (!is_added && site->run->plan.may_lose_a_node) {
        struct members members = def->members;
        members_mark_leaving(&members, node->id);
        if (members.count - __builtin_popcount(members.leaving) >= 3)
            steward_set_members(broker_parts(site_parts(site)->broker), def->id, members);
        return;
    }
    run_note(site->run, "operator: %s %s for '%s'", is_added ? "adds" : "removes",
             subject->host_name, queue_kinds[queue].name);
    act(site, (struct cluster_order){is_added ? CLUSTER_ADD_REPLICA : CLUSTER_DELETE_REPLICA,
                                     node->id, .queues = &def->id, .queue_count = 1});
}

void operator_order(struct site *site, enum cluster_verb verb, const struct site *subject) {
    const struct catalog_node *node = find_node(site, subject);
    if (node == NULL)
        return;
    uint64_t queues[QUEUE_COUNT];
    struct cluster_order order = {verb, node->id, .queues = queues};
    for (enum queue_id queue = 0; queue < QUEUE_COUNT && verb == CLUSTER_REBALANCE; queue++) {
        const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
        if (def != NULL && def->type != QUEUE_CLASSIC)
            queues[order.queue_count++] = def->id;
    }
    act(site, order);
}

const char *operator_revive_all(struct run *run) {
    const char *drained = NULL;
    for (struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        const struct catalog_node *node = find_node(site, site);
        if (node == NULL || !node->draining)
            continue;
        if (site->action == NULL)
            operator_order(site, CLUSTER_REVIVE, site);
        drained = "a node cannot be revived";
    }
    return drained;
}
