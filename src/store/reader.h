/* reader.h: entries that are only in a file. A worker loads and checks a run of them. For a reader
 * that goes in order, the next run is loaded while it is in the second half of this one. */
#pragma once

#include "store/state.h"

void reader_init(struct store *store);

/* As log_read, within what is readable of one file. */
enum log_read_result reader_read(struct segment *segment, uint64_t index, struct disk_entry *entry);
/* If the load that a read of `index` waits for has failed, ends it and returns its segment. */
struct segment *reader_abandon(struct disk_log *log, uint64_t index);
void reader_forget(struct disk_log *log, uint64_t index);
void reader_drop_segment(struct segment *segment); /* its runs, loaded or loading */
void reader_trim(struct store *store, uint64_t budget_bytes);
