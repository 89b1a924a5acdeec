/* A follower that the log cannot bring up to date gets a copy: the snapshot, and the entries before
 * it that are still there and that the follower lacks. The leader reads them no faster than the
 * follower syncs them, and goes on working meanwhile. The follower keeps what it had until the copy
 * replaces it, in one commit.
 */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"

static bool send_begin(struct group *group, struct replication *replication) {
    struct disk_label label = disk_log_label(group->disk);
    struct log_snapshot snapshot;
    if (disk_log_snapshot(group->disk, &snapshot) != LOG_FOUND)
        return false;
    assert(snapshot.index == label.index);
    uint64_t kept = min_u64(replication->settled, label.index);
    divergence_send_terms(group, replication->node);
    groups_send(group, replication->node,
                (struct group_message){.type = GROUP_COPY_BEGIN,
                                       .term = group->leadership->term,
                                       .index = label.index,
                                       .index_term = label.term,
                                       .commit = kept,
                                       .extra = label.metadata,
                                       .body = snapshot.state});
    slice_release(&snapshot.state);
    replication_enter(group, replication, REPLICATION_COPYING, kept + 1);
    replication->copy_index = label.index;
    replication->to_read = (struct log_range){
        label.index + 1, replication->flags & GROUP_NEEDS_COPY ? disk_log_last(group->disk) : 0};
    /* A follower that finds damage meanwhile needs a full copy. */
    replication->has_copy = kept == 0;
    replication->owed_bytes = replication->unacked_bytes = 0;
    return true;
}

/* Returns true once all entries have been sent. */
static bool send_entries(struct group *group, struct replication *replication) {
    while (replication->next <= replication->copy_index) {
        if (!replication_has_room(group, replication))
            return false;
        struct disk_entry entry;
        enum log_read_result result = disk_log_read(group->disk, replication->next, &entry);
        if (result == LOG_END)
            break;
        if (result != LOG_FOUND)
            return false;
        if (entry.entry.index > replication->copy_index) {
            slice_release(&entry.entry.body);
            break;
        }
        struct group_message msg = {
            .type = GROUP_COPY_ENTRY, .term = group->leadership->term, .index = entry.entry.index};
        replication_send_entry(group, replication, msg, &entry);
    }
    replication->next = replication->copy_index + 1;
    return true;
}

/* A damaged follower gives up its entries after the snapshot too, so ours must be readable. True
 * once they have been read. */
static bool read_replacements(struct group *group, struct replication *replication) {
    while (replication->to_read.first <= replication->to_read.last) {
        struct disk_entry entry = {0};
        enum log_read_result result =
            disk_log_read(group->disk, replication->to_read.first, &entry);
        if (result == LOG_LOADING || result == LOG_DAMAGED)
            return false;
        replication->to_read.first = result == LOG_END ? UINT64_MAX : entry.entry.index + 1;
        slice_release(&entry.entry.body);
    }
    return true;
}

void copy_send(struct group *group, struct replication *replication) {
    if ((replication->state == REPLICATION_TO_COPY && !send_begin(group, replication)) ||
        !send_entries(group, replication) || !read_replacements(group, replication))
        return;
    groups_send(group, replication->node,
                (struct group_message){.type = GROUP_COPY_END, .term = group->leadership->term});
    replication_enter(group, replication, REPLICATION_TO_PROBE, replication->copy_index + 1);
    replication->match = 0;
}

void copy_discard(struct group *group) {
    struct incoming_copy *incoming = group->incoming;
    if (incoming == NULL)
        return;
    if (incoming->staged != NULL)
        disk_log_discard(&incoming->staged);
    bytes_free(&incoming->metadata);
    slice_release(&incoming->state);
    free(incoming);
    group->incoming = NULL;
}

static void take_begin(struct group *group, const struct group_message *msg) {
    copy_discard(group);
    group->incoming = memory_alloc(sizeof *group->incoming);
    *group->incoming = (struct incoming_copy){.staged = disk_log_stage(group->disk),
                                              .index = msg->index,
                                              .term = msg->index_term,
                                              .kept = msg->commit,
                                              .last_index = msg->commit,
                                              .metadata = bytes_copy(msg->extra),
                                              .state = slice_retain(msg->body)};
    disk_log_watch(group->incoming->staged, &group->task);
}

static void take_entry(struct incoming_copy *incoming, const struct group_message *msg) {
    if (msg->index <= incoming->last_index || msg->index > incoming->index ||
        msg->entry_term < incoming->last_term || msg->entry_term > incoming->term)
        return;
    struct disk_entry entry = group_message_entry(msg, msg->index);
    disk_log_append(incoming->staged, &entry, LOG_SYNC);
    incoming->last_index = msg->index;
    incoming->last_term = msg->entry_term;
}

/* A sound log that reaches the snapshot may hold later entries, which it has promised to keep. */
static bool is_needed(const struct group *group, const struct incoming_copy *incoming) {
    if (group->health == HEALTH_NEEDS_COPY)
        return incoming->kept == 0;
    return incoming->kept <= group->commit && incoming->index > group->commit &&
           (incoming->index > disk_log_last(group->disk) ||
            disk_log_term_at(group->disk, incoming->index) != incoming->term);
}

static void install(struct group *group, struct incoming_copy *incoming) {
    uint32_t leader = group->leader;
    group_drop_snapshots(group);
    disk_log_install(group->disk, incoming->kept, &incoming->staged,
                     (struct disk_label){incoming->index, incoming->term, incoming->metadata},
                     incoming->state.bytes);
    if (group->health == HEALTH_NEEDS_COPY) {
        disk_log_set_forgotten(group->disk, true); /* it may have had entries after the copy */
        group->health = HEALTH_CATCHING_UP;
    }
    group->commit = group->log.committed = incoming->index;
    group->log.epoch++;
    log_notify(&group->log);
    engine_restart(group);
    group_set_leader(group, leader);
}

void copy_receive(struct group *group, const struct group_message *msg) {
    if (divergence_intercepts_copy(group, msg)) {
        copy_discard(group);
    } else if (msg->type == GROUP_COPY_BEGIN) {
        take_begin(group, msg);
    } else if (group->incoming != NULL && msg->type == GROUP_COPY_ENTRY) {
        take_entry(group->incoming, msg);
    } else if (group->incoming != NULL && msg->type == GROUP_COPY_END) {
        struct incoming_copy *incoming = group->incoming;
        group->incoming = NULL; /* so that restarting the engine does not discard it */
        if (is_needed(group, incoming))
            install(group, incoming);
        group->incoming = incoming;
        copy_discard(group);
    }
}

/* An ack lets the leader send another window, so it waits until the disk has room for one. */
void copy_acknowledge(struct group *group) {
    struct incoming_copy *incoming = group->incoming;
    if (incoming == NULL || disk_log_stored(incoming->staged) <= incoming->acked ||
        !disk_log_has_room(incoming->staged, group->groups->window_bytes, FOR_REPLICATION))
        return;
    incoming->acked = disk_log_stored(incoming->staged);
    groups_send(group, group->leader,
                (struct group_message){
                    .type = GROUP_COPY_ACK, .term = engine_term(group), .index = incoming->acked});
}
