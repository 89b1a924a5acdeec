/* payload.h: the body of a test message: a stamp that identifies it, then a known pattern. */
#pragma once

#include "base/buffer.h"

/* The period is a prime, so that a piece moved by a power of two does not match. */
enum { STAMP_SIZE = 16, PATTERN_PERIOD = 4093 };

struct stamp {
    uint64_t id; /* see stamp_id */
    uint64_t sent_ns;
};

/* Each producer counts what it sends with each routing key, from 1. */
static inline uint64_t stamp_id(uint16_t producer, uint64_t sequence) {
    return (uint64_t)producer << 48 | sequence;
}

static inline uint16_t stamp_producer(struct stamp stamp) {
    return (uint16_t)(stamp.id >> 48);
}

/* Summed over all messages, this shows a loss even where a repeat makes up the count. */
static inline uint64_t stamp_digest(uint64_t id) {
    id = (id ^ id >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return id ^ id >> 29;
}

static inline void stamp_store(uint8_t *to, struct stamp stamp) {
    store_u64(store_u64(to, stamp.id), stamp.sent_ns);
}

static inline struct stamp stamp_load(const uint8_t *from) {
    return (struct stamp){load_u64(from), load_u64(from + 8)};
}

struct pattern {
    uint8_t bytes[PATTERN_PERIOD];
};

void pattern_init(struct pattern *pattern);

/* Appends a body of `size` bytes, at least STAMP_SIZE, with a zero stamp. */
void payload_put(struct buffer *out, const struct pattern *pattern, size_t size);

/* Follows one body as its pieces arrive. Start with it zeroed. */
struct payload_reader {
    uint8_t stamp[STAMP_SIZE];
    size_t seen;
    bool damaged;
};

void payload_read(struct payload_reader *reader, const struct pattern *pattern, struct bytes piece);
