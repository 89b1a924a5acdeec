/* outlet.h: a forwarder's flow control for one target queue, so that a full or silent target delays
 * no other.
 *
 * While the target keeps up, the outlet sends every message at once. After the target refuses one
 * or stops answering, messages wait in a line that holds only their ids. The outlet then recalls
 * them in order and in rounds: one at first, and twice as many after each round that was stored. */
#pragma once

#include "base/heap.h"
#include "broker/state.h"
#include "message/message.h"

struct outlet;

enum outlet_event {
    OUTLET_STORED,
    OUTLET_SENT,     /* the target should answer soon */
    OUTLET_WAITING,  /* it is in the line, or the target is slow to answer */
    OUTLET_RECALLED, /* it may be sent now: call outlet_resume */
    OUTLET_GONE,     /* the target was deleted before it stored the message */
};

/* A message's id, and the key that orders it in every outlet's line. */
struct ticket {
    uint64_t id, order;
};

/* The outlets of one forwarder. Set the first three fields and zero the rest. */
struct outlets {
    struct broker *broker;
    struct vhost *vhost;
    /* Called from the loop. `was_sent` is true if the message's previous event was OUTLET_SENT. */
    void (*hear)(struct outlets *outlets, uint64_t target, uint64_t id, enum outlet_event event,
                 bool was_sent);

    struct id_map by_target; /* struct outlet; one that is idle frees itself */
    uint64_t overdue_bytes;  /* sent to targets that are slow to answer */
};

/* Returns OUTLET_SENT or OUTLET_WAITING. */
enum outlet_event outlet_offer(struct outlets *outlets, struct queue_def *target,
                               struct ticket ticket, const struct message *message);
/* Answers OUTLET_RECALLED, and returns as outlet_offer does. Returns OUTLET_GONE, and forgets the
 * ticket, if `message` is NULL or the target has been deleted. */
enum outlet_event outlet_resume(struct outlets *outlets, uint64_t target, struct ticket ticket,
                                const struct message *message);

/* What has been sent still reaches its targets. */
void outlets_free(struct outlets *outlets);
