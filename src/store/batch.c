#include "store/batch.h"

#include "os/file.h"

#include <errno.h>

/* A batch's arrays are kept for the next, unless a burst has made them large. */
enum { KEPT_RECORDS = 2048, KEPT_LEDGER_BYTES = 256 * 1024 };

size_t batch_add_extent(struct batch *batch, struct file_id file, uint64_t offset) {
    batch->extents = array_reserve(batch->extents, &batch->extent_capacity, batch->extent_count + 1,
                                   sizeof *batch->extents);
    batch->extents[batch->extent_count] = (struct extent){
        .file = file,
        .offset = offset,
        .len = offset == 0 ? FILE_HEADER_BYTES : 0,
        .route = ROUTE_UNSYNCED,
    };
    return batch->extent_count++;
}

void batch_add_record(struct batch *batch, struct extent *extent, const struct disk_entry *entry) {
    batch->records = array_reserve(batch->records, &batch->record_capacity, batch->record_count + 1,
                                   sizeof *batch->records);
    size_t position = batch->record_count++;
    struct batch_record *record = &batch->records[position];
    record->next = 0;
    record->header_bytes = (uint8_t)record_encode(record->header, entry);
    record->body = slice_retain(entry->entry.body);

    if (extent->record_count++ == 0)
        extent->first_record = position;
    else
        batch->records[extent->last_record].next = position;
    extent->last_record = position;
    extent->len += record->header_bytes + record->body.bytes.len;
    extent->last_index = entry->entry.index;
}

uint64_t batch_add_body(struct batch *batch, struct slice body) {
    batch->bodies =
        array_reserve(batch->bodies, &batch->body_capacity, batch->body_count + 1, sizeof body);
    batch->bodies[batch->body_count++] = slice_retain(body);
    return batch->body_count;
}

static void release_bodies(struct batch *batch) {
    while (batch->body_count > 0)
        slice_release(&batch->bodies[--batch->body_count]);
    for (; batch->record_count > 0; batch->record_count--)
        slice_release(&batch->records[batch->record_count - 1].body);
}

void batch_clear(struct batch *batch) {
    if (batch->record_capacity + batch->body_capacity > KEPT_RECORDS ||
        batch->ledger.capacity > KEPT_LEDGER_BYTES) {
        batch_free(batch);
        return;
    }
    release_bodies(batch);
    batch->extent_count = batch->ledger.len = batch->removals.count = batch->spares.count = 0;
    batch->cooled.count = 0;
    batch->syncs_directory = batch->ends_journal = false;
}

void batch_free(struct batch *batch) {
    release_bodies(batch);
    free(batch->records);
    free(batch->bodies);
    free(batch->extents);
    buffer_free(&batch->ledger);
    file_ids_free(&batch->removals);
    file_ids_free(&batch->spares);
    file_ids_free(&batch->cooled);
    *batch = (struct batch){0};
}

uint64_t batch_journaled_bytes(const struct batch *batch) {
    uint64_t bytes = batch->ledger.len;
    for (size_t i = 0; i < batch->body_count; i++)
        bytes += batch->bodies[i].bytes.len;
    for (size_t i = 0; i < batch->extent_count; i++)
        if (batch->extents[i].route == ROUTE_JOURNAL)
            bytes += batch->extents[i].len;
    return bytes;
}

void unsynced_extents_add(struct unsynced_extents *extents, struct unsynced_extent extent) {
    extents->items =
        array_reserve(extents->items, &extents->capacity, extents->count + 1, sizeof extent);
    extents->items[extents->count++] = extent;
}

void unsynced_extents_free(struct unsynced_extents *extents) {
    free(extents->items);
    *extents = (struct unsynced_extents){0};
}

bool disk_failure_set(struct disk_failure *failure, int code, bool in_sync, struct path path) {
    *failure = (struct disk_failure){code, in_sync, path};
    return false;
}

bool sync_directory(struct os *os, struct path path, struct disk_failure *failure) {
    int result = directory_sync(os, path.text);
    bool never_opened = result == -EMFILE || result == -ENFILE;
    return result == 0 || disk_failure_set(failure, result, !never_opened, path);
}

static void close_files(struct writer *writer) {
    for (size_t i = 0; i < writer->open_limit; i++) {
        file_close(&writer->open_files[i].file);
        writer->open_files[i].last_use = 0;
    }
}

void writer_close(struct writer *writer) {
    close_files(writer);
    journal_close(&writer->journal);
    unsynced_extents_free(&writer->unsynced);
}

static bool holds(const struct open_file *slot, struct file_id id) {
    return slot->file != NULL && slot->id.number == id.number && slot->id.is_twin == id.is_twin;
}

/* The slot that holds the file, or else the one that was used longest ago. */
static struct open_file *slot_for(struct writer *writer, struct file_id id) {
    struct open_file *oldest = &writer->open_files[0];
    for (size_t i = 0; i < writer->open_limit; i++) {
        struct open_file *slot = &writer->open_files[i];
        if (holds(slot, id))
            return slot;
        if (slot->last_use < oldest->last_use)
            oldest = slot;
    }
    return oldest;
}

static int open_for_writing(struct writer *writer, struct file_id id, struct open_file **opened) {
    struct open_file *slot = slot_for(writer, id);
    int result = 0;
    if (!holds(slot, id)) {
        file_close(&slot->file);
        slot->opening = ++writer->uses;
        result = file_open(writer->journal.os, path_of_file(writer->journal.directory, id).text,
                           FILE_WRITE | FILE_CREATE, &slot->file);
    }
    slot->id = id;
    slot->last_use = ++writer->uses;
    *opened = slot;
    return result;
}

/* An unlinked file keeps its space for as long as it is open. */
static void close_removed_files(struct writer *writer, const struct file_ids *removals) {
    for (size_t i = 0; i < removals->count; i++) {
        struct open_file *slot = slot_for(writer, removals->items[i]);
        if (holds(slot, removals->items[i])) {
            file_close(&slot->file);
            slot->last_use = 0;
        }
    }
}

static void drop_from_cache(const struct journal *journal, const struct file_ids *cooled) {
    for (size_t i = 0; i < cooled->count; i++) {
        struct file *file;
        if (file_open(journal->os, path_of_file(journal->directory, cooled->items[i]).text,
                      FILE_WRITE, &file) == 0) {
            file_drop_cache(file);
            file_close(&file);
        }
    }
}

/* The journal's share of a batch, gathered while the extents are written. */
struct gathering {
    struct bytes *parts;
    size_t part_count;
    struct journal_extent *extents;
    size_t extent_count;
    uint8_t file_headers[KIND_SNAPSHOT + 1][FILE_HEADER_BYTES];
};

/* Seals the extent's records and lists its bytes in `parts`; returns how many parts there are. */
static size_t seal_extent(struct batch *batch, const struct extent *extent,
                          const uint8_t *file_header, struct bytes *parts) {
    size_t count = 0;
    struct record_place place = {extent->file.number, extent->offset};
    if (extent->offset == 0) {
        parts[count++] = (struct bytes){file_header, FILE_HEADER_BYTES};
        place.offset = FILE_HEADER_BYTES;
    }
    struct batch_record *record = &batch->records[extent->first_record];
    for (size_t i = 0; i < extent->record_count; i++, record = &batch->records[record->next]) {
        record_seal(record->header, record->body.bytes, place);
        parts[count++] = (struct bytes){record->header, record->header_bytes};
        parts[count++] = record->body.bytes;
        place.offset += record->header_bytes + record->body.bytes.len;
    }
    assert(place.offset == extent->offset + extent->len);
    return count;
}

static void gather(struct gathering *g, const struct extent *extent, size_t part_count) {
    struct journal_extent *copy = &g->extents[g->extent_count++];
    *copy = (struct journal_extent){
        .file_number = extent->file.number, .offset = extent->offset, .len = extent->len};
    for (; part_count > 0; part_count--)
        copy->checksum = checksum(copy->checksum, g->parts[g->part_count++]);
}

static void gather_bodies(struct gathering *g, const struct batch *batch) {
    for (size_t i = 0; i < batch->body_count; i++) {
        struct bytes body = g->parts[g->part_count++] = batch->bodies[i].bytes;
        g->extents[g->extent_count++] = (struct journal_extent){
            JOURNAL_BODY_FILE, .offset = i + 1, .len = body.len, .checksum = checksum(0, body)};
    }
}

/* The rename fails if the batch is being written a second time. The write then creates the file. */
static void take_over_spare(const struct journal *journal, const struct extent *extent) {
    struct path spare = path_of_file(journal->directory, extent->spare);
    if (file_rename(journal->os, spare.text, path_of_file(journal->directory, extent->file).text) !=
        0)
        (void)file_remove(journal->os, spare.text);
}

static bool write_to_file(struct writer *writer, struct file_id id, const struct extent *extent,
                          const struct bytes *parts, size_t count, struct disk_failure *failure) {
    struct open_file *slot;
    int result = open_for_writing(writer, id, &slot);
    if (result == 0)
        result = file_write_parts(slot->file, parts, count, extent->offset);
    if (extent->route == ROUTE_JOURNAL)
        unsynced_extents_add(&writer->unsynced,
                             (struct unsynced_extent){.file = id, .opening = slot->opening});
    bool syncs = result == 0 && extent->route == ROUTE_DIRECT;
    if (syncs)
        result = file_sync(slot->file);
    return result == 0 ||
           disk_failure_set(failure, result, syncs, path_of_file(writer->journal.directory, id));
}

static bool write_extent(struct batch *batch, const struct extent *extent, struct writer *writer,
                         struct gathering *g, struct disk_failure *failure) {
    struct file_id id = extent->file;
    struct bytes *parts = g->parts + g->part_count;
    size_t count = seal_extent(batch, extent, g->file_headers[id.kind], parts);
    if (extent->spare.number != 0)
        take_over_spare(&writer->journal, extent);
    if (!write_to_file(writer, id, extent, parts, count, failure) ||
        (file_has_twin(id) && !write_to_file(writer, file_twin(id), extent, parts, count, failure)))
        return false;
    if (extent->route == ROUTE_JOURNAL)
        gather(g, extent, count);
    return true;
}

static bool write_commit(const struct batch *batch, struct journal *journal,
                         const struct gathering *g, struct disk_failure *failure) {
    struct journal_commit commit = {
        .ledger = buffer_bytes(&batch->ledger),
        .extents = g->extents,
        .extent_count = g->extent_count,
        .parts = g->parts,
        .part_count = g->part_count,
        .ends_file = batch->ends_journal,
    };
    bool in_sync = false;
    int result = journal_write(journal, &commit, &in_sync);
    return result == 0 ||
           disk_failure_set(failure, result, in_sync,
                            path_of_copy(journal->directory, KIND_JOURNAL, journal->next.copy));
}

/* Records where the journal holds each unsynced extent. The extents are in the commit's order, each
 * followed by its twin's. */
static void note_copies(struct unsynced_extents *unsynced, size_t from, const struct gathering *g) {
    for (size_t i = from, next = 0; i < unsynced->count; i++) {
        next += !unsynced->items[i].file.is_twin;
        unsynced->items[i].copy = g->extents[next - 1];
    }
}

bool batch_write(struct batch *batch, struct writer *writer, struct disk_failure *failure) {
    struct journal *journal = &writer->journal;
    size_t most_extents = batch->extent_count + batch->body_count + 1;
    struct gathering g = {
        .parts = memory_alloc((2 * batch->record_count + most_extents) * sizeof *g.parts),
        .extents = memory_alloc(most_extents * sizeof *g.extents),
    };
    file_header_encode(g.file_headers[KIND_SEGMENT], KIND_SEGMENT);
    file_header_encode(g.file_headers[KIND_SNAPSHOT], KIND_SNAPSHOT);
    close_removed_files(writer, &batch->removals);
    close_removed_files(writer, &batch->spares);
    drop_from_cache(journal, &batch->cooled);
    failure->code = 0;
    size_t unsynced_before = writer->unsynced.count;

    /* The journal is written last: a commit may refer only to bytes that it holds or that are
     * synced. */
    bool ok = true;
    for (size_t i = 0; ok && i < batch->extent_count; i++)
        if (batch->extents[i].route != ROUTE_SKIP)
            ok = write_extent(batch, &batch->extents[i], writer, &g, failure);
    if (ok && batch->syncs_directory)
        ok = sync_directory(journal->os, path_of_logs(journal->directory), failure);
    gather_bodies(&g, batch);
    assert(g.extent_count == 0 || batch->ledger.len > 0);
    if (ok && batch_needs_commit(batch))
        ok = write_commit(batch, journal, &g, failure);

    if (ok) {
        note_copies(&writer->unsynced, unsynced_before, &g);
    } else {
        writer->unsynced.count = unsynced_before;
        close_files(writer); /* in case descriptors are what is lacking */
    }
    free(g.parts);
    free(g.extents);
    return ok;
}
