/* deferral.h: entries that are durable in the journal alone, and stay in memory. Most messages are
 * settled within milliseconds, so writing them to a segment as well would be wasted. A deferred
 * entry is flushed to its segment when memory runs short, when it has outlived a journal file, when
 * the node is quiet, and at a stop. */
#pragma once

#include "store/state.h"

/* Copies the entry to the open commit and keeps it in the tail, if the log should defer it. */
bool deferral_take(struct disk_log *log, const struct disk_entry *entry,
                   enum log_durability durability);
/* Records that the log has dropped its deferred entries in that range. */
void deferral_note_drop(struct disk_log *log, struct log_range entries);

void deferral_trim(struct store *store); /* flushes logs until the rest fit in the budget */
void deferral_flush_all(struct store *store);
/* Flushes the logs that have an entry from before the previous call. */
void deferral_flush_old(struct store *store);
/* For a checkpoint: flushes each deferred entry or copies it again, in the open commit. False if
 * there was none. */
bool deferral_carry_over(struct store *store);
