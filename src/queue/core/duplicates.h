/* duplicates.h: drops the messages whose id a queue has stored within its deduplication window.
 *
 * The leader appends the fingerprints of a batch's ids as an ENTRY_IDS right before the batch. A
 * replica takes them in only when it applies that batch, so an id is never known without its
 * message, nor a message without its id. queue->duplicates is NULL in a queue that never had a
 * window, and only the three functions that take in a batch, an entry or a snapshot make it. */
#pragma once

#include "queue/core/core.h"

/* As the machine's enqueue, for the batch without its duplicates. Those count as stored in the
 * result, which is a prefix of the whole batch, and are added to *dropped. */
uint32_t duplicates_enqueue(struct queue *queue, struct batch *batch, struct slice records,
                            uint32_t *dropped);
void duplicates_record(struct queue *queue, const struct batch *batch); /* before it is appended */

void duplicates_apply(struct queue *queue, struct cursor *body);
void duplicates_apply_batch(struct queue *queue, const struct batch *batch);
void duplicates_work(struct queue *queue);
void duplicates_report(const struct queue *queue, struct queue_report *report);
bool duplicates_are_many(const struct queue *queue); /* so that a snapshot is large */
void duplicates_free(struct queue *queue);

/* The last part of a snapshot, and of the live state of a handover. */
void duplicates_save(const struct queue *queue, struct buffer *state);
void duplicates_restore(struct queue *queue, struct cursor *state);
void duplicates_save_transient(const struct queue *queue, struct buffer *state);
void duplicates_restore_transient(struct queue *queue, struct cursor *state);
