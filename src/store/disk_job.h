/* disk_job.h: running the store's writes on workers, and what happens when the disk says no. */
#pragma once

#include "store/state.h"

void disk_job_init(struct disk_job *disk_job, struct store *store, enum job_lane lane,
                   bool (*work)(struct store *store, struct disk_failure *failure),
                   void (*finish)(struct store *store));
/* While the store is closing, the work is left for disk_job_complete. */
void disk_job_start(struct disk_job *disk_job);
/* For closing, once no job is running: does what is outstanding on this thread. */
bool disk_job_complete(struct disk_job *disk_job);
