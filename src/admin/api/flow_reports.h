/* flow_reports.h: the flows (broker/flows.h) of one queue, exchange or channel, from every node.
 *
 * A subject is {"queue": id}, {"vhost", "exchange"} or {"connection", "channel"}. Its flows come as
 * an object of RabbitMQ's lists: "incoming", "outgoing", "publishes" and "deliveries", and for a
 * queue also "publishers". Each has the busiest first. Without the monitoring tag a user sees only
 * their own channels publish. */
#pragma once

#include "admin/remote.h"

/* Takes the reference to `subjects`, an array. `done` borrows an array with the lists of each. */
void flow_reports_fetch(struct request *req, json_t *subjects, size_t limit,
                        void (*done)(struct request *req, void *ctx, json_t *reports), void *ctx);

/* Adds the subject's lists to `row` and replies with that. Takes both references. */
void flow_reports_reply(struct request *req, json_t *row, json_t *subject);
