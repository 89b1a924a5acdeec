/* Each item names the previous one of its bucket, and a search ends at one that is forgotten. So
 * forgetting touches no bucket. A number that has wrapped around leads into another bucket's items,
 * which costs a comparison and changes no answer. */
#include "queue/core/seen.h"

#include "base/memory.h"

#include <stdlib.h>

enum { BLOCK_ITEMS = 128, LEAST_BUCKETS = 16, TIME_BITS = 40 };

/* As in a snapshot. */
struct sighting {
    struct fingerprint fingerprint;
    uint8_t added_ms[TIME_BITS / 8]; /* the low bits, which wrap around after 34 years */
};

struct item {
    struct sighting sighting;
    uint32_t previous;
};

static struct item *block_at(const struct seen *seen, size_t position) {
    return *(struct item **)ring_at(&seen->blocks, position, sizeof(struct item *));
}

static struct item *item_at(const struct seen *seen, uint32_t position) {
    position += seen->first % BLOCK_ITEMS;
    return &block_at(seen, position / BLOCK_ITEMS)[position % BLOCK_ITEMS];
}

static uint32_t *bucket_of(const struct seen *seen, const struct fingerprint *fingerprint) {
    return &seen->buckets[load_u32(fingerprint->bytes) & (seen->bucket_count - 1)];
}

static void link_item(struct seen *seen, struct item *item, uint32_t position) {
    uint32_t *bucket = bucket_of(seen, &item->sighting.fingerprint);
    item->previous = *bucket;
    *bucket = seen->first + position;
}

static void rebuild_buckets(struct seen *seen, uint32_t expected_count) {
    for (seen->bucket_count = LEAST_BUCKETS; seen->bucket_count < expected_count;)
        seen->bucket_count *= 2;
    free(seen->buckets);
    seen->buckets = memory_alloc(seen->bucket_count * sizeof *seen->buckets);
    for (uint32_t i = 0; i < seen->bucket_count; i++)
        seen->buckets[i] = seen->first - 1;
    for (uint32_t i = 0; i < seen->count; i++)
        link_item(seen, item_at(seen, i), i);
}

void seen_prefetch(const struct seen *seen, const struct fingerprint *fingerprint) {
    if (seen->count > 0)
        __builtin_prefetch(bucket_of(seen, fingerprint));
}

bool seen_has(const struct seen *seen, const struct fingerprint *fingerprint) {
    if (seen->count == 0)
        return false;
    uint32_t position = *bucket_of(seen, fingerprint) - seen->first;
    for (uint32_t end = seen->count; position < end;) {
        const struct item *item = item_at(seen, position);
        if (memcmp(&item->sighting.fingerprint, fingerprint, sizeof *fingerprint) == 0)
            return true;
        end = position;
        position = item->previous - seen->first;
    }
    return false;
}

static void append(struct seen *seen, const struct sighting *sighting) {
    if (seen->count == seen->bucket_count)
        rebuild_buckets(seen, seen->count + 1);
    if (seen->first % BLOCK_ITEMS + seen->count == seen->blocks.count * BLOCK_ITEMS)
        *(struct item **)ring_push(&seen->blocks, sizeof(struct item *)) =
            memory_alloc(BLOCK_ITEMS * sizeof(struct item));
    struct item *item = item_at(seen, seen->count);
    item->sighting = *sighting;
    link_item(seen, item, seen->count++);
}

void seen_add(struct seen *seen, const struct fingerprint *fingerprint, uint64_t now_ms) {
    struct sighting sighting = {.fingerprint = *fingerprint};
    store_u32(store_u8(sighting.added_ms, (uint8_t)(now_ms >> 32)), (uint32_t)now_ms);
    append(seen, &sighting);
}

void seen_take_back(struct seen *seen, uint32_t count) {
    assert(count <= seen->count);
    for (; count > 0; count--) {
        const struct item *item = item_at(seen, --seen->count);
        *bucket_of(seen, &item->sighting.fingerprint) = item->previous;
    }
}

void seen_forget_oldest(struct seen *seen, uint32_t count) {
    assert(count <= seen->count);
    if (count == seen->count) {
        seen_free(seen);
        return;
    }
    for (uint32_t left = (seen->first % BLOCK_ITEMS + count) / BLOCK_ITEMS; left > 0; left--) {
        free(block_at(seen, 0));
        ring_drop_front(&seen->blocks, 1);
    }
    seen->first += count;
    seen->count -= count;
    if (seen->bucket_count > LEAST_BUCKETS && seen->count < seen->bucket_count / 4)
        rebuild_buckets(seen, seen->count);
}

/* Another node's clock may have been a little ahead. */
static uint64_t age_of(const struct item *item, uint64_t now_ms) {
    const uint8_t *added = item->sighting.added_ms;
    uint64_t period = UINT64_C(1) << TIME_BITS;
    uint64_t age_ms = (now_ms - ((uint64_t)added[0] << 32 | load_u32(added + 1))) % period;
    return age_ms < period / 2 ? age_ms : 0;
}

void seen_expire(struct seen *seen, uint64_t now_ms, uint64_t age_ms) {
    uint32_t count = 0;
    while (count < seen->count && age_of(item_at(seen, count), now_ms) >= age_ms)
        count++;
    seen_forget_oldest(seen, count);
}

uint64_t seen_oldest_age_ms(const struct seen *seen, uint64_t now_ms) {
    return seen->count > 0 ? age_of(item_at(seen, 0), now_ms) : 0;
}

uint64_t seen_memory_bytes(const struct seen *seen) {
    return seen->blocks.count * BLOCK_ITEMS * sizeof(struct item) +
           seen->blocks.capacity * sizeof(struct item *) +
           seen->bucket_count * sizeof *seen->buckets;
}

void seen_free(struct seen *seen) {
    for (size_t i = 0; i < seen->blocks.count; i++)
        free(block_at(seen, i));
    ring_free(&seen->blocks);
    free(seen->buckets);
    *seen = (struct seen){0};
}

void seen_save(const struct seen *seen, struct buffer *out) {
    write_varint(out, seen->count);
    if (seen->count == 0)
        return;
    uint8_t *to = buffer_extend(out, seen->count * sizeof(struct sighting));
    for (uint32_t i = 0; i < seen->count; i++, to += sizeof(struct sighting))
        memcpy(to, &item_at(seen, i)->sighting, sizeof(struct sighting));
}

void seen_restore(struct seen *seen, struct cursor *in) {
    uint64_t count = read_varint(in);
    in->failed |= count > in->rest.len / sizeof(struct sighting);
    if (in->failed || count == 0)
        return;
    rebuild_buckets(seen, seen->count + (uint32_t)count);
    for (struct sighting sighting = {0}; count > 0; count--) {
        bytes_put((uint8_t *)&sighting, read_bytes(in, sizeof sighting));
        append(seen, &sighting);
    }
}
