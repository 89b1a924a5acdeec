/* id_map.h: a hash table from numbers that Coney chose to pointers. A zeroed map is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct id_map {
    struct id_map_slot *slots;
    size_t count;
    size_t capacity; /* zero or a power of two */
};

void *id_map_get(const struct id_map *map, uint64_t id);       /* NULL if absent */
void id_map_put(struct id_map *map, uint64_t id, void *value); /* replaces; value is not NULL */
void *id_map_remove(struct id_map *map, uint64_t id);          /* returns what was there */
void id_map_free(struct id_map *map);                          /* not the values; stays usable */

/* Start with *position at 0; NULL ends the walk. The map must not change meanwhile. */
void *id_map_next(const struct id_map *map, size_t *position);
/* A copy of all `count` values, for a walk that changes the map. The caller frees the array. */
void **id_map_values(const struct id_map *map);
