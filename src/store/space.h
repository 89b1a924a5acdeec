/* space.h: how a machine tells this node's disk what it need not write or keep, beyond what a
 * snapshot says. Each replica decides for itself, so the same entry may be whole on one node and
 * reduced on another. A machine may give up only what committed entries have made needless. */
#pragma once

#include "store/log.h"

/* While this is set, new entries stay in the journal and in memory for a while, in the hope of a
 * log_drop_body or a snapshot. They are as durable as any. */
void log_defer(struct log *log, bool expects_drops);
bool log_is_deferring(const struct log *log);
/* If the entry has not reached its segment yet, its body becomes empty. */
void log_drop_body(struct log *log, uint64_t index);
/* How many entries a small snapshot that keeps none would spare the segments, without needing a
 * file itself. */
size_t log_spared_by_snapshot(const struct log *log);

struct log_file {
    uint64_t number;
    struct log_range entries;
    uint64_t bytes;
};

/* The first segment that ends at or after `index`; false if there is none. */
bool log_find_file(const struct log *log, uint64_t index, struct log_file *file);
/* A machine gathers the entries for a rewrite in memory, so the logs of a node take turns. A turn
 * that is not ended lapses after some seconds. */
bool log_begin_rewrite(struct log *log);
void log_end_rewrite(struct log *log);
/* Replaces a segment with one that holds only these entries, which are ascending and within its
 * range, in one commit. False if it has changed, is not covered by the snapshot, is flawed or
 * pinned, or if there is no room. */
bool log_rewrite_file(struct log *log, struct log_file file, const struct log_entry *entries,
                      size_t count);
