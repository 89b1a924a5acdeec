/* keys.h: what the API and the doctor say of a queue's ordering keys and of its deduplication. */
#pragma once

#include "admin/remote.h"
#include "queue/report.h"

struct findings;
struct queue_def;
struct queue_settings;

/* On the leader. Each does nothing for a queue that has used neither. */
void keys_set_figures(json_t *row, const struct queue_settings *settings,
                      const struct queue_report *report);
/* A key counts as stuck once one message has blocked it for `stuck_ms`. */
void keys_examine(struct findings *findings, const struct loop *loop, const struct queue_def *queue,
                  const struct queue_report *report, uint64_t stuck_ms);

void list_blocked_keys(struct request *req);
void report_blocked_keys(struct admin *admin, struct call *call, json_t *args);
