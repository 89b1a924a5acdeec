/* replica_damage.h: what a bad disk does to a node of the rig. */
#pragma once

#include "unit/replicas.h"

/* These work whether the node runs or not. The first two are false if it has no such thing. */
bool flip_entry(struct replica *node, uint64_t index);
bool flip_snapshot(struct replica *node);
void lose_file(struct replica *node, const char *name); /* in its data directory, if it is there */
void lose_files_of_log(struct replica *node, uint64_t log_id);

void lose_log_files(struct replica *node); /* of both logs; it stops the node */
void lose_ledger(struct replica *node);    /* its manifests and journals */
