/* memory_log.h: a log for testing state machines. It is as unhelpful as log.h allows: reads often
 * have to be asked again, and whatever a machine lets go of is gone at once. */
#pragma once

#include "store/log.h"

struct memory_log {
    struct log log;
    struct memory_entry *entries; /* by index, from 1 */
    size_t capacity;
    struct log_snapshot snapshot;
    struct task committing;
    uint64_t random, loaded_index;
};

void memory_log_init(struct memory_log *memory, struct loop *loop, uint64_t seed);
void memory_log_free(struct memory_log *memory);
/* Loses some of the volatile entries. */
void memory_log_restart(struct memory_log *memory);

static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (*state >> 33) % bound;
}
