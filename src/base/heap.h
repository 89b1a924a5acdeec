/* heap.h: pairs of numbers, the smallest key first and among equals the smallest value. A zeroed
 * heap is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_item {
    uint64_t key, value;
};

struct heap {
    struct heap_item *items; /* items[0] is the smallest */
    size_t count, capacity;
};

static inline bool heap_item_before(struct heap_item a, struct heap_item b) {
    return a.key != b.key ? a.key < b.key : a.value < b.value;
}

void heap_push(struct heap *heap, struct heap_item item);
struct heap_item heap_pop(struct heap *heap); /* it must not be empty */
void heap_free(struct heap *heap);            /* leaves it empty and usable */
