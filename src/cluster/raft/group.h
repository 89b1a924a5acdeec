/* group.h: replicated logs. A group is this node's replica of one, and is used as a `struct log`
 * (store/log.h). On a lone node a group has one voter, and leads as soon as it is open. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "cluster/members.h"

struct group;
struct groups;
struct log;
struct os;
struct peers;
struct store;

/* All the groups of a node. groups_free closes those that are still open. */
struct groups *groups_new(struct os *os, struct store *store, struct peers *peers);
void groups_free(struct groups **groups);

/* How much a leader may have sent to a follower that has not synced it: 4 MiB at first. */
void groups_set_window_bytes(struct groups *groups, uint64_t bytes);

/* Opens this node's replica, making it if there is none. Every node that `members` lists does so,
 * with the same id, which is never used for another log. */
struct group *group_open(struct groups *groups, uint64_t log_id, const struct members *members);

/* The catalog's group, whose members are the cluster's. It has no leader until the cluster has
 * formed, or this node has been let in. */
struct group *group_open_catalog(struct groups *groups, uint64_t log_id);

/* Says that every replica that the catalog lists for this node is open, so any other is new. */
void groups_note_all_open(struct groups *groups);

/* Both clear *group and are harmless if it is NULL. Destroying deletes this node's replica. */
void group_close(struct group **group);
void group_destroy(struct group **group);

struct log *group_log(struct group *group);
void group_set_segment_bytes(struct group *group, uint64_t bytes); /* 0 for the store's default */

/* In the catalog's group: the last lazy entry that a majority is known to hold, synced or not. */
uint64_t group_held(const struct group *group);
/* The term of that entry, or of the last one if the log is shorter. */
uint64_t group_term_at(const struct group *group, uint64_t index);

struct group *groups_find(const struct groups *groups, uint64_t log_id); /* NULL if not open here */
struct group *groups_catalog(const struct groups *groups);

/* Call it on every replica whenever the list changes. The leader adds a node as a standby, makes it
 * a voter when it has caught up, and removes those that are leaving or no longer listed. Change
 * the list only once the group has had a leader: until then it may be on no disk. */
void group_set_members(struct group *group, const struct members *members);

/* Hears, on a group's leader, that the group has let go of a node that is marked as leaving, so
 * that it can be dropped from the list. It is repeated until that is done. */
void groups_on_released(struct groups *groups,
                        void (*released)(void *ctx, uint64_t log_id, uint32_t node), void *ctx);

/* On the leader: hands over to `node`, or with 0 to the best voter that is up. Appends stop
 * at once. False if this replica does not lead or there is no such voter. */
bool group_transfer(struct group *group, uint32_t node);

/* Forces this replica to lead alone when none can be repaired or elected. Entries that every
 * replica has lost are dropped, and the others get copies. Call it only on the replica with the
 * most advanced log, and only if the others cannot elect a leader. It does nothing while the
 * replica may still be repaired. */
void group_salvage(struct group *group);

/* Resolves a divergence; call it on every replica. The replica on `winner` leads, and the others
 * replace their logs with a copy of it. */
void group_overrule(struct group *group, uint32_t winner);

/* For a replica of the catalog that has diverged. */
struct divergence_hooks {
    bool (*is_dispensable)(struct bytes entry); /* true if no operator need be asked */
    /* Restarts a node that has applied a dropped entry. */
    void (*restart)(void *ctx);
    void *ctx;
};
void groups_on_divergence(struct groups *groups, struct divergence_hooks hooks);

/* While set, this node hands over the groups it leads, and stands for election only as the last
 * resort. For maintenance, and before a shutdown. */
void groups_set_draining(struct groups *groups, bool draining);
size_t groups_to_hand_over(const struct groups *groups); /* led here, and another voter is up */

/* Whether a majority of the voters is up, not counting the node `without`, which may be 0. */
bool group_has_quorum(const struct group *group, uint32_t without);

enum replica_role { REPLICA_LEADER, REPLICA_FOLLOWER, REPLICA_CANDIDATE };

struct member_status {
    uint32_t node;
    bool is_voter; /* else a standby that is catching up */
    bool is_up;
    uint64_t match_index; /* what it has synced of the leader's log; known on the leader only */
};

/* This replica's view. */
struct group_status {
    enum replica_role role;
    uint32_t leader;   /* 0 if unknown */
    bool is_repairing; /* it has lost entries, and cannot lead until it has them again */
    bool has_diverged; /* it keeps committed entries that its leader lacks, and does not follow */
    bool is_settled;   /* the committed configuration is just what the list asks for */
    uint64_t term, last_index, synced_index, commit_index, snapshot_index;
    size_t member_count;
    struct member_status members[2 * CLUSTER_NODES_MAX];
};
void group_status(const struct group *group, struct group_status *out);

/* Bytes of entries that this node has sent to `node` and that are not acknowledged yet. */
uint64_t groups_bytes_in_flight(const struct groups *groups, uint32_t node);
