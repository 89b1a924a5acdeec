/* Raft never asks a replica to drop a committed entry, unless a voter has lost data undetected.
 * Both sides may then hold confirmed messages, so the replica keeps its log, stops following, and
 * leaves the choice to an operator. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"
#include "os/os.h"

#include <inttypes.h>

/* Such a voter may also let a term be used twice, and an index and a term then no longer name one
 * entry. So the barrier that begins a term holds a random number. */
struct disk_entry divergence_new_barrier(const struct group *group) {
    struct buffer nonce = {0};
    write_u64(&nonce, os_random_u64(group->groups->os) >> 2 | 1);
    return (struct disk_entry){
        .entry.body = buffer_take(&nonce), .term = engine_term(group), .type = ENTRY_BARRIER};
}

static uint64_t nonce_in(struct slice barrier) {
    struct cursor in = cursor_over(barrier.bytes);
    return read_u64(&in);
}

static struct disk_mark find_barrier(const struct disk_log *disk, uint64_t term) {
    size_t count;
    for (const struct disk_mark *marks = disk_log_marks(disk, &count); count > 0; count--) {
        if (marks[count - 1].term == term && marks[count - 1].type == ENTRY_BARRIER)
            return marks[count - 1];
    }
    return (struct disk_mark){0};
}

uint64_t divergence_nonce(const struct group *group, uint64_t term) {
    return nonce_in(find_barrier(group->disk, term).body);
}

/* If the leader's term of this number has another nonce than ours, the index at which ours begins;
 * else 0. */
static uint64_t find_rival_term(const struct disk_log *disk, uint64_t term, uint64_t nonce) {
    struct disk_mark ours = nonce != 0 ? find_barrier(disk, term) : (struct disk_mark){0};
    return nonce_in(ours.body) != 0 && nonce_in(ours.body) != nonce ? ours.index : 0;
}

void divergence_record_commit(struct group *group) {
    if (group->log.committed <= disk_log_commit(group->disk) || group->wanted.count < 2 ||
        group->health == HEALTH_NEEDS_COPY)
        return;
    disk_log_set_commit(group->disk, group->log.committed);
    progress_note_commit(group);
}

bool group_has_diverged(const struct group *group) {
    return group->diverged_term != 0 && group->diverged_term == engine_term(group);
}

/* A log that has forgotten can trust only the commit index that it recorded on disk. */
static uint64_t known_commit(const struct group *group) {
    const struct disk_log *disk = group->disk;
    uint64_t index = disk_log_commit(disk);
    if (!disk_log_has_forgotten(disk))
        index = max_u64(index, max_u64(group->commit, disk_log_label(disk).index));
    return min_u64(index, disk_log_last(disk));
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

/* An entry that the leader does not have, and that Raft cannot simply overwrite. */
struct conflict {
    uint64_t index; /* 0 if this message shows none */
    bool is_first;
};

static struct conflict find_conflict(const struct group *group, const struct group_message *msg) {
    const struct disk_log *disk = group->disk;
    uint64_t commit = known_commit(group);
    if (disk_log_has_forgotten(disk))
        return (struct conflict){0};
    uint64_t rival = find_rival_term(disk, msg->index_term, msg->rejected);
    if (rival != 0)
        return (struct conflict){min_u64(rival, msg->index), false};
    if (msg->index <= commit && contradicts(group, msg->index, msg->index_term))
        return (struct conflict){msg->index, false};
    uint64_t next = msg->index + 1;
    if (msg->entry_type == ENTRY_BARRIER &&
        find_rival_term(disk, msg->entry_term, nonce_in(msg->body)) == next)
        return (struct conflict){next, true};
    bool lacks_next = msg->entry_term != 0 ? contradicts(group, next, msg->entry_term)
                                           : msg->index == msg->last && msg->last != 0;
    return (struct conflict){next <= commit && lacks_next ? next : 0, true};
}

/* What it would mean to drop committed entries. */
enum drop_cost { DROP_HARMLESS, DROP_NEEDS_RESTART, DROP_FORBIDDEN, DROP_UNDECIDED };

static enum drop_cost judge_entries_from(struct group *group, uint64_t index) {
    const struct divergence_hooks *hooks = &group->groups->divergence;
    enum drop_cost cost = DROP_HARMLESS;
    if (index <= disk_log_label(group->disk).index)
        return DROP_FORBIDDEN;
    for (struct disk_entry entry; index <= known_commit(group); index++) {
        if (disk_log_find_typed(group->disk, index, &entry))
            continue;
        if (group != group->groups->catalog || hooks->is_dispensable == NULL)
            return DROP_FORBIDDEN;
        enum log_read_result result = disk_log_read(group->disk, index, &entry);
        if (result != LOG_FOUND)
            return result == LOG_LOADING ? DROP_UNDECIDED : DROP_FORBIDDEN;
        bool is_dispensable = hooks->is_dispensable(entry.entry.body.bytes);
        slice_release(&entry.entry.body);
        if (!is_dispensable)
            return DROP_FORBIDDEN;
        if (index <= group->log.committed) /* the catalog cannot take back what it has applied */
            cost = DROP_NEEDS_RESTART;
    }
    return cost;
}

static void give_up_entries(struct group *group) {
    disk_log_set_commit(group->disk, 0);
    group->diverged_term = 0;
    repair_distrust(group);
    group_announce(group); /* a copy sent before now was ignored */
}

static void keep_entries(struct group *group, enum drop_cost cost) {
    const struct divergence_hooks *hooks = &group->groups->divergence;
    group->diverged_term = engine_term(group);
    if (cost == DROP_NEEDS_RESTART) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "the cluster has overruled this node's record of which nodes started; "
                     "restarting, to read the definitions anew");
        hooks->restart(hooks->ctx);
        return;
    }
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

bool divergence_intercepts_append(struct group *group, uint32_t from,
                                  const struct group_message *msg) {
    bool was_known = group->diverged_term == msg->term;
    struct conflict conflict = find_conflict(group, msg);
    if (conflict.index == 0 && !was_known)
        return false;
    /* The library takes the term and the leader, and its ack is not sent. */
    group->diverged_term = msg->term;
    engine_receive(group, from, &(struct group_message){.type = GROUP_APPEND, .term = msg->term});
    group_set_leader(group, from);
    if (was_known)
        return true;
    group->diverged_term = 0;
    enum drop_cost cost = judge_entries_from(group, conflict.index);
    if (cost == DROP_FORBIDDEN || cost == DROP_NEEDS_RESTART)
        keep_entries(group, cost);
    else if (cost == DROP_UNDECIDED)
        group_announce(group); /* so that the leader asks again */
    else if (conflict.is_first)
        give_up_entries(group);
    else
        follower_ack(group, from,
                     (struct group_message){.type = GROUP_ACK,
                                            .term = msg->term,
                                            .index = conflict.index - 1,
                                            .rejected = msg->index});
    return true;
}

/* The entries on which the two logs differ may be gone from ours, so a copy would not show it. */
void divergence_send_terms(struct group *group, uint32_t to) {
    struct group_message msg = {.type = GROUP_TERM_START, .term = group->leadership->term};
    size_t count;
    const struct disk_mark *marks = disk_log_marks(group->disk, &count);
    for (size_t i = 0; i < count; i++) {
        if (marks[i].type != ENTRY_BARRIER)
            continue;
        msg.last = msg.index_term;
        msg.index = marks[i].index;
        msg.index_term = marks[i].term;
        msg.rejected = nonce_in(marks[i].body);
        groups_send(group, to, msg);
    }
}

/* The first index at which the logs may differ. They agree on the start of the leader's previous
 * term, but on no term that began later here. */
static uint64_t first_in_doubt(const struct disk_log *disk, const struct group_message *msg) {
    size_t count;
    const struct disk_mark *marks = disk_log_marks(disk, &count);
    uint64_t first = msg->index;
    for (; count > 0 && marks[count - 1].term > msg->last; count--)
        first = min_u64(first, marks[count - 1].index);
    return first;
}

bool divergence_intercepts_copy(struct group *group, const struct group_message *msg) {
    uint64_t term = msg->type == GROUP_COPY_ENTRY ? msg->entry_term : msg->index_term;
    uint64_t rival = find_rival_term(group->disk, term, msg->rejected);
    if (group_has_diverged(group) || msg->type == GROUP_COPY_END ||
        !(contradicts(group, msg->index, term) || (rival != 0 && rival <= known_commit(group))))
        return group_has_diverged(group);
    enum drop_cost cost = judge_entries_from(group, first_in_doubt(group->disk, msg));
    if (cost == DROP_FORBIDDEN || cost == DROP_NEEDS_RESTART) {
        keep_entries(group, cost);
        return true;
    }
    if (cost == DROP_HARMLESS)
        give_up_entries(group);
    group_set_leader(group, 0); /* so that the rest of this copy is ignored, and another begins */
    group_announce(group);
    return true;
}

void group_overrule(struct group *group, uint32_t winner) {
    if (winner != group->self && (group_has_diverged(group) || group->leader != winner)) {
        give_up_entries(group);
    } else if (winner == group->self && group->leadership == NULL &&
               (group->health == HEALTH_SOUND || group_has_diverged(group))) {
        logger_write(&group->log.loop->logger, LEVEL_WARNING,
                     "this node's replica of log %" PRIu64 " replaces the others", group->id);
        group_go_alone(group);
    }
}
