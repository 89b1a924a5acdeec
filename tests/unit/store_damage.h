/* store_damage.h: a store with two small logs, and what a bad disk does to its files. */
#pragma once

#include "unit/store_rig.h"

enum { LOGS = 2, ENTRIES = 60, ENTRIES_PER_SEGMENT = 16, SNAPSHOT_INDEX = 30 };

enum harm { FLIP, CUT, REMOVE, HARM_COUNT };

/* Of the two, number 0 has the id 1, and so no twins. */
struct log *open_log(struct rig *rig, uint64_t number);
struct disk_log *disk_of(struct rig *rig, uint64_t number);

void populate(struct rig *rig, uint64_t seed); /* boots it too */
void harm_file(struct rig *rig, struct path path, enum harm harm);
