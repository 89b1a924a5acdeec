/* histogram.h: counts of 64-bit values in fixed memory, each kept to within 0.4%. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { HISTOGRAM_STEP_BITS = 7, HISTOGRAM_STEPS = 1 << HISTOGRAM_STEP_BITS };

/* Each power of two is cut in HISTOGRAM_STEPS. A zeroed histogram is empty. */
struct histogram {
    uint64_t counts[(64 - HISTOGRAM_STEP_BITS + 1) * HISTOGRAM_STEPS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value) {
    unsigned shift = 63 - HISTOGRAM_STEP_BITS - (unsigned)__builtin_clzll(value | HISTOGRAM_STEPS);
    histogram->counts[(size_t)shift * HISTOGRAM_STEPS + (value >> shift)]++;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The least value that `fraction` of all values do not exceed; 0 if there are none. */
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
