/* fault.h: an error of AMQP 1.0, and how much it ends. The code that finds it words it, callers
 * pass `false` up, and the one that serves the frame ends the link, session or connection. */
#pragma once

#include "base/error.h"
#include "codec/amqp10/composite.h"

enum fault_scope {
    FAULT_UNDECIDED, /* none: serve the frame again when the authentication back end has answered */
    FAULT_DELIVERY,
    FAULT_LINK,
    FAULT_SESSION,
    FAULT_CONNECTION,
};

#define CONDITION_DECODE "amqp:decode-error"
#define CONDITION_DELETED "amqp:resource-deleted"
#define CONDITION_FRAMING "amqp:connection:framing-error"
#define CONDITION_ILLEGAL_STATE "amqp:illegal-state"
#define CONDITION_INTERNAL "amqp:internal-error"
#define CONDITION_INVALID_FIELD "amqp:invalid-field"
#define CONDITION_LIMIT "amqp:resource-limit-exceeded"
#define CONDITION_NOT_ALLOWED "amqp:not-allowed"
#define CONDITION_NOT_FOUND "amqp:not-found"
#define CONDITION_NOT_IMPLEMENTED "amqp:not-implemented"
#define CONDITION_PRECONDITION "amqp:precondition-failed"
#define CONDITION_TOO_LARGE "amqp:link:message-size-exceeded"
#define CONDITION_UNAUTHORIZED "amqp:unauthorized-access"

struct fault {
    enum fault_scope scope;
    const char *condition;
    struct error error; /* its detail is the description */
};

/* All three return false. */
__attribute__((format(printf, 4, 5))) bool fault_set(struct fault *fault, enum fault_scope scope,
                                                     const char *condition, const char *format,
                                                     ...);
/* Completes a fault whose `error` the broker has set. A missing permission ends the session, and
 * anything else the link. */
bool fault_classify(struct fault *fault);
bool fault_from(struct fault *fault, const struct error *err);

/* Appends its `error`, with a description that leaves room in a frame of that size. `info` is an
 * encoded map, or empty. */
void fault_put(struct buffer *out, const struct fault *fault, struct bytes info, size_t frame_max);
