/* room.h: what the disk can still take, in bytes and in files. A commit that does not fit holds up
 * all later ones, those that would free space included, so whatever is large asks here first. */
#pragma once

#include "store/disk_log.h"

struct commit;
struct segment;

/* See log_has_room. After a refusal the log awaits room, until its watcher is next scheduled for
 * that reason. */
bool disk_log_has_room(struct disk_log *log, uint64_t bytes, enum log_purpose purpose);
bool disk_log_awaits_room(const struct disk_log *log);

/* The rest is for the files of this folder. */

void room_init(struct store *store); /* the store starts out full if the reserve does not fit */
void room_count_record(struct commit *commit, const struct segment *segment, uint64_t bytes);
void room_commit_ended(struct store *store, struct commit *commit);
bool room_allows_spill(struct disk_log *log);

/* Gives up the reserve, and stops what adds to the disk until there is room again. */
void room_run_out(struct store *store);
