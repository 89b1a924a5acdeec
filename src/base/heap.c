#include "base/heap.h"

#include "base/memory.h"

#include <assert.h>

enum { KEPT_CAPACITY = 256 };

void heap_push(struct heap *heap, struct heap_item item) {
    heap->items = array_reserve(heap->items, &heap->capacity, heap->count + 1, sizeof item);
    size_t at = heap->count++;
    for (; at > 0 && heap_item_before(item, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = item;
}

struct heap_item heap_pop(struct heap *heap) {
    assert(heap->count > 0);
    struct heap_item smallest = heap->items[0];
    struct heap_item last = heap->items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = child * 2 + 1) {
        if (child + 1 < heap->count && heap_item_before(heap->items[child + 1], heap->items[child]))
            child++;
        if (!heap_item_before(heap->items[child], last))
            break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
    if (heap->capacity > KEPT_CAPACITY && heap->count < heap->capacity / 4) {
        heap->capacity /= 2;
        heap->items = memory_realloc(heap->items, heap->capacity * sizeof last);
    }
    return smallest;
}

void heap_free(struct heap *heap) {
    free(heap->items);
    *heap = (struct heap){0};
}
