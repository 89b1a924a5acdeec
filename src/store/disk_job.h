/* disk_job.h: running the store's writes on workers, and what happens when the disk says no. */
#pragma once

#include "store/state.h"

void chore_init(struct chore *chore, struct store *store, enum job_lane lane,
                bool (*work)(struct store *store, struct disk_failure *failure),
                void (*finish)(struct store *store));
/* While the store is closing, the work is left for chore_complete. */
void chore_start(struct chore *chore);
/* For closing, once no job is running: does what is outstanding on this thread. */
bool chore_complete(struct chore *chore);
