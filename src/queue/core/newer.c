/* newer.c: data that is intact but unknown to this release. Taking it for damage would skip it, and
 * the next snapshot would then delete it, so the node stops instead. */
#include "queue/core/core.h"

#include "message/format.h"
#include "queue/core/reduced.h"

#include <inttypes.h>

void queue_refuse_newer(struct queue *queue, const char *what, uint64_t index) {
    logger_write(&queue->loop->logger, LEVEL_ERROR,
                 "cannot go on: %s at index %" PRIu64 " of %s " NEWER_RELEASE_ADVICE, what, index,
                 queue_label(queue->def).text);
    queue->host->halt(queue->host);
    abort();
}

/* Checking takes a pass over the records, so it is left out where none is read, and for the batches
 * that this leader has appended: the cluster's level says what a proxy may send it. */
static bool must_check_records(const struct queue *queue, const struct log_entry *entry) {
    return queue->stage == STAGE_LEADING ? entry->index <= queue->inherited_index
                                         : queue->machine->applies_records;
}

static const char *name_unknown(const struct queue *queue, const struct log_entry *entry,
                                struct error *room) {
    const char *unknown = entry_name_unknown(entry);
    struct batch batch;
    if (unknown == NULL && must_check_records(queue, entry) && batch_decode(entry, &batch) &&
        !batch.is_chunk && !records_are_known(&message_formats, entry->body.bytes, room))
        return room->text;
    return unknown;
}

enum log_read_result queue_read(struct queue *queue, uint64_t index, struct log_entry *entry) {
    enum log_read_result result = log_read(queue->log, index, entry);
    if (result == LOG_FOUND && queue->machine->reduce != NULL)
        batch_expand(entry);
    struct error room;
    const char *unknown = result == LOG_FOUND ? name_unknown(queue, entry, &room) : NULL;
    if (unknown != NULL) {
        slice_release(&entry->body);
        queue_refuse_newer(queue, unknown, entry->index);
    }
    return result;
}
