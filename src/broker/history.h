/* history.h: the last messages of each x-recent-history exchange, which a new binding receives.
 *
 * Every node holds all of them, in memory. A node sends its peers each message that it routes, and
 * its whole history to a peer that comes up. Each keeps the newest by stamp, so all converge. */
#pragma once

#include "base/id_map.h"
#include "base/loop.h"
#include "catalog/entities.h"

struct broker;
struct message;

struct histories {
    struct id_map by_exchange; /* struct history, by the exchange's id */
    struct list unsent;        /* the entries that some node has yet to be sent */
    uint64_t last_stamp;
    struct task send;
    struct timer retry;
};

void histories_start(struct broker *broker);
void histories_free(struct broker *broker);

/* Keeps the message for each such exchange on the broker's last route, which began at `first`. */
void history_record(struct broker *broker, const struct exchange *first,
                    const struct message *message, bool released);
/* Call it on one node, once the binding has been made. It replaces the broker's last route. */
void history_replay(struct broker *broker, const struct binding *binding);
void history_forget(struct broker *broker, uint64_t exchange_id);
