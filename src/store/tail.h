/* tail.h: the newest entries of each log, in memory, within the node's two budgets. */
#pragma once

#include "store/state.h"

/* The first at or after `index`, or NULL. Valid until the tail next changes. */
const struct cached_entry *tail_find(const struct disk_log *log, uint64_t index);

void tail_append(struct disk_log *log, const struct disk_entry *entry,
                 enum log_durability durability);
void tail_forget(struct disk_log *log, uint64_t index);
/* Forgets the entries up to `index` that are neither to keep nor pinned. */
void tail_release(struct disk_log *log, uint64_t index, const struct log_range *keep,
                  size_t keep_count);
void tail_written(struct disk_log *log, uint64_t first, uint64_t last);
void tail_truncate(struct disk_log *log, uint64_t index); /* from `index` on */
void tail_adopt(struct disk_log *log, struct disk_log *staged);

/* Spills and evicts until the store is within its budgets, as far as it can be for now. */
void tails_trim(struct store *store);
