/* relocator.h: moves the classic queues from node to node, in runs in which no node loses its data.
 */
#pragma once

#include <stdint.h>

struct run;

/* Perhaps begins or cancels a move, and lets it get some way, so that the next fault meets it. */
void relocator_stir(struct run *run);

/* Once the faults are over, a move must succeed. */
void relocator_finish(struct run *run);

/* Changes whenever a node that may hold a classic queue starts; 0 while one of them is stopping. */
uint64_t relocator_home_boots(const struct run *run);
