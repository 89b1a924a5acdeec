/* Raft never asks a replica to drop a committed entry, unless a voter has forgotten what it
 * promised and nobody could tell. Both sides may then hold confirmed messages, so the replica keeps
 * its log, stops following, and leaves the choice to an operator. */
#include "cluster/group_private.h"

#include "base/numbers.h"

#include <inttypes.h>

void divergence_record_commit(struct group *group) {
    uint64_t index = group->log.committed;
    if (index <= disk_log_commit(group->disk).index || group->wanted.count < 2)
        return;
    bool is_of_this_term = disk_log_term_at(group->disk, index) == group->raft.current_term;
    disk_log_set_commit(group->disk,
                        (struct disk_commit){index, is_of_this_term ? group->leader : 0});
    progress_note_commit(group);
}

bool group_has_diverged(const struct group *group) {
    return group->diverged_term != 0 && group->diverged_term == group->raft.current_term;
}

static uint64_t known_commit(const struct group *group) {
    const struct disk_log *disk = group->disk;
    uint64_t index =
        max_u64(max_u64(group->commit, disk_log_commit(disk).index), disk_log_label(disk).index);
    return disk_log_has_forgotten(disk) ? 0 : min_u64(index, disk_log_last(disk));
}

/* Whether a log with this entry must lack one that is committed here. */
static bool contradicts(const struct group *group, uint64_t index, uint64_t term) {
    const struct disk_log *disk = group->disk;
    uint64_t commit = known_commit(group);
    if (index > commit)
        return term < disk_log_term_at(disk, commit);
    return index + 1 >= disk_log_first(disk) ? term != disk_log_term_at(disk, index)
                                             : term > disk_log_term_at(disk, commit);
}

static uint64_t first_of_term(const struct disk_log *disk, uint64_t term) {
    size_t count;
    const struct disk_mark *marks = disk_log_marks(disk, &count);
    while (count > 1 && marks[count - 2].term >= term)
        count--;
    return marks[count - 1].index;
}

/* A committed entry that the leader does not have. */
struct conflict {
    uint64_t index; /* 0 if this note shows none */
    bool is_first;
};

static struct conflict find_conflict(const struct group *group, uint32_t from,
                                     const struct note *note) {
    const struct disk_log *disk = group->disk;
    struct disk_commit recorded = disk_log_commit(disk);
    uint64_t commit = known_commit(group);
    if (commit == 0)
        return (struct conflict){0};
    if (recorded.leader != 0 && recorded.leader != from &&
        note->term == disk_log_term_at(disk, recorded.index)) /* a term with two leaders */
        return (struct conflict){first_of_term(disk, note->term), true};
    if (note->index <= commit && contradicts(group, note->index, note->index_term))
        return (struct conflict){note->index, false};
    bool lacks_next = note->entry_term != 0 ? contradicts(group, note->index + 1, note->entry_term)
                                            : note->index == note->last && note->last != 0;
    return (struct conflict){note->index < commit && lacks_next ? note->index + 1 : 0, true};
}

/* LOG_FOUND if something would be lost with the committed entries from `index` on. A machine cannot
 * take back what it has applied. */
static enum log_read_result find_value(struct group *group, uint64_t index) {
    const struct groups *groups = group->groups;
    if (index <= disk_log_label(group->disk).index)
        return LOG_FOUND;
    for (struct disk_entry entry; index <= known_commit(group); index++) {
        if (disk_log_find_typed(group->disk, index, &entry))
            continue;
        if (group != groups->catalog || groups->is_dispensable == NULL ||
            index <= group->log.committed)
            return LOG_FOUND;
        enum log_read_result result = disk_log_read(group->disk, index, &entry);
        if (result != LOG_FOUND)
            return result == LOG_LOADING ? LOG_LOADING : LOG_FOUND;
        bool is_dispensable = groups->is_dispensable(entry.entry.body.bytes);
        slice_release(&entry.entry.body);
        if (!is_dispensable)
            return LOG_FOUND;
    }
    return LOG_END;
}

static void keep_entries(struct group *group) {
    group->diverged_term = group->raft.current_term;
    logger_write(&group->log.loop->logger, LEVEL_ERROR,
                 "node %s leads log %" PRIu64 " without entries that are committed here, as when "
                 "a data directory was put back to an earlier copy. This node keeps them, and "
                 "does not follow it: %s",
                 peers_name(group->groups->peers, group->leader), group->id,
                 group == group->groups->catalog
                     ? "they are definitions, so keep this node's data directory, and see "
                       "'Restored directories' in the manual's page on clustering"
                     : "see 'coneyctl doctor'");
}

bool divergence_intercepts_append(struct group *group, uint32_t from, const struct note *note) {
    bool was_known = group->diverged_term == note->term;
    struct conflict conflict = find_conflict(group, from, note);
    if (conflict.index == 0 && !was_known)
        return false;
    /* The library takes the term and the leader, and its ack is not sent. */
    group->diverged_term = note->term;
    engine_receive(group, from, &(struct note){.type = NOTE_APPEND, .term = note->term});
    group_set_leader(group, from);
    if (was_known)
        return true;
    group->diverged_term = 0;
    enum log_read_result value = find_value(group, conflict.index);
    if (value == LOG_FOUND)
        keep_entries(group);
    else if (value == LOG_LOADING)
        group_announce(group); /* so that the leader asks again */
    else if (conflict.is_first)
        repair_distrust(group);
    else
        follower_ack(group, from,
                     (struct note){.type = NOTE_ACK,
                                   .term = note->term,
                                   .index = note->index - 1,
                                   .rejected = note->index});
    return true;
}

bool divergence_intercepts_copy(struct group *group, const struct note *note) {
    uint64_t term = note->type == NOTE_COPY_BEGIN ? note->index_term : note->entry_term;
    if (!group_has_diverged(group) && note->type != NOTE_COPY_END &&
        contradicts(group, note->index, term))
        keep_entries(group);
    return group_has_diverged(group);
}

void group_overrule(struct group *group, uint32_t winner) {
    if (winner != group->self && (group_has_diverged(group) || group->leader != winner)) {
        repair_distrust(group);
    } else if (winner == group->self && group->reign == NULL && group->health == HEALTH_SOUND) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's replica of log %" PRIu64 " replaces the others", group->id);
        group_go_alone(group);
    }
}
