#include "base/ring.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <string.h>

/* Below this, resizing with every swing of the load would cost more than the room does. */
enum { KEPT_BYTES = 32 * 1024 };

void ring_resize(struct ring *ring, size_t capacity, size_t item_size) {
    assert(capacity >= ring->count);
    uint8_t *items = memory_alloc(capacity * item_size);
    if (ring->count > 0) {
        size_t start = ring->first & (ring->capacity - 1);
        size_t before_wrap = min_u64(ring->count, ring->capacity - start);
        memcpy(items, ring->items + start * item_size, before_wrap * item_size);
        memcpy(items + before_wrap * item_size, ring->items,
               (ring->count - before_wrap) * item_size);
    }
    free(ring->items);
    *ring = (struct ring){.items = items, .count = ring->count, .capacity = capacity};
}

void ring_free(struct ring *ring) {
    free(ring->items);
    *ring = (struct ring){0};
}

void ring_trim(struct ring *ring, size_t item_size) {
    size_t capacity = ring->capacity;
    while (capacity * item_size > KEPT_BYTES && ring->count <= capacity / 8)
        capacity /= 2;
    if (capacity < ring->capacity)
        ring_resize(ring, capacity, item_size);
}
