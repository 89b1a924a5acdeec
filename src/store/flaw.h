/* flaw.h: taking note of a file that cannot be relied on. disk_log.h has what is done about it. */
#pragma once

#include "store/state.h"

void segment_report_damage(struct segment *segment, const char *finding);
/* A failed read proves nothing about the bytes, so it is never taken for damage. True if the fault
 * lies with the file, and not with a shortage that passes. */
bool segment_report_failed_read(struct segment *segment, int failure);
void segment_report_verdict(struct segment *segment,
                            const struct verdict *verdict); /* no failure */

/* Stands for entries that no file holds, so that a reader is told of the loss. */
struct segment *segment_create_missing(struct disk_log *log, struct log_range entries);
