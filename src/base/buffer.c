#include "base/buffer.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <assert.h>
#include <stdio.h>

enum { SMALLEST_CAPACITY = 112 };

static struct block *block_of(const struct buffer *b) {
    return b->data == NULL ? NULL : container_of(b->data, struct block, data);
}

static struct block *resize(struct buffer *b, size_t capacity) {
    struct block *block = memory_realloc(block_of(b), sizeof *block + capacity);
    block->references = 1;
    block->capacity = capacity;
    b->data = block->data;
    b->capacity = capacity;
    return block;
}

void buffer_grow(struct buffer *b, size_t extra) {
    resize(b, max_u64(b->len + extra, max_u64(b->capacity * 2, SMALLEST_CAPACITY)));
}

void buffer_free(struct buffer *b) {
    free(block_of(b));
    *b = (struct buffer){0};
}

struct slice buffer_take(struct buffer *b) {
    struct block *block = b->len < b->capacity ? resize(b, b->len) : block_of(b);
    struct slice taken = {block, buffer_bytes(b)};
    *b = (struct buffer){0};
    return taken;
}

void buffer_drop_front(struct buffer *b, size_t count) {
    assert(count <= b->len);
    b->len -= count;
    if (b->len > 0)
        memmove(b->data, b->data + count, b->len);
}

void buffer_vprintf(struct buffer *b, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char *room = (char *)buffer_reserve(b, 1);
    size_t len = (size_t)vsnprintf(room, b->capacity - b->len, format, arguments);
    if (len >= b->capacity - b->len)
        vsnprintf((char *)buffer_reserve(b, len + 1), len + 1, format, again);
    va_end(again);
    b->len += len;
}

void buffer_printf(struct buffer *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(b, format, arguments);
    va_end(arguments);
}

void write_short_string(struct buffer *b, struct bytes value) {
    assert(value.len <= UINT8_MAX);
    write_u8(b, (uint8_t)value.len);
    write_bytes(b, value);
}

void write_long_string(struct buffer *b, struct bytes value) {
    assert(value.len <= UINT32_MAX);
    write_u32(b, (uint32_t)value.len);
    write_bytes(b, value);
}
