#include "sim/upgrade.h"

#include "catalog/upgrade.h"
#include "sim/run.h"

enum { OLDER = CLUSTER_LEVEL_NEWEST - 1, NEWER = CLUSTER_LEVEL_NEWEST };

static struct site *end_of(struct run *run) {
    return run->sites + run->plan.node_count;
}

static bool is_older(const struct site *site) {
    return site->config->cluster.max_level == OLDER;
}

void upgrade_choose_release(struct site *site) {
    struct run *run = site->run;
    const struct upgrade_progress *progress = &run->upgrade;
    /* The first node keeps the new cluster at the older level. */
    unsigned older_percent = !run->plan.has_upgrade || progress->is_ending ? 0
                             : progress->has_begun                         ? 10
                             : site == run->sites                          ? 100
                                                                           : 50;
    site->config->cluster.max_level = sim_chance(run->sim, older_percent) ? OLDER : NEWER;
}

bool upgrade_may_refuse(const struct site *site) {
    return is_older(site) && site->run->upgrade.was_raise_ordered;
}

static void replace_if_older(struct site *site) {
    if (is_older(site) && site_parts(site) != NULL && !site->is_stopping && !site->is_frozen)
        site_stop(site, sim_random(site->run->sim, 200));
}

void upgrade_roll(struct run *run) {
    run_note(run, "== the upgrade begins");
    run->upgrade.has_begun = true;
    for (struct site *site = run->sites; site < end_of(run); site++) {
        replace_if_older(site);
        run_for(run, sim_random(run->sim, 1000));
    }
}

static void check(const struct site *site, const struct catalog *catalog) {
    const struct run *run = site->run;
    bool is_raised = catalog_level(catalog) == NEWER;
    if (is_raised && !run->upgrade.was_raise_ordered)
        run_fail(run, "the level has risen by itself on %s", site->host_name);
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue->log_id != queue->id && (!is_raised || is_older(site)))
            run_fail(run, "%s has a queue of a level that it or the cluster lacks",
                     site->host_name);
}

static void on_raised(void *site, const struct catalog_result *result) {
    run_note(((struct site *)site)->run, "raising the level: %s",
             result->ok ? "done" : result->error.text);
}

void upgrade_tend(struct run *run) {
    if (!run->plan.has_upgrade)
        return;
    for (struct site *site = run->sites; site < end_of(run); site++) {
        const struct node_parts *parts = site_parts(site);
        if (parts == NULL)
            continue;
        check(site, parts->catalog);
        /* Sooner or later the operator upgrades a node that was refused. */
        if (upgrade_may_refuse(site) && sim_chance(run->sim, 5))
            replace_if_older(site);
        if (!run->upgrade.has_begun || !site->is_ready || site->is_stopping ||
            !sim_chance(run->sim, 10))
            continue;
        struct upgrade upgrade = upgrade_assess(parts->catalog);
        if (upgrade.is_possible) {
            run->upgrade.was_raise_ordered = true;
            upgrade_raise(parts->catalog, upgrade.target, on_raised, site);
        }
    }
}

const char *upgrade_unfinished(struct run *run) {
    if (!run->plan.has_upgrade)
        return NULL;
    run->upgrade.has_begun = run->upgrade.is_ending = true;
    for (struct site *site = run->sites; site < end_of(run); site++) {
        if (site->stays_dead)
            continue;
        replace_if_older(site);
        if (is_older(site) || !site->is_ready || site_parts(site) == NULL)
            return memory_printf("%s does not start with the newer release", site->host_name);
    }
    for (struct site *site = run->sites; site < end_of(run); site++)
        if (!run->plan.leaves_a_node_dead && catalog_level(site_parts(site)->catalog) != NEWER)
            return memory_printf("the level does not rise on %s", site->host_name);
    return NULL;
}
