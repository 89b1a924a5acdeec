#include "cmd/bench/results.h"

#include "base/memory.h"
#include "base/numbers.h"

void trail_grow(struct trail *trail, size_t producers) {
    trail->last = memory_realloc(trail->last, producers * sizeof *trail->last);
    while (trail->producers < producers)
        trail->last[trail->producers++] = (struct stamp){0};
}

void trail_free(struct trail *trail) {
    free(trail->last);
    *trail = (struct trail){0};
}

struct verdict results_verdict(const struct results *results, uint64_t copies) {
    struct verdict verdict = {.out_of_order = results->out_of_order, .damaged = results->damaged};
    if (results->counts.published == 0) {
        verdict.lost = subtract_saturating(results->skipped, results->out_of_order);
        return verdict;
    }
    uint64_t expected = results_awaited(results) * copies, delivered = results->counts.delivered;
    verdict.lost = subtract_saturating(expected, delivered);
    verdict.duplicated = subtract_saturating(delivered, expected);
    if (delivered == expected && results->delivered_digest != results->published_digest * copies)
        verdict.lost = verdict.duplicated = 1; /* at least */
    return verdict;
}

bool verdict_is_clean(struct verdict verdict) {
    return verdict.lost + verdict.duplicated + verdict.out_of_order + verdict.damaged == 0;
}
