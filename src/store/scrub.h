/* scrub.h: finds damage before a reader does, by reading files through on a worker.
 *
 * A check is for a replica that wants to lead, and reads what its log had at the start as fast as
 * it can. A round reads every file of the node, slowly. */
#pragma once

#include "store/state.h"

void scrub_init(struct store *store);
void scrub_free(struct store *store);
