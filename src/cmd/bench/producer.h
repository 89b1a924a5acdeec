/* producer.h: a connection that publishes frames encoded in advance, changing only the stamp and
 * the properties that differ. */
#pragma once

#include "cmd/bench/confirm_window.h"
#include "cmd/bench/load.h"
#include "cmd/bench/metadata.h"

/* A publish on the wire is the head of its route, the stamp, and the tail that all routes share. */
struct encoding {
    struct buffer *heads;
    size_t route_count;
    struct slice tail;
    size_t longest;
    struct metadata metadata;
    bool varies;                           /* more than the stamp differs between messages */
    size_t properties_back, key_word_back; /* distances from the end of a head */
};

void encoding_init(struct encoding *encoding, const struct load *load, uint32_t frame_max);
void encoding_free(struct encoding *encoding);

struct producer {
    struct peer peer;
    struct load *load;
    uint16_t number;
    size_t route;      /* of the next message */
    uint64_t sequence; /* the same */
    uint64_t numbered; /* publishes so far, in a dialect */
    struct confirm_window window;
    uint64_t left;        /* publishes that this connection may still make */
    uint64_t uncommitted; /* publishes in the transaction, until its commit is answered */
    bool committing;
};

bool producer_open(struct producer *producer, struct load *load, uint16_t number);
void producer_close(struct producer *producer); /* harmless on a zeroed one */

/* True once its connection has made its --reconnect publishes, and all have been answered. */
bool producer_is_spent(const struct producer *producer);
bool producer_reconnect(struct producer *producer);

/* Commits a transaction that is not full, if there is one. */
void producer_commit(struct producer *producer);

/* Publishes as many of `wanted` as its confirms and its socket allow, and returns how many. The
 * load is advanced when there is room again. */
uint64_t producer_publish(struct producer *producer, const struct encoding *encoding,
                          uint64_t wanted, uint64_t sent_ns);
