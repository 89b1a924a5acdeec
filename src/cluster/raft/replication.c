#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum { WINDOWS_PER_NODE = 8 }; /* for all groups together */

/* A follower that falls further behind than this no longer keeps the leader from deleting. */
enum { PINNED_WINDOWS = 256 };
enum { FLIGHT_OVERHEAD_BYTES = 256 };

struct flight {
    uint64_t index, bytes;
};

static uint64_t *node_bytes(struct group *group, const struct replication *replication) {
    uint64_t *bytes = id_map_get(&group->groups->in_flight, replication->node);
    if (bytes == NULL) {
        bytes = memory_zalloc(sizeof *bytes);
        id_map_put(&group->groups->in_flight, replication->node, bytes);
    }
    return bytes;
}

uint64_t groups_bytes_in_flight(const struct groups *groups, uint32_t node) {
    const uint64_t *bytes = id_map_get(&groups->in_flight, node);
    return bytes == NULL ? 0 : *bytes;
}

/* A follower with nothing in flight may always send one entry, so no group starves and each is
 * woken by its own acks. */
bool replication_has_room(struct group *group, const struct replication *replication) {
    uint64_t window = group->groups->window_bytes;
    return replication->flights.count == 0 ||
           (replication->flight_bytes < window &&
            *node_bytes(group, replication) < WINDOWS_PER_NODE * window);
}

void replication_send_entry(struct group *group, struct replication *replication,
                            struct group_message msg, struct disk_entry *entry) {
    struct flight *flight = ring_push(&replication->flights, sizeof *flight);
    *flight =
        (struct flight){entry->entry.index, entry->entry.body.bytes.len + FLIGHT_OVERHEAD_BYTES};
    replication->flight_bytes += flight->bytes;
    *node_bytes(group, replication) += flight->bytes;
    replication->next = entry->entry.index + 1;
    group_message_set_entry(&msg, entry);
    groups_send(group, replication->node, msg);
    slice_release(&entry->entry.body);
}

void replication_release(struct group *group, struct replication *replication, uint64_t index) {
    while (replication->flights.count > 0) {
        const struct flight *flight = ring_at(&replication->flights, 0, sizeof *flight);
        if (flight->index > index)
            return;
        assert(replication->flight_bytes >= flight->bytes);
        replication->flight_bytes -= flight->bytes;
        *node_bytes(group, replication) -= flight->bytes;
        ring_drop_front(&replication->flights, 1);
    }
    ring_trim(&replication->flights, sizeof(struct flight));
}

void replication_enter(struct group *group, struct replication *replication,
                       enum replication_state state, uint64_t next) {
    replication_release(group, replication, UINT64_MAX);
    replication->state = state;
    replication->next = next;
}

void replication_free(struct group *group, struct replication *replication) {
    replication_release(group, replication, UINT64_MAX);
    ring_free(&replication->flights);
}

void replication_restart(struct group *group, struct replication *replication) {
    bool is_up = peers_is_up(group->groups->peers, replication->node);
    replication_enter(group, replication, is_up ? REPLICATION_TO_PROBE : REPLICATION_DOWN,
                      disk_log_last(group->disk) + 1);
    replication->match = replication->owed_bytes = 0;
    replication->has_copy = false;
}

/* False if the entries from `next` on are no longer all there. */
static bool can_follow_log(const struct group *group, const struct replication *replication) {
    return replication->next >= disk_log_first(group->disk);
}

static struct group_message append_message(struct group *group, struct replication *replication) {
    assert(group->leadership->term == engine_term(group) && replication->next > 0);
    replication->told_commit = group->commit;
    return (struct group_message){
        .type = GROUP_APPEND,
        .flags = replication->next > group->leadership->last_eager ? GROUP_LAZY : 0,
        .term = group->leadership->term,
        .index = replication->next - 1,
        .index_term = disk_log_term_at(group->disk, replication->next - 1),
        .commit = group->commit,
        .last = disk_log_last(group->disk)};
}

static void probe(struct group *group, struct replication *replication) {
    replication->next = max_u64(replication->next, disk_log_first(group->disk));
    struct group_message msg = append_message(group, replication);
    msg.flags |= GROUP_PROBE;
    msg.rejected = divergence_nonce(group, msg.index_term);
    groups_send(group, replication->node, msg);
    replication->state = REPLICATION_PROBING;
}

/* A change of membership leaves only once we have it on disk. If a voter that it removes had it and
 * we lost it, neither could win the other's vote. */
static uint64_t last_to_send(const struct group *group) {
    uint64_t change = group->membership.index;
    return change > disk_log_stored(group->disk) ? change - 1 : disk_log_last(group->disk);
}

static void stream(struct group *group, struct replication *replication) {
    while (replication->next <= last_to_send(group) && replication_has_room(group, replication)) {
        struct disk_entry entry;
        enum log_read_result result = disk_log_read(group->disk, replication->next, &entry);
        if (result != LOG_FOUND) /* damage is for repair.c, which wakes us */
            break;
        assert(entry.entry.index == replication->next);
        replication->owed_bytes =
            subtract_saturating(replication->owed_bytes, entry.entry.body.bytes.len);
        replication_send_entry(group, replication, append_message(group, replication), &entry);
    }
    /* Followers would otherwise hear of a commit only with the next entry. */
    if (replication->told_commit < min_u64(group->commit, replication->next - 1))
        groups_send(group, replication->node, append_message(group, replication));
}

static uint64_t pinned_bytes_max(const struct group *group) {
    return PINNED_WINDOWS * group->groups->window_bytes;
}

/* A copy pins the log however long it takes, so a follower whose disk is stalled or full would fill
 * the leader's too. */
static bool is_copy_stalled(const struct group *group, const struct replication *replication) {
    return replication->state == REPLICATION_COPYING && replication->flights.count > 0 &&
           replication->unacked_bytes > pinned_bytes_max(group);
}

void replication_run(struct group *group, struct replication *replication) {
    if (replication->state == REPLICATION_STREAMING && !can_follow_log(group, replication))
        replication->state = REPLICATION_TO_COPY;
    if (replication->state == REPLICATION_STREAMING)
        stream(group, replication);
    if (replication->state == REPLICATION_TO_COPY || replication->state == REPLICATION_COPYING)
        copy_send(group, replication);
    if (is_copy_stalled(group, replication))
        replication_enter(group, replication, REPLICATION_STALLED, replication->next);
    if (replication->state == REPLICATION_TO_PROBE)
        probe(group, replication);
}

static void take_rejection(struct group *group, struct replication *replication,
                           const struct group_message *ack) {
    if (replication->state == REPLICATION_PROBING && ack->rejected != replication->next - 1)
        return; /* a stale answer to a message sent before the probe */
    replication->match = min_u64(replication->match, ack->index);
    replication_enter(group, replication, REPLICATION_TO_PROBE,
                      min_u64(replication->next, min_u64(ack->rejected, ack->index + 1)));
    if (!can_follow_log(group, replication))
        replication->state = REPLICATION_TO_COPY;
}

void replication_acked(struct group *group, struct replication *replication,
                       const struct group_message *ack) {
    if (replication->state != REPLICATION_PROBING && replication->state != REPLICATION_STREAMING)
        return;
    replication->flags = ack->flags;
    replication->settled = group_message_has(ack, GROUP_NEEDS_COPY) ? 0 : ack->commit;
    if (group_message_has(ack, GROUP_NEEDS_COPY)) {
        if (!replication->has_copy)
            replication->state = REPLICATION_TO_COPY;
    } else if (ack->rejected != 0) {
        take_rejection(group, replication, ack);
    } else {
        replication->state = REPLICATION_STREAMING;
        replication->match =
            max_u64(replication->match, min_u64(ack->index, disk_log_last(group->disk)));
        replication->next = max_u64(replication->next, replication->match + 1);
        replication_release(group, replication, replication->match);
    }
}

void replication_copy_acked(struct group *group, struct replication *replication, uint64_t index) {
    replication->unacked_bytes = 0;
    if (replication->state == REPLICATION_COPYING)
        replication_release(group, replication, index);
    else if (replication->state == REPLICATION_STALLED)
        replication_restart(group, replication);
}

uint64_t replication_pin(const struct group *group, const struct replication *replication) {
    bool is_near = replication->state != REPLICATION_DOWN &&
                   replication->owed_bytes <= pinned_bytes_max(group);
    return is_near || replication->state == REPLICATION_COPYING ? replication->next
                                                                : DISK_LOG_UNPINNED;
}
