#include "sim/faults.h"

#include "base/numbers.h"
#include "os/file.h"
#include "sim/damage.h"
#include "sim/operator.h"
#include "sim/relocator.h"
#include "sim/run.h"
#include "sim/shortage.h"
#include "sim/sweeper.h"
#include "sim/workload.h"

#include <errno.h>
#include <inttypes.h>

enum { MAX_ACTIVE = 4, STEP_MS = 50 };

struct fault {
    const struct fault_kind *kind; /* NULL in a free place */
    struct site *victim, *other;   /* the same on a lone node */
    uint64_t lasts_ms, ends_ms;
};

struct fault_kind {
    const char *name;
    unsigned weight, min_nodes;
    void (*strike)(const struct fault *fault);
    void (*mend)(const struct fault *fault); /* optional */
};

static struct run *run_of(const struct fault *fault) {
    return fault->victim->run;
}

static uint64_t draw(const struct fault *fault, uint64_t bound) {
    return sim_random(run_of(fault)->sim, bound);
}

static struct sim_conditions *conditions(const struct fault *fault) {
    return sim_conditions(fault->victim->host);
}

/* ---- Processes ---- */

static void kill_node(const struct fault *fault) {
    site_crash(fault->victim, SIM_KILL, fault->lasts_ms);
}

static void cut_power(const struct fault *fault) {
    site_crash(fault->victim, SIM_POWER_LOSS, fault->lasts_ms);
}

static void cut_all_power(const struct fault *fault) {
    struct run *run = run_of(fault);
    for (unsigned i = 0; i < run->plan.node_count; i++)
        site_crash(&run->sites[i], SIM_POWER_LOSS, draw(fault, fault->lasts_ms));
}

static void crash_amid_writes(const struct fault *fault) {
    fault->victim->down_for_ms = fault->lasts_ms / 2;
    sim_crash_at_change(fault->victim->host, 1 + draw(fault, 40),
                        draw(fault, 3) == 0 ? SIM_KILL : SIM_POWER_LOSS);
}

static void crash_while_recovering(const struct fault *fault) {
    site_crash(fault->victim, draw(fault, 2) == 0 ? SIM_KILL : SIM_POWER_LOSS, 0);
    crash_amid_writes(fault);
}

static void disarm_crash(const struct fault *fault) {
    sim_crash_at_change(fault->victim->host, 0, SIM_KILL);
}

static void restart(const struct fault *fault) {
    site_stop(fault->victim, fault->lasts_ms);
}

static void freeze(const struct fault *fault) {
    fault->victim->is_frozen = true;
    sim_pause(fault->victim->host, true);
}

static void thaw(const struct fault *fault) {
    fault->victim->is_frozen = false;
    fault->victim->disturbances++;
    sim_pause(fault->victim->host, false);
}

/* Only the date measures a power loss, so a large shift is allowed only where other nodes outvote
 * it. */
static void shift_clock(const struct fault *fault) {
    const struct run *run = run_of(fault);
    bool is_outvoted = run->plan.founder_count >= 3 && fault->victim == run->sites;
    int64_t most_ms = is_outvoted ? 4 * SWEPT_LIFETIME_MS : 10000;
    conditions(fault)->wall_clock_offset_ms = (int64_t)draw(fault, 2 * most_ms) - most_ms;
}

static void exhaust_memory(const struct fault *fault) {
    conditions(fault)->resident_bytes = conditions(fault)->memory_limit_bytes;
}

static void free_memory(const struct fault *fault) {
    conditions(fault)->resident_bytes = 10 * MIB;
}

/* ---- The network ---- */

static void cut_links(const struct fault *fault, bool outgoing, bool incoming) {
    struct run *run = run_of(fault);
    for (struct site *site = run->sites; site < run->sites + run->plan.node_count; site++) {
        if (site == fault->victim)
            continue;
        sim_link(fault->victim->host, site->host)->is_cut = outgoing;
        sim_link(site->host, fault->victim->host)->is_cut = incoming;
    }
}

static void isolate(const struct fault *fault) {
    cut_links(fault, true, true);
}

static void mute(const struct fault *fault) {
    cut_links(fault, true, false);
}

static void deafen(const struct fault *fault) {
    cut_links(fault, false, true);
}

static void reconnect(const struct fault *fault) {
    cut_links(fault, false, false);
}

static void part_two(const struct fault *fault) {
    sim_partition(fault->victim->host, fault->other->host, true);
}

static void cut_one_way(const struct fault *fault) {
    sim_link(fault->victim->host, fault->other->host)->is_cut = true;
}

static void leave_one_peer(const struct fault *fault) {
    isolate(fault);
    sim_partition(fault->victim->host, fault->other->host, false);
}

static void flap(const struct fault *fault) {
    for (uint64_t times = 2 + draw(fault, 4); times > 0; times--) {
        isolate(fault);
        run_for(run_of(fault), draw(fault, 1500));
        reconnect(fault);
        run_for(run_of(fault), draw(fault, 500));
    }
}

static void reset_link(const struct fault *fault) {
    run_of(fault)->had_resets = true;
    sim_reset_connections(fault->victim->host, fault->other->host);
}

static void slow_link(const struct fault *fault) {
    sim_link(fault->victim->host, fault->other->host)->delay_us = 1000 << draw(fault, 10);
}

static void quicken_link(const struct fault *fault) {
    sim_link(fault->victim->host, fault->other->host)->delay_us = 200;
}

/* ---- Disks ---- */

static void slow_disk(const struct fault *fault) {
    conditions(fault)->job_delay_us = 2000 << draw(fault, 9);
}

static void quicken_disk(const struct fault *fault) {
    conditions(fault)->job_delay_us = 400;
}

static void fill_disk(const struct fault *fault) {
    struct disk_space space;
    if (site_parts(fault->victim) == NULL || directory_space(fault->victim->os, "/", &space) != 0)
        return;
    conditions(fault)->disk_bytes = space.total_bytes - space.free_bytes + draw(fault, 16 * KIB);
    fault->victim->may_log_errors = fault->victim->may_halt = run_of(fault)->may_refuse = true;
}

static void make_room(const struct fault *fault) {
    conditions(fault)->disk_bytes = 1024 * GIB;
}

static void take_inodes(const struct fault *fault) {
    conditions(fault)->disk_files = sim_used_files(fault->victim->host) + draw(fault, 4);
    fault->victim->may_log_errors = fault->victim->may_halt = run_of(fault)->may_refuse = true;
}

static void free_inodes(const struct fault *fault) {
    conditions(fault)->disk_files = 0;
}

static void take_descriptors(const struct fault *fault) {
    conditions(fault)->open_files = 1 + draw(fault, 8);
    fault->victim->may_log_errors = fault->victim->may_halt = true;
}

static void free_descriptors(const struct fault *fault) {
    conditions(fault)->open_files = 0;
}

static void fan_out_widely(const struct fault *fault) {
    struct run *run = run_of(fault);
    shortage_fan_out(&run->sites[run->plan.classic_home]);
}

/* The node may halt once it learns of it, but must lose nothing. */
static void fail_writeback(const struct fault *fault) {
    if (sim_fail_writeback(fault->victim->host))
        fault->victim->may_log_errors = fault->victim->may_halt = true;
}

static void break_disk(const struct fault *fault) {
    *(draw(fault, 2) == 0 ? &conditions(fault)->sync_error : &conditions(fault)->write_error) = EIO;
    fault->victim->down_for_ms = fault->lasts_ms;
    fault->victim->may_log_errors = fault->victim->may_halt = true;
}

static void repair_disk(const struct fault *fault) {
    conditions(fault)->sync_error = conditions(fault)->write_error = 0;
}

/* Votes take long to reach the disks, and the power fails while they are on their way. */
static void disrupt_election(const struct fault *fault) {
    struct run *run = run_of(fault);
    for (unsigned i = 0; i < run->plan.node_count; i++)
        sim_conditions(run->sites[i].host)->job_delay_us = 10000 << draw(fault, 5);
    site_crash(fault->victim, SIM_KILL, draw(fault, 200));
    for (uint64_t times = 1 + draw(fault, 3); times > 0; times--) {
        run_for(run, draw(fault, 150));
        site_crash(run_any_site(run), SIM_POWER_LOSS, 0);
    }
    for (unsigned i = 0; i < run->plan.node_count; i++)
        sim_conditions(run->sites[i].host)->job_delay_us = 400;
}

/* Data is lost only where peers can restore it: on one node of a run, which holds no classic queue,
 * and with no other node left dead. */
static bool may_lose_data(struct site *site) {
    struct run *run = site->run;
    if (!run->plan.may_lose_a_node || run->plan.leaves_a_node_dead ||
        site == &run->sites[run->plan.classic_home] ||
        (run->damaged != NULL && run->damaged != site))
        return false;
    run->damaged = site;
    site->may_log_errors = true;
    return true;
}

static void damage_disk(const struct fault *fault) {
    if (!fault->victim->is_ready || !may_lose_data(fault->victim))
        return;
    site_crash(fault->victim, SIM_KILL, fault->lasts_ms);
    damage_a_file(fault->victim);
}

static void rot(const struct fault *fault) {
    if (site_parts(fault->victim) == NULL || !may_lose_data(fault->victim))
        return;
    for (uint64_t flips = 1 + draw(fault, 4); flips > 0; flips--)
        rot_a_file(fault->victim);
}

/* These two lose no data, so they may hit any node. */
static void damage_catalog(const struct fault *fault) {
    if (!fault->victim->is_ready)
        return;
    site_crash(fault->victim, sim_chance(run_of(fault)->sim, 50) ? SIM_KILL : SIM_POWER_LOSS,
               fault->lasts_ms);
    damage_a_catalog_file(fault->victim);
}

static void damage_manifests(const struct fault *fault) {
    struct run *run = run_of(fault);
    if (!fault->victim->is_ready || (run->plan.node_count > 1 && !may_lose_data(fault->victim)))
        return;
    fault->victim->may_log_errors = true;
    site_crash(fault->victim, SIM_KILL, fault->lasts_ms);
    damage_both_manifests(fault->victim);
}

static void replace_disk(const struct fault *fault) {
    if (!may_lose_data(fault->victim))
        return;
    site_crash(fault->victim, SIM_POWER_LOSS, fault->lasts_ms);
    site_wipe(fault->victim);
}

/* ---- Clients and operators ---- */

static void crash_client(const struct fault *fault) {
    workload_drop_a_client(run_of(fault)->workload);
}

/* An idle group has no timer, and must still react to the faults that follow. */
static void stop_publishing(const struct fault *fault) {
    workload_set_idle(run_of(fault)->workload, true);
    run_for(run_of(fault), fault->lasts_ms / 2);
}

static void resume_publishing(const struct fault *fault) {
    workload_set_idle(run_of(fault)->workload, false);
}

static void hand_over(const struct fault *fault) {
    operator_hand_over(fault->victim);
}

static void move_replica(const struct fault *fault) {
    operator_change_members(fault->victim, fault->other);
}

static void rebalance(const struct fault *fault) {
    operator_order(fault->victim, CLUSTER_REBALANCE, fault->victim);
}

static void drain(const struct fault *fault) {
    fault->victim->was_drained = true;
    operator_order(fault->other, CLUSTER_DRAIN, fault->victim);
}

static void revive(const struct fault *fault) {
    operator_order(fault->other, CLUSTER_REVIVE, fault->victim);
}

static const struct fault_kind kinds[] = {
    {"kill", 6, 1, kill_node, NULL},
    {"power loss", 6, 1, cut_power, NULL},
    {"power loss everywhere", 3, 2, cut_all_power, NULL},
    {"crash amid writes", 6, 1, crash_amid_writes, disarm_crash},
    {"crash while recovering", 3, 1, crash_while_recovering, disarm_crash},
    {"orderly restart", 3, 1, restart, NULL},
    {"freeze", 4, 1, freeze, thaw},
    {"clock shift", 3, 1, shift_clock, NULL},
    {"memory alarm", 1, 1, exhaust_memory, free_memory},
    {"isolation", 5, 2, isolate, reconnect},
    {"no way out", 2, 2, mute, reconnect},
    {"no way in", 2, 2, deafen, reconnect},
    {"two nodes parted", 2, 2, part_two, reconnect},
    {"one-way link", 2, 2, cut_one_way, reconnect},
    {"only one peer", 2, 4, leave_one_peer, reconnect},
    {"flapping", 1, 2, flap, NULL},
    {"connections reset", 3, 2, reset_link, NULL},
    {"slow link", 2, 2, slow_link, quicken_link},
    {"slow disk", 4, 1, slow_disk, quicken_disk},
    {"power loss in an election", 3, 2, disrupt_election, NULL},
    {"full disk", 1, 1, fill_disk, make_room},
    {"no inodes", 1, 1, take_inodes, free_inodes},
    {"no descriptors", 1, 1, take_descriptors, free_descriptors},
    {"wide fan-out", 2, 1, fan_out_widely, NULL},
    {"failed write-back", 3, 1, fail_writeback, NULL},
    {"failing disk", 1, 1, break_disk, repair_disk},
    {"damaged file", 4, 3, damage_disk, NULL},
    {"bit rot", 6, 3, rot, NULL},
    {"damaged catalog", 1, 1, damage_catalog, NULL},
    {"damaged manifests", 2, 1, damage_manifests, NULL},
    {"lost disk", 3, 3, replace_disk, NULL},
    {"client crash", 3, 1, crash_client, NULL},
    {"lull", 2, 1, stop_publishing, resume_publishing},
    {"change of leader", 3, 2, hand_over, NULL},
    {"change of members", 8, 2, move_replica, NULL},
    {"rebalancing", 1, 2, rebalance, NULL},
    {"maintenance", 2, 2, drain, revive},
};

static const struct fault_kind *draw_kind(struct run *run) {
    for (;;) {
        size_t row = sim_random(run->sim, ARRAY_LEN(kinds));
        bool is_favoured = run->plan.fault_kinds >> row & 1;
        if (run->plan.node_count >= kinds[row].min_nodes &&
            sim_random(run->sim, is_favoured ? 10 : 200) < kinds[row].weight)
            return &kinds[row];
    }
}

static void strike(struct run *run, struct fault *fault) {
    static const uint64_t spans_ms[] = {30, 500, 3000, 3000, 8000};
    relocator_stir(run);
    /* Most faults fall within the few milliseconds in which messages are on their way. */
    if (sim_chance(run->sim, 80)) {
        workload_burst(run->workload);
        run_for_us(run, sim_random(run->sim, 2000));
    }
    fault->kind = draw_kind(run);
    fault->victim = sim_chance(run->sim, 50) ? operator_find_leader(run) : run_any_site(run);
    do
        fault->other = run_any_site(run);
    while (fault->other == fault->victim && run->plan.node_count > 1);
    fault->lasts_ms = 1 + draw(fault, spans_ms[draw(fault, ARRAY_LEN(spans_ms))]);
    fault->ends_ms = run_now_ms(run) + fault->lasts_ms;
    run_note(run, "== %s: %s (with %s) for %" PRIu64 " ms", fault->kind->name,
             fault->victim->host_name, fault->other->host_name, fault->lasts_ms);
    run->result.faults++;
    fault->kind->strike(fault);
}

static void mend_until(struct fault *active, uint64_t time_ms) {
    for (struct fault *fault = active; fault < active + MAX_ACTIVE; fault++) {
        if (fault->kind == NULL || fault->ends_ms > time_ms)
            continue;
        if (fault->kind->mend != NULL) {
            run_note(run_of(fault), "== end of %s: %s", fault->kind->name,
                     fault->victim->host_name);
            fault->kind->mend(fault);
        }
        fault->kind = NULL;
    }
}

static void pass_time(struct run *run, struct fault *active, uint64_t ms) {
    for (uint64_t step_ms; ms > 0; ms -= step_ms) {
        step_ms = min_u64(ms, STEP_MS);
        run_for(run, step_ms);
        mend_until(active, run_now_ms(run));
    }
}

static void leave_a_node_dead(struct run *run) {
    struct site *victim = operator_find_leader(run);
    while (victim == &run->sites[run->plan.classic_home])
        victim = run_any_site(run);
    run_note(run, "== %s dies for good", victim->host_name);
    victim->stays_dead = true;
    site_crash(victim, sim_chance(run->sim, 50) ? SIM_KILL : SIM_POWER_LOSS, 0);
    if (sim_chance(run->sim, 40)) {
        run_for(run, sim_random(run->sim, 3000));
        run_note(run, "== %s is to be forgotten", victim->host_name);
        operator_order(run_any_site(run), CLUSTER_FORGET, victim);
    }
}

static const char *too_few_messages(struct run *run) {
    operator_revive_all(run);
    return run->ledger.confirmed_count < MIN_CONFIRMED_MESSAGES ? "publishing does not resume"
                                                                : NULL;
}

void faults_rage(struct run *run) {
    struct fault active[MAX_ACTIVE] = {0};
    while (run->result.faults < run->plan.fault_count) {
        pass_time(run, active, sim_random(run->sim, sim_chance(run->sim, 30) ? 20 : 2000));
        if (run->plan.has_upgrade && !run->upgrade.has_begun &&
            run->result.faults >= run->plan.upgrade_after)
            upgrade_roll(run);
        struct fault *place = &active[sim_random(run->sim, MAX_ACTIVE)];
        if (place->kind == NULL)
            strike(run, place);
    }
    pass_time(run, active, sim_random(run->sim, 2000));
    if (run->plan.leaves_a_node_dead)
        leave_a_node_dead(run);
    mend_until(active, UINT64_MAX);
    run_until_clear(run, too_few_messages);
}
