/* results.h: what a run has sent and seen, and whether the two agree. */
#pragma once

#include "cmd/bench/histogram.h"
#include "cmd/bench/payload.h"

/* In the stamp of every straggler. No producer has such a number. */
#define STRAGGLER_ID UINT64_MAX

struct counts {
    uint64_t published, confirmed, delivered, reply_queues;
};

struct results {
    struct counts counts;
    uint64_t published_digest, delivered_digest;
    uint64_t stragglers;   /* published, and in neither the digests nor the deliveries */
    uint64_t out_of_order; /* deliveries that were not after the one before, so repeats too */
    uint64_t skipped;      /* numbers that a queue's only consumer never saw */
    uint64_t damaged;
    struct histogram latency_ns; /* of the current interval */
};

/* The publishes that consumers wait for. */
static inline uint64_t results_awaited(const struct results *results) {
    return results->counts.published - results->stragglers;
}

/* What one subscription last saw of each producer. Start with it zeroed but for the flags. */
struct trail {
    bool alone;     /* no other consumer takes messages from this one */
    bool unordered; /* messages overtake each other by design */
    struct stamp *last;
    size_t producers;
};

void trail_grow(struct trail *trail, size_t producers);
void trail_free(struct trail *trail);

static inline void results_delivery(struct results *results, struct trail *trail,
                                    struct stamp stamp, uint64_t now_ns) {
    size_t producer = stamp_producer(stamp);
    if (producer >= trail->producers)
        trail_grow(trail, producer + 1);
    struct stamp *last = &trail->last[producer];
    /* A backlog may hold several runs: a lower number with a later time starts a new run. */
    if (stamp.id <= last->id && stamp.sent_ns <= last->sent_ns) {
        results->out_of_order += !trail->unordered;
    } else {
        if (stamp.id > last->id + 1 && last->id != 0 && trail->alone)
            results->skipped += stamp.id - last->id - 1;
        *last = stamp;
    }
    results->counts.delivered++;
    results->delivered_digest += stamp_digest(stamp.id);
    histogram_add(&results->latency_ns, now_ns - stamp.sent_ns);
}

struct verdict {
    uint64_t lost, duplicated, out_of_order, damaged;
};

/* `copies` is how often each publish should have been delivered. If nothing was published, only
 * gaps in the numbers count as losses. */
struct verdict results_verdict(const struct results *results, uint64_t copies);
bool verdict_is_clean(struct verdict verdict);
