#include "os/output.h"

#include "base/memory.h"
#include "base/numbers.h"

enum { MAX_SPARE_BYTES = 4 * MIB };

struct output_slice {
    uint64_t after; /* this many appended bytes, the dropped ones included */
    struct slice slice;
};

static struct output_slice *slice_at(const struct output *out, size_t position) {
    return ring_at(&out->slices, position, sizeof(struct output_slice));
}

/* Where, in the appended bytes, the run that precedes the slice at `position` ends. */
static size_t run_end(const struct output *out, size_t position) {
    return position < out->slices.count ? slice_at(out, position)->after - out->dropped
                                        : out->appended.len;
}

struct buffer *output_buffer(struct output *out, struct spare_buffers *spares) {
    if (out->appended.data == NULL && spares->count > 0) {
        out->appended = spares->buffers[--spares->count];
        spares->total_bytes -= out->appended.capacity;
    }
    return &out->appended;
}

void output_add_slice(struct output *out, struct slice slice) {
    struct output_slice *added = ring_push(&out->slices, sizeof *added);
    *added = (struct output_slice){out->dropped + out->appended.len, slice_retain(slice)};
    out->slice_bytes += slice.bytes.len;
}

size_t output_gather(const struct output *out, struct bytes *parts, size_t capacity) {
    size_t count = 0;
    size_t start = out->written;
    for (size_t i = 0; i <= out->slices.count && count < capacity; i++) {
        size_t end = run_end(out, i);
        if (end > start)
            parts[count++] = (struct bytes){out->appended.data + start, end - start};
        if (i < out->slices.count && count < capacity)
            parts[count++] = slice_at(out, i)->slice.bytes;
        start = end;
    }
    return count;
}

static size_t advance_in_slice(struct output *out, size_t len) {
    struct slice *first = &slice_at(out, 0)->slice;
    size_t taken = min_u64(len, first->bytes.len);
    first->bytes = bytes_skip(first->bytes, taken);
    out->slice_bytes -= taken;
    if (first->bytes.len == 0) {
        slice_release(first);
        ring_drop_front(&out->slices, 1);
    }
    return taken;
}

void output_advance(struct output *out, size_t len, struct spare_buffers *spares) {
    while (len > 0) {
        size_t taken = min_u64(len, run_end(out, 0) - out->written);
        out->written += taken;
        len -= taken;
        if (len > 0)
            len -= advance_in_slice(out, len);
    }
    if (output_len(out) == 0) {
        output_clear(out, spares);
    } else if (out->written > out->appended.len / 2) { /* so that each byte moves once on average */
        buffer_drop_front(&out->appended, out->written);
        out->dropped += out->written;
        out->written = 0;
    }
}

static void keep_or_free(struct spare_buffers *spares, struct buffer buffer) {
    if (buffer.data == NULL || spares->count == ARRAY_LEN(spares->buffers) ||
        spares->total_bytes + buffer.capacity > MAX_SPARE_BYTES) {
        buffer_free(&buffer);
        return;
    }
    buffer.len = 0;
    spares->buffers[spares->count++] = buffer;
    spares->total_bytes += buffer.capacity;
}

void output_clear(struct output *out, struct spare_buffers *spares) {
    for (size_t i = 0; i < out->slices.count; i++)
        slice_release(&slice_at(out, i)->slice);
    ring_free(&out->slices);
    keep_or_free(spares, out->appended);
    *out = (struct output){0};
}

void spare_buffers_free(struct spare_buffers *spares) {
    while (spares->count > 0)
        buffer_free(&spares->buffers[--spares->count]);
    spares->total_bytes = 0;
}
