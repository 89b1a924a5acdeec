/* ordering.h: which message a queue with an ordering header may deliver next.
 *
 * The leader looks through the open entries in the order of the log, and lists each key's unsettled
 * messages. Only the first of a list may be delivered. None of this is stored: the others are ready
 * in the backlog like any message, and a new leader looks through the entries again. */
#pragma once

#include "queue/fifo/fifo.h"

/* The ordering is the backlog's watcher. */
static inline bool fifo_is_ordered(const struct fifo *fifo) {
    return fifo->backlog.watcher != NULL;
}

/* Starts, ends or restarts the ordering, as the queue's settings say. */
void ordering_adopt_settings(struct fifo *fifo);
size_t fifo_blocked_keys(struct queue *queue, struct blocked_key *keys, size_t most);

/* The rest only if fifo_is_ordered. */

/* The ready message to deliver next. Its entry need not be loaded. */
enum finding ordering_next(struct fifo *fifo, struct open_entry **entry, uint32_t *place);
/* Whether its key lets that message go, in an entry that ordering_next has returned. */
bool ordering_allows(const struct backlog *backlog, uint64_t id);
void ordering_report(const struct backlog *backlog, struct queue_report *report);
void ordering_free(struct backlog *backlog);
