/* cursor.h: decoding with one bounds check. After a short read every later read yields zero, so a
 * decoder lists its fields and looks at `failed` once. What is read points into the input. */
#pragma once

#include "base/bytes.h"
#include "base/endian.h"

struct cursor {
    struct bytes rest;
    bool failed;
    bool is_unknown; /* it failed at a tag or flag that a newer release may have written */
};

static inline struct cursor cursor_over(struct bytes input) {
    return (struct cursor){.rest = input};
}

static inline bool cursor_has_more(const struct cursor *c) {
    return !c->failed && c->rest.len > 0;
}

/* True if everything was read, and no more. */
static inline bool cursor_is_done(const struct cursor *c) {
    return !c->failed && c->rest.len == 0;
}

/* Fails the cursor if the value just read is one that this release has no meaning for. */
static inline void cursor_refuse_unknown(struct cursor *c, bool is_unknown) {
    if (is_unknown && !c->failed)
        c->failed = c->is_unknown = true;
}

static inline struct bytes read_bytes(struct cursor *c, size_t len) {
    if (__builtin_expect(c->failed || len > c->rest.len, false)) {
        c->failed = true;
        return (struct bytes){0};
    }
    struct bytes taken = {c->rest.data, len};
    c->rest = bytes_skip(c->rest, len);
    return taken;
}

static inline uint8_t read_u8(struct cursor *c) {
    struct bytes b = read_bytes(c, 1);
    return c->failed ? 0 : b.data[0];
}

static inline uint16_t read_u16(struct cursor *c) {
    struct bytes b = read_bytes(c, 2);
    return c->failed ? 0 : load_u16(b.data);
}

static inline uint32_t read_u32(struct cursor *c) {
    struct bytes b = read_bytes(c, 4);
    return c->failed ? 0 : load_u32(b.data);
}

static inline uint64_t read_u64(struct cursor *c) {
    struct bytes b = read_bytes(c, 8);
    return c->failed ? 0 : load_u64(b.data);
}

/* Unsigned LEB128: seven bits a byte, lowest first. */
static inline uint64_t read_varint(struct cursor *c) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = read_u8(c);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return c->failed ? 0 : value;
    }
    c->failed = true;
    return 0;
}

static inline struct bytes read_short_string(struct cursor *c) { /* after a one-byte length */
    return read_bytes(c, read_u8(c));
}

static inline struct bytes read_long_string(struct cursor *c) { /* after a four-byte length */
    return read_bytes(c, read_u32(c));
}
