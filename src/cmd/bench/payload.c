#include "cmd/bench/payload.h"

#include "base/numbers.h"

void pattern_init(struct pattern *pattern) {
    for (size_t i = 0; i < PATTERN_PERIOD; i++)
        pattern->bytes[i] = (uint8_t)(stamp_digest(stamp_digest(i + 1)) >> 56);
}

void payload_put(struct buffer *out, const struct pattern *pattern, size_t size) {
    uint8_t *body = buffer_extend(out, size);
    for (size_t at = 0; at < size; at += PATTERN_PERIOD)
        memcpy(body + at, pattern->bytes, min_u64(size - at, PATTERN_PERIOD));
    stamp_store(body, (struct stamp){0});
}

void payload_read(struct payload_reader *reader, const struct pattern *pattern,
                  struct bytes piece) {
    while (piece.len > 0) {
        size_t len;
        if (reader->seen < STAMP_SIZE) {
            len = min_u64(piece.len, STAMP_SIZE - reader->seen);
            memcpy(reader->stamp + reader->seen, piece.data, len);
        } else {
            size_t phase = reader->seen % PATTERN_PERIOD;
            len = min_u64(piece.len, PATTERN_PERIOD - phase);
            reader->damaged |= memcmp(piece.data, pattern->bytes + phase, len) != 0;
        }
        reader->seen += len;
        piece = bytes_skip(piece, len);
    }
}
