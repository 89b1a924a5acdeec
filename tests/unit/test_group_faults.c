/* Replicated logs under random faults. SEED=n replays one run, and SEEDS=n makes more of them. */
#include "unit/replicas.h"

#include <stdio.h>

enum { DEFAULT_SEEDS = 40, STEPS = 60 };

static struct replica *any_node(struct rig *rig) {
    return &rig->nodes[sim_random(rig->sim, rig->size)];
}

static struct replica *leader_or_any(struct rig *rig) {
    struct replica *leader = rig_leader(rig);
    return leader != NULL && sim_chance(rig->sim, 50) ? leader : any_node(rig);
}

static void crash(struct rig *rig) {
    struct replica *node = leader_or_any(rig);
    if (node->os == NULL)
        return;
    replica_crash(node, sim_chance(rig->sim, 50) ? SIM_KILL : SIM_POWER_LOSS);
    if (sim_chance(rig->sim, 50))
        replica_start(node);
}

static void freeze(struct rig *rig) {
    struct replica *node = leader_or_any(rig);
    if (node->os != NULL)
        sim_pause(node->host, true);
}

static void cut_off(struct rig *rig) {
    replica_cut_off(leader_or_any(rig), true);
}

static void disturb_link(struct rig *rig) {
    struct replica *from = leader_or_any(rig);
    struct replica *to = any_node(rig);
    if (from == to)
        return;
    if (sim_chance(rig->sim, 30))
        sim_link(from->host, to->host)->is_cut = true;
    else if (sim_chance(rig->sim, 50))
        sim_link(from->host, to->host)->delay_us = 1 + sim_random(rig->sim, 50000);
    else
        sim_reset_connections(from->host, to->host);
}

static void slow_disk(struct rig *rig) {
    struct sim_conditions *conditions = sim_conditions(any_node(rig)->host);
    conditions->job_delay_us = 1 + sim_random(rig->sim, sim_chance(rig->sim, 70) ? 1000 : 100000);
}

static void transfer(struct rig *rig) {
    if (rig_leader(rig) != NULL)
        group_transfer(rig_leader(rig)->group, any_node(rig)->id);
}

static void change_members(struct rig *rig) {
    struct members next = rig->members;
    uint32_t node = any_node(rig)->id;
    if (!members_keeps(&next, node))
        members_add(&next, node);
    else if (next.count - __builtin_popcount(next.leaving) > 1)
        members_mark_leaving(&next, node);
    rig_change_members(rig, next);
}

static void mend(struct replica *node) {
    replica_cut_off(node, false);
    if (node->os == NULL)
        replica_start(node);
    sim_pause(node->host, false);
}

static void mend_all(struct rig *rig) {
    for (size_t i = 0; i < rig->size; i++)
        mend(&rig->nodes[i]);
}

static void mend_one(struct rig *rig) {
    mend(any_node(rig));
}

static void (*const events[])(struct rig *) = {
    crash,    crash,          freeze,         cut_off,  disturb_link, slow_disk,
    transfer, change_members, change_members, mend_one, mend_all,     mend_all,
};

/* Every node that believes it leads appends, for a while that is usually short. */
static void work(struct rig *rig) {
    uint64_t pause_ms = sim_chance(rig->sim, 30) ? sim_random(rig->sim, 500) : 1;
    for (uint64_t rounds = sim_random(rig->sim, 8); rounds > 0; rounds--) {
        for (struct replica *node = rig->nodes; node < rig->nodes + rig->size; node++) {
            if (node->group != NULL && log_can_append(group_log(node->group)))
                replica_append(node, (unsigned)sim_random(rig->sim, 15));
        }
        sim_run_for(rig->sim, pause_ms);
    }
}

static bool is_settled(void *ctx) {
    struct rig *rig = ctx;
    return rig_leader(rig) != NULL && replica_status(rig_leader(rig)).is_settled &&
           rig->members.leaving == 0;
}

static void run(uint64_t seed) {
    struct rig *rig = rig_formed(seed, seed % 3 == 0 ? 5 : 3);
    rig_declare(rig, 1 + sim_random(rig->sim, rig->size));
    rig_commit(rig, 1);
    for (int step = 0; step < STEPS; step++) {
        work(rig);
        events[sim_random(rig->sim, ARRAY_LEN(events))](rig);
    }
    mend_all(rig);
    for (size_t i = 0; i < rig->size; i++)
        sim_conditions(rig->nodes[i].host)->job_delay_us = 1000;
    if (sim_chance(rig->sim, 50)) {
        rig_await_formed(rig);
        rig_await_agreement(rig);
    }
    assert_true(sim_run_until(rig->sim, is_settled, rig, 60000));
    /* Any two of three must manage, however far apart the faults have left them. */
    if (rig->members.count >= 3)
        replica_crash(leader_or_any(rig), SIM_POWER_LOSS);
    sim_run_for(rig->sim, 10000);
    rig_commit(rig, 10);
    rig_await_agreement(rig);
    rig_free(&rig);
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

static void replicas_agree_and_go_on_whatever_happens(void **state) {
    uint64_t *seed = *state;
    uint64_t first = setting("SEED", 1);
    uint64_t count = setting("SEEDS", getenv("SEED") != NULL ? 1 : DEFAULT_SEEDS);
    for (*seed = first; *seed < first + count; ++*seed)
        run(*seed);
}

int main(void) {
    uint64_t seed = 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(replicas_agree_and_go_on_whatever_happens, &seed),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures > 0)
        print_error("replay with SEED=%lu\n", seed);
    return failures;
}
