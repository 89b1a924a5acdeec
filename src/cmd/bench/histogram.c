#include "cmd/bench/histogram.h"

#include "base/memory.h"

void histogram_merge(struct histogram *into, const struct histogram *from) {
    for (size_t i = 0; i < ARRAY_LEN(into->counts); i++)
        into->counts[i] += from->counts[i];
}

static uint64_t middle_of(size_t bucket) {
    size_t shift = bucket < HISTOGRAM_STEPS ? 0 : bucket / HISTOGRAM_STEPS - 1;
    return ((bucket - shift * HISTOGRAM_STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction) {
    uint64_t total = 0, below = 0;
    for (size_t i = 0; i < ARRAY_LEN(histogram->counts); i++)
        total += histogram->counts[i];
    for (size_t i = 0; i < ARRAY_LEN(histogram->counts); i++) {
        below += histogram->counts[i];
        if (below > 0 && (double)below >= fraction * (double)total)
            return middle_of(i);
    }
    return 0;
}
