#include "cluster/raft/group_private.h"

#include "base/numbers.h"

/* The other founders give the preferred leader this long to open its replica and stand. */
enum { FOUNDER_TIMEOUT_MS = 500 };

struct held_message {
    uint32_t to;
    struct group_message msg;
};

static struct group *group_of(struct log *log) {
    return container_of(log, struct group, log);
}

void group_wake(struct group *group) {
    task_schedule(group->log.loop, &group->task);
}

struct origin_metadata group_origin(const struct disk_log *disk) {
    struct cursor in = cursor_over(disk_log_metadata(disk));
    struct origin_metadata origin = {.owner = read_u32(&in)};
    origin.first_version = read_u32(&in);
    return origin;
}

static void record_origin(struct group *group) {
    struct origin_metadata origin = group_origin(group->disk);
    if (origin.owner == 0) {
        uint8_t msg[ORIGIN_METADATA_BYTES];
        origin.first_version = group->wanted.version;
        store_u32(store_u32(msg, group->self), origin.first_version);
        disk_log_set_metadata(group->disk, (struct bytes){msg, sizeof msg});
    }
    group->first_version = origin.first_version;
}

/* A node may have been a voter before, with a replica that has since been deleted. As it catches up
 * it passes through those old memberships, and must not act on them. */
bool group_is_trusted(const struct group *group) {
    return !disk_log_has_forgotten(group->disk) &&
           group->membership.voters.version >= group->first_version;
}

bool group_is_sole_voter(const struct group *group) {
    return membership_is_sole(&group->membership, group->self) &&
           (group->leadership != NULL || group_is_trusted(group));
}

bool group_may_lead(const struct group *group) {
    return group_is_trusted(group) && group->health == HEALTH_SOUND && !group->awaits_check;
}

unsigned group_flags(const struct group *group) {
    return (group_may_lead(group) ? 0 : GROUP_REPAIRING) |
           (group->health == HEALTH_NEEDS_COPY ? GROUP_NEEDS_COPY : 0) |
           (group->groups->is_draining ? GROUP_DRAINING : 0);
}

/* No vote or ack may be sent until the term, the vote and any installed copy are on disk. */
bool group_is_durable(const struct group *group) {
    return disk_log_vote_is_stored(group->disk) &&
           disk_log_stored(group->disk) >= disk_log_label(group->disk).index;
}

void group_send_when_durable(struct group *group, uint32_t to, struct group_message msg) {
    if (group->held.count == 0 && group_is_durable(group))
        groups_send(group, to, msg);
    else
        *(struct held_message *)ring_push(&group->held, sizeof(struct held_message)) =
            (struct held_message){to, msg};
}

static void send_held(struct group *group) {
    if (group->held.count == 0 || !group_is_durable(group))
        return;
    for (size_t i = 0; i < group->held.count; i++) {
        const struct held_message *held = ring_at(&group->held, i, sizeof *held);
        groups_send(group, held->to, held->msg);
    }
    ring_free(&group->held);
}

void group_set_leader(struct group *group, uint32_t leader) {
    if (leader == group->leader)
        return;
    group->leader = leader;
    group->log.chosen = group->held_index = 0;
    group->repair_index = 0;
    if (leader == 0)
        group->acked = 0;
    copy_discard(group);
    election_reset(group, 0);
}

void group_announce(struct group *group) {
    struct group_message msg = {.type = GROUP_PRESENT};
    if (group->leader != 0)
        groups_send(group, group->leader, msg);
    for (unsigned i = 0; group->leader == 0 && i < group->wanted.count; i++)
        groups_send(group, group->wanted.nodes[i], msg);
}

void group_publish(struct group *group) {
    struct log *log = &group->log;
    const struct leadership *leadership = group->leadership;
    struct log was = *log;
    /* Waiting for our own disk too holds publishers back if that is the slowest. A first entry can
     * always be written again, so a new sole voter need not wait for it. */
    uint64_t stored = max_u64(disk_log_stored(group->disk), 1);
    log->committed = max_u64(log->committed, min_u64(group->commit, stored));
    if (log->committed != was.committed)
        divergence_record_commit(group);
    if (leadership != NULL && group == group->groups->catalog)
        log->chosen = group->commit;
    log->last = disk_log_last(group->disk);
    log->term = engine_term(group);
    log->leader = group->leader;
    log->leading = leadership != NULL && leadership->successor == 0 &&
                   log->committed >= leadership->first_index;
    log->full = store_is_full(group->groups->store);
    log->low = store_is_low(group->groups->store);
    if (log->committed != was.committed || log->term != was.term || log->leader != was.leader ||
        log->leading != was.leading || log->chosen != was.chosen || log->full != was.full ||
        log->low != was.low)
        log_notify(log);
}

static void free_snapshot(struct waiting_snapshot **waiting) {
    if (*waiting != NULL)
        slice_release(&(*waiting)->snapshot.state);
    free(*waiting);
    *waiting = NULL;
}

void group_drop_snapshots(struct group *group) {
    for (size_t i = 0; i < ARRAY_LEN(group->snapshots); i++)
        free_snapshot(&group->snapshots[i]);
}

static void write_snapshot(struct group *group, const struct waiting_snapshot *waiting) {
    uint64_t index = waiting->snapshot.index;
    uint64_t previous = disk_log_label(group->disk).index;
    if (index == 0 || index < previous || group->health == HEALTH_NEEDS_COPY)
        return;
    assert(index <= group->log.committed);
    struct membership membership = engine_membership_at(group->disk, index);
    struct buffer metadata = {0};
    membership_encode(&membership, &metadata);
    struct disk_label label = {index, disk_log_term_at(group->disk, index),
                               buffer_bytes(&metadata)};
    disk_log_save_snapshot(group->disk, label, waiting->snapshot.state.bytes, waiting->keep,
                           waiting->keep_count);
    buffer_free(&metadata);
    if (index > previous)
        engine_note_snapshot(group, &membership);
}

static void write_committed_snapshots(struct group *group) {
    struct waiting_snapshot **waiting = group->snapshots;
    uint64_t limit = min_u64(group->log.committed, disk_log_stored(group->disk));
    while (waiting[0] != NULL && waiting[0]->snapshot.index <= limit) {
        if (waiting[1] == NULL || waiting[1]->snapshot.index > limit)
            write_snapshot(group, waiting[0]);
        free_snapshot(&waiting[0]);
        waiting[0] = waiting[1];
        waiting[1] = NULL;
    }
}

static void write_membership(struct group *group, const struct members *voters, uint64_t term) {
    struct buffer encoded = {0};
    membership_encode(&(struct membership){.voters = *voters}, &encoded);
    struct disk_entry entry = {.term = term, .type = ENTRY_MEMBERSHIP};
    entry.entry.index = disk_log_last(group->disk) + 1;
    entry.entry.body = buffer_take(&encoded);
    disk_log_append(group->disk, &entry, LOG_SYNC);
    slice_release(&entry.entry.body);
    if (term > engine_term(group))
        engine_set_vote(group, term, 0);
    engine_restart(group);
}

/* Every founder writes the same first entry. Any other replica waits for a leader to send it. */
void group_found(struct group *group, const struct members *founders) {
    if (disk_log_last(group->disk) > 0 || group->health != HEALTH_SOUND ||
        !members_has(founders, group->self))
        return;
    write_membership(group, founders, 1);
    if (group->leadership == NULL)
        election_reset(group, founders->nodes[0] == group->self ? 0 : FOUNDER_TIMEOUT_MS);
    group_announce(group);
}

void group_go_alone(struct group *group) {
    struct members self = {.version =
                               max_u64(group->wanted.version, group->membership.voters.version)};
    members_add(&self, group->self);
    repair_end(group);
    write_membership(group, &self, engine_term(group) + 1);
    group_wake(group);
}

static void run(struct task *task) {
    struct group *group = container_of(task, struct group, task);
    if (group == group->groups->catalog)
        groups_update_catalog(group->groups);
    engine_sync(group);
    send_held(group);
    group_publish(group);
    write_committed_snapshots(group);
    fetches_serve(group);
    repair_run(group);
    if (group->leadership != NULL)
        leader_run(group);
    if (group->leadership == NULL) {
        follower_resume(group);
        copy_acknowledge(group);
        election_run(group);
        regroup_run(group);
    }
    group_publish(group);
    if (group->machine_awaits_room && !disk_log_awaits_room(group->disk)) {
        group->machine_awaits_room = false;
        log_notify(&group->log);
    }
    if (group->is_machine_waiting) {
        group->is_machine_waiting = false;
        log_notify(&group->log);
    }
}

static void time_out(struct timer *timer) {
    struct group *group = container_of(timer, struct group, timer);
    if (group->leadership != NULL)
        leader_timeout(group);
    else
        election_timeout(group);
}

static uint64_t append(struct log *log, struct bytes head, struct slice body,
                       enum log_durability durability) {
    struct group *group = group_of(log);
    assert(head.len <= LOG_HEAD_MAX && durability != LOG_VOLATILE);
    if (!log->leading) /* dropped, like any uncommitted entry of a deposed leader */
        return log->last + 1;
    struct disk_entry entry = {.entry = {.head_len = (uint8_t)head.len, .body = body}};
    bytes_put(entry.entry.head, head);
    engine_submit(group, entry, durability);
    log->last = disk_log_last(group->disk);
    return log->last;
}

/* The disk wakes the group, not the machine, so the group has to know that the machine waits. */
static enum log_read_result pass_on(struct group *group, enum log_read_result result) {
    if (result == LOG_DAMAGED && repair_take_flaws(group))
        result = LOG_LOADING; /* until it is mended, or a copy starts a new epoch */
    group->is_machine_waiting |= result == LOG_LOADING;
    return result;
}

static enum log_read_result read_entry(struct log *log, uint64_t index, struct log_entry *entry) {
    struct group *group = group_of(log);
    struct disk_entry found = {0};
    enum log_read_result result;
    uint64_t asked = index;
    if (index >= group->passed.first && index <= group->passed.last)
        index = group->passed.last + 1;
    while ((result = disk_log_read(group->disk, index, &found)) == LOG_FOUND &&
           found.type != ENTRY_COMMAND) {
        slice_release(&found.entry.body);
        index = found.entry.index + 1;
    }
    if (result == LOG_LOADING && index > asked && index - 1 <= log->committed)
        group->passed = (struct log_range){asked, index - 1};
    *entry = found.entry;
    return pass_on(group, result);
}

static void forget(struct log *log, uint64_t index) {
    disk_log_forget(group_of(log)->disk, index);
}

static void save_snapshot(struct log *log, struct log_snapshot snapshot,
                          const struct log_range *keep, size_t keep_count) {
    struct group *group = group_of(log);
    if (snapshot.index > log->committed && !log->leading)
        return;
    struct waiting_snapshot *waiting = memory_alloc(sizeof *waiting + keep_count * sizeof *keep);
    waiting->snapshot = (struct log_snapshot){snapshot.index, slice_retain(snapshot.state)};
    waiting->keep_count = keep_count;
    for (size_t i = 0; i < keep_count; i++)
        waiting->keep[i] = keep[i];
    free_snapshot(&group->snapshots[1]);
    group->snapshots[group->snapshots[0] != NULL] = waiting;
    group_wake(group);
}

static enum log_read_result read_snapshot(struct log *log, struct log_snapshot *snapshot) {
    struct group *group = group_of(log);
    /* The machine goes on from this one, so no later one may delete the entries after it. */
    group_drop_snapshots(group);
    return pass_on(group, disk_log_snapshot(group->disk, snapshot));
}

static bool has_room(struct log *log, uint64_t bytes, enum log_purpose purpose) {
    struct group *group = group_of(log);
    bool fits = disk_log_has_room(group->disk, bytes, purpose);
    group->machine_awaits_room |= !fits;
    return fits;
}

static const struct log_methods methods = {.append = append,
                                           .read = read_entry,
                                           .forget = forget,
                                           .save_snapshot = save_snapshot,
                                           .snapshot = read_snapshot,
                                           .has_room = has_room};

struct group *group_new(struct groups *groups, uint64_t log_id, const struct members *wanted) {
    assert(groups_find(groups, log_id) == NULL);
    struct group *group = memory_zalloc(sizeof *group);
    group->log = (struct log){.methods = &methods, .loop = groups->loop};
    group->groups = groups;
    group->id = log_id;
    group->engine = engine_new();
    group->self = peers_self(groups->peers);
    group->wanted = *wanted;
    group->task = (struct task){.run = run, .phase = PHASE_RAFT};
    group->timer.run = time_out;
    write_off_init(group);
    group->disk = group->log.disk = disk_log_open(groups->store, log_id);
    disk_log_watch(group->disk, &group->task);
    id_map_put(&groups->by_id, log_id, group);
    record_origin(group);

    group->membership = engine_membership_at(group->disk, disk_log_last(group->disk));
    group->awaits_check = !disk_log_is_checked(group->disk);
    if (disk_log_has_forgotten(group->disk) || amnesia_taints_new_replicas(groups))
        repair_distrust(group);
    engine_start(group);
    repair_take_flaws(group);
    group_wake(group);
    return group;
}

struct group *group_open(struct groups *groups, uint64_t log_id, const struct members *members) {
    struct group *group = group_new(groups, log_id, members);
    if (members->version == 0 && disk_log_last(group->disk) == 0)
        group_found(group, members);
    else
        group_announce(group);
    regroup_run(group);
    group_publish(group);
    return group;
}

void group_close(struct group **group) {
    struct group *g = *group;
    if (g == NULL)
        return;
    if (g->groups->catalog == g) {
        progress_close(g->groups);
        g->groups->catalog = NULL;
    }
    disk_log_flush_commit(g->disk);
    list_remove(&g->in_active);
    regroup_stop(g);
    id_map_remove(&g->groups->by_id, g->id);
    write_committed_snapshots(g);
    leader_free(g);
    copy_discard(g);
    mend_discard(g);
    group_drop_snapshots(g);
    engine_stop(g);
    disk_log_watch(g->disk, NULL);
    task_cancel(&g->task);
    timer_stop(g->log.loop, &g->timer);
    timer_stop(g->log.loop, &g->write_off_timer);
    ring_free(&g->held);
    ring_free(&g->fetches);
    free(g);
    *group = NULL;
}

void group_destroy(struct group **group) {
    if (*group == NULL)
        return;
    struct store *store = (*group)->groups->store;
    uint64_t log_id = (*group)->id;
    group_drop_snapshots(*group);
    group_close(group);
    store_destroy_log(store, log_id);
}

struct log *group_log(struct group *group) {
    return &group->log;
}

void group_set_segment_bytes(struct group *group, uint64_t bytes) {
    disk_log_set_segment_bytes(group->disk, bytes);
}

void group_set_members(struct group *group, const struct members *members) {
    if (members->version <= group->wanted.version)
        return;
    group->wanted = *members;
    if (group->leadership != NULL) {
        group->leadership->release_due_ms = 0;
        group->leadership->has_checked_files = false;
    }
    group_wake(group);
}

void group_status(const struct group *group, struct group_status *out) {
    *out =
        (struct group_status){.role = group->leadership != NULL    ? REPLICA_LEADER
                                      : engine_is_candidate(group) ? REPLICA_CANDIDATE
                                                                   : REPLICA_FOLLOWER,
                              .leader = group->leader,
                              .is_repairing = group->health != HEALTH_SOUND,
                              .has_diverged = group_has_diverged(group),
                              .is_settled = group->membership.index <= group->commit &&
                                            membership_matches(&group->membership, &group->wanted),
                              .term = engine_term(group),
                              .last_index = disk_log_last(group->disk),
                              .synced_index = disk_log_stored(group->disk),
                              .commit_index = group->commit,
                              .snapshot_index = disk_log_label(group->disk).index};
    uint32_t nodes[MEMBERSHIP_MAX];
    out->member_count = membership_list(&group->membership, nodes);
    for (size_t i = 0; i < out->member_count; i++) {
        const struct replication *replication = leader_replication(group, nodes[i]);
        uint64_t own = nodes[i] == group->self ? out->synced_index : 0;
        out->members[i] =
            (struct member_status){.node = nodes[i],
                                   .is_voter = members_has(&group->membership.voters, nodes[i]),
                                   .is_up = peers_is_up(group->groups->peers, nodes[i]),
                                   .match_index = replication != NULL ? replication->match : own};
    }
}
