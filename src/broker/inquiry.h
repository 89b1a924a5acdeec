/* inquiry.h: one question to a queue, on whichever node leads it. The queue hears it after all that
 * this node has published to it and settled before. The answer comes from the loop, never inside
 * inquiry_start: 404 if the queue is deleted meanwhile or its home node is down, and 541 if it has
 * no leader for INQUIRY_TIMEOUT_MS. */
#pragma once

#include "base/error.h"
#include "base/slice.h"
#include "queue/question.h"

struct actor;
struct broker;
struct inquiry;
struct queue_def;

enum { INQUIRY_TIMEOUT_MS = 30000 };

struct inquiry_answer {
    const struct error *error; /* NULL if it worked */
    uint64_t messages; /* ready; after a purge, how many went; to a browse, ready and delayed */
    uint64_t consumers;
    /* Of a browse: messages for read_browsed, borrowed for the call, and where the next page starts
     * (0 at the end). A page may be empty although more follow. */
    struct slice page;
    uint64_t next_position;
    uint64_t first_offset; /* of ASK_STREAM_END */
    uint64_t kept_index;   /* of ASK_RETIRE, for CATALOG_DELETE_QUEUE */
};

typedef void inquiry_callback(void *context, const struct inquiry_answer *answer);

/* The handle is valid until the callback starts. */
struct inquiry *inquiry_start(struct broker *broker, struct queue_def *queue,
                              const struct question *question, inquiry_callback *done,
                              void *context);
/* ASK_PURGE, with a record in the audit trail if it is carried out. */
struct inquiry *inquiry_purge(struct broker *broker, struct queue_def *queue, struct actor actor,
                              inquiry_callback *done, void *context);
/* The callback will not run. A purge is cancelled unless the queue is already holding back new
 * messages for it. Harmless if *inquiry is NULL. */
void inquiry_cancel(struct inquiry **inquiry);
