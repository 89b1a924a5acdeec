/* seek.h: where in a file a read should start. Every file has a coarse table. One that is read at
 * scattered places also gets an index of all its records, within a budget for the node. */
#pragma once

#include "store/state.h"

void seek_table_note(struct seek_table *table, struct seek_point point);
void seek_points_add(struct seek_points *points, struct seek_point point);
void seek_points_free(struct seek_points *points);

struct seek_point seek_find(const struct segment *segment, uint64_t index);

/* Counts a read that starts far from any known point. True if the file should now be indexed. */
bool seek_wants_index(struct segment *segment);
struct seek_point seek_index_end(const struct segment *segment);
/* Appends the points that lie beyond the end of the index. */
void seek_extend_index(struct segment *segment, const struct seek_points *more);
void seek_drop_index(struct segment *segment);
