/* pace.h: a count that knows how fast it has risen lately, with no timer. A zeroed one is ready. */
#pragma once

#include <stdint.h>

enum { PACE_PERIOD_MS = 5000 };

struct pace {
    uint64_t total;
    uint64_t period;               /* of the last addition */
    uint64_t in_period, in_former; /* what was added in that period, and in the one before it */
};

static inline void pace_add(struct pace *pace, uint64_t now_ms, uint64_t amount) {
    uint64_t period = now_ms / PACE_PERIOD_MS;
    if (period != pace->period) {
        pace->in_former = period == pace->period + 1 ? pace->in_period : 0;
        pace->in_period = 0;
        pace->period = period;
    }
    pace->in_period += amount;
    pace->total += amount;
}

/* Additions a second, over the previous period and the current one so far. */
static inline double pace_rate(struct pace pace, uint64_t now_ms) {
    pace_add(&pace, now_ms, 0);
    return (double)(pace.in_former + pace.in_period) * 1000 /
           (double)(PACE_PERIOD_MS + now_ms % PACE_PERIOD_MS);
}
