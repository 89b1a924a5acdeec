#include "sim/members.h"

#include "admin/http/route.h"
#include "base/numbers.h"
#include "broker/membership/growth.h"
#include "cluster/peers/peers.h"
#include "sim/operator.h"
#include "sim/run.h"
#include "sim/workload.h"

enum {
    PUBLISHING_MS = 400,
    NOTICED_MS = 1500, /* by when every peer has stored how far a node has got */
    DECIDED_MS = 5000, /* by when an order has been carried out or refused */
};

static struct site *end_of(struct run *run) {
    return run->sites + run->plan.node_count;
}

static uint32_t id_of(const struct site *site) {
    return site_parts(site) != NULL ? peers_self(site_parts(site)->peers) : 0;
}

static bool is_short(struct site *site, const struct queue_def *queue) {
    unsigned size = growth_intended_size(broker_parts(site_parts(site)->broker), queue);
    if (queue->replica_limit.count != 0)
        size = min_u64(size, queue->replica_limit.count);
    for (struct site *other = site->run->sites; other < end_of(site->run); other++) {
        if (other->is_ready && !members_has(&queue->members, id_of(other)))
            return queue->members.count < size;
    }
    return false;
}

static bool is_unsettled(const struct run *run, const struct group *group) {
    struct group_status status;
    group_status(group, &status);
    return status.leader == 0 || status.is_repairing ||
           (!status.is_settled && !run->plan.leaves_a_node_dead);
}

const char *members_unsettled(struct run *run) {
    const char *drained = operator_revive_all(run);
    for (struct site *site = run->sites; site < end_of(run); site++) {
        const struct node_parts *parts = site_parts(site);
        if (site->stays_dead)
            continue;
        if (!site->is_ready || site->is_stopping || parts == NULL ||
            is_unsettled(run, groups_catalog(parts->groups)))
            return memory_printf("%s does not take its place", site->host_name);
        catalog_for_each_linked (struct queue_def, queue, &parts->catalog->queues, in_catalog) {
            const struct group *group = groups_find(parts->groups, queue->log_id);
            if (group != NULL && (is_unsettled(run, group) ||
                                  (queue->members.leaving == 0 && is_short(site, queue))))
                return memory_printf("'%.*s' does not get its replicas", BYTES_ARG(queue->name));
        }
    }
    return drained;
}

static void take_down(struct site *site) {
    site->stays_dead = true;
    site_crash(site, sim_chance(site->run->sim, 50) ? SIM_KILL : SIM_POWER_LOSS, 0);
}

static void publish_for_a_while(struct run *run) {
    workload_burst(run->workload);
    run_for(run, PUBLISHING_MS);
}

/* The nodes in a random order, but first those that have a replica of one queue. */
static void cast(struct run *run, struct site *sites[MAX_NODES]) {
    const struct catalog *catalog = site_parts(&run->sites[0])->catalog;
    struct members holders = {0};
    uint64_t offered = 0;
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (queue->type != QUEUE_CLASSIC && sim_random(run->sim, ++offered) == 0)
            holders = queue->members;
    for (unsigned i = 0; i < MAX_NODES; i++)
        sites[i] = &run->sites[i];
    unsigned count = run->plan.node_count, first = 0, last = count;
    for (unsigned i = 0, start = sim_random(run->sim, count); i < count; i++) {
        struct site *site = &run->sites[(start + i) % count];
        sites[members_has(&holders, id_of(site)) ? first++ : --last] = site;
    }
}

static bool is_forgotten(struct run *run, uint32_t node) {
    for (struct site *site = run->sites; site < end_of(run); site++) {
        if (site_parts(site) != NULL && peers_has_forgotten(site_parts(site)->peers, node))
            return true;
    }
    return false;
}

/* A minority of the nodes goes away with the latest messages. The cluster may give up on those
 * whose data it can do without; the others get their disks back. */
static void lose_nodes(struct run *run, bool start_empty) {
    struct site *sites[MAX_NODES];
    cast(run, sites);
    struct site *stale = sites[0], **victims = sites + 1;
    unsigned count = (run->plan.node_count - 1) / 2;
    uint32_t ids[MAX_NODES];
    struct disk *disks[MAX_NODES];
    run_note(run, "== %u nodes from %s %s, and %s is behind", count, victims[0]->host_name,
             start_empty ? "start without their disks" : "are to be forgotten", stale->host_name);
    take_down(stale);
    publish_for_a_while(run);
    for (unsigned i = 0; i < count; i++) {
        ids[i] = id_of(victims[i]);
        take_down(victims[i]);
        disks[i] = sim_save_disk(victims[i]->host);
        site_wipe(victims[i]);
        victims[i]->stays_dead = !start_empty;
    }
    stale->stays_dead = false;
    run_for(run, sim_random(run->sim, DECIDED_MS));
    for (unsigned i = 0; i < count; i++) {
        if (!start_empty)
            operator_order(sites[run->plan.node_count - 1], CLUSTER_FORGET, victims[i]);
        run_for(run, DECIDED_MS);
    }
    for (unsigned i = 0; i < count; i++)
        take_down(victims[i]);
    run_for(run, DECIDED_MS);
    for (unsigned i = 0; i < count; i++) {
        if (is_forgotten(run, ids[i]))
            victims[i]->has_lost_data = true;
        else
            sim_restore_disk(victims[i]->host, disks[i]);
        victims[i]->stays_dead = false;
    }
}

/* The copy is made while the node is stopped, or is a snapshot of its file system. */
static void put_back_a_copy(struct run *run) {
    struct site *sites[MAX_NODES];
    cast(run, sites);
    bool holds_classic_queues = sites[0] == &run->sites[run->plan.classic_home];
    struct site *victim = sites[holds_classic_queues], *stale = sites[!holds_classic_queues];
    run_note(run, "== %s goes back in time, and %s is behind", victim->host_name, stale->host_name);
    if (sim_chance(run->sim, 50))
        site_crash(victim, SIM_KILL, 0);
    struct disk *copy = sim_save_disk(victim->host);
    run_until_clear(run, members_unsettled);
    /* Make it commit something: a restored copy of a node that has been idle cannot be detected. */
    operator_order(victim, CLUSTER_REVIVE, victim);
    run_for(run, NOTICED_MS);
    take_down(stale);
    publish_for_a_while(run);
    for (struct site *site = run->sites; site < end_of(run); site++)
        take_down(site);
    sim_restore_disk(victim->host, copy);
    victim->has_lost_data = victim->may_log_errors = victim->may_halt = true;
    victim->stays_dead = stale->stays_dead = false;
    for (unsigned i = run->plan.node_count; i-- > 0;) {
        run_for(run, sim_random(run->sim, DECIDED_MS));
        sites[i]->stays_dead = false;
    }
}

void members_upset(struct run *run) {
    if (!run->plan.may_lose_a_node || run->plan.leaves_a_node_dead)
        return;
    for (uint64_t times = sim_random(run->sim, 3); times > 0; times--) {
        run_until_clear(run, members_unsettled);
        run->result.faults++;
        if (sim_chance(run->sim, 33))
            put_back_a_copy(run);
        else
            lose_nodes(run, sim_chance(run->sim, 50));
    }
}
