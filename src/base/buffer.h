/* buffer.h: bytes that grow at the end. A zeroed buffer is empty and owns nothing. */
#pragma once

#include "base/endian.h"
#include "base/slice.h"

#include <stdarg.h>

struct buffer {
    uint8_t *data; /* lies in a block, so that buffer_take copies nothing; never pass it to free */
    size_t len;
    size_t capacity;
};

void buffer_grow(struct buffer *b, size_t extra);
void buffer_free(struct buffer *b); /* leaves it empty and usable */
/* Hands over the contents, without spare room, and leaves the buffer empty. */
struct slice buffer_take(struct buffer *b);
void buffer_drop_front(struct buffer *b, size_t count);
/* Appends text. A NUL follows it, but does not count in len. */
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *b, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(struct buffer *b, const char *format,
                                                          va_list arguments);

static inline struct bytes buffer_bytes(const struct buffer *b) {
    return (struct bytes){b->data, b->len};
}

/* Makes room for `extra` bytes and returns where they go. The caller then raises len. */
static inline uint8_t *buffer_reserve(struct buffer *b, size_t extra) {
    if (extra > b->capacity - b->len || b->data == NULL)
        buffer_grow(b, extra);
    return b->data + b->len;
}

/* Appends `count` bytes for the caller to fill. */
static inline uint8_t *buffer_extend(struct buffer *b, size_t count) {
    uint8_t *room = buffer_reserve(b, count);
    b->len += count;
    return room;
}

static inline void write_bytes(struct buffer *b, struct bytes value) {
    bytes_put(buffer_extend(b, value.len), value);
}

static inline void write_u8(struct buffer *b, uint8_t value) {
    store_u8(buffer_extend(b, 1), value);
}

static inline void write_u16(struct buffer *b, uint16_t value) {
    store_u16(buffer_extend(b, 2), value);
}

static inline void write_u32(struct buffer *b, uint32_t value) {
    store_u32(buffer_extend(b, 4), value);
}

static inline void write_u64(struct buffer *b, uint64_t value) {
    store_u64(buffer_extend(b, 8), value);
}

static inline void write_varint(struct buffer *b, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        write_u8(b, (uint8_t)(value | 0x80));
    write_u8(b, (uint8_t)value);
}

void write_short_string(struct buffer *b, struct bytes value); /* of at most 255 bytes */
void write_long_string(struct buffer *b, struct bytes value);
