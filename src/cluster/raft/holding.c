/* Tells the catalog which lazy entries a majority holds in memory, before any of them has synced.
 * This is Raft's commit rule without the disk, so such an entry is lost only if a holder crashes
 * before its sync and the next leader is elected without the other holders. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"

uint64_t group_held(const struct group *group) {
    return group->held_index;
}

uint64_t group_term_at(const struct group *group, uint64_t index) {
    return disk_log_term_at(group->disk, min_u64(index, disk_log_last(group->disk)));
}

static bool has_settled_voters(const struct group *group) {
    return group->health == HEALTH_SOUND && group->membership.index <= group->commit;
}

static bool is_majority(const struct group *group, unsigned holders) {
    return 2 * holders > group->membership.voters.count;
}

/* As with a commit, only an entry of the current term can be counted. */
static bool raise_held(struct group *group, uint64_t index) {
    if (index <= group->held_index || index > disk_log_last(group->disk) ||
        disk_log_term_at(group->disk, index) != engine_term(group) || !has_settled_voters(group))
        return false;
    group->held_index = index;
    log_notify(&group->log);
    return true;
}

static void send_held(struct group *group, uint32_t to, uint64_t index) {
    groups_send(
        group, to,
        (struct group_message){.type = GROUP_HELD, .term = engine_term(group), .index = index});
}

void holding_note_entry(struct group *group, uint64_t index) {
    const struct members *voters = &group->membership.voters;
    send_held(group, group->leader, index);
    if (is_majority(group, members_has(voters, group->self) + members_has(voters, group->leader)))
        raise_held(group, index);
}

static void count_holders(struct group *group, struct replication *sender, uint64_t index) {
    const struct members *voters = &group->membership.voters;
    sender->held = max_u64(sender->held, index);
    unsigned holders = 0;
    for (unsigned i = 0; i < voters->count; i++) {
        const struct replication *follower = leader_replication(group, voters->nodes[i]);
        holders += voters->nodes[i] == group->self || (follower != NULL && follower->held >= index);
    }
    /* Where two are a majority, each follower has known since the entry reached it. */
    if (!is_majority(group, holders) || !raise_held(group, index) || is_majority(group, 2))
        return;
    for (size_t i = 0; i < group->leadership->replication_count; i++)
        send_held(group, group->leadership->replications[i].node, index);
}

void holding_receive(struct group *group, uint32_t from, const struct group_message *msg) {
    struct replication *sender = leader_replication(group, from);
    if (msg->term != engine_term(group))
        return;
    if (sender != NULL)
        count_holders(group, sender, msg->index);
    else if (from == group->leader)
        raise_held(group, msg->index);
}
