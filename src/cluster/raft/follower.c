#include "cluster/raft/group_private.h"

#include "base/numbers.h"

static struct group_message as_heartbeat(struct group_message msg, uint64_t index, uint64_t term) {
    msg.index = index;
    msg.index_term = term;
    msg.entry_term = 0;
    return msg;
}

/* An entry that does not fit would hold up every commit of this node. It is dropped, as are those
 * that follow it, and with no answer the leader soon stops sending. */
static bool lacks_room(struct group *group, const struct group_message *msg) {
    uint64_t last = disk_log_last(group->disk);
    if (msg->index > last)
        return group->refused_bytes > 0 && !group_message_has(msg, GROUP_PROBE);
    if (msg->entry_term == 0 || msg->index < last)
        return false;
    bool fits = disk_log_has_room(group->disk, msg->body.bytes.len, FOR_REPLICATION);
    group->refused_bytes = fits ? 0 : msg->body.bytes.len + 1;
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
                     (struct group_message){.type = GROUP_ACK,
                                            .term = engine_term(group),
                                            .index = last,
                                            .rejected = last + 1});
}

/* The library counts as committed only what this node has synced. Definitions need not wait for
 * that, and every change to them would wait for the slowest disk of the cluster. */
static void note_chosen(struct group *group, const struct group_message *msg) {
    bool has_entry = msg->entry_term != 0;
    uint64_t last = msg->index + has_entry;
    if (group->health != HEALTH_SOUND || last > disk_log_last(group->disk) ||
        disk_log_term_at(group->disk, last) != (has_entry ? msg->entry_term : msg->index_term))
        return;
    group->log.chosen = max_u64(group->log.chosen, min_u64(msg->commit, last));
    log_notify(&group->log);
    if (has_entry && group_message_has(msg, GROUP_LAZY))
        holding_note_entry(group, last);
}

void follower_append(struct group *group, uint32_t from, struct group_message msg) {
    if (group->leadership != NULL && msg.term == group->leadership->term)
        return; /* a term has one leader */
    if (divergence_intercepts_append(group, from, &msg))
        return;
    struct disk_label snapshot = disk_log_label(group->disk);
    if (group->health == HEALTH_NEEDS_COPY) {
        /* Only the term and the leader matter, until the copy comes. */
        msg = as_heartbeat(msg, 0, 0);
        msg.commit = 0;
    } else if (msg.index < snapshot.index) {
        /* The library cannot match an index inside the snapshot, but every leader has those
         * entries. */
        msg = as_heartbeat(msg, snapshot.index, snapshot.term);
    }
    if (lacks_room(group, &msg))
        return;
    group->owes_ack = group_message_has(&msg, GROUP_PROBE) || from != group->leader;
    engine_receive(group, from, &msg);
    group_set_leader(group, from);
    if (group == group->groups->catalog)
        note_chosen(group, &msg);
    if (group->health == HEALTH_CATCHING_UP && group->repair_index == 0)
        group->repair_index = msg.last;
}

void follower_ack(struct group *group, uint32_t to, struct group_message ack) {
    if (group_has_diverged(group) ||
        (ack.rejected == 0 && ack.index <= group->acked && !group->owes_ack))
        return;
    group->owes_ack = false;
    group->acked = ack.rejected == 0 ? ack.index : 0;
    ack.flags = group_flags(group);
    ack.commit = group->log.committed;
    group_send_when_durable(group, to, ack);
}
