/* record.h: one record of the audit trail, which has the same bytes on disk and between nodes.
 * docs/internals/storage.md gives the format. Any thread may call these. */
#pragma once

#include "base/buffer.h"

enum audit_text {
    AUDIT_NODE,
    AUDIT_USER,
    AUDIT_ADDRESS,
    AUDIT_PROTOCOL,
    AUDIT_ACTION,
    AUDIT_VHOST,
    AUDIT_NAME,
    AUDIT_REASON,
    AUDIT_TEXTS
};

extern const char *const audit_text_names[AUDIT_TEXTS];

struct audit_record {
    uint64_t time_ms;  /* since 1970 */
    uint64_t sequence; /* orders its node's records of one millisecond */
    struct bytes texts[AUDIT_TEXTS];
    struct bytes details; /* a field table */
};

enum { AUDIT_RECORD_MAX_BYTES = 8192 };

/* Cuts each text to 255 bytes, and leaves out the details that do not fit in 4 KiB. */
void audit_record_write(struct buffer *out, const struct audit_record *record);

/* Takes the next intact record off *rest, skipping any damage before it. False at the end. */
bool audit_record_next(struct bytes *rest, struct audit_record *record);

/* Drops the oldest of these undamaged records, until at most `size` bytes are left. */
void audit_records_trim(struct buffer *records, size_t size);

struct audit_query {
    struct bytes texts[AUDIT_TEXTS]; /* each with NULL data matches anything */
    uint64_t since_ms, until_ms;     /* both inclusive */
    size_t limit;
};

/* Appends the newest records that match, newest first and without repeats. */
void audit_records_select(struct buffer *out, struct bytes records,
                          const struct audit_query *query);
