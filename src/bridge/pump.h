/* pump.h: takes messages from a source, publishes them in order, and settles them at the source
 * once the destination has confirmed them.
 *
 * It keeps each message until then. So one that the destination refuses is sent again from here,
 * after a pause, and never goes back to the source, where that would count against its delivery
 * limit and lose its place. */
#pragma once

#include "base/loop.h"
#include "base/ring.h"
#include "message/message.h"

struct parcel {
    struct slice record;  /* for read_message */
    uint64_t tag;         /* the source's; it rises from one parcel to the next */
    uint64_t next_offset; /* in a stream, one more than its own; otherwise 0 */
    uint64_t target;      /* for the pump's owner, who may set it in `send` */
    bool redelivered;
    enum { PARCEL_WAITING, PARCEL_SENT, PARCEL_STORED, PARCEL_DROPPED, PARCEL_REFUSED } state;
};

enum send_result {
    SEND_PUBLISHED, /* under the next number, counted from 1 */
    SEND_LATER,     /* the destination cannot take it now: call pump_wake when it may */
    SEND_DROPPED,   /* it is not wanted there */
};

struct pump;

/* They run from the pump's task, and must not free it. */
struct pump_events {
    enum send_result (*send)(struct pump *pump, struct parcel *parcel);
    /* Called in the source's order. `is_last` ends a run, which one acknowledgement can cover. */
    void (*finished)(struct pump *pump, const struct parcel *parcel, bool is_last);
    void (*stepped)(struct pump *pump); /* after each round of those */
};

/* Embedded in its owner, who may read it and set the flags. */
struct pump {
    struct loop *loop;
    const struct pump_events *events;
    bool skips_confirms; /* a message is finished as soon as it is published */
    bool gives_up;       /* a refused message is finished, as PARCEL_REFUSED, and not sent again */
    bool is_stopping;    /* nothing more is sent */

    struct ring parcels;     /* struct parcel */
    uint64_t first_sequence; /* of the first of those */
    size_t next;             /* no parcel before this one is waiting, unless one was refused */
    uint64_t held_bytes;

    struct ring published; /* each publish's parcel by its sequence, from first_number on */
    uint64_t first_number;
    uint64_t unanswered, window;

    bool has_refusal;  /* sending stops until all publishes are answered and `retry` has run */
    unsigned refusals; /* rounds in a row that had one */
    struct task task;
    struct timer retry;
};

void pump_init(struct pump *pump, struct loop *loop, const struct pump_events *events);
void pump_free(struct pump *pump); /* forgets its messages; pump_init may follow */

void pump_take(struct pump *pump, const struct parcel *parcel); /* and its reference to `record` */
/* Answers the publishes from `first` to `last`. Other numbers than open ones are passed over. */
void pump_confirm(struct pump *pump, uint64_t first, uint64_t last, bool is_stored);
void pump_wake(struct pump *pump);

/* Then the source should send no more, whatever its prefetch allows. */
bool pump_is_full(const struct pump *pump);

static inline struct parcel *pump_parcel(const struct pump *pump, size_t position) {
    return ring_at(&pump->parcels, position, sizeof(struct parcel));
}
