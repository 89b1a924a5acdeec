#include "store/disk_log.h"

#include "store/commit.h"
#include "store/deferral.h"
#include "store/flaw.h"
#include "store/ledger.h"
#include "store/reader.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

struct disk_log *disk_log_new(struct store *store, uint64_t id, enum log_role role) {
    struct disk_log *log = memory_alloc(sizeof *log);
    *log = (struct disk_log){
        .store = store,
        .id = id,
        .role = role,
        .first = 1,
        .segment_bytes = store->options.segment_bytes,
        .pin = DISK_LOG_UNPINNED,
        .pinned_until = UINT64_MAX,
    };
    local_log_init(&log->local, store->loop);
    log->local.disk = log;
    log->local.full = store->stats.full;
    log->local.low = store->stats.low;
    return log;
}

void disk_log_free(struct disk_log *log) {
    if (log == NULL)
        return;
    log->local.watcher = NULL;
    tail_truncate(log, 0);
    segments_free(log);
    disk_log_drop_marks_from(log, 0);
    free(log->marks);
    bytes_free(&log->metadata);
    bytes_free(&log->label.metadata);
    list_remove(&log->in_checks);
    list_remove(&log->in_waiting_for_room);
    list_remove(&log->shares[0].in_commit);
    list_remove(&log->shares[1].in_commit);
    free(log);
}

void disk_log_destroy(struct disk_log *log) {
    log->local.watcher = NULL;
    segments_truncate(log, 0);
    segments_delete_snapshot(log);
    if (log->recorded)
        ledger_write_destruction(&commit_open_batch(log->store, LOG_LAZY)->ledger, log);
    disk_log_free(log);
}

struct disk_log *disk_log_open(struct store *store, uint64_t id) {
    return store_require_log(store, id);
}

void disk_log_watch(struct disk_log *log, struct task *task) {
    log_watch(&log->local, task);
}

void disk_log_set_segment_bytes(struct disk_log *log, uint64_t bytes) {
    uint64_t most = log->store->options.segment_bytes;
    log->segment_bytes = bytes == 0 ? most : min_u64(bytes, most);
}

uint64_t disk_log_first(const struct disk_log *log) {
    return log->first;
}

uint64_t disk_log_last(const struct disk_log *log) {
    return log->local.last;
}

uint64_t disk_log_stored(const struct disk_log *log) {
    return log->stored;
}

uint64_t disk_log_file_bytes(const struct disk_log *log) {
    uint64_t bytes = log->snapshot != NULL ? log->snapshot->appended.bytes : 0;
    for (size_t i = 0; i < log->segment_count; i++)
        bytes += log->segments[i]->appended.bytes + sharing_held_bytes(log->segments[i]);
    for (const struct cached_entry *entry = tail_find_deferred(log, 0); entry != NULL;
         entry = tail_find_deferred(log, entry->value.entry.index + 1))
        bytes += entry->value.entry.head_len + entry->value.entry.body.bytes.len;
    return bytes;
}

/* Entries */

void disk_log_append(struct disk_log *log, const struct disk_entry *entry,
                     enum log_durability durability) {
    assert(entry->entry.index == log->local.last + 1 ||
           (entry->entry.index > log->local.last && log->role == ROLE_STAGED));
    assert(entry->entry.head_len <= LOG_HEAD_MAX);
    log->local.last = entry->entry.index;
    if (disk_log_mark(log, entry))
        commit_share(log, durability)->records_details = true;
    tail_append(log, entry, durability);
}

static void cut_after(struct disk_log *log, uint64_t last) {
    if (log->recorded) /* the journal may hold such entries even if they have been flushed */
        deferral_note_drop(log, (struct log_range){last + 1, UINT64_MAX});
    tail_truncate(log, last + 1);
    segments_truncate(log, last + 1);
    disk_log_drop_marks_from(log, last + 1);
    log->local.last = last;
    log->batched = min_u64(log->batched, last);
    log->stored = min_u64(log->stored, last);
    log->filing = min_u64(log->filing, last);
    log->filed = min_u64(log->filed, last);
    log->commit = min_u64(log->commit, last);
    log->unchecked_last = min_u64(log->unchecked_last, last);
    for (size_t i = 0; i < ARRAY_LEN(log->shares); i++) {
        log->shares[i].stores_through = min_u64(log->shares[i].stores_through, last);
        log->shares[i].files_through = min_u64(log->shares[i].files_through, last);
    }
    commit_share(log, LOG_SYNC)->records_details = true;
}

void disk_log_truncate(struct disk_log *log, uint64_t index) {
    assert(index > log->label.index);
    if (index <= log->local.last)
        cut_after(log, index - 1);
}

enum log_read_result disk_log_read(struct disk_log *log, uint64_t index, struct disk_entry *entry) {
    const struct cached_entry *cached = tail_find(log, index);
    uint64_t cached_index = cached == NULL ? UINT64_MAX : cached->value.entry.index;
    if (cached_index > index) {
        for (size_t i = segment_position(log, index);
             i < log->segment_count && log->segments[i]->first < cached_index; i++) {
            enum log_read_result result = reader_read(log->segments[i], index, entry);
            if (result != LOG_END)
                return result;
        }
    }
    if (cached == NULL)
        return LOG_END;
    entry_share(entry, &cached->value);
    return LOG_FOUND;
}

void disk_log_forget(struct disk_log *log, uint64_t index) {
    tail_forget(log, index);
    if (!list_is_empty(&log->runs))
        reader_forget(log, index);
}

/* The vote */

struct disk_vote disk_log_vote(const struct disk_log *log) {
    return log->vote;
}

void disk_log_set_vote(struct disk_log *log, struct disk_vote vote) {
    struct share *share = commit_share(log, LOG_SYNC);
    share->records_log = share->has_vote = true;
    log->vote = vote;
}

struct bytes disk_log_metadata(const struct disk_log *log) {
    return log->metadata;
}

static void replace_bytes(struct bytes *owned, struct bytes value) {
    struct bytes copy = value.len == 0 ? (struct bytes){0} : bytes_copy(value);
    bytes_free(owned); /* only now, since `value` may be the same bytes */
    *owned = copy;
}

void disk_log_set_metadata(struct disk_log *log, struct bytes metadata) {
    struct share *share = commit_share(log, LOG_SYNC);
    share->records_details = share->has_vote = true;
    replace_bytes(&log->metadata, metadata);
}

bool disk_log_vote_is_stored(const struct disk_log *log) {
    for (size_t i = 0; i < ARRAY_LEN(log->shares); i++)
        if (list_is_linked(&log->shares[i].in_commit) && log->shares[i].has_vote)
            return false;
    return true;
}

void disk_log_amend_metadata(struct disk_log *log, struct bytes metadata) {
    commit_share(log, LOG_LAZY)->records_details = true;
    replace_bytes(&log->metadata, metadata);
}

bool disk_log_metadata_is_stored(const struct disk_log *log) {
    for (size_t i = 0; i < ARRAY_LEN(log->shares); i++)
        if (list_is_linked(&log->shares[i].in_commit) && log->shares[i].records_details)
            return false;
    return true;
}

uint64_t disk_log_commit(const struct disk_log *log) {
    return log->commit;
}

void disk_log_set_commit(struct disk_log *log, uint64_t index) {
    log->commit = index;
    log->is_commit_unrecorded = true;
}

void disk_log_flush_commit(struct disk_log *log) {
    if (log->is_commit_unrecorded)
        commit_share(log, LOG_LAZY)->records_log = true;
    log->is_commit_unrecorded = false;
}

/* Snapshots */

struct disk_label disk_log_label(const struct disk_log *log) {
    return log->label;
}

void disk_log_set_label(struct disk_log *log, struct disk_label label) {
    log->label.index = label.index;
    log->label.term = label.term;
    replace_bytes(&log->label.metadata, label.metadata);
}

/* See save_snapshot in local_log.c. */
static bool label_holds_state(struct disk_label label) {
    return label.term == 0 && label.metadata.len > 0;
}

static void replace_snapshot(struct disk_log *log, struct disk_label label, struct bytes state) {
    segments_delete_snapshot(log);
    log->is_snapshot_unchecked = false;
    if (label.index > 0 && !label_holds_state(label)) {
        struct slice body = snapshot_encode(label, state);
        commit_add_snapshot(segment_create(log, KIND_SNAPSHOT, SNAPSHOT_RECORD_INDEX), body,
                            LOG_LAZY);
        slice_release(&body);
    }
    disk_log_set_label(log, label);
    commit_share(log, LOG_LAZY)->records_details = true;
}

void disk_log_save_snapshot(struct disk_log *log, struct disk_label label, struct bytes state,
                            const struct log_range *keep, size_t keep_count) {
    assert(label.index <= log->local.last && label.index >= log->label.index);
    if (log->role == ROLE_DURABLE)
        replace_snapshot(log, label, state);
    tail_release(log, label.index, keep, keep_count);
    segments_release(log, label.index, keep, keep_count);
    disk_log_drop_old_marks(log);
}

enum log_read_result disk_log_snapshot(struct disk_log *log, struct log_snapshot *snapshot) {
    *snapshot = (struct log_snapshot){.index = log->label.index};
    if (log->snapshot == NULL && label_holds_state(log->label)) {
        snapshot->state = slice_copy(log->label.metadata);
        return LOG_FOUND;
    }
    if (log->snapshot == NULL)
        return log->label.index == 0 ? LOG_FOUND : LOG_DAMAGED;
    if (log->snapshot->readable.bytes == 0)
        return LOG_LOADING;
    struct disk_entry record;
    enum log_read_result result = reader_read(log->snapshot, SNAPSHOT_RECORD_INDEX, &record);
    if (result != LOG_FOUND)
        return result == LOG_LOADING ? LOG_LOADING : LOG_DAMAGED;
    reader_drop_segment(log->snapshot);
    struct disk_label label;
    snapshot->state.block = record.entry.body.block;
    if (snapshot_decode(record.entry.body.bytes, &label, &snapshot->state.bytes))
        return LOG_FOUND;
    slice_release(&snapshot->state);
    segment_report_damage(log->snapshot, "is not a snapshot");
    return LOG_DAMAGED;
}

void disk_log_pin(struct disk_log *log, uint64_t index) {
    log->pin = index;
    if (index > log->pinned_until)
        segments_delete_obsolete(log);
}

struct disk_log *disk_log_stage(struct disk_log *log) {
    struct disk_log *staged = disk_log_new(log->store, log->id, ROLE_STAGED);
    staged->segment_bytes = log->segment_bytes;
    return staged;
}

void disk_log_discard(struct disk_log **staged) {
    if (*staged != NULL)
        disk_log_destroy(*staged);
    *staged = NULL;
}

void disk_log_install(struct disk_log *log, uint64_t kept, struct disk_log **staged,
                      struct disk_label label, struct bytes state) {
    assert(kept <= label.index && (*staged)->local.last <= label.index);
    assert((*staged)->segment_count == 0 || (*staged)->segments[0]->first > kept);
    cut_after(log, kept);
    tail_flush(log);
    segments_adopt(log, *staged);
    tail_adopt(log, *staged);
    for (size_t i = 0; i < (*staged)->mark_count; i++)
        disk_log_add_mark(log, (*staged)->marks[i]);
    disk_log_discard(staged);

    if (disk_log_term_at(log, label.index) != label.term) {
        disk_log_drop_marks_from(log, label.index);
        disk_log_add_mark(log, (struct disk_mark){.index = label.index, .term = label.term});
    }
    log->first = label.index + 1;
    log->local.last = log->batched = log->filing = label.index;
    replace_snapshot(log, label, state);
}

bool disk_log_has_forgotten(const struct disk_log *log) {
    return log->has_forgotten;
}

void disk_log_set_forgotten(struct disk_log *log, bool has_forgotten) {
    if (has_forgotten != log->has_forgotten)
        commit_share(log, LOG_SYNC)->records_log = true;
    tail_flush(log); /* a repair looks only at the segments */
    log->has_forgotten = has_forgotten;
}
