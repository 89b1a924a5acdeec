/* Serves entries to a replica that is repairing a segment. The requester decides whether to trust
 * them. */
#include "cluster/raft/group_private.h"

#include "base/numbers.h"

enum { FETCH_BYTES = 128 * 1024, ENTRY_OVERHEAD_BYTES = 64 }; /* the requester then asks for more */

struct fetch {
    uint32_t node;
    struct log_range asked;
    uint64_t next, bytes;
};

static struct fetch *fetch_at(const struct group *group, size_t position) {
    return ring_at(&group->fetches, position, sizeof(struct fetch));
}

void fetch_receive(struct group *group, uint32_t from, const struct group_message *msg) {
    size_t position = 0;
    while (position < group->fetches.count && fetch_at(group, position)->node != from)
        position++;
    if (position == group->fetches.count)
        ring_push(&group->fetches, sizeof(struct fetch));
    *fetch_at(group, position) = (struct fetch){from, {msg->index, msg->last}, msg->index, 0};
}

static uint64_t known_commit(const struct group *group) {
    return disk_log_has_forgotten(group->disk)
               ? 0
               : max_u64(group->log.committed, disk_log_label(group->disk).index);
}

static void send_fetched(struct group *group, struct fetch *fetch, const struct disk_entry *entry) {
    struct group_message msg = {.type = GROUP_FETCHED,
                                .term = engine_term(group),
                                .index = fetch->next++,
                                .index_term =
                                    disk_log_term_at(group->disk, disk_log_last(group->disk)),
                                .commit = known_commit(group)};
    group_message_set_entry(&msg, entry);
    groups_send(group, fetch->node, msg);
    fetch->bytes += entry->entry.body.bytes.len + ENTRY_OVERHEAD_BYTES;
}

/* False while it waits for a read. */
static bool serve(struct group *group, struct fetch *fetch) {
    uint64_t lacking_last = 0;
    while (lacking_last == 0 && fetch->next <= fetch->asked.last && fetch->bytes < FETCH_BYTES) {
        struct disk_entry entry = {0};
        enum log_read_result result = disk_log_try_read(group->disk, fetch->next, &entry);
        if (result == LOG_LOADING)
            return false;
        if (result == LOG_END)
            lacking_last = fetch->asked.last;
        else if (result == LOG_DAMAGED)
            lacking_last = entry.entry.index;
        else if (entry.entry.index > fetch->next)
            lacking_last = entry.entry.index - 1;
        else
            send_fetched(group, fetch, &entry);
        slice_release(&entry.entry.body);
    }
    groups_send(group, fetch->node,
                (struct group_message){.type = GROUP_FETCH_END,
                                       .index = fetch->asked.first,
                                       .last = fetch->bytes > 0 ? fetch->next - 1 : lacking_last});
    return true;
}

void fetches_serve(struct group *group) {
    size_t waiting = 0;
    for (size_t i = 0; i < group->fetches.count; i++) {
        if (!serve(group, fetch_at(group, i)))
            *fetch_at(group, waiting++) = *fetch_at(group, i);
    }
    group->fetches.count = waiting;
}
