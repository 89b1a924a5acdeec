/* segment.h: the files of a log. A deleted file is unlinked once the ledger no longer lists it. */
#pragma once

#include "store/state.h"

/* The position of the first segment with an entry at or after `index`, or the count. */
size_t segment_position(const struct disk_log *log, uint64_t index);

/* NULL if no log has the file. The whole id is compared: a power loss can undo an unlink, and that
 * file may share its number with a newer one. */
struct segment *segment_of_file(const struct store *store, struct file_id id);

bool segment_is_full(const struct segment *segment); /* and of the usual size */

/* Starts an empty file. Before creating a snapshot, delete the previous one. */
struct segment *segment_create(struct disk_log *log, enum file_kind kind, uint64_t first);
/* Adds a file that recovery has found, or updates where it ends. */
struct segment *segment_restore(struct disk_log *log, struct file_id id, uint64_t first,
                                struct file_end end);
void segment_forget(struct segment *segment); /* takes it from its log, and leaves the file */

void segments_delete_snapshot(struct disk_log *log);
void segments_truncate(struct disk_log *log, uint64_t index); /* from `index` on */
/* Deletes those that end at or before `index` and hold nothing to keep, as far as the pin allows.
 */
void segments_release(struct disk_log *log, uint64_t index, const struct log_range *keep,
                      size_t keep_count);
void segments_delete_obsolete(struct disk_log *log);
/* Moves all of staged's files. */
void segments_adopt(struct disk_log *log, struct disk_log *staged);
void segment_remove(struct segment *segment); /* from its log, and from the disk */
void segments_free(struct disk_log *log);

static inline bool segment_is_flawed(const struct segment *segment) {
    return segment->damaged || segment->unreadable;
}

/* Walks ascending ranges alongside ascending queries. */
struct range_walk {
    const struct log_range *ranges;
    size_t count;
};

bool range_walk_overlaps(struct range_walk *walk, struct log_range query);
