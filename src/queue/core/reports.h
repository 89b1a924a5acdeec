/* reports.h: see mail_credit.report. */
#pragma once

#include "queue/core/core.h"

/* Call it after delivering. `available` counts the messages that wait for a consumer, and
 * `has_no_more` says that none of them can be delivered. */
void reports_answer_due(struct queue *queue, bool has_no_more,
                        uint64_t (*available)(struct queue *, const struct consumer *));
