/* unsynced.h: the bytes that only the journal makes durable, until a checkpoint syncs their files.
 *
 * A failure to write a file back is only sure to be reported through a descriptor that was open at
 * the time. So a file is synced through the descriptor that wrote it. If that had to be closed, the
 * bytes are written once more, from the journal, through the one that syncs them. */
#pragma once

#include "store/batch.h"

/* The files that one checkpoint must sync, and the bytes that it must write again first. */
struct sync_plan {
    struct open_file open_files[WRITER_MOST_OPEN_FILES];
    size_t open_count;
    struct unsynced_extents rewrites;
};

/* Moves the writer's unsynced state into the plan, ignoring all but `files`. The writer must be
 * idle. */
void sync_plan_take(struct sync_plan *plan, struct writer *writer, const struct file_ids *files);

/* Blocks. After a failure that was not in a sync it may be called again. It holds at most
 * `most_open` descriptors, and reads only what the journal has committed. */
bool sync_plan_run(struct sync_plan *plan, const struct journal *journal, size_t most_open,
                   struct disk_failure *failure);
void sync_plan_free(struct sync_plan *plan);
