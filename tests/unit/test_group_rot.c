/* Seeded bit rot among crashes, partitions and slow disks. SEEDS=n plays more. */
#include "unit/replica_damage.h"

#include "base/numbers.h"

#include <stdlib.h>

enum { NODES = 3, STEPS = 150, USUAL_DELAY_US = 400 };

/* An entry that every replica has. */
static uint64_t draw_index(struct rig *rig) {
    uint64_t committed = UINT64_MAX;
    for (struct replica *node = rig->nodes; node < rig->nodes + NODES; node++)
        committed =
            min_u64(committed, node->group != NULL ? log_committed(group_log(node->group)) : 0);
    return committed < 60 || sim_chance(rig->sim, 30) ? 2 + sim_random(rig->sim, 10)
                                                      : committed - sim_random(rig->sim, 50);
}

static void crash(struct replica *node) {
    if (node->os != NULL)
        replica_crash(node, sim_chance(node->rig->sim, 50) ? SIM_KILL : SIM_POWER_LOSS);
}

/* Each entry rots on one replica only, so two always have it. */
static void rot_everywhere(struct rig *rig) {
    uint64_t index = draw_index(rig);
    flip_entry(&rig->nodes[index % NODES], index);
}

static void ruin_one(struct rig *rig) {
    struct replica *victim = &rig->nodes[0];
    if (sim_chance(rig->sim, 70)) {
        flip_entry(victim, draw_index(rig));
    } else if (sim_chance(rig->sim, 50)) {
        flip_snapshot(victim);
    } else {
        crash(victim);
        lose_file(victim, "manifest-0");
        lose_file(victim, "manifest-1");
    }
}

static void heal(struct replica *node) {
    replica_cut_off(node, false);
    if (node->os == NULL)
        replica_start(node);
}

static void take_step(struct rig *rig, void (*harm)(struct rig *rig)) {
    struct replica *node = &rig->nodes[sim_random(rig->sim, NODES)];
    uint64_t dice = sim_random(rig->sim, 30);
    if (dice < 3)
        crash(node);
    else if (dice < 4)
        replica_cut_off(node, true);
    else if (dice < 6)
        sim_conditions(node->host)->job_delay_us = 100 << sim_random(rig->sim, 8);
    else if (dice < 15)
        heal(node);
    else if (dice < 22)
        harm(rig);
    else if (rig_leader(rig) != NULL)
        replica_append(rig_leader(rig), 1 + sim_random(rig->sim, 25));
    sim_run_for(rig->sim, sim_random(rig->sim, sim_chance(rig->sim, 70) ? 8 : 600));
}

static void play(void (*harm)(struct rig *rig)) {
    const char *seeds = getenv("SEEDS");
    for (uint64_t seed = 0; seed < (seeds != NULL ? strtoull(seeds, NULL, 10) : 8); seed++) {
        print_message("seed %lu\n", seed);
        struct rig *rig = rig_with_log(seed, NODES, NODES);
        rig_commit(rig, 100);
        rig_await_agreement(rig);
        rig->scrub_interval_ms = 200;
        for (int step = 0; step < STEPS; step++)
            take_step(rig, harm);
        for (struct replica *node = rig->nodes; node < rig->nodes + NODES; node++) {
            sim_conditions(node->host)->job_delay_us = USUAL_DELAY_US;
            heal(node);
        }
        sim_run_for(rig->sim, 5000);
        rig_await_agreement(rig);
        rig_finish(&rig);
    }
}

static void nothing_is_lost_while_every_replica_rots_in_other_entries(void **state) {
    (void)state;
    play(rot_everywhere);
}

static void nothing_is_lost_while_one_replica_loses_anything(void **state) {
    (void)state;
    play(ruin_one);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_lost_while_every_replica_rots_in_other_entries),
        cmocka_unit_test(nothing_is_lost_while_one_replica_loses_anything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
