/* run.h: one seed's world: its nodes, its clients, and the record of what they were promised. */
#pragma once

#include "sim/ledger.h"
#include "sim/plan.h"
#include "sim/site.h"
#include "sim/upgrade.h"

struct run_result {
    uint64_t messages, faults; /* confirmed; struck */
    uint64_t virtual_ms;
    uint64_t fingerprint; /* differs between two runs that differ in anything */
};

struct run {
    uint64_t seed;
    uint64_t faults_began_ms; /* 0 until they have */
    bool is_verbose;
    struct sim *sim;
    struct plan plan;
    struct site sites[MAX_NODES];
    struct sim_host *client_host;
    struct os *client_os;
    struct ledger ledger;
    struct workload *workload;
    struct replicas *replicas;
    struct site *damaged; /* the one node that has lost synced data, if any */
    bool may_refuse;      /* a disk has been full, so a publish may be nacked */
    bool had_resets;      /* a reset connection that cannot be made again looks like a crash */
    struct consumer *consumers; /* a list of all so far, the latest first */
    struct upgrade_progress upgrade;
    struct run_result result;
};

/* Plays a seed from start to end. It frees nothing, so give each seed a process of its own. */
struct run_result run_seed(uint64_t seed, bool is_verbose);

/* Says which promise was broken, and ends the process. */
__attribute__((format(printf, 2, 3))) _Noreturn void run_fail(const struct run *run,
                                                              const char *format, ...);
__attribute__((format(printf, 2, 3))) void run_note(const struct run *run, const char *format, ...);

uint64_t run_now_ms(const struct run *run);
/* Whether a running node may by now have been declared gone, or have counted itself isolated. */
bool run_may_give_up_on_nodes(const struct run *run);
struct site *run_any_site(struct run *run);

/* These let time pass, restarting nodes when they are due and checking the replicas. */
void run_for(struct run *run, uint64_t ms);
void run_for_us(struct run *run, uint64_t us);

/* `obstacle` says what is still missing, or NULL. The run fails if that goes on for too long. */
void run_until_clear(struct run *run, const char *(*obstacle)(struct run *run));
