/* batch.h: what one commit writes, and the code that writes it on a worker. The loop fills a batch,
 * and must not touch it between handing it over and the worker's finishing. */
#pragma once

#include "store/journal.h"

struct batch_record {
    size_t next; /* the position of the extent's next record */
    struct slice body;
    uint8_t header_bytes;
    uint8_t header[RECORD_HEADER_MAX];
};

enum extent_route {
    ROUTE_SKIP,     /* the file was deleted before it was written */
    ROUTE_UNSYNCED, /* nothing in it need outlive a crash */
    ROUTE_JOURNAL,  /* the journal takes a copy, and a checkpoint syncs the file */
    ROUTE_DIRECT,   /* the file itself is synced */
};

/* Records that follow each other in one file. At offset 0 the file's header comes first. */
struct extent {
    struct file_id file;
    struct file_id spare; /* a deleted file to rename and reuse; none if its number is 0 */
    uint64_t offset, len;
    uint64_t last_index;
    size_t first_record, last_record, record_count;
    enum extent_route route;
};

struct batch {
    struct batch_record *records;
    size_t record_count, record_capacity;
    struct extent *extents;
    size_t extent_count, extent_capacity;
    struct slice *bodies; /* of deferred entries */
    size_t body_count, body_capacity;
    struct buffer ledger;     /* while it is empty, the batch needs no commit in the journal */
    struct file_ids removals; /* to unlink once the batch is durable */
    struct file_ids spares;   /* to unlink or reuse once the batch is durable */
    struct file_ids cooled;   /* old segments, to drop from the page cache */
    bool syncs_directory, ends_journal;
};

/* Returns the new extent's position. */
size_t batch_add_extent(struct batch *batch, struct file_id file, uint64_t offset);
void batch_add_record(struct batch *batch, struct extent *extent, const struct disk_entry *entry);
uint64_t batch_add_body(struct batch *batch, struct slice body); /* returns its number, from 1 */
void batch_clear(struct batch *batch);
void batch_free(struct batch *batch);

/* A turn of the journal needs a commit even if nothing has changed. */
static inline bool batch_needs_commit(const struct batch *batch) {
    return batch->ledger.len > 0 || batch->ends_journal;
}

uint64_t batch_journaled_bytes(const struct batch *batch); /* once its extents have their routes */

enum { WRITER_MOST_OPEN_FILES = 128 };

struct open_file {
    struct file *file;
    struct file_id id;
    uint64_t opening; /* tells this descriptor from every other; never 0 */
    uint64_t last_use;
};

/* Bytes that were written to a file without a sync. */
struct unsynced_extent {
    struct file_id file;
    uint64_t opening; /* open_file.opening of the descriptor that wrote it; 0 in a recovery */
    struct journal_extent copy;
};

struct unsynced_extents {
    struct unsynced_extent *items;
    size_t count, capacity;
};

void unsynced_extents_add(struct unsynced_extents *extents, struct unsynced_extent extent);
void unsynced_extents_free(struct unsynced_extents *extents); /* leaves it empty and usable */

/* Belongs to whichever thread is writing a batch. */
struct writer {
    struct journal journal;
    struct open_file open_files[WRITER_MOST_OPEN_FILES];
    size_t open_limit;
    uint64_t uses;
    struct unsynced_extents unsynced; /* since the last checkpoint began */
};

/* What went wrong on a worker, for the loop to act on. */
struct disk_failure {
    int code; /* a negative errno, or 0 */
    bool in_sync;
    struct path path;
};

/* Always returns false. */
bool disk_failure_set(struct disk_failure *failure, int code, bool in_sync, struct path path);
bool sync_directory(struct os *os, struct path path, struct disk_failure *failure);

/* Blocks. After a failure that was not in a sync, the same batch may be written again. */
bool batch_write(struct batch *batch, struct writer *writer, struct disk_failure *failure);
void writer_close(struct writer *writer);
