/* A replica can be damaged in two ways.
 *
 * With a flaw in a file, it still knows the index and term of each entry, so it follows and votes
 * as before. It fetches the entries from any replica that has them, and needs no leader for that.
 * If the leader lacks them too, it asks for a copy.
 *
 * A replica that has forgotten may lack anything. Its vote counts only in a unanimous election
 * until it has received a copy and all that the leader had at the time.
 *
 * Neither kind leads, nor does a replica that has yet to check its files. A sole voter has no peer
 * to repair from: see write_off.c. */
#include "cluster/raft/group_private.h"

#include <inttypes.h>

static void fall_to(struct group *group, enum health health) {
    if (group->health == HEALTH_SOUND)
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's replica of log %" PRIu64
                     " is damaged; repairing it from its peers",
                     group->id);
    mend_discard(group);
    group->salvage_next = 0;
    group->health = health;
    group->repair_index = 0;
    group_announce(group);
    group_wake(group);
}

bool repair_take_flaws(struct group *group) {
    if (!disk_log_is_flawed(group->disk))
        return group->health != HEALTH_SOUND;
    if (group->health == HEALTH_SOUND && !group_is_sole_voter(group))
        fall_to(group, HEALTH_MENDING);
    else if (group->health == HEALTH_CATCHING_UP)
        fall_to(group, HEALTH_NEEDS_COPY);
    return group->health != HEALTH_SOUND;
}

/* A log that has forgotten may end at an old single-node membership, so the wanted list is checked
 * too. */
static bool has_no_peers(const struct group *group) {
    if (group->leadership != NULL)
        return group->membership.voters.count == 1;
    return group->wanted.count == 1 && (group->membership.voters.count == 0 ||
                                        membership_is_sole(&group->membership, group->self));
}

void repair_distrust(struct group *group) {
    bool is_distrusted = !has_no_peers(group);
    disk_log_set_forgotten(group->disk, is_distrusted);
    if (is_distrusted && group->health != HEALTH_NEEDS_COPY)
        fall_to(group, HEALTH_NEEDS_COPY);
}

void repair_end(struct group *group) {
    mend_discard(group);
    disk_log_set_forgotten(group->disk, false);
    group->health = HEALTH_SOUND;
    group->salvage_next = 0;
    group->has_complained = false;
    amnesia_review(group->groups);
}

static void finish(struct group *group) {
    repair_end(group);
    logger_write(&group->log.loop->logger, LEVEL_INFO,
                 "this node's replica of log %" PRIu64 " is repaired", group->id);
    group_announce(group);
}

static void finish_if_caught_up(struct group *group) {
    if (group->repair_index == 0 || group->commit < group->repair_index ||
        disk_log_stored(group->disk) < group->repair_index)
        return;
    /* The vote of this term may have been lost too. */
    engine_vote_if_unspent(group, group->leader);
    finish(group);
}

static bool mend_flaws(struct group *group) {
    for (struct disk_stretch flaw; disk_log_find_flaw(group->disk, 0, &flaw);)
        if (!mend_run(group, flaw, LOSE_NOTHING))
            return false;
    return true;
}

/* Replicas take snapshots at different indexes, so a flawed snapshot needs a full copy. */
static void go_on_mending(struct group *group) {
    bool needs_snapshot = disk_log_snapshot_is_flawed(group->disk);
    if (!needs_snapshot && mend_flaws(group))
        finish(group);
    else if (group->leadership == NULL && group->leader != 0 &&
             (needs_snapshot || mend_is_refused_by(group, group->leader)))
        fall_to(group, HEALTH_NEEDS_COPY);
}

static void complain_if_stranded(struct group *group) {
    if (group->has_complained || group->leader != 0 || group->salvage_next != 0 ||
        group->mend == NULL || !mend_is_refused_by_all(group))
        return;
    group->has_complained = true;
    logger_write(&group->log.loop->logger, LEVEL_ERROR,
                 "no replica of log %" PRIu64 " has entry %" PRIu64
                 " intact; if the log stays without a leader, see 'coneyctl help %s'",
                 group->id, group->mend->next,
                 group == group->groups->catalog ? "salvage_cluster" : "salvage_queue");
}

/* The other replicas will give up their files for a copy of ours, so first all of it is read, and
 * whatever it lacks is asked of them. */
static void go_on_salvaging(struct group *group) {
    for (struct disk_stretch stretch;
         disk_log_find_stretch(group->disk, group->salvage_next, &stretch);
         group->salvage_next = stretch.entries.last + 1)
        if (!mend_run(group, stretch, LOSE_WHAT_ALL_REFUSE))
            return;
    if (repair_is_hopeless(group))
        return;
    logger_write(&group->log.loop->logger, LEVEL_WARNING,
                 "salvaging log %" PRIu64 ": this node's replica leads with what is left",
                 group->id);
    group_go_alone(group);
    group->log.epoch++; /* the machine may know of entries that are lost */
    log_notify(&group->log);
}

static void check_files(struct group *group) {
    bool awaits_check = !disk_log_is_checked(group->disk) && !group_is_sole_voter(group);
    if (awaits_check)
        disk_log_check(group->disk);
    else if (group->awaits_check && group->leadership == NULL)
        group_announce(group); /* so that its leader may hand over to it */
    group->awaits_check = awaits_check;
}

void repair_run(struct group *group) {
    if (group->health == HEALTH_MENDING && group_is_sole_voter(group))
        repair_end(group);
    repair_take_flaws(group);
    check_files(group);
    if (group->leader != 0 && group->salvage_next != 0)
        fall_to(group, HEALTH_NEEDS_COPY);
    if (group->health == HEALTH_NEEDS_COPY && group->leader == 0 &&
        !disk_log_has_forgotten(group->disk))
        group->health = HEALTH_MENDING;

    if (group->salvage_next != 0)
        go_on_salvaging(group);
    else if (group->health == HEALTH_MENDING)
        go_on_mending(group);
    else if (group->health == HEALTH_CATCHING_UP)
        finish_if_caught_up(group);
    if (group->health == HEALTH_SOUND && group_is_sole_voter(group))
        write_off_run(group);
    complain_if_stranded(group);
}

bool repair_is_stranded(const struct group *group) {
    if (group->leader != 0 || group->health == HEALTH_SOUND)
        return false;
    return group->salvage_next != 0 || disk_log_has_forgotten(group->disk) ||
           disk_log_snapshot_is_flawed(group->disk) || mend_is_refused_by_all(group);
}

bool repair_is_hopeless(const struct group *group) {
    return group == group->groups->catalog && group->leader == 0 &&
           (disk_log_snapshot_is_flawed(group->disk) || mend_lacks_vital_entry(group));
}

void group_salvage(struct group *group) {
    if (repair_is_stranded(group) && group->salvage_next == 0) {
        mend_discard(group); /* a donor that refused earlier may have the entries now */
        group->salvage_next = 1;
    }
    group_wake(group);
}
