/* taps.h: subscriptions that have no queue. A tap hears, within the publish, each message that
 * passes an exchange on any node and whose topic matches its filter. It stores nothing and is in no
 * log: nodes tell each other their filters, and send a message once to each node that wants it. One
 * that meets a node that is down or far behind is dropped. */
#pragma once

#include "catalog/filter_index.h"

struct broker;
struct message;
struct peer_poll;

/* Its owner sets `hear` and `filter`, which must be valid and outlive it, and zeroes the rest. */
struct tap {
    /* It must not publish, or add or remove a tap. All taps that hear one message get the same
     * `serial`, which is above 0. Returns whether it has delivered the message. */
    bool (*hear)(struct tap *tap, const struct message *message, uint64_t serial);
    struct bytes filter;

    struct exchange *exchange; /* NULL once that has been deleted */
    struct filter_entry entry;
    struct list_node in_broker;
};

void tap_add(struct broker *broker, struct tap *tap, struct exchange *exchange);
void tap_remove(struct broker *broker, struct tap *tap); /* harmless if it was not added */

/* Waits until the other nodes know of the taps added so far. As peers_poll. */
struct peer_poll *taps_announce(struct broker *broker, void (*done)(void *context, bool unused),
                                void *context);

/* How many messages this node has not sent to another that was far behind. */
uint64_t taps_dropped(const struct broker *broker);

/* For the files of this folder. */

struct taps *taps_new(struct broker *broker);
void taps_free(struct taps **taps);
void taps_deliver(struct broker *broker, const struct message *message); /* after its routing */
