/* flaw.h: records that a file is missing, short, corrupt or unreadable. disk_log.h has the
 * functions that repair it. */
#pragma once

#include "store/state.h"

void segment_report_damage(struct segment *segment, const char *finding);
void shared_file_report_damage(struct store *store, uint64_t number);
/* A failed read proves nothing about the bytes, so it never counts as damage. Returns true if the
 * file itself is unreadable, and false for a temporary shortage of resources. */
bool segment_report_failed_read(struct segment *segment, int failure);
void segment_report_verdict(struct segment *segment,
                            const struct verdict *verdict); /* verdict->failure must be 0 */

/* Creates a placeholder for entries that no file holds, so that reading them reports the loss. */
struct segment *segment_create_missing(struct disk_log *log, struct log_range entries);
