/* replicas.h: simulated nodes that each run peers, a store and groups, with a small state machine
 * over one replicated log. Raft's invariants are checked after every step of that machine: a term
 * has one leader, replicas apply the same entries, and what was once committed stays so. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "sim/os/sim.h"
#include "store/store.h"

enum { RIG_NODES_MAX = 5, RIG_LOG_ID = 7, RIG_INDEX_MAX = 1 << 16, RIG_TERM_MAX = 4096 };

struct replica {
    struct rig *rig;
    struct sim_host *host;
    char name[8];
    const char *secret;
    unsigned disk; /* a new number is an empty data directory */
    uint32_t id;
    struct os *os; /* NULL while it is stopped */
    struct store *store;
    struct peers *peers;
    struct groups *groups;
    struct group *catalog, *group;

    struct task task;
    bool has_state;
    uint64_t epoch, applied, digest, count, snapshot_index;
    uint64_t verified; /* how far its kept entries have been read back */
};

struct rig {
    struct sim *sim;
    struct replica nodes[RIG_NODES_MAX];
    size_t size;
    size_t seed_count;      /* the first nodes are in everyone's configuration */
    struct members members; /* of the log; empty until it is declared */
    uint64_t scrub_interval_ms;
    uint64_t lost_index; /* an entry that a test has destroyed on every replica */
    uint64_t proposed;
    uint64_t committed_count; /* of the machine's entries */
    uint64_t digests[RIG_INDEX_MAX];
    uint64_t values[RIG_INDEX_MAX];
    uint32_t leaders[RIG_TERM_MAX];
};

struct rig *rig_new(uint64_t seed, size_t size); /* with every node stopped */
struct rig *rig_formed(uint64_t seed, size_t size);
struct rig *rig_with_log(uint64_t seed, size_t size, size_t member_count); /* in agreement */
void rig_free(struct rig **rig);
void rig_finish(struct rig **rig); /* frees it, once it has shown that it commits and agrees */

void replica_start(struct replica *node);
void replica_stop(struct replica *node);
void replica_crash(struct replica *node, enum sim_crash kind);
void replica_cut_off(struct replica *node, bool is_cut);
struct group_status replica_status(const struct replica *node);

/* These stand in for the catalog: the running nodes open, update or destroy their replicas. */
void rig_declare(struct rig *rig, size_t member_count);
void rig_change_members(struct rig *rig, struct members next);

struct replica *rig_leader(struct rig *rig); /* the latest that can append, or NULL */
void replica_append(struct replica *node, unsigned count);

/* Each of these fails the test if it takes longer than the limit. */
struct replica *rig_await_leader(struct rig *rig, uint64_t limit_ms);
void rig_commit(struct rig *rig, unsigned count);
void rig_await_formed(struct rig *rig); /* the running nodes are all voters of the catalog */
/* The running members are sound voters, have applied everything, and hold the entries kept. */
void rig_await_agreement(struct rig *rig);
