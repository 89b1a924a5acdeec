/* queue_shortcuts.h: the members by which queues are filtered and sorted without their rows. */
#pragma once

#include "admin/api/listing.h"

struct call;

extern const struct listing_shortcuts queue_shortcuts;

struct listing_key queue_listing_key(const struct queue_def *queue);
void queue_shortcuts_measure(struct admin *admin, struct call *call,
                             json_t *args); /* "queue_figures" */

/* The state to show if no node answers for the queue. */
const char *queue_state_unanswered(const struct admin_options *node, const struct queue_def *queue);
