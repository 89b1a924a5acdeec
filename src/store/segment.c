#include "store/segment.h"

#include "store/commit.h"
#include "store/ledger.h"
#include "store/reader.h"
#include "store/sharing.h"

size_t segment_position(const struct disk_log *log, uint64_t index) {
    size_t low = 0, high = log->segment_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (log->segments[middle]->appended.last < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct segment *segment_of_file(const struct store *store, struct file_id id) {
    struct segment *segment = id_map_get(&store->segments, id.number);
    return segment != NULL && segment->id.log == id.log && segment->id.kind == id.kind ? segment
                                                                                       : NULL;
}

bool segment_is_full(const struct segment *segment) {
    uint64_t usual = segment->log->store->options.segment_bytes;
    return segment->id.kind == KIND_SEGMENT && segment->appended.bytes / usual == 1;
}

static void place_in_log(struct disk_log *log, struct segment *segment) {
    segment->log = log;
    log->flaw_count += segment_is_flawed(segment);
    if (segment->id.kind == KIND_SNAPSHOT) {
        assert(log->snapshot == NULL);
        log->snapshot = segment;
        return;
    }
    log->segments = array_reserve(log->segments, &log->segment_capacity, log->segment_count + 1,
                                  sizeof *log->segments);
    size_t position = log->segment_count++;
    for (; position > 0 && log->segments[position - 1]->first > segment->first; position--)
        log->segments[position] = log->segments[position - 1];
    log->segments[position] = segment;
}

static struct segment *segment_new(struct disk_log *log, struct file_id id, uint64_t first) {
    struct store *store = log->store;
    struct segment *segment = memory_alloc(sizeof *segment);
    *segment = (struct segment){.id = id, .first = first};
    segment->seeks.stride = log->segment_bytes / SEEK_POINTS + 1;
    assert(id_map_get(&store->segments, id.number) == NULL); /* a file number is never reused */
    id_map_put(&store->segments, id.number, segment);
    store->room.segment_files += id.kind == KIND_SEGMENT;
    store->next_file_number = max_u64(store->next_file_number, id.number + 1);
    place_in_log(log, segment);
    return segment;
}

struct segment *segment_create(struct disk_log *log, enum file_kind kind, uint64_t first) {
    return segment_new(log, (struct file_id){log->id, log->store->next_file_number, kind, false},
                       first);
}

struct segment *segment_restore(struct disk_log *log, struct file_id id, uint64_t first,
                                struct file_end end) {
    struct segment *segment = id_map_get(&log->store->segments, id.number);
    if (segment == NULL) {
        if (id.kind == KIND_SNAPSHOT && log->snapshot != NULL)
            segment_forget(log->snapshot);
        segment = segment_new(log, id, first);
    }
    log->store->stats.file_bytes += end.bytes - segment->appended.bytes;
    segment->appended = segment->readable = segment->recorded = end;
    /* Bytes beyond the recorded end were never committed, and must not be overwritten. */
    segment->closed = true;
    return segment;
}

static void segment_free(struct segment *segment) {
    struct store *store = segment->log->store;
    reader_drop_segment(segment);
    segment->log->flaw_count -= segment_is_flawed(segment);
    list_remove(&segment->in_journaled);
    id_map_remove(&store->segments, segment->id.number);
    store->room.segment_files -= segment->id.kind == KIND_SEGMENT;
    assert(store->stats.file_bytes >= segment->appended.bytes);
    store->stats.file_bytes -= segment->appended.bytes;
    free(segment->shared.numbers);
    free(segment);
}

static void take_from_log(struct segment *segment) {
    struct disk_log *log = segment->log;
    if (segment == log->snapshot) {
        log->snapshot = NULL;
        return;
    }
    size_t position = 0;
    while (log->segments[position] != segment)
        position++;
    log->segment_count--;
    memmove(&log->segments[position], &log->segments[position + 1],
            (log->segment_count - position) * sizeof *log->segments);
}

void segment_forget(struct segment *segment) {
    take_from_log(segment);
    segment_free(segment);
}

/* The caller removes the segment from its log. */
static void segment_delete(struct segment *segment) {
    struct batch *batch = commit_open_batch(segment->log->store, LOG_LAZY);
    if (segment->recorded.bytes > 0)
        ledger_write_deletion(&batch->ledger, segment);
    if (segment_is_full(segment) && !segment_is_flawed(segment) && !file_has_twin(segment->id))
        file_ids_add(&batch->spares, segment->id);
    else
        file_ids_add_with_twin(&batch->removals, segment->id);
    sharing_release_files(segment);
    segment_free(segment);
}

void segments_delete_snapshot(struct disk_log *log) {
    if (log->snapshot != NULL)
        segment_delete(log->snapshot);
    log->snapshot = NULL;
}

void segments_truncate(struct disk_log *log, uint64_t index) {
    while (log->segment_count > 0 && log->segments[log->segment_count - 1]->first >= index)
        segment_delete(log->segments[--log->segment_count]);
    struct segment *last = log->segment_count > 0 ? log->segments[log->segment_count - 1] : NULL;
    if (last == NULL || last->appended.last < index)
        return;

    reader_drop_segment(last);
    last->closed = true;
    last->appended.last = index - 1;
    last->readable.last = min_u64(last->readable.last, index - 1);
    if (last->recorded.last >= index) {
        last->recorded.last = index - 1;
        ledger_write_file(&commit_open_batch(log->store, LOG_LAZY)->ledger, last);
    }
}

bool range_walk_overlaps(struct range_walk *walk, struct log_range query) {
    for (; walk->count > 0 && walk->ranges->last < query.first; walk->count--)
        walk->ranges++;
    return walk->count > 0 && walk->ranges->first <= query.last;
}

void segments_release(struct disk_log *log, uint64_t index, const struct log_range *keep,
                      size_t keep_count) {
    for (size_t i = 1; i < keep_count; i++) /* out of order, they would not protect their files */
        assert(keep[i - 1].last < keep[i].first);
    struct range_walk kept = {keep, keep_count};
    for (size_t i = 0; i < log->segment_count && log->segments[i]->appended.last <= index; i++) {
        struct segment *segment = log->segments[i];
        struct log_range held = {segment->first, segment->appended.last};
        segment->obsolete = !range_walk_overlaps(&kept, held);
    }
    segments_delete_obsolete(log);
}

void segments_delete_obsolete(struct disk_log *log) {
    size_t count = 0;
    log->pinned_until = UINT64_MAX;
    for (size_t i = 0; i < log->segment_count; i++) {
        struct segment *segment = log->segments[i];
        if (segment->obsolete && segment->appended.last < log->pin) {
            log->first = max_u64(log->first, segment->appended.last + 1);
            if (segment->recorded.bytes > 0)
                commit_share(log, LOG_LAZY)->records_log = true;
            segment_delete(segment);
            continue;
        }
        if (segment->obsolete)
            log->pinned_until = min_u64(log->pinned_until, segment->appended.last);
        log->segments[count++] = segment;
    }
    log->segment_count = count;
}

void segments_adopt(struct disk_log *log, struct disk_log *staged) {
    struct batch *batch = commit_open_batch(log->store, LOG_SYNC);
    for (size_t i = 0; i < staged->segment_count; i++) {
        struct segment *segment = staged->segments[i];
        reader_drop_segment(segment);
        place_in_log(log, segment);
        /* A staged file is synced with each batch, so all of it is durable by this commit. */
        segment->recorded = segment->appended;
        segment->closed = true;
        ledger_write_file(&batch->ledger, segment);
    }
    staged->segment_count = 0;
}

void segment_remove(struct segment *segment) {
    take_from_log(segment);
    segment_delete(segment);
}

void segments_free(struct disk_log *log) {
    for (size_t i = 0; i < log->segment_count; i++)
        segment_free(log->segments[i]);
    if (log->snapshot != NULL)
        segment_free(log->snapshot);
    free(log->segments);
}
