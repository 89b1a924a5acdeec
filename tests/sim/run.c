#include "sim/run.h"

#include "base/numbers.h"
#include "sim/accounts.h"
#include "sim/faults.h"
#include "sim/members.h"
#include "sim/operator.h"
#include "sim/prelude.h"
#include "sim/relocator.h"
#include "sim/replicas.h"
#include "sim/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    CHECK_EVERY_MS = 50,
    TIMEOUT_MS = 90 * 1000,
    LAZY_SYNC_MS = 500, /* by when an acknowledgement is sure to be on disk */
};

uint64_t run_now_ms(const struct run *run) {
    return sim_now_us(run->sim) / 1000;
}

bool run_may_give_up_on_nodes(const struct run *run) {
    return run->had_resets ||
           (run->faults_began_ms != 0 &&
            run_now_ms(run) - run->faults_began_ms >= run->plan.tick_time_s * 700ULL);
}

struct site *run_any_site(struct run *run) {
    return &run->sites[sim_random(run->sim, run->plan.node_count)];
}

__attribute__((format(printf, 3, 0))) static void
print_line(const struct run *run, const char *prefix, const char *format, va_list arguments) {
    struct buffer line = {0};
    buffer_printf(&line, "%s%10.6f ", prefix, (double)sim_now_us(run->sim) / 1e6);
    buffer_vprintf(&line, format, arguments);
    printf("%s\n", (const char *)line.data);
    buffer_free(&line);
}

void run_note(const struct run *run, const char *format, ...) {
    if (!run->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(run, "", format, arguments);
    va_end(arguments);
}

void run_fail(const struct run *run, const char *format, ...) {
    if (run->is_verbose)
        replicas_describe(run->replicas);
    va_list arguments;
    va_start(arguments, format);
    print_line(run, memory_printf("seed %" PRIu64 " failed at ", run->seed), format, arguments);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

static bool a_site_needs_tending(void *ctx) {
    const struct run *run = ctx;
    for (unsigned i = 0; i < run->plan.node_count; i++)
        if (site_has_ended(&run->sites[i]))
            return true;
    return false;
}

void run_for_us(struct run *run, uint64_t us) {
    for (uint64_t end_us = sim_now_us(run->sim) + us; sim_now_us(run->sim) < end_us;) {
        sim_run_until_us(run->sim, a_site_needs_tending, run,
                         min_u64(CHECK_EVERY_MS * UINT64_C(1000), end_us - sim_now_us(run->sim)));
        for (unsigned i = 0; i < run->plan.node_count; i++)
            site_tend(&run->sites[i]);
        replicas_check(run->replicas);
        accounts_check(run);
        workload_tend(run->workload);
        upgrade_tend(run);
    }
}

void run_for(struct run *run, uint64_t ms) {
    run_for_us(run, ms * 1000);
}

void run_until_clear(struct run *run, const char *(*obstacle)(struct run *run)) {
    uint64_t limit_ms = run_now_ms(run) + TIMEOUT_MS;
    for (const char *missing; (missing = obstacle(run)) != NULL; run_for(run, CHECK_EVERY_MS))
        if (run_now_ms(run) > limit_ms)
            run_fail(run, "no progress: %s", missing);
}

static const char *find_unready(const struct run *run, unsigned count) {
    for (const struct site *site = run->sites; site < run->sites + count; site++)
        if (!site->is_ready && !site->stays_dead)
            return memory_printf("%s does not become ready", site->host_name);
    return NULL;
}

static const char *founder_not_ready(struct run *run) {
    return find_unready(run, run->plan.founder_count);
}

static const char *node_not_ready(struct run *run) {
    return find_unready(run, run->plan.node_count);
}

static void set_up(struct run *run) {
    const struct plan *plan = &run->plan;
    run_note(run, "%u nodes, %u replicas, segments of %" PRIu64 " bytes", plan->node_count,
             plan->replica_count, plan->store.segment_bytes);
    run->client_host = sim_add_host(run->sim, "clients");
    run->client_os = sim_boot(run->client_host);
    run->ledger.run = run;
    run->replicas = replicas_new(run);
    for (unsigned i = 0; i < plan->node_count; i++)
        site_init(&run->sites[i], run, i);
    run_until_clear(run, founder_not_ready);
    run->workload = workload_new(run);
    run_until_clear(run, workload_undeclared);
}

static void recover(struct run *run) {
    run_note(run, "-- the faults are over: publishing must resume and the queues must drain");
    run_until_clear(run, node_not_ready);
    run_until_clear(run, members_unsettled);
    relocator_finish(run);
    workload_wind_down(run->workload);
    run_until_clear(run, workload_unconfirmed);
    run_until_clear(run, ledger_unsettled);
    run_until_clear(run, replicas_unfinished);
}

/* After a power loss, settled messages must stay settled, and every node's streams must agree. */
static void audit(struct run *run) {
    run_for(run, LAZY_SYNC_MS);
    run_note(run, "-- all is settled: cutting the power once more");
    ledger_close(&run->ledger);
    for (unsigned i = 0; i < run->plan.node_count; i++)
        site_crash(&run->sites[i], SIM_POWER_LOSS, 0);
    run_until_clear(run, node_not_ready);
    workload_start_audit(run->workload);
    run_until_clear(run, workload_unaudited);
    run_until_clear(run, replicas_unfinished);
    accounts_audit(run);
}

struct run_result run_seed(uint64_t seed, bool is_verbose) {
    struct run *run = memory_alloc(sizeof *run);
    *run = (struct run){.seed = seed, .is_verbose = is_verbose, .sim = sim_new(seed)};
    run->plan = plan_draw(run->sim);
    set_up(run);
    workload_start(run->workload);
    prelude_play(run);
    run->faults_began_ms = run_now_ms(run);
    faults_rage(run);
    run_until_clear(run, upgrade_unfinished);
    members_upset(run);
    recover(run);
    audit(run);
    run->result.messages = run->ledger.confirmed_count;
    run->result.virtual_ms = run_now_ms(run);
    run->result.fingerprint = sim_random(run->sim, UINT64_MAX);
    return run->result;
}
