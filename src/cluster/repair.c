/* A replica can be damaged in two ways.
 *
 * With a flaw in a file it still knows what its log holds, so it follows and votes as before. It
 * borrows the entries from any replica that has them, and needs no leader for that. What the leader
 * cannot lend, it replaces with a copy.
 *
 * One that has forgotten knows nothing for sure, and gives no full vote until it has had a copy,
 * and then all that the leader had at the time.
 *
 * Neither leads, nor does one that has yet to check its files. A sole voter has nobody to turn to,
 * and goes on with what it has. */
#include "cluster/group_private.h"

#include <inttypes.h>

static bool is_sole_voter(const struct group *group) {
    return group->reign != NULL
               ? group->membership.voters.count == 1
               : membership_is_sole(&group->membership, group->self) && group_is_trusted(group);
}

static void fall_to(struct group *group, enum health health) {
    if (group->health == HEALTH_SOUND)
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's replica of log %" PRIu64
                     " is damaged; repairing it from its peers",
                     group->id);
    mend_discard(group);
    group->health = health;
    group->repair_index = 0;
    group_announce(group);
    group_wake(group);
}

bool repair_take_flaws(struct group *group) {
    if (!disk_log_is_flawed(group->disk))
        return group->health != HEALTH_SOUND;
    if (is_sole_voter(group))
        repair_abandon(group);
    else if (group->health == HEALTH_SOUND)
        fall_to(group, HEALTH_MENDING);
    else if (group->health == HEALTH_CATCHING_UP)
        fall_to(group, HEALTH_NEEDS_COPY);
    return group->health != HEALTH_SOUND;
}

/* A log that has forgotten may end at some earlier time when it was alone, so that alone proves
 * nothing. */
static bool has_no_peers(const struct group *group) {
    if (group->reign != NULL)
        return is_sole_voter(group);
    return group->wanted.count == 1 && (group->membership.voters.count == 0 ||
                                        membership_is_sole(&group->membership, group->self));
}

void repair_distrust(struct group *group) {
    bool is_distrusted = !has_no_peers(group);
    disk_log_set_forgotten(group->disk, is_distrusted);
    if (is_distrusted && group->health != HEALTH_NEEDS_COPY)
        fall_to(group, HEALTH_NEEDS_COPY);
}

static void become_sound(struct group *group) {
    mend_discard(group);
    disk_log_set_forgotten(group->disk, false);
    group->health = HEALTH_SOUND;
    amnesia_review(group->groups);
}

void repair_abandon(struct group *group) {
    disk_log_write_off(group->disk);
    become_sound(group);
}

static void finish(struct group *group) {
    become_sound(group);
    logger_write(&group->log.loop->logger, LEVEL_INFO,
                 "this node's replica of log %" PRIu64 " is repaired", group->id);
    group_announce(group);
}

static void finish_if_caught_up(struct group *group) {
    if (group->repair_index == 0 || group->commit < group->repair_index ||
        disk_log_stored(group->disk) < group->repair_index)
        return;
    /* The vote of this term may have been lost too. */
    if (group->raft.voted_for == 0) {
        group->raft.voted_for = group->leader;
        engine_set_vote(group, group->raft.current_term, group->leader);
    }
    finish(group);
}

static void go_on_mending(struct group *group) {
    mend_run(group);
    if (!disk_log_is_flawed(group->disk))
        finish(group);
    else if (group->reign == NULL && group->leader != 0 && mend_is_refused_by(group, group->leader))
        fall_to(group, HEALTH_NEEDS_COPY);
}

static void check_files(struct group *group) {
    bool awaits_check = !disk_log_is_checked(group->disk) && !is_sole_voter(group);
    if (awaits_check)
        disk_log_check(group->disk);
    else if (group->awaits_check && group->reign == NULL)
        group_announce(group); /* so that its leader may hand over to it */
    group->awaits_check = awaits_check;
}

void repair_run(struct group *group) {
    repair_take_flaws(group);
    check_files(group);
    if (group->health == HEALTH_NEEDS_COPY && group->leader == 0 &&
        !disk_log_has_forgotten(group->disk))
        group->health = HEALTH_MENDING;
    if (group->health == HEALTH_MENDING)
        go_on_mending(group);
    else if (group->health == HEALTH_CATCHING_UP)
        finish_if_caught_up(group);
}

bool repair_is_stranded(const struct group *group) {
    if (group->leader != 0 || group->health == HEALTH_SOUND)
        return false;
    uint32_t nodes[MEMBERSHIP_MAX];
    size_t count = group->health == HEALTH_MENDING ? membership_list(&group->membership, nodes) : 0;
    for (size_t i = 0; i < count; i++) {
        if (nodes[i] != group->self && !peers_has_forgotten(group->groups->peers, nodes[i]) &&
            !mend_is_refused_by(group, nodes[i]))
            return false;
    }
    return group->health == HEALTH_MENDING || disk_log_has_forgotten(group->disk);
}

void group_salvage(struct group *group) {
    if (!repair_is_stranded(group))
        return;
    logger_write(&group->log.loop->logger, LEVEL_WARNING,
                 "salvaging log %" PRIu64 ": this node's replica leads with what it has left",
                 group->id);
    group_go_alone(group);
    group->log.epoch++; /* the machine may know of entries that are lost */
    log_notify(&group->log);
    group_wake(group);
}
