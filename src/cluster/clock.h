/* clock.h: cluster time, by which messages expire and fall due. It starts at the date, in
 * milliseconds, and from then on counts only time that passes: setting a machine's date does not
 * move it. All nodes of a cluster agree on it to within CLOCK_TOLERANCE_MS, whatever their dates.
 *
 * The clock also knows when this node has been out of service, because it was stalled or had no
 * majority. */
#pragma once

#include "base/loop.h"

struct os;
struct peers;
struct store;

enum { CLOCK_TOLERANCE_MS = 100 };

/* Only clock.c writes these. A test may make one by hand. */
struct clock {
    const struct loop *loop;
    int64_t offset_ms;      /* from the loop's clock to cluster time */
    int64_t date_offset_ms; /* from cluster time to the date that most nodes have */

    /* On the loop's clock. */
    uint64_t ticked_ms;
    uint64_t stall_began_ms, stall_ended_ms;
    uint64_t serving_since_ms; /* UINT64_MAX while this node has no majority */
};

/* It serves PEER_CLOCK, and keeps a file in the data directory. */
struct clock *clock_new(struct os *os, struct peers *peers, const struct store *store,
                        const char *data_dir);
/* Call it once a majority of the nodes has answered, and before the time is used. Until then the
 * time may move either way; afterwards it never goes back. */
void clock_start(struct clock *clock);
void clock_free(struct clock **clock);

static inline uint64_t clock_ms(const struct clock *clock) {
    return clock->loop->now_ms + (uint64_t)clock->offset_ms;
}

/* A cluster time as a date, for people and clients, and back. 0 stays 0. */
uint64_t clock_to_date_ms(const struct clock *clock, uint64_t cluster_ms);
uint64_t clock_from_date_ms(const struct clock *clock, uint64_t date_ms);

/* The earliest cluster time at which a client can have made the request that is being read. That is
 * now, unless the request may have lain in its socket while this node was stalled. */
uint64_t clock_request_ms(const struct clock *clock);

/* How far a node's date is ahead of that of most nodes. 0 if the node is down. */
int64_t clock_skew_ms(const struct clock *clock, uint32_t node);
