/* slice.h: bytes that stay alive as long as anyone holds a reference to their block, and never
 * change once shared. Counts are not atomic: the loop holds a reference on a worker's behalf. */
#pragma once

#include "base/bytes.h"

struct block {
    size_t references;
    size_t capacity; /* of data */
    uint8_t data[];
};

struct slice {
    struct block *block; /* NULL in an empty slice */
    struct bytes bytes;
};

/* The caller owns the first reference. The data is not cleared. */
struct block *block_new(size_t capacity);
void block_release(struct block **block); /* clears *block; harmless if already NULL */

/* A new reference to part of a block. */
static inline struct slice slice_of(struct block *block, struct bytes part) {
    if (block != NULL)
        block->references++;
    return (struct slice){block, part};
}

static inline struct slice slice_retain(struct slice s) {
    return slice_of(s.block, s.bytes);
}

static inline void slice_release(struct slice *s) { /* clears *s; harmless if already empty */
    block_release(&s->block);
    s->bytes = (struct bytes){0};
}

struct slice slice_copy(struct bytes b);
