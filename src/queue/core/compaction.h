/* compaction.h: rewrites the segments that a few lasting messages keep from being deleted. */
#pragma once

#include "queue/core/core.h"

/* A question to a machine: which entries does it need? */
struct needs {
    struct log_range within; /* the others may be left out of the answer */
    bool is_estimate;        /* a sample will do, with its amounts scaled up */
    struct compaction *compaction;
};

/* Some entries of that range hold this many needed messages, with this many bytes at least. */
void needs_add(struct needs *needs, struct log_range entries, double count, double bytes);

void compaction_note_change(struct queue *queue);
void compaction_work(struct queue *queue); /* after the run's changes have been appended */
void compaction_stop(struct queue *queue);
