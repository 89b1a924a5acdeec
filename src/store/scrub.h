/* scrub.h: verifies files on a worker, to find damage before a reader does. A check reads the files
 * that one log had at start-up, at full speed, before its replica may lead. A round reads every
 * file of the node, slowly. */
#pragma once

#include "store/state.h"

void scrub_init(struct store *store);
void scrub_free(struct store *store);
