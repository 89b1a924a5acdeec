#include "base/id_map.h"

#include "base/memory.h"

#include <assert.h>

enum { SMALLEST_CAPACITY = 4, SMALLEST_SHRUNK_CAPACITY = 64 };

struct id_map_slot {
    uint64_t id;
    void *value; /* NULL in a free slot */
};

static size_t home_of(const struct id_map *map, uint64_t id) {
    uint64_t mixed = (id ^ id >> 32) * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 32) & (map->capacity - 1);
}

/* The slot that holds id, or the free one where it belongs. */
static size_t probe(const struct id_map *map, uint64_t id) {
    size_t at = home_of(map, id);
    while (map->slots[at].value != NULL && map->slots[at].id != id)
        at = (at + 1) & (map->capacity - 1);
    return at;
}

static void resize(struct id_map *map, size_t capacity) {
    struct id_map old = *map;
    map->slots = memory_zalloc(capacity * sizeof *map->slots);
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value != NULL)
            map->slots[probe(map, old.slots[i].id)] = old.slots[i];
    free(old.slots);
}

void *id_map_get(const struct id_map *map, uint64_t id) {
    return map->count == 0 ? NULL : map->slots[probe(map, id)].value;
}

void id_map_put(struct id_map *map, uint64_t id, void *value) {
    assert(value != NULL);
    if ((map->count + 1) * 4 > map->capacity * 3)
        resize(map, map->capacity == 0 ? SMALLEST_CAPACITY : map->capacity * 2);
    struct id_map_slot *slot = &map->slots[probe(map, id)];
    map->count += slot->value == NULL;
    *slot = (struct id_map_slot){id, value};
}

void *id_map_remove(struct id_map *map, uint64_t id) {
    if (map->count == 0)
        return NULL;
    size_t gap = probe(map, id);
    void *value = map->slots[gap].value;
    if (value == NULL)
        return NULL;
    /* Move back each later slot whose probe would now stop at the gap. */
    size_t mask = map->capacity - 1;
    for (size_t at = (gap + 1) & mask; map->slots[at].value != NULL; at = (at + 1) & mask) {
        if (((at - home_of(map, map->slots[at].id)) & mask) >= ((at - gap) & mask)) {
            map->slots[gap] = map->slots[at];
            gap = at;
        }
    }
    map->slots[gap].value = NULL;
    map->count--;
    if (map->capacity > SMALLEST_SHRUNK_CAPACITY && map->count < map->capacity / 16)
        resize(map, map->capacity / 2);
    return value;
}

void id_map_free(struct id_map *map) {
    free(map->slots);
    *map = (struct id_map){0};
}

void *id_map_next(const struct id_map *map, size_t *position) {
    while (*position < map->capacity) {
        void *value = map->slots[(*position)++].value;
        if (value != NULL)
            return value;
    }
    return NULL;
}

void **id_map_values(const struct id_map *map) {
    void **values = memory_alloc(map->count * sizeof *values);
    size_t position = 0;
    for (size_t i = 0; i < map->count; i++)
        values[i] = id_map_next(map, &position);
    return values;
}
