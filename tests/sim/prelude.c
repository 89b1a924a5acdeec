#include "sim/prelude.h"

#include "sim/consumer.h"
#include "sim/operator.h"
#include "sim/run.h"
#include "sim/workload.h"

enum { SETTLING_MS = 1500, SILENCE_NOTICED_MS = 2000 };

static void burst_and_wait(struct run *run) {
    workload_burst(run->workload);
    run_for_us(run, sim_random(run->sim, 3000));
}

static void change_leaders(struct run *run) {
    for (uint64_t times = 1 + sim_random(run->sim, 3); times > 0; times--) {
        run_for(run, sim_random(run->sim, SETTLING_MS));
        burst_and_wait(run);
        run_note(run, "== prelude: a planned change of leader");
        operator_hand_over(operator_find_leader(run));
    }
    run_for(run, SETTLING_MS);
}

static void crash_a_leader(struct run *run) {
    burst_and_wait(run);
    struct site *victim = operator_find_leader(run);
    run_note(run, "== prelude: %s crashes", victim->host_name);
    for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++)
        run->ledger.needless_marks_left[queue] = consumers_prefetch(run, queue);
    site_crash(victim, SIM_KILL, sim_random(run->sim, SETTLING_MS));
    run_for(run, SETTLING_MS);
}

static const char *unanswered_publish(struct run *run) {
    for (size_t id = 0; id < run->ledger.count; id++)
        if (run->ledger.entries[id].answer == UNANSWERED)
            return memory_printf("message %zu gets no answer while one link is cut", id);
    return NULL;
}

static void cut_a_link(struct run *run) {
    struct site *one = operator_find_leader(run), *other;
    do
        other = run_any_site(run);
    while (other == one);
    run_note(run, "== prelude: %s and %s are parted", one->host_name, other->host_name);
    sim_partition(one->host, other->host, true);
    run_for(run, SILENCE_NOTICED_MS);
    workload_burst(run->workload);
    workload_set_idle(run->workload, true);
    run_until_clear(run, unanswered_publish);
    workload_set_idle(run->workload, false);
    sim_partition(one->host, other->host, false);
}

static void tolerate_marks(struct run *run, uint64_t count) {
    for (enum queue_id queue = 0; queue < QUEUE_COUNT; queue++)
        run->ledger.needless_marks_left[queue] = count;
}

void prelude_play(struct run *run) {
    const struct plan *plan = &run->plan;
    if (plan->founder_count == plan->node_count && plan->node_count >= 3 &&
        sim_chance(run->sim, 40)) {
        change_leaders(run);
        if (sim_chance(run->sim, 50)) {
            crash_a_leader(run);
        } else {
            tolerate_marks(run, UINT64_MAX);
            cut_a_link(run);
        }
    }
    tolerate_marks(run, UINT64_MAX);
}
