#include "base/name_map.h"

static struct name_node **bucket_of(const struct name_map *map, uint64_t hash) {
    return &map->buckets[hash & (map->capacity - 1)];
}

static void chain(struct name_map *map, struct name_node *node) {
    struct name_node **bucket = bucket_of(map, node->hash);
    node->same_bucket = *bucket;
    *bucket = node;
}

static void grow(struct name_map *map) {
    free(map->buckets);
    map->capacity = map->capacity == 0 ? 2 : map->capacity * 2;
    map->buckets = memory_zalloc(map->capacity * sizeof(struct name_node *));
    for (struct name_node *n = name_map_first(map); n != NULL; n = name_map_next(map, n))
        chain(map, n);
}

struct name_node *name_map_find(const struct name_map *map, struct bytes name) {
    if (map->count == 0)
        return NULL;
    if (map->count == 1) { /* comparing is quicker than hashing */
        struct name_node *only = name_map_first(map);
        return bytes_equal(only->name, name) ? only : NULL;
    }
    uint64_t hash = hash_bytes(map->key, name);
    struct name_node *node = *bucket_of(map, hash);
    while (node != NULL && !(node->hash == hash && bytes_equal(node->name, name)))
        node = node->same_bucket;
    return node;
}

void name_map_insert(struct name_map *map, struct name_node *node) {
    if (map->count == map->capacity)
        grow(map);
    node->hash = hash_bytes(map->key, node->name);
    node->in_order = (struct list_node){0};
    chain(map, node);
    list_push_back(&map->order, &node->in_order);
    map->count++;
}

void name_map_remove(struct name_map *map, struct name_node *node) {
    struct name_node **link = bucket_of(map, node->hash);
    while (*link != node)
        link = &(*link)->same_bucket;
    *link = node->same_bucket;
    list_remove(&node->in_order);
    if (--map->count == 0)
        name_map_free(map);
}

void name_map_free(struct name_map *map) {
    free(map->buckets);
    *map = (struct name_map){.key = map->key};
}

static struct name_node *owner_of(struct list_node *node) {
    return node == NULL ? NULL : container_of(node, struct name_node, in_order);
}

struct name_node *name_map_first(const struct name_map *map) {
    return owner_of(list_first(&map->order));
}

struct name_node *name_map_next(const struct name_map *map, const struct name_node *node) {
    return owner_of(list_next(&map->order, &node->in_order));
}
