/* holdings.h: what an operator can see of, and do to, the messages that this node's sessions hold.
 */
#pragma once

#include "broker/session.h"

/* Borrowed for the call. */
struct holding {
    uint64_t message_id, age_ms;
    const struct session_origin *channel; /* it has no name if a move holds the message */
    struct bytes consumer_tag;            /* empty after a get */
};

/* Visits those of the queue's messages whose ids lie in that range. */
void holdings_visit(const struct queue_def *queue, uint64_t first_id, uint64_t last_id,
                    void (*visit)(void *context, const struct holding *holding), void *context);

/* Gives the message back to its queue, if that still has it, and raises none of its counts. Its tag
 * stays valid and takes up prefetch, but settling it does nothing. False if no client here has it.
 */
bool holdings_take_away(const struct queue_def *queue, uint64_t message_id);

/* Ends a consumer as a timeout does, but raises no count of its messages. False if it is starting
 * or ending by itself. */
bool holdings_cancel(struct subscription *consumer);
