/* seen.h: a set of fingerprints, each with the time at which it was added. It forgets the oldest
 * first, and takes 28 to 32 bytes for each while it grows. A zeroed set is empty. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/ring.h"

enum { FINGERPRINT_BYTES = 15 };

struct fingerprint {
    uint8_t bytes[FINGERPRINT_BYTES];
};

/* Items are numbered as they are added, and the numbers wrap around. */
struct seen {
    struct ring blocks;
    uint32_t first, count;
    uint32_t *buckets;     /* the number of the newest item of each, which may be forgotten */
    uint32_t bucket_count; /* zero or a power of two */
};

void seen_prefetch(const struct seen *seen, const struct fingerprint *fingerprint);
bool seen_has(const struct seen *seen, const struct fingerprint *fingerprint);
void seen_add(struct seen *seen, const struct fingerprint *fingerprint, uint64_t now_ms);
/* Undoes the last `count` additions. */
void seen_take_back(struct seen *seen, uint32_t count);
void seen_forget_oldest(struct seen *seen, uint32_t count);
/* Forgets those that are at least that old. */
void seen_expire(struct seen *seen, uint64_t now_ms, uint64_t age_ms);
uint64_t seen_oldest_age_ms(const struct seen *seen, uint64_t now_ms); /* 0 if it is empty */
uint64_t seen_memory_bytes(const struct seen *seen);
void seen_free(struct seen *seen); /* leaves it empty and usable */

void seen_save(const struct seen *seen, struct buffer *out);
void seen_restore(struct seen *seen, struct cursor *in);
