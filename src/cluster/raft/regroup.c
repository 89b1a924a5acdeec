/* A group cannot elect a leader once half of its voters are forgotten. The operator who forgot them
 * has checked or accepted the loss. Each replica then surveys the others, and the most advanced
 * becomes the sole voter and adds the rest again. */
#include "cluster/raft/group_private.h"

#include <inttypes.h>

enum { RETRY_MS = 1000 };

bool group_has_lost_majority(const struct group *group) {
    const struct members *voters = &group->membership.voters;
    const struct peers *peers = group->groups->peers;
    unsigned left = 0;
    for (unsigned i = 0; i < voters->count; i++)
        left +=
            !peers_has_forgotten(peers, voters->nodes[i]) || peers_is_up(peers, voters->nodes[i]);
    return left * 2 <= voters->count;
}

/* An empty replica waits for the founders, unless the list has changed since. A sole voter that
 * does not lead has a log that ends at an old configuration. */
static bool is_needed(const struct group *group) {
    const struct members *wanted = &group->wanted;
    const struct members *voters = &group->membership.voters;
    if (group->leader != 0 || wanted->version < voters->version ||
        !members_has(wanted, group->self))
        return false;
    if (voters->count == 0)
        return wanted->version > 0 || wanted->count == 1;
    return group_has_lost_majority(group) || membership_is_sole(&group->membership, group->self);
}

static void on_surveyed(void *ctx) {
    struct group *group = ctx;
    const struct replica_view *best = survey_most_advanced(group->regroup, 0, &group->wanted);
    bool is_chosen =
        best != NULL && best->node == group->self && best->last_index == disk_log_last(group->disk);
    survey_free(&group->regroup);
    if (is_chosen && is_needed(group) && group->health == HEALTH_SOUND) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "log %" PRIu64 " has lost its majority for good; this node's replica holds "
                     "the most of those that are left, and leads",
                     group->id);
        group_go_alone(group);
    }
    group_wake(group);
}

static void ask_others(struct timer *timer) {
    struct group *group = container_of(timer, struct group, regroup_timer);
    if (is_needed(group))
        group->regroup = survey_start(group->groups, &(struct survey_subject){.log_id = group->id},
                                      1, on_surveyed, group);
}

void regroup_run(struct group *group) {
    if (!is_needed(group) || group->regroup != NULL)
        return;
    group->regroup_timer.run = ask_others;
    if (group->wanted.count == 1)
        group_go_alone(group);
    else if (!timer_is_running(&group->regroup_timer))
        timer_start(group->log.loop, &group->regroup_timer, RETRY_MS);
}

void regroup_stop(struct group *group) {
    survey_free(&group->regroup);
    timer_stop(group->log.loop, &group->regroup_timer);
}
