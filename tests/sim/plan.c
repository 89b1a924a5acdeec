#include "sim/plan.h"

#include "base/numbers.h"

const struct queue_kind queue_kinds[QUEUE_COUNT] = {
    [Q_CLASSIC] = {.name = "classic", .type = "classic"},
    [Q_QUORUM] = {.name = "quorum", .type = "quorum"},
    [Q_RANKED] = {.name = "ranked", .type = "quorum"},
    [Q_ORDERS] = {.name = "orders", .type = "quorum"},
    [Q_WAITING] = {.name = "waiting", .type = "classic"},
    [Q_PARKED] = {.name = "parked", .type = "quorum", .is_fed_by_transfer = true},
    [Q_SHELF] = {.name = "shelf", .type = "quorum"},
    [Q_TRAY] = {.name = "tray", .type = "quorum"},
    [Q_DELAYED] = {.name = "delayed", .type = "quorum", .is_fed_by_transfer = true},
    [Q_STREAM] = {.name = "stream", .type = "stream", .is_stream = true},
    [Q_RECENT] = {.name = "recent", .type = "stream", .is_stream = true},
};

static queue_set draw_queues(struct sim *sim) {
    queue_set queues = 0;
    for (uint64_t draws = 1 + sim_random(sim, 4); draws > 0; draws--)
        queues |= queue_bit(sim_random(sim, QUEUE_COUNT));
    if (queues & MOVED_QUEUES)
        queues |= MOVED_QUEUES;
    if (queues & (DEAD_LETTERING_QUEUES | MOVED_QUEUES))
        return queues | queue_bit(Q_PARKED);
    return queues & queue_bit(Q_PARKED) ? queues | queue_bit(Q_ORDERS) : queues;
}

/* Small enough that a thousand messages fill segments, checkpoint, spill and miss the cache. */
static uint64_t draw_size(struct sim *sim, uint64_t least) {
    return least << sim_random(sim, 5);
}

struct plan plan_draw(struct sim *sim) {
    static const unsigned node_counts[] = {1, 1, 2, 3, 3, 3, 3, 4, 4, 5};
    struct plan plan = {.node_count = node_counts[sim_random(sim, ARRAY_LEN(node_counts))]};
    plan.replica_count = plan.node_count == 5 && sim_chance(sim, 50) ? 5 : 3;
    plan.founder_count =
        sim_chance(sim, 75) ? plan.node_count : 1 + sim_random(sim, plan.node_count);
    plan.classic_home = sim_random(sim, plan.founder_count);
    plan.queues = draw_queues(sim);
    static const char *const overflows[] = {"drop-head", "reject-publish", "reject-publish-dlx",
                                            NULL, NULL};
    plan.waiting_overflow = overflows[sim_random(sim, ARRAY_LEN(overflows))];
    plan.tray_overflow = overflows[sim_random(sim, 2)];
    plan.parked_is_small = sim_chance(sim, 50);
    plan.has_closed_target = plan_has(&plan, Q_ORDERS) && sim_chance(sim, 50);
    plan.store.segment_bytes = draw_size(sim, 4 * KIB);
    plan.store.journal_bytes = draw_size(sim, 16 * KIB);
    plan.store.volatile_bytes = draw_size(sim, 2 * KIB);
    plan.store.cache_bytes = draw_size(sim, 2 * KIB);
    plan.store.reserve_bytes = 512 * KIB;
    plan.store.scrub_interval_ms = sim_chance(sim, 30) ? 500 << sim_random(sim, 4) : 0;
    plan.window_bytes = draw_size(sim, 8 * KIB);
    plan.snapshot_every_bytes = draw_size(sim, 4 * KIB);
    plan.fault_count = MIN_FAULTS + sim_random(sim, 12);
    plan.fault_kinds = sim_random(sim, UINT64_MAX);
    plan.may_lose_a_node = plan.founder_count >= 3 && sim_chance(sim, 80);
    plan.leaves_a_node_dead = plan.may_lose_a_node && sim_chance(sim, 45);
    plan.compares_entries = sim_chance(sim, 50);
    plan.tick_time_s = sim_chance(sim, 50) ? 60 : 6 << sim_random(sim, 2);
    plan.has_upgrade = sim_chance(sim, 40);
    plan.upgrade_after = sim_random(sim, plan.fault_count);
    plan.moves_classic_queues = plan.node_count > 1 && !plan.may_lose_a_node && sim_chance(sim, 70);
    if (plan.moves_classic_queues)
        plan.queues |= queue_bit(Q_CLASSIC);
    if (plan_has(&plan, Q_ORDERS) && sim_chance(sim, 50))
        plan.return_limit = 1 + sim_random(sim, 3);
    return plan;
}
