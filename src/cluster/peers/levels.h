/* levels.h: what a node knows of the cluster's level (cluster/level.h) before it can read the
 * catalog. A node works only with peers that speak that level. */
#pragma once

#include "cluster/level.h"

struct peers;

/* Call right after peers_new. False if the data directory's level is above `newest_level`. */
bool peers_speak_up_to(struct peers *peers, uint32_t newest_level, struct error *err);

/* Blocks until the level is on disk. */
void peers_note_level(struct peers *peers, uint32_t level);
