/* handover.h: continuing a running classic queue from another log, with all its messages, consumers
 * and unacknowledged deliveries.
 *
 * Copy the entries that the queue needs while it serves, freeze it, copy the rest, and give the new
 * log the image's snapshot. Entries keep their indexes, so messages keep their ids. Proxies see a
 * change of leader: they attach again, name what they hold, and resend what was not answered. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"
#include "store/log.h"

struct queue;

/* The task is scheduled whenever the queue has run, and so after each event of its log. NULL to
 * stop. */
void queue_watch(struct queue *queue, struct task *task);

/* The ranges of its log that hold unsettled messages, ascending and disjoint; the caller frees
 * them. No earlier entry outside them is ever needed again. False until the queue has read its log.
 */
bool queue_needed_entries(struct queue *queue, struct log_range **ranges, size_t *count);

/* The state after the entry at `index`. The caller owns both slices. */
struct queue_image {
    uint64_t index;
    struct slice snapshot;
    struct slice live; /* what a restart would lose: transient messages, and who consumes */
};

/* Stops the queue, which then refuses proxies until queue_thaw or queue_close. It returns false,
 * and the queue goes on, during a purge or a deletion, and for a while if dead letters are on their
 * way. Call it again then. */
bool queue_freeze(struct queue *queue, struct queue_image *image);
void queue_thaw(struct queue *queue); /* harmless if queue_freeze has not succeeded */

/* Call it right after queue_open, on a log that ends with the image's snapshot. Takes `live`. */
void queue_continue(struct queue *queue, struct slice live);
