/* name_map.h: an intrusive hash table from names that clients chose to their owners. It walks in
 * the order of insertion, so a walk is the same on every node and in every run. */
#pragma once

#include "base/hash.h"
#include "base/list.h"

struct name_node {
    struct bytes name; /* borrowed from the owner, who sets it before inserting */
    uint64_t hash;
    struct name_node *same_bucket;
    struct list_node in_order;
};

/* Start one as {.key = &loop->hash_key}. It allocates nothing while it is empty, and must not move
 * while it is not. */
struct name_map {
    const struct hash_key *key;
    struct name_node **buckets;
    size_t count;
    size_t capacity; /* zero or a power of two */
    struct list order;
};

struct name_node *name_map_find(const struct name_map *map, struct bytes name); /* or NULL */
void name_map_insert(struct name_map *map, struct name_node *node); /* its name must be absent */
void name_map_remove(struct name_map *map, struct name_node *node);
void name_map_free(struct name_map *map); /* forgets the nodes without touching them */

/* NULL ends the walk. Removing other nodes than the one passed to name_map_next is safe. */
struct name_node *name_map_first(const struct name_map *map);
struct name_node *name_map_next(const struct name_map *map, const struct name_node *node);
