/* disk_job.h: runs the store's writes on workers. A write that lacks space or descriptors is
 * retried; any other failure halts the node. */
#pragma once

#include "store/state.h"

void disk_job_init(struct disk_job *disk_job, struct store *store, enum job_lane lane,
                   bool (*work)(struct store *store, struct disk_failure *failure),
                   void (*finish)(struct store *store));
/* While the store is closing, the work is left for disk_job_complete. */
void disk_job_start(struct disk_job *disk_job);
/* For closing, once no job is running: does what is outstanding on this thread. */
bool disk_job_complete(struct disk_job *disk_job);
