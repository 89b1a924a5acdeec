/* publisher.h: a client that publishes in bursts, with confirms or as transactions. */
#pragma once

#include "base/ring.h"
#include "sim/client.h"
#include "sim/plan.h"

enum publisher_mood {
    PUBLISHER_BUSY,
    PUBLISHER_IDLE,
    PUBLISHER_FINISHING, /* until one more message is confirmed, and all the others answered */
    PUBLISHER_FINISHED,
};

struct publisher {
    struct client client;
    const char *exchange, *routing_key;
    queue_set queues; /* that those reach */
    enum publisher_mood mood;
    bool is_transactional; /* on this channel, each burst is a transaction, and one at a time */

    uint32_t channel;    /* the ledger's number for this one */
    struct ring pending; /* the ids of the messages with tags from first_tag on */
    uint64_t first_tag;
    uint64_t last_word; /* while finishing: the lowest id whose confirm counts */
    struct timer next_burst;
};

struct publisher *publisher_new(struct run *run, const char *exchange, const char *routing_key,
                                queue_set queues);
void publisher_set_mood(struct publisher *publisher, enum publisher_mood mood);
void publisher_burst(struct publisher *publisher); /* now, if it is connected and not idle */
