/* survey.h: asks every node for the state of its replicas of some logs, for an operator's
 * actions. */
#pragma once

#include "cluster/raft/group.h"

struct survey;

struct survey_subject {
    uint64_t log_id;
    uint32_t successor; /* if not 0, whoever leads the log is asked to hand over to this node */
    uint32_t salvager;  /* if not 0, this node is asked to call group_salvage */
    uint32_t winner;    /* if not 0, every node is asked to call group_overrule */
};

/* One node's account of its replica. */
struct replica_view {
    uint32_t node;
    enum replica_role role;
    bool is_serving; /* it leads, and may append */
    bool is_voter, is_repairing, may_lead;
    bool is_trusted;  /* its vote counts */
    bool is_stranded; /* it is damaged, and no other replica can repair it without leading */
    bool is_hopeless; /* it is stranded, and cannot be salvaged either */
    bool has_diverged;
    bool has_lost_majority; /* half of its voters are forgotten */
    struct members voters;  /* by the latest membership in its log */
    uint32_t list_version;  /* of the members that it was told to have */
    uint64_t term, last_term, last_index, synced_index, applied_index, commit_index, snapshot_index;
};

/* Copies the subjects. `done` is called once, in a later task, when every node has answered, is
 * down or has taken too long. The survey lasts until survey_free, which also cancels it. */
struct survey *survey_start(struct groups *groups, const struct survey_subject *subjects,
                            size_t count, void (*done)(void *ctx), void *ctx);
void survey_free(struct survey **survey); /* harmless if NULL */

/* `subject` counts from 0. NULL if the node has no such replica or gave no answer, or none leads.
 */
const struct replica_view *survey_view(const struct survey *survey, size_t subject, uint32_t node);
const struct replica_view *survey_leader(const struct survey *survey, size_t subject);

struct salvage_plan {
    uint32_t salvager;   /* the node whose replica must be salvaged, or 0 */
    const char *why_not; /* the reason, if `salvager` is 0 */
    bool is_final;       /* a later survey would say the same */
};

/* It names a salvager only if every member has answered, and salvaging is the only way. */
struct salvage_plan survey_plan_salvage(const struct survey *survey, size_t subject,
                                        const struct members *members);

/* The replica with the most advanced log, if every member has answered, knows this list and has no
 * leader; else NULL. All nodes choose alike. */
const struct replica_view *survey_most_advanced(const struct survey *survey, size_t subject,
                                                const struct members *members);

/* Whether the replicas that answered are sure to hold all that was committed, without `node`. */
bool survey_can_do_without(const struct survey *survey, size_t subject,
                           const struct members *members, uint32_t node);

/* Whether the node has said that it is draining, and has handed over all that it can. */
bool survey_is_drained(const struct survey *survey, uint32_t node);
