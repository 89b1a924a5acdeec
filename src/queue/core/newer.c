/* newer.c: data that is intact but unknown to this release. Taking it for damage would skip it, and
 * the next snapshot would then delete it, so the node stops instead. */
#include "queue/core/core.h"

#include <inttypes.h>

void queue_refuse_newer(struct queue *queue, const char *what, uint64_t index) {
    logger_write(&queue->loop->logger, LEVEL_ERROR,
                 "cannot go on: %s at index %" PRIu64 " of %s " NEWER_RELEASE_ADVICE, what, index,
                 queue_label(queue->def).text);
    queue->host->halt(queue->host);
    abort();
}

enum log_read_result queue_read(struct queue *queue, uint64_t index, struct log_entry *entry) {
    enum log_read_result result = log_read(queue->log, index, entry);
    const char *unknown = result == LOG_FOUND ? entry_name_unknown(entry) : NULL;
    if (unknown != NULL) {
        slice_release(&entry->body);
        queue_refuse_newer(queue, unknown, entry->index);
    }
    return result;
}
