#include "store/space.h"

#include "store/commit.h"
#include "store/room.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

enum { LONGEST_REWRITE_MS = 5000 };

void log_defer(struct log *log, bool expects_drops) {
    if (log->disk != NULL)
        log->disk->defers = expects_drops;
}

bool log_is_deferring(const struct log *log) {
    return log->disk != NULL && log->disk->tail.counts[ENTRY_DEFERRED] > 0;
}

void log_drop_body(struct log *log, uint64_t index) {
    if (log_is_deferring(log))
        tail_drop_body(log->disk, index);
}

/* Only a local log can keep its snapshot in the ledger. A replica's needs a file. */
size_t log_spared_by_snapshot(const struct log *log) {
    bool is_free = log->disk != NULL && log == &log->disk->local && log->disk->defers;
    return is_free ? log->disk->tail.counts[ENTRY_DEFERRED] : 0;
}

bool log_find_file(const struct log *log, uint64_t index, struct log_file *file) {
    const struct disk_log *disk = log->disk;
    size_t position = disk != NULL ? segment_position(disk, index) : 0;
    if (disk == NULL || position == disk->segment_count)
        return false;
    const struct segment *segment = disk->segments[position];
    *file = (struct log_file){segment->id.number,
                              {segment->first, segment->appended.last},
                              segment->appended.bytes + sharing_held_bytes(segment)};
    return true;
}

bool log_begin_rewrite(struct log *log) {
    struct store *store = log->disk->store;
    if (store->loop->now_ms < store->rewrite_ends_ms)
        return false;
    store->rewrite_ends_ms = store->loop->now_ms + LONGEST_REWRITE_MS;
    return true;
}

void log_end_rewrite(struct log *log) {
    log->disk->store->rewrite_ends_ms = 0;
}

static bool may_rewrite(const struct segment *segment, struct log_file file) {
    const struct disk_log *log = segment->log;
    uint64_t last = segment->appended.last;
    return last == file.entries.last && segment->readable.bytes == segment->appended.bytes &&
           !disk_log_is_flawed(log) && last < log->pin &&
           (log->role == ROLE_TEMPORARY || last <= log->label.index) &&
           (!log->has_forgotten || log->vote.term == 0);
}

bool log_rewrite_file(struct log *log, struct log_file file, const struct log_entry *entries,
                      size_t count) {
    struct disk_log *disk = log->disk;
    struct segment *old = id_map_get(&disk->store->segments, file.number);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += RECORD_HEADER_MAX + entries[i].body.bytes.len;
    if (old == NULL || !may_rewrite(old, file) || !disk_log_has_room(disk, bytes, FOR_SNAPSHOT))
        return false;

    enum log_durability durability = old->recorded.bytes > 0 ? LOG_LAZY : LOG_VOLATILE;
    disk->first = max_u64(disk->first, file.entries.last + 1);
    commit_share(disk, LOG_LAZY)->records_log |= durability != LOG_VOLATILE;
    segment_remove(old);
    if (count == 0)
        return true;
    struct segment *segment = segment_create(disk, KIND_SEGMENT, entries[0].index);
    for (size_t i = 0; i < count; i++) {
        struct disk_entry entry = {entries[i], disk_log_term_at(disk, entries[i].index), 0};
        commit_add_record(segment, &entry, durability);
    }
    segment->closed = segment->is_rewrite = true;
    return true;
}
