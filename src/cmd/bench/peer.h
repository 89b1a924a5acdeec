/* peer.h: a client's connection: AMQP 0-9-1 with one channel, or a dialect (dialect.h). Calls wait
 * for their answer; confirms and deliveries come as events. Whatever goes wrong fails the driver.
 */
#pragma once

#include "cmd/bench/driver.h"
#include "cmd/bench/target.h"
#include "codec/amqp091/method.h"

enum { PEER_CHANNEL = 1 };

struct peer_delivery {
    uint64_t subscription; /* the consumer tag, which must be a decimal number */
    uint64_t tag;
    uint64_t size, missing; /* of the body; `missing` is 0 with the last piece */
};

struct load;
struct peer;

/* Each may be NULL, if the connection does nothing that leads to it. */
struct peer_events {
    void (*delivered)(struct peer *peer, struct bytes piece); /* of peer->delivery */
    void (*confirmed)(struct peer *peer, struct basic_ack ack);
    void (*committed)(struct peer *peer);
    void (*drained)(struct peer *peer);
    void (*input_done)(struct peer *peer); /* after the events of one read */
    bool expects_cancels;                  /* it deletes queues that it consumes from */
};

/* Lives inside its owner, zeroed until peer_open, and must not move. */
struct peer {
    struct driver *driver;
    const struct target *target;
    const struct peer_events *events;
    struct socket *socket;
    uint16_t port;
    struct load *load; /* only with a dialect */
    void *state;       /* the dialect's */
    uint32_t frame_max;
    uint64_t read_ns; /* when the input now being handled was read */
    struct peer_delivery delivery;
    size_t frame_left; /* of a body frame that is being taken in pieces, with its end marker */
    enum method_id awaited;
    bool closed_well;
    uint32_t message_count; /* from the last queue.declare-ok */
};

bool peer_open(struct peer *peer, struct driver *driver, const struct target *target,
               const struct peer_events *events);

/* The same, in the protocol of --protocol. */
bool peer_open_for_traffic(struct peer *peer, struct load *load, const struct target *target,
                           const struct peer_events *events);

/* Fails the driver with the broker's address, `what` and `detail`. Always returns false. */
bool peer_fail(struct peer *peer, const char *what, struct bytes detail);

/* Sends a method of the channel and waits for its -ok. */
bool peer_call(struct peer *peer, const struct method *method);

/* Closes in good order unless the driver has failed. Harmless if it is not open. */
void peer_close(struct peer *peer);
