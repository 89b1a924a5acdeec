/* reduced.h: batches that the disk holds without their settled messages. The body of such an entry
 * is empty if all of them are settled, and otherwise lists the others. A machine reads it with a
 * placeholder for each record that is gone, so that the places of the rest do not change. */
#pragma once

#include "queue/core/core.h"

/* The body for a batch of `count` records, of which only those with `is_needed` set remain. */
struct slice reduced_body(struct bytes records, const bool *is_needed, uint32_t count);
bool batch_is_reduced(const struct log_entry *entry);
void batch_expand(struct log_entry *entry); /* harmless if it is not reduced */
bool record_is_placeholder(struct bytes record);

/* All messages of that entry are settled. Its body is dropped once that is committed. */
void reduced_note_settled(struct queue *queue, uint64_t index);
void reduced_drop_bodies(struct queue *queue); /* after the run's changes have been appended */
