/* annotated.h: the annotations that consumers have added to a backlog's messages. Each message's
 * are a field table, of at most about RETURN_ANNOTATIONS_MAX bytes. */
#pragma once

#include "queue/fifo/backlog.h"

static inline bool annotated_has(const struct backlog *backlog, uint64_t id) {
    return backlog->annotated.count > 0 && id_map_get(&backlog->annotated, id) != NULL;
}

struct bytes annotated_find(const struct backlog *backlog, uint64_t id);
/* They replace those of the same names, and all the others if there would be too many. */
void annotated_add(struct backlog *backlog, const struct open_entry *entry, uint32_t place,
                   struct bytes more);
/* A new reference to the records, which start with that message's: rewritten, and alone, if it has
 * annotations. */
struct slice annotated_record(const struct backlog *backlog, uint64_t id, struct slice record);

/* For backlog.c and backlog_format.c. */
void annotated_forget(struct backlog *backlog, uint64_t index, uint32_t first, uint32_t count);
void annotated_save(const struct backlog *backlog, const struct open_entry *entry, uint8_t tag,
                    struct buffer *state);
void annotated_read(struct backlog *backlog, struct cursor *in); /* what follows the tag */
void annotated_free(struct backlog *backlog);
