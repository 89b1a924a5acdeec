/* onward.h: rewrites and routes a dead letter, or a delayed message that is due. */
#pragma once

#include "broker/state.h"
#include "message/deaths.h"

/* Starts as {0}, and is reused for message after message. */
struct onward {
    struct message message;
    /* Valid until the broker next routes a message. */
    struct queue_def *const *targets;
    size_t target_count;
    bool must_arrive; /* if it has no target, it is kept until it has one */
    /* Why some queue does not get it, as the end of a sentence; or NULL. */
    const char *problem;
    bool is_unroutable; /* its exchange is there, and leads to no queue */
    struct exchange *exchange;
    struct buffer annotations;
    struct message_view view; /* of the message, whose headers may lie in it */
};

/* `message` is a dead letter of `source`, or a message that is due if that is a delay queue. */
void onward_route(struct onward *onward, struct broker *broker, const struct queue_def *source,
                  struct message message, enum death_reason reason, uint32_t failures);
void onward_free(struct onward *onward);

/* A replica on this node has them ready. */
struct queue_settings onward_settings(const struct broker *broker, const struct queue_def *queue);

/* Whether a message that expired in that queue would reach another. */
bool onward_outlives_expiry(struct broker *broker, const struct queue_def *queue,
                            struct message message);
