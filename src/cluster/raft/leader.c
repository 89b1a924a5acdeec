#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum {
    HANDOVER_MS = 1000,
    RETRY_MS = 1000,
    AFTER_HANDOVER_MS = 500, /* before the old leader stands again */
    DISK_STALL_MS = 5000,
};

struct replication *leader_replication(const struct group *group, uint32_t node) {
    for (size_t i = 0; group->leadership != NULL && i < group->leadership->replication_count; i++) {
        if (group->leadership->replications[i].node == node)
            return &group->leadership->replications[i];
    }
    return NULL;
}

static void match_replications_to_membership(struct group *group) {
    struct leadership *leadership = group->leadership;
    for (size_t i = leadership->replication_count; i-- > 0;) {
        if (membership_has(&group->membership, leadership->replications[i].node))
            continue;
        replication_free(group, &leadership->replications[i]);
        leadership->replications[i] = leadership->replications[--leadership->replication_count];
    }
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = membership_list(&group->membership, nodes); i < count; i++) {
        if (nodes[i] == group->self || leader_replication(group, nodes[i]) != NULL)
            continue;
        leadership->replications =
            memory_realloc(leadership->replications,
                           ++leadership->replication_count * sizeof *leadership->replications);
        struct replication *replication =
            &leadership->replications[leadership->replication_count - 1];
        *replication = (struct replication){.node = nodes[i]};
        replication_restart(group, replication);
    }
}

static bool has_entry_of_this_term(const struct group *group) {
    return disk_log_term_at(group->disk, disk_log_last(group->disk)) == group->leadership->term;
}

static void submit_barrier(struct group *group) {
    struct disk_entry barrier = divergence_new_barrier(group);
    engine_submit(group, barrier, LOG_SYNC);
    slice_release(&barrier.entry.body);
}

void leader_begin(struct group *group) {
    assert(group->leadership == NULL && members_has(&group->membership.voters, group->self));
    group_set_leader(group, group->self);
    group->leadership = memory_zalloc(sizeof *group->leadership);
    group->leadership->term = engine_term(group);
    match_replications_to_membership(group);
    /* All that a sole voter holds is committed, so it leads without writing an entry. */
    if (group->membership.voters.count > 1 && !has_entry_of_this_term(group))
        submit_barrier(group);
    group->leadership->first_index = group->leadership->last_eager = disk_log_last(group->disk);
}

void leader_free(struct group *group) {
    if (group->leadership == NULL)
        return;
    for (size_t i = 0; i < group->leadership->replication_count; i++)
        replication_free(group, &group->leadership->replications[i]);
    free(group->leadership->replications);
    free(group->leadership);
    group->leadership = NULL;
    disk_log_pin(group->disk, DISK_LOG_UNPINNED);
}

void leader_end(struct group *group) {
    const struct leadership *leadership = group->leadership;
    uint32_t successor = leadership->successor;
    for (size_t i = 0; i < leadership->replication_count; i++)
        groups_send(group, leadership->replications[i].node,
                    (struct group_message){
                        .type = GROUP_RESIGN, .term = leadership->term, .successor = successor});
    leader_free(group);
    group_drop_snapshots(group);
    group_set_leader(group, 0);
    election_reset(group, successor != 0 ? AFTER_HANDOVER_MS : 0);
}

void leader_appended(struct group *group, size_t bytes, enum log_durability durability) {
    struct leadership *leadership = group->leadership;
    if (durability == LOG_SYNC)
        leadership->last_eager = disk_log_last(group->disk);
    for (size_t i = 0; i < leadership->replication_count; i++) {
        leadership->replications[i].owed_bytes += bytes;
        leadership->replications[i].unacked_bytes += bytes;
    }
    group_wake(group);
}

void leader_restart_replication(struct group *group, uint32_t node) {
    struct replication *replication = leader_replication(group, node);
    if (replication != NULL)
        replication_restart(group, replication);
}

void leader_acked(struct group *group, uint32_t from, const struct group_message *msg) {
    if (group->leadership != NULL && msg->type == GROUP_ACK)
        engine_receive(group, from, msg); /* which may end the leadership */
    struct replication *replication = leader_replication(group, from);
    if (replication == NULL || msg->term != engine_term(group))
        return;
    if (msg->type == GROUP_ACK)
        replication_acked(group, replication, msg);
    else
        replication_copy_acked(group, replication, msg->index);
}

static bool is_in_step(const struct replication *replication) {
    return replication->state == REPLICATION_STREAMING &&
           (replication->flags & GROUP_REPAIRING) == 0;
}

/* True if the follower has the current membership, and every committed entry has been sent to
 * it. */
static bool is_caught_up(const struct group *group, const struct replication *replication) {
    return is_in_step(replication) && replication->match >= group->membership.index &&
           replication->next > group->log.committed;
}

static bool can_succeed(const struct group *group, const struct replication *replication) {
    return is_in_step(replication) && (replication->flags & GROUP_DRAINING) == 0 &&
           members_has(&group->membership.voters, replication->node) &&
           members_keeps(&group->wanted, replication->node);
}

uint32_t leader_pick_successor(const struct group *group) {
    uint32_t best = 0;
    for (size_t i = 0; group->leadership != NULL && i < group->leadership->replication_count; i++) {
        const struct replication *replication = &group->leadership->replications[i];
        if (can_succeed(group, replication) && is_caught_up(group, replication) &&
            (best == 0 || election_rank(group, replication->node) < election_rank(group, best)))
            best = replication->node;
    }
    return best;
}

bool group_transfer(struct group *group, uint32_t node) {
    const struct replication *replication =
        leader_replication(group, node != 0 ? node : leader_pick_successor(group));
    if (replication == NULL || !can_succeed(group, replication) ||
        group->leadership->successor != 0)
        return false;
    group->leadership->successor = replication->node;
    group->leadership->handover_ends_ms = group->log.loop->now_ms + HANDOVER_MS;
    timer_start(group->log.loop, &group->timer, HANDOVER_MS);
    group_publish(group);
    group_wake(group);
    return true;
}

static bool must_step_down(const struct group *group) {
    const struct leadership *leadership = group->leadership;
    if (!group_has_quorum(group, 0) ||
        (group->health != HEALTH_SOUND && leadership->successor == 0))
        return true;
    const struct replication *replication = leader_replication(group, leadership->successor);
    uint64_t last = disk_log_last(group->disk);
    /* The machine may have deliveries that wait for its last entries to commit. */
    return replication != NULL &&
           ((replication->match == last && group->log.committed == last) ||
            !is_in_step(replication) || group->log.loop->now_ms >= leadership->handover_ends_ms);
}

static struct follower_status follower_status_of(const struct group *group) {
    struct follower_status followers = {.leader = group->self};
    members_add(&followers.up, group->self);
    members_add(&followers.caught_up, group->self);
    for (size_t i = 0; i < group->leadership->replication_count; i++) {
        const struct replication *replication = &group->leadership->replications[i];
        if (replication->state != REPLICATION_DOWN)
            members_add(&followers.up, replication->node);
        if (is_caught_up(group, replication))
            members_add(&followers.caught_up, replication->node);
    }
    return followers;
}

/* The replicas that are leaving may hold the only intact copy of an entry. */
static bool may_drop_voter(struct group *group) {
    struct leadership *leadership = group->leadership;
    bool is_last = members_kept(&group->wanted) == 1;
    if (is_last && !leadership->has_checked_files)
        disk_log_check_everything(group->disk);
    leadership->has_checked_files = true;
    return !is_last || disk_log_is_checked(group->disk);
}

/* One server at a time, and only after an entry of this term is committed: otherwise two changes by
 * two leaders can each find a majority. */
static void change_membership(struct group *group) {
    assert(!engine_has_uncommitted_membership(group));
    struct follower_status followers = follower_status_of(group);
    struct membership next = group->membership;
    if (!membership_advance(&next, &group->wanted, &followers) ||
        (next.voters.count < group->membership.voters.count && !may_drop_voter(group)))
        return;
    if (!has_entry_of_this_term(group))
        submit_barrier(group);
    if (disk_log_term_at(group->disk, group->commit) != group->leadership->term)
        return;
    struct buffer encoded = {0};
    membership_encode(&next, &encoded);
    struct disk_entry entry = {.type = ENTRY_MEMBERSHIP, .entry.body = buffer_take(&encoded)};
    engine_submit(group, entry, LOG_SYNC);
    slice_release(&entry.entry.body);
    match_replications_to_membership(group);
}

static void report_released(struct group *group) {
    struct groups *groups = group->groups;
    uint64_t now_ms = groups->loop->now_ms;
    if (group->membership.voters.version != group->wanted.version || groups->released == NULL ||
        now_ms < group->leadership->release_due_ms)
        return;
    for (unsigned i = 0; i < group->wanted.count; i++) {
        uint32_t node = group->wanted.nodes[i];
        if (!members_keeps(&group->wanted, node) && !membership_has(&group->membership, node)) {
            group->leadership->release_due_ms = now_ms + RETRY_MS;
            groups->released(groups->released_ctx, group->id, node);
            return;
        }
    }
}

static void reconcile_members(struct group *group) {
    if (group->leadership->successor != 0 ||
        group->log.committed < group->leadership->first_index ||
        engine_has_uncommitted_membership(group))
        return;
    bool is_unwanted = group->wanted.version >= group->membership.voters.version &&
                       !members_keeps(&group->wanted, group->self);
    if ((group->groups->is_draining || is_unwanted) && group_transfer(group, 0))
        return;
    if (group->wanted.leaving != 0)
        report_released(group);
    if (!membership_matches(&group->membership, &group->wanted) && !write_off_is_pending(group))
        change_membership(group);
}

/* A leader confirms only what its own disk holds too, so it hands over if that disk stalls. The
 * followers that commit without it can also elect without it. */
static void hand_over_if_disk_stalls(struct group *group) {
    struct leadership *leadership = group->leadership;
    uint64_t stored = disk_log_stored(group->disk);
    uint64_t now_ms = group->log.loop->now_ms;
    if (stored >= group->commit) {
        leadership->lag_ends_ms = 0;
    } else if (leadership->lag_ends_ms == 0 || stored != leadership->lag_index) {
        leadership->lag_index = stored;
        leadership->lag_ends_ms = now_ms + DISK_STALL_MS;
    } else if (now_ms >= leadership->lag_ends_ms && group_transfer(group, 0)) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's disk has stalled; handing over the lead of log %llu",
                     (unsigned long long)group->id);
    }
}

void leader_run(struct group *group) {
    /* A damaged leader hands over instead of stepping down: its log may be ahead of the others',
     * and it would refuse them its vote. */
    if (group->health == HEALTH_MENDING)
        group_transfer(group, 0);
    if (must_step_down(group)) {
        engine_step_down(group);
        return;
    }
    reconcile_members(group);
    hand_over_if_disk_stalls(group);
    struct leadership *leadership = group->leadership;
    uint64_t pin = DISK_LOG_UNPINNED;
    bool awaits_something =
        group->wanted.leaving != 0 || leadership->successor != 0 || leadership->lag_ends_ms != 0;
    for (size_t i = 0; i < leadership->replication_count; i++) {
        if (group_is_durable(group))
            replication_run(group, &leadership->replications[i]);
        pin = min_u64(pin, replication_pin(group, &leadership->replications[i]));
        awaits_something |= leadership->replications[i].state == REPLICATION_PROBING;
    }
    disk_log_pin(group->disk, pin);
    if (!awaits_something)
        timer_stop(group->log.loop, &group->timer);
    else if (!timer_is_running(&group->timer))
        timer_start(group->log.loop, &group->timer, RETRY_MS);
}

/* A probe goes unanswered if the node has not opened its replica yet. */
void leader_timeout(struct group *group) {
    for (size_t i = 0; i < group->leadership->replication_count; i++) {
        if (group->leadership->replications[i].state == REPLICATION_PROBING)
            group->leadership->replications[i].state = REPLICATION_TO_PROBE;
    }
    group_wake(group);
}
