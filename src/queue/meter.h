/* meter.h: message counters that remember their last minute. A meter takes its own samples when it
 * is next touched, so no timer visits it and an idle one costs nothing. A zeroed meter is ready. */
#pragma once

#include "base/loop.h"

enum counter {
    COUNT_PUBLISH,
    COUNT_ROUTED,             /* once for each queue reached */
    COUNT_PUBLISH_CONFIRMING, /* those of the publishes that asked for a confirm */
    COUNT_CONFIRM,
    COUNT_RETURN_UNROUTABLE,
    COUNT_DROP_UNROUTABLE,
    COUNT_DELIVER,
    COUNT_DELIVER_NO_ACK,
    COUNT_GET,
    COUNT_GET_NO_ACK,
    COUNT_GET_EMPTY,
    COUNT_REDELIVER,
    COUNT_ACK,
    /* Gauges of a queue's depth. They are lowered by adding with wrap-around. */
    LEVEL_READY,
    LEVEL_UNACKED,
    LEVEL_WAITING, /* for a retry, or for a dead-letter target */
    COUNTER_KINDS
};

enum { METER_PERIOD_MS = 5000, METER_SAMPLES = 13 };

struct meter {
    uint64_t counts[COUNTER_KINDS];
    uint64_t period_ends_ms; /* of the last addition */
    uint64_t (*samples)[COUNTER_KINDS];
    struct meter *parent; /* gets every addition too */
};

void meter_start_period(struct meter *meter, uint64_t now_ms);
void meter_free(struct meter *meter);

static inline void meter_add(struct meter *meter, const struct loop *loop, enum counter counter,
                             uint64_t amount) {
    for (; meter != NULL; meter = meter->parent) {
        if (loop->now_ms >= meter->period_ends_ms)
            meter_start_period(meter, loop->now_ms);
        meter->counts[counter] += amount;
    }
}

/* The count when the current period began (age 0), or `age` periods before; age < METER_SAMPLES.
 * Periods begin at multiples of METER_PERIOD_MS on the loop's now_ms. */
uint64_t meter_sample(const struct meter *meter, const struct loop *loop, enum counter counter,
                      unsigned age);
/* Additions a second, over the previous period and the current one so far. */
double meter_rate(const struct meter *meter, const struct loop *loop, enum counter counter);

/* Sets the levels to 0, and keeps their earlier samples. */
void meter_clear_levels(struct meter *meter, const struct loop *loop);
/* Adds the past levels of a meter that is about to be freed to `heir` and its parents. */
void meter_keep_past_levels(struct meter *heir, const struct meter *meter, const struct loop *loop);
