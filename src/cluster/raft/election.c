/* A replica stands for election only when it knows of no leader: the leader's node has gone down,
 * the leader has resigned, or the group has just been opened. Voters take turns in an order that
 * all of them work out alike and that differs between groups, so that a vote is rarely split and a
 * dead node's groups spread over the others. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"
#include "os/os.h"

enum {
    TURN_MS = 30,
    RETRY_MS = 100, /* doubles with each failure, and is stretched by up to as much again */
    RETRY_DOUBLINGS = 4,
    AFTER_VOTING_MS = 300,
    DRAINING_MS = 500,
};

static bool is_up(const struct group *group, uint32_t node) {
    return peers_is_up(group->groups->peers, node);
}

bool group_has_quorum(const struct group *group, uint32_t without) {
    const struct members *voters = &group->membership.voters;
    unsigned up = 0;
    for (unsigned i = 0; i < voters->count; i++)
        up += voters->nodes[i] != without && is_up(group, voters->nodes[i]);
    return up * 2 > voters->count;
}

uint64_t election_rank(const struct group *group, uint32_t node) {
    bool is_preferred =
        group->wanted.version == 0 && group->wanted.nodes[0] == node && engine_term(group) <= 1;
    uint64_t mixed = (group->id * 0x9e3779b97f4a7c15U ^ node) * 0xbf58476d1ce4e5b9U;
    return is_preferred ? 0 : (mixed ^ mixed >> 31) * 0x94d049bb133111ebU;
}

static uint64_t delay_ms(const struct group *group) {
    const struct candidacy *candidacy = &group->candidacy;
    uint64_t delay = candidacy->timeout_ms + (group->groups->is_draining ? DRAINING_MS : 0);
    if (candidacy->attempts > 0) {
        uint64_t retry = (uint64_t)RETRY_MS << min_u64(candidacy->attempts - 1, RETRY_DOUBLINGS);
        return delay + retry + os_random_u64(group->groups->os) % retry;
    }
    const struct members *voters = &group->membership.voters;
    for (unsigned i = 0; i < voters->count; i++) {
        if (is_up(group, voters->nodes[i]) &&
            election_rank(group, voters->nodes[i]) < election_rank(group, group->self))
            delay += TURN_MS;
    }
    return delay;
}

static void postpone(struct group *group, uint64_t timeout_ms) {
    group->candidacy.timeout_ms = timeout_ms;
    group->candidacy.is_urgent = false;
    timer_stop(group->log.loop, &group->timer);
    group_wake(group);
}

void election_reset(struct group *group, uint64_t timeout_ms) {
    group->candidacy.attempts = 0;
    postpone(group, timeout_ms);
}

void election_hurry(struct group *group) {
    bool is_counting_votes = engine_is_candidate(group) && !engine_is_in_pre_vote(group);
    if (group->leader == 0 && !is_counting_votes)
        election_timeout(group);
}

void election_timeout(struct group *group) {
    group->candidacy.is_urgent = true;
    group_wake(group);
}

void election_run(struct group *group) {
    struct candidacy *candidacy = &group->candidacy;
    struct timer *timer = &group->timer;
    if (group->leader != 0 || !group_may_lead(group) ||
        !members_has(&group->membership.voters, group->self) || !group_has_quorum(group, 0)) {
        timer_stop(group->log.loop, timer);
        return;
    }
    if (!candidacy->is_urgent && !timer_is_running(timer) && delay_ms(group) == 0)
        candidacy->is_urgent = true;
    if (candidacy->is_urgent) {
        if (!group_is_durable(group) || disk_log_stored(group->disk) < disk_log_last(group->disk))
            return; /* the group runs again when the sync ends */
        *candidacy = (struct candidacy){.attempts = candidacy->attempts + 1};
        timer_stop(group->log.loop, timer);
        engine_campaign(group);
    }
    if (group->leadership == NULL && !timer_is_running(timer))
        timer_start(group->log.loop, timer, delay_ms(group));
}

void election_asked(struct group *group, uint32_t from, const struct group_message *msg) {
    if (from == group->leader && msg->term > engine_term(group))
        group_set_leader(group, 0);
    engine_receive(group, from, msg);
    /* If this replica still leads, the candidate has not heard from it or has a newer term. */
    if (group->leadership != NULL)
        leader_restart_replication(group, from);
}

void election_answered(struct group *group, struct group_message answer, uint32_t to) {
    answer.flags |= group_is_trusted(group) ? 0 : GROUP_REPAIRING;
    group_send_when_durable(group, to, answer);
    if (group->leader != 0)
        return;
    if (!group_message_has(&answer, GROUP_GRANTED)) {
        if (group_message_has(&answer, GROUP_PRE_VOTE))
            election_hurry(group); /* this replica's log is ahead of the candidate's */
        return;
    }
    /* When two candidates ask each other at once, one must yield. */
    if (!group_message_has(&answer, GROUP_PRE_VOTE) ||
        election_rank(group, to) < election_rank(group, group->self))
        group->candidacy.has_yielded = true;
    postpone(group, AFTER_VOTING_MS);
}

static bool is_of_this_round(const struct group *group, const struct group_message *vote) {
    bool is_pre_vote = group_message_has(vote, GROUP_PRE_VOTE);
    return engine_is_candidate(group) && is_pre_vote == engine_is_in_pre_vote(group) &&
           vote->term == engine_term(group) + is_pre_vote;
}

static bool has_every_vote(const struct group *group) {
    const struct members *voters = &group->membership.voters;
    for (unsigned i = 0; i < voters->count; i++) {
        uint32_t node = voters->nodes[i];
        if (node != group->self && !members_has(&group->candidacy.grants, node) &&
            !peers_has_forgotten(group->groups->peers, node))
            return false;
    }
    return true;
}

/* A replica that has forgotten entries may be voting for a log that lacks them. Its vote counts
 * only if every voter agrees, so that no intact replica can know more than the winner. */
static void count_grant(struct group *group, uint32_t from, const struct group_message *vote) {
    struct members *grants = &group->candidacy.grants;
    if (!is_of_this_round(group, vote) || !group_is_trusted(group) ||
        !members_has(&group->membership.voters, from) ||
        (group->candidacy.has_yielded && group_message_has(vote, GROUP_PRE_VOTE)))
        return;
    members_add(grants, from);
    if (!group_message_has(vote, GROUP_REPAIRING))
        engine_receive(group, from, vote);
    bool is_unanimous = has_every_vote(group);
    for (unsigned i = 0; is_unanimous && i < grants->count && is_of_this_round(group, vote); i++)
        engine_receive(group, grants->nodes[i], vote);
    if (!is_of_this_round(group, vote))
        *grants = (struct members){0};
}

void election_count(struct group *group, uint32_t from, const struct group_message *msg) {
    if (group_message_has(msg, GROUP_GRANTED))
        count_grant(group, from, msg);
    else if (engine_is_candidate(group))
        engine_receive(group, from, msg);
}
