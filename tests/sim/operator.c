#include "sim/operator.h"

#include "catalog/catalog.h"
#include "cluster/group.h"
#include "sim/run.h"

enum { MIN_REPLICAS = 3 };

static enum queue_id draw_queue(struct run *run) {
    enum queue_id queue;
    do
        queue = sim_random(run->sim, QUEUE_COUNT);
    while (!plan_has(&run->plan, queue));
    return queue;
}

/* For the classic queue, which has none, the catalog's group stands in. */
static struct group *find_group(const struct site *site, enum queue_id queue) {
    const struct node_parts *parts = site_parts(site);
    if (parts != NULL && queue == Q_CLASSIC)
        return groups_catalog(parts->groups);
    const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
    return def != NULL ? groups_find(parts->groups, def->id) : NULL;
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

static void note_outcome(void *site, const struct catalog_result *result) {
    run_note(((struct site *)site)->run, "operator: %s", result->ok ? "done" : result->error.text);
}

void operator_change_members(struct site *site, const struct site *subject) {
    enum queue_id queue = draw_queue(site->run);
    const struct queue_def *def = site_find_queue(site, queue_kinds[queue].name);
    if (def == NULL || queue == Q_CLASSIC || !site->is_ready)
        return;
    struct catalog *catalog = site_parts(site)->catalog;
    const struct catalog_node *node = catalog_find_node(catalog, bytes_of(subject->node_name));
    if (node == NULL)
        return;
    struct members members = def->members;
    bool is_added = !members_keeps(&members, node->id);
    if (is_added)
        members_add(&members, node->id);
    else if (members.count - __builtin_popcount(members.leaving) > MIN_REPLICAS)
        members_mark_leaving(&members, node->id);
    else
        return;
    members.version++;
    run_note(site->run, "operator: %s %s for '%s'", is_added ? "adds" : "removes",
             subject->host_name, queue_kinds[queue].name);
    catalog_submit(
        catalog,
        &(struct catalog_command){.op = CATALOG_SET_MEMBERS, .id = def->id, .members = members},
        note_outcome, site);
}
