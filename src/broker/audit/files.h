/* files.h: the two files of one kind of audit records. When the newer is full or too old it
 * replaces the older. These calls block, so they are for a worker, and return a negative errno. */
#pragma once

#include "broker/audit/record.h"

struct os;

struct audit_files {
    struct os *os;
    const char *directory, *name;
    uint64_t file_max_bytes, max_age_ms;
};

/* `records` may be empty, to sync what was appended before. */
int audit_files_append(const struct audit_files *files, struct bytes records, uint64_t now_ms,
                       bool syncs);
int audit_files_select(const struct audit_files *files, const struct audit_query *query,
                       struct buffer *out);
