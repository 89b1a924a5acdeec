/* ring.h: a double-ended queue of equal items, held by value. A zeroed ring is empty. Every call on
 * one ring names the same item size, and a push may move the items. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

struct ring {
    uint8_t *items;
    size_t first, count;
    size_t capacity; /* zero or a power of two */
};

void ring_resize(struct ring *ring, size_t capacity, size_t item_size);
void ring_free(struct ring *ring); /* leaves it empty and usable */

static inline void *ring_at(const struct ring *ring, size_t position, size_t item_size) {
    assert(position < ring->count);
    return ring->items + ((ring->first + position) & (ring->capacity - 1)) * item_size;
}

/* Adds an item at the back, for the caller to fill. */
static inline void *ring_push(struct ring *ring, size_t item_size) {
    if (ring->count == ring->capacity)
        ring_resize(ring, ring->capacity == 0 ? 2 : ring->capacity * 2, item_size);
    ring->count++;
    return ring_at(ring, ring->count - 1, item_size);
}

static inline void ring_drop_front(struct ring *ring, size_t count) {
    assert(count <= ring->count);
    ring->first += count;
    ring->count -= count;
}

/* Gives back the room that a burst left behind. */
void ring_trim(struct ring *ring, size_t item_size);
