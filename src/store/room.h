/* room.h: accounts for the disk's free bytes and inodes. A commit that does not fit blocks all
 * later ones, even those that would free space, so large writes must be admitted here first. */
#pragma once

#include "store/disk_log.h"

struct commit;
struct segment;

/* See log_has_room. After a refusal, disk_log_awaits_room is true until the log's watcher is
 * scheduled to ask again. */
bool disk_log_has_room(struct disk_log *log, uint64_t bytes, enum log_purpose purpose);
bool disk_log_awaits_room(const struct disk_log *log);

/* The rest is for the files of this folder. */

void room_init(struct store *store); /* the store starts out full if the reserve does not fit */
void room_count_record(struct commit *commit, const struct segment *segment, uint64_t bytes);
void room_count_copy(struct store *store, uint64_t bytes); /* of a deferred entry */
/* True if deferred entries could be flushed many times over, each log's to a new file. */
bool room_is_ample(const struct store *store);
void room_commit_ended(struct store *store, struct commit *commit);
bool room_allows_spill(struct disk_log *log);

/* Deletes the reserve and marks the store full, until there is room again. */
void room_run_out(struct store *store);
