#include "cluster/raft/group_private.h"

#include "base/numbers.h"

static struct note as_heartbeat(struct note note, uint64_t index, uint64_t term) {
    note.index = index;
    note.index_term = term;
    note.entry_term = 0;
    return note;
}

/* An entry that does not fit would hold up every commit of this node. It is dropped, as are those
 * that follow it, and with no answer the leader soon stops sending. */
static bool lacks_room(struct group *group, const struct note *note) {
    uint64_t last = disk_log_last(group->disk);
    if (note->index > last)
        return group->refused_bytes > 0 && !note_has(note, NOTE_PROBE);
    if (note->entry_term == 0 || note->index < last)
        return false;
    bool fits = disk_log_has_room(group->disk, note->body.bytes.len, FOR_REPLICATION);
    group->refused_bytes = fits ? 0 : note->body.bytes.len + 1;
    return !fits;
}

void follower_resume(struct group *group) {
    if (group->refused_bytes == 0 || disk_log_awaits_room(group->disk) ||
        !disk_log_has_room(group->disk, group->refused_bytes - 1, FOR_REPLICATION))
        return;
    group->refused_bytes = 0;
    uint64_t last = disk_log_last(group->disk);
    if (group->leader != 0)
        follower_ack(group, group->leader,
                     (struct note){.type = NOTE_ACK,
                                   .term = group->raft.current_term,
                                   .index = last,
                                   .rejected = last + 1});
}

/* The library counts as committed only what this node has synced. Definitions need not wait for
 * that, and every change to them would wait for the slowest disk of the cluster. */
static void note_chosen(struct group *group, const struct note *note) {
    bool has_entry = note->entry_term != 0;
    uint64_t last = note->index + has_entry;
    if (group->health != HEALTH_SOUND || last > disk_log_last(group->disk) ||
        disk_log_term_at(group->disk, last) != (has_entry ? note->entry_term : note->index_term))
        return;
    group->log.chosen = max_u64(group->log.chosen, min_u64(note->commit, last));
    log_notify(&group->log);
}

void follower_append(struct group *group, uint32_t from, struct note note) {
    if (group->reign != NULL && note.term == group->reign->term)
        return; /* a term has one leader */
    if (divergence_intercepts_append(group, from, &note))
        return;
    struct disk_label snapshot = disk_log_label(group->disk);
    if (group->health == HEALTH_NEEDS_COPY) {
        /* Only the term and the leader matter, until the copy comes. */
        note = as_heartbeat(note, 0, 0);
        note.commit = 0;
    } else if (note.index < snapshot.index) {
        /* The library cannot check what is in the snapshot, but every leader has that. */
        note = as_heartbeat(note, snapshot.index, snapshot.term);
    }
    if (lacks_room(group, &note))
        return;
    group->owes_ack = note_has(&note, NOTE_PROBE) || from != group->leader;
    engine_receive(group, from, &note);
    group_set_leader(group, from);
    if (group == group->groups->catalog)
        note_chosen(group, &note);
    if (group->health == HEALTH_CATCHING_UP && group->repair_index == 0)
        group->repair_index = note.last;
}

void follower_ack(struct group *group, uint32_t to, struct note ack) {
    if (group_has_diverged(group) ||
        (ack.rejected == 0 && ack.index <= group->acked && !group->owes_ack))
        return;
    group->owes_ack = false;
    group->acked = ack.rejected == 0 ? ack.index : 0;
    ack.flags = group_flags(group);
    ack.commit = group->log.committed;
    group_send_when_durable(group, to, ack);
}
