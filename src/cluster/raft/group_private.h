/* group_private.h: what the files behind group.h share.
 *
 * libraft decides who may vote for whom, which entries a follower accepts and what is committed.
 * The driver decides when to act. Peerings are ordered and report every loss, and peers.h watches
 * whole nodes, so a group needs no heartbeat and an idle one has no timer. The library's clock is
 * advanced only to make it start an election or step down.
 *
 * In raft/:
 *   groups.c       a node's groups; dispatches messages and node events to them
 *   group.c        the `struct log`, and a group's one task
 *   engine.c       libraft, and every workaround for it
 *   election.c     when to stand, and for whom to vote
 *   leader.c       handing over, and changing the membership
 *   replication.c  sending one follower the entries that it lacks
 *   follower.c     accepting entries
 *   holding.c      which entries a majority holds in memory
 *   copy.c         sending and receiving a snapshot with the entries that it keeps
 *   progress.c     detecting that this node's data directory was restored from a backup
 *   regroup.c      continuing after half of the voters were forgotten
 *
 * In repair/:
 *   repair.c       what a damaged replica may do, and how it becomes sound again
 *   mend.c         rebuilding a flawed segment with entries fetched from other replicas
 *   fetch.c        serving those entries
 *   write_off.c    what a sole voter does about damage
 *   amnesia.c      starting with an identity, but without its store
 *   divergence.c   keeping committed entries that a leader lacks */
#pragma once

#include "base/id_map.h"
#include "base/ring.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/engine.h"
#include "cluster/raft/group.h"
#include "cluster/raft/membership.h"
#include "cluster/raft/message.h"
#include "cluster/repair/survey.h"
#include "store/disk_log.h"
#include "store/room.h"

/* How far one run of a node has got. */
struct node_run {
    uint32_t node;
    uint64_t incarnation, steps;
};

enum { OWN_RUNS_MAX = 32 };

struct progress {
    /* These are stored. */
    uint64_t horizon; /* runs before this incarnation are not checked */
    struct node_run own[OWN_RUNS_MAX], seen[CLUSTER_NODES_MAX];
    size_t own_count, seen_count;

    uint64_t steps, saved_steps; /* of this run */
    bool is_unsaved, must_report;
    struct members greeted; /* the peers whose GROUP_SEEN has been checked */
    struct list active;     /* the groups that have committed in this interval */
    struct timer timer;
};

struct groups {
    struct os *os;
    struct loop *loop;
    struct store *store;
    struct peers *peers;
    struct id_map by_id; /* struct group */
    struct group *catalog;
    struct id_map in_flight; /* uint64_t, by node: bytes sent by all groups and not acknowledged */
    uint64_t window_bytes;
    struct buffer scratch;
    bool is_draining;
    bool are_all_open;
    void (*released)(void *ctx, uint64_t log_id, uint32_t node);
    void *released_ctx;
    struct divergence_hooks divergence;
    struct progress progress;
};

enum replication_state {
    REPLICATION_DOWN,
    REPLICATION_TO_PROBE, /* where the two logs agree is not known */
    REPLICATION_PROBING,
    REPLICATION_STREAMING,
    REPLICATION_TO_COPY,
    REPLICATION_COPYING,
    REPLICATION_STALLED, /* a copy was given up; the follower's next sync starts another */
};

/* The leader's state for one follower. */
struct replication {
    uint32_t node;
    enum replication_state state;
    unsigned flags; /* of its last ack */
    bool has_copy;  /* a copy was sent, so an ack that still asks for one is stale */
    uint64_t next, match;
    uint64_t held;            /* in its memory */
    uint64_t settled;         /* the follower's commit index: a copy can omit entries up to it */
    uint64_t copy_index;      /* of the snapshot that is being copied */
    struct log_range to_read; /* entries that must be readable before the copy ends */
    uint64_t told_commit;
    struct ring flights; /* struct flight */
    uint64_t flight_bytes;
    uint64_t owed_bytes;    /* appended since it was last heard to be down, and not yet sent */
    uint64_t unacked_bytes; /* appended since the copy began, or was last acknowledged */
};

/* What exists only while this replica leads. */
struct leadership {
    uint64_t term;
    uint64_t first_index; /* once this is committed, so are all entries of earlier terms */
    struct replication *replications;
    size_t replication_count;
    uint32_t successor; /* to whom it is handing over */
    uint64_t handover_ends_ms;
    uint64_t release_due_ms;
    /* While the commit index is ahead of the leader's own disk: the disk's stored index, and when
     * to hand over if that has not moved. Otherwise lag_ends_ms is 0. */
    uint64_t lag_index, lag_ends_ms;
    bool has_checked_files; /* before shrinking the group to this replica alone */
    uint64_t last_eager;    /* the last entry that somebody waits for */
};

struct candidacy {
    unsigned attempts;
    uint64_t timeout_ms; /* to wait before the next attempt, beyond this node's turn */
    bool is_urgent;
    bool has_yielded;
    struct members grants; /* in this round */
};

enum health {
    HEALTH_SOUND,
    HEALTH_MENDING, /* follows and votes as usual */
    HEALTH_NEEDS_COPY,
    HEALTH_CATCHING_UP, /* has the copy, but may have acknowledged later entries before */
};

/* A snapshot that is being received. */
struct incoming_copy {
    struct disk_log *staged;
    uint64_t index, term;
    uint64_t kept; /* our own entries stay, up to here */
    struct bytes metadata;
    struct slice state;
    uint64_t last_index, last_term, acked; /* of its entries */
};

/* A stretch of the log that is being rebuilt. */
struct mend {
    struct group *group;
    struct disk_stretch stretch;
    struct disk_log *staged;
    uint64_t next;                 /* the next entry that the staged log needs */
    uint64_t gap_last;             /* our own file lacks those from `next` up to here */
    uint64_t lost_first;           /* those from here up to `next` are given up; or 0 */
    uint32_t donor;                /* the replica whose answer is awaited */
    struct members asked, refused; /* for the entry at `next` */
    uint64_t refused_last;         /* the replicas in `refused` lack every entry up to here */
    /* The highest last term among donors whose entry at `next` could not be verified; or 0. */
    uint64_t next_best_term;
    uint64_t accepted_term, accepted_last; /* such a donor's entries are accepted up to here */
    unsigned timeouts;
    struct timer timer;
};

/* A snapshot of the machine's that waits for its entry to be committed. */
struct waiting_snapshot {
    struct log_snapshot snapshot;
    size_t keep_count;
    struct log_range keep[];
};

/* What is kept on disk beside the vote. */
enum { ORIGIN_METADATA_BYTES = 2 * sizeof(uint32_t) };
struct origin_metadata {
    uint32_t owner;         /* the node that made this replica */
    uint32_t first_version; /* of the list of members at the time */
};

struct group {
    struct log log;
    struct groups *groups;
    uint64_t id;
    uint32_t self;
    struct disk_log *disk;
    struct engine *engine;
    uint64_t commit;     /* the highest that the library has reported */
    uint64_t held_index; /* see group_held */
    uint32_t first_version;
    struct members wanted;
    struct membership membership; /* the latest in the log, committed or not */
    struct task task;
    struct timer timer;                    /* an election's, or on a leader a retry's */
    struct ring held;                      /* struct held_message */
    struct waiting_snapshot *snapshots[2]; /* the oldest and the newest */
    bool is_machine_waiting;               /* for a read */
    /* Raft's own entries that the machine's pending read has already skipped. Reading them again
     * could evict the awaited entry from the cache, and the read would never finish. */
    struct log_range passed;

    uint32_t leader;
    struct leadership *leadership;
    struct candidacy candidacy;
    uint64_t acked; /* the last index acknowledged to the current leader */
    bool owes_ack, machine_awaits_room;
    uint64_t refused_bytes; /* of an entry that the disk had no room for; or 0 */
    enum health health;
    uint64_t repair_index; /* the index at which it is sound again; 0 until a leader sends it */
    bool awaits_check, has_complained;
    uint64_t salvage_next; /* the next entry to salvage; 0 unless it is being salvaged */
    struct incoming_copy *incoming;
    struct mend *mend;
    struct timer write_off_timer; /* spaces out its requests for a snapshot */
    struct ring fetches;          /* struct fetch */
    uint64_t diverged_term;       /* the term of a leader that lacks entries committed here; or 0 */
    struct list_node in_active;
    struct survey *regroup;
    struct timer regroup_timer;
};

/* groups.c */
void groups_send(struct group *group, uint32_t to, struct group_message msg);
void groups_update_catalog(struct groups *groups);

/* amnesia.c */
void amnesia_detect(struct groups *groups, const struct disk_log *catalog); /* may halt */
void amnesia_begin(struct groups *groups); /* when a loss is detected after start-up */
bool amnesia_taints_new_replicas(const struct groups *groups);
void amnesia_review(struct groups *groups); /* ends it, if every replica is sound */

/* progress.c */
void progress_open(struct groups *groups); /* call once the catalog's group is open */
void progress_close(struct groups *groups);
void progress_run(struct groups *groups);
void progress_note_commit(struct group *group);
void progress_up_or_down(struct groups *groups, uint32_t node);
void progress_receive(struct groups *groups, uint32_t from, const struct group_message *msg);

/* divergence.c. The caller drops a message that was intercepted. */
struct disk_entry divergence_new_barrier(const struct group *group); /* the caller owns its body */
uint64_t divergence_nonce(const struct group *group, uint64_t term); /* 0 if it is not known */
void divergence_record_commit(struct group *group);
bool divergence_intercepts_append(struct group *group, uint32_t from,
                                  const struct group_message *msg);
void divergence_send_terms(struct group *group, uint32_t to); /* ahead of a copy */
bool divergence_intercepts_copy(struct group *group, const struct group_message *msg);
bool group_has_diverged(const struct group *group);

/* regroup.c */
bool group_has_lost_majority(const struct group *group); /* permanently */
void regroup_run(struct group *group);
void regroup_stop(struct group *group);

/* survey.c */
void survey_answer(void *groups, struct peer_request call, struct bytes request);

/* group.c */
struct group *group_new(struct groups *groups, uint64_t log_id, const struct members *wanted);
void group_found(struct group *group, const struct members *founders);
void group_wake(struct group *group);
void group_publish(struct group *group); /* brings `log` up to date */
bool group_is_durable(const struct group *group);
void group_send_when_durable(struct group *group, uint32_t to, struct group_message msg);
void group_set_leader(struct group *group, uint32_t leader);
void group_announce(struct group *group);
bool group_is_trusted(const struct group *group); /* true if its vote counts */
bool group_is_sole_voter(const struct group *group);
bool group_may_lead(const struct group *group);
void group_go_alone(struct group *group); /* as the sole voter, with whatever it holds */
struct origin_metadata group_origin(const struct disk_log *disk); /* zeros if the log is new */
unsigned group_flags(const struct group *group);
void group_drop_snapshots(struct group *group);

/* election.c */
uint64_t election_rank(const struct group *group, uint32_t node); /* the lowest goes first */
void election_reset(struct group *group, uint64_t timeout_ms);
void election_hurry(struct group *group);
void election_run(struct group *group);
void election_timeout(struct group *group);
void election_asked(struct group *group, uint32_t from, const struct group_message *msg);
void election_answered(struct group *group, struct group_message answer, uint32_t to);
void election_count(struct group *group, uint32_t from, const struct group_message *msg);

/* leader.c */
void leader_begin(struct group *group);
void leader_end(struct group *group); /* tells the followers */
void leader_free(struct group *group);
void leader_run(struct group *group);
void leader_timeout(struct group *group);
void leader_appended(struct group *group, size_t bytes, enum log_durability durability);
void leader_restart_replication(struct group *group, uint32_t node);
void leader_acked(struct group *group, uint32_t from, const struct group_message *msg);
struct replication *leader_replication(const struct group *group, uint32_t node);
uint32_t leader_pick_successor(const struct group *group);

/* replication.c */
void replication_restart(struct group *group, struct replication *replication);
void replication_enter(struct group *group, struct replication *replication,
                       enum replication_state state, uint64_t next);
void replication_free(struct group *group, struct replication *replication);
void replication_run(struct group *group, struct replication *replication);
void replication_acked(struct group *group, struct replication *replication,
                       const struct group_message *ack);
void replication_copy_acked(struct group *group, struct replication *replication, uint64_t index);
void replication_release(struct group *group, struct replication *replication, uint64_t index);
bool replication_has_room(struct group *group, const struct replication *replication);
void replication_send_entry(struct group *group, struct replication *replication,
                            struct group_message msg, struct disk_entry *entry);
uint64_t replication_pin(const struct group *group, const struct replication *replication);

/* follower.c */
void follower_append(struct group *group, uint32_t from, struct group_message msg);
void follower_resume(struct group *group); /* asks again for a refused entry, if it fits by now */
void follower_ack(struct group *group, uint32_t to, struct group_message ack);

/* holding.c */
void holding_note_entry(struct group *group, uint64_t index); /* a follower has taken a lazy one */
void holding_receive(struct group *group, uint32_t from, const struct group_message *msg);

/* repair.c */
void repair_run(struct group *group);
bool repair_take_flaws(struct group *group); /* true if the damage will be repaired */
void repair_distrust(struct group *group);   /* marks the log as having forgotten */
void repair_end(struct group *group);        /* finished or not */
/* True if no other replica can repair this one unless a leader is elected. */
bool repair_is_stranded(const struct group *group);
bool repair_is_hopeless(const struct group *group); /* not even salvaging can help */

/* write_off.c */
void write_off_init(struct group *group);
void write_off_run(struct group *group);
bool write_off_is_pending(const struct group *group); /* if so, the group must not grow yet */

/* mend.c */
enum mend_loss {
    LOSE_NOTHING,
    LOSE_WHAT_ALL_REFUSE,
    LOSE_WHAT_IS_COVERED, /* give up entries that the snapshot covers, without fetching them */
};

bool mend_run(struct group *group, struct disk_stretch stretch,
              enum mend_loss loss); /* true: done */
void mend_receive(struct group *group, uint32_t from, const struct group_message *msg);
bool mend_is_refused_by(const struct group *group, uint32_t node);
bool mend_is_refused_by_all(const struct group *group);
bool mend_lacks_vital_entry(const struct group *group); /* an entry that must not be given up */
void mend_discard(struct group *group);

/* fetch.c */
void fetch_receive(struct group *group, uint32_t from, const struct group_message *msg);
void fetches_serve(struct group *group);

/* copy.c */
void copy_send(struct group *group, struct replication *replication);
void copy_receive(struct group *group, const struct group_message *msg);
void copy_acknowledge(struct group *group);
void copy_discard(struct group *group);
