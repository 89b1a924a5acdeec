#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum { WINDOWS_PER_NODE = 8 }; /* for all groups together */

/* A follower that falls further behind than this no longer keeps the leader from deleting. */
enum { PINNED_WINDOWS = 256 };
enum { FLIGHT_OVERHEAD_BYTES = 256 };

struct flight {
    uint64_t index, bytes;
};

static uint64_t *node_bytes(struct group *group, const struct feed *feed) {
    uint64_t *bytes = id_map_get(&group->groups->in_flight, feed->node);
    if (bytes == NULL) {
        bytes = memory_zalloc(sizeof *bytes);
        id_map_put(&group->groups->in_flight, feed->node, bytes);
    }
    return bytes;
}

/* A feed with nothing in flight may always send one entry, so no group starves and each is woken by
 * its own acks. */
bool feed_has_room(struct group *group, const struct feed *feed) {
    uint64_t window = group->groups->window_bytes;
    return feed->flights.count == 0 ||
           (feed->flight_bytes < window && *node_bytes(group, feed) < WINDOWS_PER_NODE * window);
}

void feed_send_entry(struct group *group, struct feed *feed, struct note note,
                     struct disk_entry *entry) {
    struct flight *flight = ring_push(&feed->flights, sizeof *flight);
    *flight =
        (struct flight){entry->entry.index, entry->entry.body.bytes.len + FLIGHT_OVERHEAD_BYTES};
    feed->flight_bytes += flight->bytes;
    *node_bytes(group, feed) += flight->bytes;
    feed->next = entry->entry.index + 1;
    note_set_entry(&note, entry);
    groups_send(group, feed->node, note);
    slice_release(&entry->entry.body);
}

void feed_land(struct group *group, struct feed *feed, uint64_t index) {
    while (feed->flights.count > 0) {
        const struct flight *flight = ring_at(&feed->flights, 0, sizeof *flight);
        if (flight->index > index)
            return;
        feed->flight_bytes -= flight->bytes;
        *node_bytes(group, feed) -= flight->bytes;
        ring_drop_front(&feed->flights, 1);
    }
    ring_trim(&feed->flights, sizeof(struct flight));
}

void feed_enter(struct group *group, struct feed *feed, enum feed_state state, uint64_t next) {
    feed_land(group, feed, UINT64_MAX);
    feed->state = state;
    feed->next = next;
}

void feed_free(struct group *group, struct feed *feed) {
    feed_land(group, feed, UINT64_MAX);
    ring_free(&feed->flights);
}

void feed_restart(struct group *group, struct feed *feed) {
    bool is_up = peers_is_up(group->groups->peers, feed->node);
    feed_enter(group, feed, is_up ? FEED_TO_PROBE : FEED_DOWN, disk_log_last(group->disk) + 1);
    feed->match = feed->owed_bytes = 0;
    feed->has_copy = false;
}

/* False if the entries from `next` on are no longer all there. */
static bool can_follow_log(const struct group *group, const struct feed *feed) {
    return feed->next >= disk_log_first(group->disk);
}

static struct note append_note(struct group *group, struct feed *feed) {
    feed->told_commit = group->commit;
    return (struct note){.type = NOTE_APPEND,
                         .flags = feed->next > group->reign->last_eager ? NOTE_LAZY : 0,
                         .term = group->reign->term,
                         .index = feed->next - 1,
                         .index_term = disk_log_term_at(group->disk, feed->next - 1),
                         .commit = group->commit,
                         .last = disk_log_last(group->disk)};
}

static void probe(struct group *group, struct feed *feed) {
    feed->next = max_u64(feed->next, disk_log_first(group->disk));
    struct note note = append_note(group, feed);
    note.flags |= NOTE_PROBE;
    note.rejected = divergence_nonce(group, note.index_term);
    groups_send(group, feed->node, note);
    feed->state = FEED_PROBING;
}

/* A change of membership leaves only once we have it on disk. If a voter that it removes had it and
 * we lost it, neither could win the other's vote. */
static uint64_t last_to_send(const struct group *group) {
    uint64_t change = group->membership.index;
    return change > disk_log_stored(group->disk) ? change - 1 : disk_log_last(group->disk);
}

static void stream(struct group *group, struct feed *feed) {
    while (feed->next <= last_to_send(group) && feed_has_room(group, feed)) {
        struct disk_entry entry;
        enum log_read_result result = disk_log_read(group->disk, feed->next, &entry);
        if (result != LOG_FOUND) /* damage is for repair.c, which wakes us */
            break;
        assert(entry.entry.index == feed->next);
        feed->owed_bytes = subtract_saturating(feed->owed_bytes, entry.entry.body.bytes.len);
        feed_send_entry(group, feed, append_note(group, feed), &entry);
    }
    /* Followers would otherwise hear of a commit only with the next entry. */
    if (feed->told_commit < min_u64(group->commit, feed->next - 1))
        groups_send(group, feed->node, append_note(group, feed));
}

static uint64_t pinned_bytes_max(const struct group *group) {
    return PINNED_WINDOWS * group->groups->window_bytes;
}

/* A copy pins the log however long it takes, so a follower whose disk is stalled or full would fill
 * the leader's too. */
static bool is_copy_stalled(const struct group *group, const struct feed *feed) {
    return feed->state == FEED_COPYING && feed->flights.count > 0 &&
           feed->unheeded_bytes > pinned_bytes_max(group);
}

void feed_run(struct group *group, struct feed *feed) {
    if (feed->state == FEED_STREAMING && !can_follow_log(group, feed))
        feed->state = FEED_TO_COPY;
    if (feed->state == FEED_STREAMING)
        stream(group, feed);
    if (feed->state == FEED_TO_COPY || feed->state == FEED_COPYING)
        copy_send(group, feed);
    if (is_copy_stalled(group, feed))
        feed_enter(group, feed, FEED_STALLED, feed->next);
    if (feed->state == FEED_TO_PROBE)
        probe(group, feed);
}

static void take_rejection(struct group *group, struct feed *feed, const struct note *ack) {
    if (feed->state == FEED_PROBING && ack->rejected != feed->next - 1)
        return; /* of something sent before the probe */
    feed->match = min_u64(feed->match, ack->index);
    feed_enter(group, feed, FEED_TO_PROBE,
               min_u64(feed->next, min_u64(ack->rejected, ack->index + 1)));
    if (!can_follow_log(group, feed))
        feed->state = FEED_TO_COPY;
}

void feed_acked(struct group *group, struct feed *feed, const struct note *ack) {
    if (feed->state != FEED_PROBING && feed->state != FEED_STREAMING)
        return;
    feed->flags = ack->flags;
    feed->settled = note_has(ack, NOTE_NEEDS_COPY) ? 0 : ack->commit;
    if (note_has(ack, NOTE_NEEDS_COPY)) {
        if (!feed->has_copy)
            feed->state = FEED_TO_COPY;
    } else if (ack->rejected != 0) {
        take_rejection(group, feed, ack);
    } else {
        feed->state = FEED_STREAMING;
        feed->match = max_u64(feed->match, min_u64(ack->index, disk_log_last(group->disk)));
        feed->next = max_u64(feed->next, feed->match + 1);
        feed_land(group, feed, feed->match);
    }
}

void feed_copy_acked(struct group *group, struct feed *feed, uint64_t index) {
    feed->unheeded_bytes = 0;
    if (feed->state == FEED_COPYING)
        feed_land(group, feed, index);
    else if (feed->state == FEED_STALLED)
        feed_restart(group, feed);
}

uint64_t feed_pin(const struct group *group, const struct feed *feed) {
    bool is_near = feed->state != FEED_DOWN && feed->owed_bytes <= pinned_bytes_max(group);
    return is_near || feed->state == FEED_COPYING ? feed->next : DISK_LOG_UNPINNED;
}
