/* queues.h: the queues and bindings behind subscriptions, named as in RabbitMQ. */
#pragma once

#include "protocol/mqtt/flow.h"
#include "protocol/mqtt/job.h"

/* Replaces what `out` holds. `subject` is a client's identifier, or for a group the whole filter.
 */
struct bytes mqtt_queue_name(struct buffer *out, enum queue_kind kind, struct bytes subject);
struct queue_def *own_queue(const struct mqtt_session *session, enum queue_kind kind); /* or NULL */
unsigned own_queues(const struct mqtt_session *session); /* a bit for each kind that exists */

/* The subscription that a binding of the session's queue stands for. The filter lies in `room`. */
struct bytes binding_subscription(const struct binding *binding, enum queue_kind kind,
                                  struct buffer *room, struct subscription_options *options);

/* Makes that queue the job's queue at hand, for the steps below. */
void job_choose_queue(struct mqtt_session *session, enum queue_kind kind, struct bytes whole);
void job_choose_queue_of(const struct mqtt_subscription *subscription);
struct queue_def *job_queue(const struct mqtt_session *session); /* NULL if it does not exist */

/* Calls `each` with each of the session's queues at hand, until one fails, and then takes `then`.
 * For a group, the job's `subscription` and `filter` are set. */
void job_for_each_queue(struct mqtt_session *session, job_step *each, job_step *then);

/* To call. Each leaves its outcome in the job's `ok` and `error`. */

job_step mqtt_queue_prepare;      /* declares it, and consumes from it */
job_step mqtt_queue_consume;      /* unless the session does already */
job_step mqtt_queue_match_expiry; /* makes it outlast the session */
job_step mqtt_queue_bind;   /* for the job's `filter`, and drops that filter's other bindings */
job_step mqtt_queue_unbind; /* all the bindings of the job's `filter` */
job_step mqtt_queue_leave_group; /* of the job's `subscription`, which it frees */
