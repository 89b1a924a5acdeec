#include "store/sharing.h"

#include "store/commit.h"
#include "store/segment.h"

enum { LEAST_BYTES = 1024, LEAST_HOLDERS = 8 };

struct sighting *sharing_note_body(struct store *store, struct slice body) {
    if (body.bytes.len < LEAST_BYTES || body.block->references < LEAST_HOLDERS)
        return NULL;
    struct sighting *seen = id_map_get(&store->sightings, (uintptr_t)body.bytes.data);
    if (seen == NULL) {
        seen = memory_alloc(sizeof *seen);
        *seen = (struct sighting){.body = slice_retain(body)};
        id_map_put(&store->sightings, (uintptr_t)body.bytes.data, seen);
    }
    return seen->body.bytes.len == body.bytes.len ? seen : NULL;
}

void sharing_forget_bodies(struct store *store) {
    size_t position = 0;
    for (struct sighting *seen; (seen = id_map_next(&store->sightings, &position)) != NULL;) {
        slice_release(&seen->body);
        slice_release(&seen->reference);
        free(seen);
    }
    id_map_free(&store->sightings);
}

/* NULL if it has been lost or deleted. */
static struct segment *shared_file(const struct store *store, uint64_t number) {
    return segment_of_file(store, (struct file_id){SHARED_LOG, number, KIND_SEGMENT, false});
}

/* Durably even for a volatile entry, since a later sync of its segment keeps the reference. */
static struct slice write_shared(struct store *store, struct slice body) {
    struct disk_log *log = store_require_log(store, SHARED_LOG);
    if (log->segment_count > 0) /* after a salvage, the ledger's index may be too low */
        log->local.last =
            max_u64(log->local.last, log->segments[log->segment_count - 1]->appended.last);
    struct disk_entry entry = {.entry = {.index = ++log->local.last, .body = body}};
    commit_add_entry(log, &entry, LOG_LAZY);
    const struct segment *file = log->segments[log->segment_count - 1];
    return reference_encode((struct record_place){
        file->id.number, file->appended.bytes - RECORD_FIXED_BYTES - body.bytes.len});
}

struct disk_entry sharing_record_for(struct segment *segment, const struct disk_entry *entry) {
    struct store *store = segment->log->store;
    /* A replica checks and repairs its files by itself, and the catalog's have twins. */
    bool may_share =
        entry->term == 0 && segment->id.log != SHARED_LOG && !file_has_twin(segment->id);
    struct sighting *seen = may_share ? sharing_note_body(store, entry->entry.body) : NULL;
    if (seen == NULL || !seen->is_in_segment) {
        if (seen != NULL)
            seen->is_in_segment = true;
        return *entry;
    }
    if (shared_file(store, reference_decode(seen->reference.bytes).file_number) == NULL) {
        slice_release(&seen->reference);
        seen->reference = write_shared(store, seen->body);
    }
    uint64_t number = reference_decode(seen->reference.bytes).file_number;
    shared_file(store, number)->user_count += sharing_add_file(segment, number);
    segment->shared.bytes += seen->body.bytes.len;
    struct disk_entry record = *entry;
    record.type = RECORD_TYPE_REFERENCE;
    record.entry.body = seen->reference;
    return record;
}

bool sharing_add_file(struct segment *segment, uint64_t number) {
    struct shared_files *shared = &segment->shared;
    for (size_t i = shared->count; i-- > 0;)
        if (shared->numbers[i] == number)
            return false;
    shared->numbers = memory_realloc(shared->numbers, (shared->count + 1) * sizeof number);
    shared->numbers[shared->count++] = number;
    return true;
}

void sharing_release_files(struct segment *segment) {
    for (size_t i = 0; i < segment->shared.count; i++) {
        struct segment *file = shared_file(segment->log->store, segment->shared.numbers[i]);
        if (file != NULL && --file->user_count == 0)
            segment_remove(file);
    }
}

uint64_t sharing_held_bytes(const struct segment *segment) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < segment->shared.count; i++) {
        const struct segment *file = shared_file(segment->log->store, segment->shared.numbers[i]);
        if (file != NULL)
            bytes += file->appended.bytes / file->user_count;
    }
    return bytes;
}

void sharing_count_users(struct store *store) {
    struct disk_log *log = id_map_get(&store->logs, SHARED_LOG);
    if (log == NULL)
        return;
    for (size_t i = 0; i < log->segment_count; i++)
        log->segments[i]->user_count = 0;
    size_t position = 0;
    for (struct segment *segment; (segment = id_map_next(&store->segments, &position)) != NULL;) {
        for (size_t i = 0; i < segment->shared.count; i++) {
            struct segment *file = shared_file(store, segment->shared.numbers[i]);
            if (file != NULL)
                file->user_count++;
        }
    }
    for (size_t i = log->segment_count; i-- > 0;)
        if (log->segments[i]->user_count == 0)
            segment_remove(log->segments[i]);
}
