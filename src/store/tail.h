/* tail.h: the newest entries of each log, in memory, within the node's budgets. */
#pragma once

#include "store/state.h"

/* The first at or after `index`, or NULL. Valid until the tail next changes. */
const struct cached_entry *tail_find(const struct disk_log *log, uint64_t index);

struct cached_entry *tail_find_deferred(const struct disk_log *log, uint64_t index); /* likewise */

uint64_t tail_last_index(const struct disk_log *log); /* 0 if it is empty */

void tail_push(struct disk_log *log, struct cached_entry entry); /* takes its own reference */
void tail_append(struct disk_log *log, const struct disk_entry *entry,
                 enum log_durability durability);
void tail_flush(struct disk_log *log); /* hands its deferred entries to the open commit */
void tail_drop_body(struct disk_log *log, uint64_t index);               /* if it is deferred */
void tail_drop_deferred(struct disk_log *log, struct log_range entries); /* in a recovery */
void tail_forget(struct disk_log *log, uint64_t index);
/* Forgets the entries up to `index` that are neither to keep nor pinned. */
void tail_release(struct disk_log *log, uint64_t index, const struct log_range *keep,
                  size_t keep_count);
void tail_written(struct disk_log *log, uint64_t first, uint64_t last);
void tail_truncate(struct disk_log *log, uint64_t index); /* from `index` on */
void tail_adopt(struct disk_log *log, struct disk_log *staged);

/* Spills and evicts until the store is within its budgets, as far as it can be for now. */
void tails_trim(struct store *store);
