/* commit.h: group commit. Changes gather in the open commit while a worker writes the one before,
 * so commits grow only as far as the disk falls behind. */
#pragma once

#include "store/state.h"

/* An extent of this size or more is synced in its own file: copying it to the journal as well would
 * cost more. */
enum { COMMIT_DIRECT_BYTES = 256 * 1024 };

bool commit_needs_new_segment(const struct disk_log *log); /* for its next entry */

void commit_init(struct store *store);

/* Each of these asks for the open commit to be written: soon for LOG_LAZY, else at once. */
struct batch *commit_open_batch(struct store *store, enum log_durability durability);
struct share *commit_share(struct disk_log *log, enum log_durability durability);
void commit_add_entry(struct disk_log *log, const struct disk_entry *entry,
                      enum log_durability durability);
void commit_add_record(struct segment *segment, const struct disk_entry *entry,
                       enum log_durability durability);
void commit_add_snapshot(struct segment *snapshot, struct slice body,
                         enum log_durability durability);

void commit_note_spill(struct store *store, uint64_t bytes);
bool commit_spilling_lags(const struct store *store);

/* Starts writing the open commit, if it is due and nothing stands in the way. */
void commit_poll(struct store *store);
/* For closing: writes what is left on this thread. */
bool commit_flush(struct store *store);
/* For a recovery that cannot use the journal: writes and syncs the open commit's segments on this
 * thread. Only a checkpoint can record them. */
bool commit_write_segments(struct store *store, struct disk_failure *failure);
