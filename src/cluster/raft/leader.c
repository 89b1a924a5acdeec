#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum {
    HANDOVER_MS = 1000,
    RETRY_MS = 1000,
    AFTER_HANDOVER_MS = 500, /* before the old leader stands again */
    DISK_STALL_MS = 5000,
};

struct feed *leader_feed(const struct group *group, uint32_t node) {
    for (size_t i = 0; group->reign != NULL && i < group->reign->feed_count; i++) {
        if (group->reign->feeds[i].node == node)
            return &group->reign->feeds[i];
    }
    return NULL;
}

static void match_feeds_to_membership(struct group *group) {
    struct reign *reign = group->reign;
    for (size_t i = reign->feed_count; i-- > 0;) {
        if (membership_has(&group->membership, reign->feeds[i].node))
            continue;
        feed_free(group, &reign->feeds[i]);
        reign->feeds[i] = reign->feeds[--reign->feed_count];
    }
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = membership_list(&group->membership, nodes); i < count; i++) {
        if (nodes[i] == group->self || leader_feed(group, nodes[i]) != NULL)
            continue;
        reign->feeds = memory_realloc(reign->feeds, ++reign->feed_count * sizeof *reign->feeds);
        struct feed *feed = &reign->feeds[reign->feed_count - 1];
        *feed = (struct feed){.node = nodes[i]};
        feed_restart(group, feed);
    }
}

static bool has_entry_of_this_term(const struct group *group) {
    return disk_log_term_at(group->disk, disk_log_last(group->disk)) == group->reign->term;
}

static void submit_barrier(struct group *group) {
    struct disk_entry barrier = divergence_new_barrier(group);
    engine_submit(group, barrier, LOG_SYNC);
    slice_release(&barrier.entry.body);
}

void leader_begin(struct group *group) {
    group_set_leader(group, group->self);
    group->reign = memory_zalloc(sizeof *group->reign);
    group->reign->term = group->raft.current_term;
    match_feeds_to_membership(group);
    /* All that a sole voter holds is committed, so it leads without writing an entry. */
    if (group->membership.voters.count > 1 && !has_entry_of_this_term(group))
        submit_barrier(group);
    group->reign->first_index = group->reign->last_eager = disk_log_last(group->disk);
}

void leader_free(struct group *group) {
    if (group->reign == NULL)
        return;
    for (size_t i = 0; i < group->reign->feed_count; i++)
        feed_free(group, &group->reign->feeds[i]);
    free(group->reign->feeds);
    free(group->reign);
    group->reign = NULL;
    disk_log_pin(group->disk, DISK_LOG_UNPINNED);
}

void leader_end(struct group *group) {
    const struct reign *reign = group->reign;
    uint32_t successor = reign->successor;
    for (size_t i = 0; i < reign->feed_count; i++)
        groups_send(
            group, reign->feeds[i].node,
            (struct note){.type = NOTE_RESIGN, .term = reign->term, .successor = successor});
    leader_free(group);
    group_drop_snapshots(group);
    group_set_leader(group, 0);
    election_reset(group, successor != 0 ? AFTER_HANDOVER_MS : 0);
}

void leader_appended(struct group *group, size_t bytes, enum log_durability durability) {
    struct reign *reign = group->reign;
    if (durability == LOG_SYNC)
        reign->last_eager = disk_log_last(group->disk);
    for (size_t i = 0; i < reign->feed_count; i++) {
        reign->feeds[i].owed_bytes += bytes;
        reign->feeds[i].unheeded_bytes += bytes;
    }
    group_wake(group);
}

void leader_restart_feed(struct group *group, uint32_t node) {
    struct feed *feed = leader_feed(group, node);
    if (feed != NULL)
        feed_restart(group, feed);
}

void leader_acked(struct group *group, uint32_t from, const struct note *note) {
    if (group->reign != NULL && note->type == NOTE_ACK)
        engine_receive(group, from, note); /* which may end the reign */
    struct feed *feed = leader_feed(group, from);
    if (feed == NULL || note->term != group->raft.current_term)
        return;
    if (note->type == NOTE_ACK)
        feed_acked(group, feed, note);
    else
        feed_copy_acked(group, feed, note->index);
}

static bool is_in_step(const struct feed *feed) {
    return feed->state == FEED_STREAMING && (feed->flags & NOTE_REPAIRING) == 0;
}

/* It has the present membership, and lacks no more than what is on its way. */
static bool is_caught_up(const struct group *group, const struct feed *feed) {
    return is_in_step(feed) && feed->match >= group->membership.index &&
           feed->next > group->log.committed;
}

static bool can_succeed(const struct group *group, const struct feed *feed) {
    return is_in_step(feed) && (feed->flags & NOTE_DRAINING) == 0 &&
           members_has(&group->membership.voters, feed->node) &&
           members_keeps(&group->wanted, feed->node);
}

uint32_t leader_pick_successor(const struct group *group) {
    uint32_t best = 0;
    for (size_t i = 0; group->reign != NULL && i < group->reign->feed_count; i++) {
        const struct feed *feed = &group->reign->feeds[i];
        if (can_succeed(group, feed) && is_caught_up(group, feed) &&
            (best == 0 || election_rank(group, feed->node) < election_rank(group, best)))
            best = feed->node;
    }
    return best;
}

bool group_transfer(struct group *group, uint32_t node) {
    const struct feed *feed = leader_feed(group, node != 0 ? node : leader_pick_successor(group));
    if (feed == NULL || !can_succeed(group, feed) || group->reign->successor != 0)
        return false;
    group->reign->successor = feed->node;
    group->reign->handover_ends_ms = group->log.loop->now_ms + HANDOVER_MS;
    timer_start(group->log.loop, &group->timer, HANDOVER_MS);
    group_publish(group);
    group_wake(group);
    return true;
}

static bool must_step_down(const struct group *group) {
    const struct reign *reign = group->reign;
    if (!group_has_quorum(group, 0) || (group->health != HEALTH_SOUND && reign->successor == 0))
        return true;
    const struct feed *feed = leader_feed(group, reign->successor);
    uint64_t last = disk_log_last(group->disk);
    /* The machine may have deliveries that wait for its last entries to commit. */
    return feed != NULL &&
           ((feed->match == last && group->log.committed == last) || !is_in_step(feed) ||
            group->log.loop->now_ms >= reign->handover_ends_ms);
}

static struct outlook survey(const struct group *group) {
    struct outlook outlook = {.leader = group->self};
    members_add(&outlook.up, group->self);
    members_add(&outlook.caught_up, group->self);
    for (size_t i = 0; i < group->reign->feed_count; i++) {
        const struct feed *feed = &group->reign->feeds[i];
        if (feed->state != FEED_DOWN)
            members_add(&outlook.up, feed->node);
        if (is_caught_up(group, feed))
            members_add(&outlook.caught_up, feed->node);
    }
    return outlook;
}

/* The replicas that are leaving may hold the only intact copy of an entry. */
static bool may_drop_voter(struct group *group) {
    struct reign *reign = group->reign;
    bool is_last = members_kept(&group->wanted) == 1;
    if (is_last && !reign->has_checked_files)
        disk_log_check_everything(group->disk);
    reign->has_checked_files = true;
    return !is_last || disk_log_is_checked(group->disk);
}

/* One server at a time, and only after an entry of this term is committed: otherwise two changes by
 * two leaders can each find a majority. */
static void change_membership(struct group *group) {
    struct outlook outlook = survey(group);
    struct membership next = group->membership;
    if (!membership_advance(&next, &group->wanted, &outlook) ||
        (next.voters.count < group->membership.voters.count && !may_drop_voter(group)))
        return;
    if (!has_entry_of_this_term(group))
        submit_barrier(group);
    if (disk_log_term_at(group->disk, group->commit) != group->reign->term)
        return;
    struct buffer encoded = {0};
    membership_encode(&next, &encoded);
    struct disk_entry entry = {.type = ENTRY_MEMBERSHIP, .entry.body = buffer_take(&encoded)};
    engine_submit(group, entry, LOG_SYNC);
    slice_release(&entry.entry.body);
    match_feeds_to_membership(group);
}

static void report_released(struct group *group) {
    struct groups *groups = group->groups;
    uint64_t now_ms = groups->loop->now_ms;
    if (group->membership.voters.version != group->wanted.version || groups->released == NULL ||
        now_ms < group->reign->release_due_ms)
        return;
    for (unsigned i = 0; i < group->wanted.count; i++) {
        uint32_t node = group->wanted.nodes[i];
        if (!members_keeps(&group->wanted, node) && !membership_has(&group->membership, node)) {
            group->reign->release_due_ms = now_ms + RETRY_MS;
            groups->released(groups->released_ctx, group->id, node);
            return;
        }
    }
}

static void govern(struct group *group) {
    if (group->reign->successor != 0 || group->log.committed < group->reign->first_index ||
        group->raft.configuration_uncommitted_index != 0)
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

/* A leader confirms only what its own disk holds too. If the others commit without it, they can
 * also elect without it. */
static void hand_over_if_disk_stalls(struct group *group) {
    struct reign *reign = group->reign;
    uint64_t stored = disk_log_stored(group->disk);
    uint64_t now_ms = group->log.loop->now_ms;
    if (stored >= group->commit) {
        reign->lag_ends_ms = 0;
    } else if (reign->lag_ends_ms == 0 || stored != reign->lag_index) {
        reign->lag_index = stored;
        reign->lag_ends_ms = now_ms + DISK_STALL_MS;
    } else if (now_ms >= reign->lag_ends_ms && group_transfer(group, 0)) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's disk has stalled; handing over the lead of log %llu",
                     (unsigned long long)group->id);
    }
}

void leader_run(struct group *group) {
    /* If it just left, it could be ahead of the others and refuse them its vote. */
    if (group->health == HEALTH_MENDING)
        group_transfer(group, 0);
    if (must_step_down(group)) {
        engine_step_down(group);
        return;
    }
    govern(group);
    hand_over_if_disk_stalls(group);
    struct reign *reign = group->reign;
    uint64_t pin = DISK_LOG_UNPINNED;
    bool awaits_something =
        group->wanted.leaving != 0 || reign->successor != 0 || reign->lag_ends_ms != 0;
    for (size_t i = 0; i < reign->feed_count; i++) {
        if (group_is_durable(group))
            feed_run(group, &reign->feeds[i]);
        pin = min_u64(pin, feed_pin(group, &reign->feeds[i]));
        awaits_something |= reign->feeds[i].state == FEED_PROBING;
    }
    disk_log_pin(group->disk, pin);
    if (!awaits_something)
        timer_stop(group->log.loop, &group->timer);
    else if (!timer_is_running(&group->timer))
        timer_start(group->log.loop, &group->timer, RETRY_MS);
}

/* A probe goes unanswered if the node has not opened its replica yet. */
void leader_timeout(struct group *group) {
    for (size_t i = 0; i < group->reign->feed_count; i++) {
        if (group->reign->feeds[i].state == FEED_PROBING)
            group->reign->feeds[i].state = FEED_TO_PROBE;
    }
    group_wake(group);
}
