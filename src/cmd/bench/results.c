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

struct verdict tally_verdict(const struct tally *tally, uint64_t copies) {
    struct verdict verdict = {.out_of_order = tally->out_of_order, .damaged = tally->damaged};
    if (tally->counts.published == 0) {
        verdict.lost = subtract_saturating(tally->skipped, tally->out_of_order);
        return verdict;
    }
    uint64_t expected = tally->counts.published * copies, delivered = tally->counts.delivered;
    verdict.lost = subtract_saturating(expected, delivered);
    verdict.duplicated = subtract_saturating(delivered, expected);
    if (delivered == expected && tally->delivered_digest != tally->published_digest * copies)
        verdict.lost = verdict.duplicated = 1; /* at least */
    return verdict;
}

bool verdict_is_clean(struct verdict verdict) {
    return verdict.lost + verdict.duplicated + verdict.out_of_order + verdict.damaged == 0;
}
