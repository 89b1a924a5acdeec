/* outlet.h: a forwarder's way to one target, with a window of its own, so that a target that is
 * full or does not answer holds up no other.
 *
 * While the target keeps up, the outlet takes all that it is offered. Once the target has refused a
 * message or fallen silent, messages stand in line, by their ids only. The outlet then recalls them
 * in order and in rounds: one at first, and twice as many after each round that was stored. */
#pragma once

#include "base/heap.h"
#include "broker/state.h"
#include "message/message.h"

struct outlet;

enum outlet_event {
    OUTLET_STORED,
    OUTLET_SENT,     /* the target should answer soon */
    OUTLET_WAITING,  /* it stands in line, or the target is slow to answer */
    OUTLET_RECALLED, /* its turn has come: answer with outlet_resume */
    OUTLET_GONE,     /* the target was deleted without it */
};

/* A message, and its place in every line. */
struct ticket {
    uint64_t id, order;
};

/* The outlets of one forwarder. Set the first three fields and zero the rest. */
struct outlets {
    struct broker *broker;
    struct vhost *vhost;
    /* Called from the loop. `was_sent`: the last word on the message was OUTLET_SENT. */
    void (*hear)(struct outlets *outlets, uint64_t target, uint64_t id, enum outlet_event event,
                 bool was_sent);

    struct id_map by_target; /* struct outlet; one that is idle frees itself */
    uint64_t overdue_bytes;  /* sent to targets that are slow to answer */
};

/* Returns OUTLET_SENT or OUTLET_WAITING. */
enum outlet_event outlet_offer(struct outlets *outlets, struct queue_def *target,
                               struct ticket ticket, const struct message *message);
/* Answers a recall, and returns as outlet_offer does. With no message, the outlet forgets the
 * ticket. OUTLET_GONE then, and if the target has been deleted. */
enum outlet_event outlet_resume(struct outlets *outlets, uint64_t target, struct ticket ticket,
                                const struct message *message);

/* What has been sent still reaches its targets. */
void outlets_free(struct outlets *outlets);
