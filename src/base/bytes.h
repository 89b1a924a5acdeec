/* bytes.h: a view of bytes that someone else owns. It is never NUL-terminated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct bytes {
    const uint8_t *data; /* may be NULL when len is 0 */
    size_t len;
};

#define BYTES(literal) ((struct bytes){(const uint8_t *)("" literal), sizeof(literal) - 1})
/* The two arguments that "%.*s" takes. */
#define BYTES_ARG(b) (int)(b).len, (b).len > 0 ? (const char *)(b).data : ""

static inline struct bytes bytes_of(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static inline bool bytes_equal(struct bytes a, struct bytes b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool bytes_is(struct bytes b, const char *text) {
    return bytes_equal(b, bytes_of(text));
}

static inline bool bytes_starts_with(struct bytes b, struct bytes prefix) {
    return b.len >= prefix.len && bytes_equal((struct bytes){b.data, prefix.len}, prefix);
}

/* What follows the first `count` bytes, which must exist. */
static inline struct bytes bytes_skip(struct bytes b, size_t count) {
    return count == 0 ? b : (struct bytes){b.data + count, b.len - count};
}

/* Copies b to `to` and returns the end of the copy. */
static inline uint8_t *bytes_put(uint8_t *to, struct bytes b) {
    if (b.len > 0)
        memcpy(to, b.data, b.len);
    return to + b.len;
}

int bytes_compare(struct bytes a, struct bytes b); /* orders like memcmp, a prefix first */
bool bytes_is_utf8(struct bytes b);
/* The longest start of b that is valid UTF-8, in bytes. */
size_t bytes_utf8_prefix(struct bytes b);
/* True if b is all decimal digits, at least one, and their value fits. */
bool bytes_to_u64(struct bytes b, uint64_t *value);

/* A copy that the caller owns and gives to bytes_free. A NUL follows it. */
struct bytes bytes_copy(struct bytes b);
void bytes_free(struct bytes *copy); /* clears *copy */
