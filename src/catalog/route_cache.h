/* route_cache.h: the queues that recent keys reached, for routes that depend on nothing else. Most
 * applications use few keys, and this spares each message a lookup for every word of its own.
 *
 * A slot holds one route, and a collision replaces it. So the hash needs no secret: keys that are
 * chosen to collide only lose the shortcut. */
#pragma once

#include "base/endian.h"
#include "catalog/entities.h"

enum { CACHED_KEY_BYTES = 62, CACHED_QUEUES = 6, ROUTE_CACHE_BITS = 8 };

struct cached_route {
    const struct exchange *exchange;
    uint64_t version; /* the catalog's routes_version */
    struct queue_def *queues[CACHED_QUEUES];
    uint8_t count, key_len;
    uint8_t key[CACHED_KEY_BYTES];
};

struct route_cache {
    struct cached_route slots[1 << ROUTE_CACHE_BITS];
};

/* For a key of at most CACHED_KEY_BYTES. */
static inline struct cached_route *
route_cache_slot(struct route_cache *cache, const struct exchange *exchange, struct bytes key) {
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = exchange->id;
    if (key.len >= sizeof hash) {
        for (size_t at = 0; at + sizeof hash < key.len; at += sizeof hash)
            hash = (hash ^ load_u64(key.data + at)) * golden;
        hash ^= load_u64(key.data + key.len - sizeof hash);
    } else {
        for (size_t at = 0; at < key.len; at++)
            hash = hash << 8 | key.data[at];
    }
    return &cache->slots[hash * golden >> (64 - ROUTE_CACHE_BITS)];
}

static inline bool cached_route_is(const struct cached_route *slot, const struct exchange *exchange,
                                   struct bytes key, uint64_t version) {
    return slot->exchange == exchange && slot->version == version &&
           bytes_equal((struct bytes){slot->key, slot->key_len}, key);
}

static inline void cached_route_set(struct cached_route *slot, const struct exchange *exchange,
                                    struct bytes key, uint64_t version,
                                    struct queue_def *const *queues, size_t count) {
    slot->exchange = exchange;
    slot->version = version;
    slot->count = (uint8_t)count;
    slot->key_len = (uint8_t)key.len;
    bytes_put(slot->key, key);
    for (size_t i = 0; i < count; i++)
        slot->queues[i] = queues[i];
}
