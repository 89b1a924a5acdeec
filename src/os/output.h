/* output.h: what a socket has yet to write: appended bytes with shared slices between them. A
 * zeroed output is empty, and an empty one holds no memory. */
#pragma once

#include "base/buffer.h"
#include "base/ring.h"

/* Buffers that have been written out, kept warm for whichever socket needs one next. */
struct spare_buffers {
    struct buffer buffers[32];
    size_t count;
    size_t total_bytes;
};

struct output {
    struct buffer appended;
    size_t written;     /* the prefix of `appended` that has been written */
    uint64_t dropped;   /* bytes that have left the front of `appended` */
    struct ring slices; /* of struct output_slice */
    size_t slice_bytes;
};

static inline size_t output_len(const struct output *out) {
    return out->appended.len - out->written + out->slice_bytes;
}

struct buffer *output_buffer(struct output *out, struct spare_buffers *spares);
void output_add_slice(struct output *out, struct slice slice); /* takes a reference of its own */

/* Lists the start of the output in at most `capacity` parts, and returns how many. */
size_t output_gather(const struct output *out, struct bytes *parts, size_t capacity);
void output_advance(struct output *out, size_t len, struct spare_buffers *spares);
void output_clear(struct output *out, struct spare_buffers *spares);

void spare_buffers_free(struct spare_buffers *spares);
