#include "base/slice.h"

#include "base/memory.h"

struct block *block_new(size_t capacity) {
    struct block *block = memory_alloc(sizeof *block + capacity);
    block->references = 1;
    block->capacity = capacity;
    return block;
}

void block_release(struct block **block) {
    if (*block != NULL && --(*block)->references == 0)
        free(*block);
    *block = NULL;
}

struct slice slice_copy(struct bytes b) {
    struct block *block = block_new(b.len);
    bytes_put(block->data, b);
    return (struct slice){block, {block->data, b.len}};
}
