/* meter.h: cuts a run into a warm-up and measured intervals, and prints a line for each. */
#pragma once

#include "cmd/bench/load.h"

#include <jansson.h>

struct meter {
    struct load *load;
    enum { METER_IDLE, METER_WARMING, METER_MEASURING, METER_ENDED } state;
    struct timer timer;
    uint64_t ticks;
    struct mark {
        uint64_t time_ns;
        struct counts counts;
    } first, last;
    struct histogram latency_ns;
    json_t *intervals;
};

void meter_init(struct meter *meter, struct load *load);
void meter_free(struct meter *meter);

/* The meter ends by itself after the duration, if there is one, and then advances the load. */
void meter_start(struct meter *meter);
void meter_end(struct meter *meter); /* harmless if it has */

/* A new object with the seconds, rates and latencies of all that was measured, and its intervals.
 */
json_t *meter_summary(const struct meter *meter);

/* Prints one line from what meter_summary returned, or from one of its intervals. */
void meter_print(FILE *to, const char *label, const json_t *figures);
