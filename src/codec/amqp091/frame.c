#include "codec/amqp091/frame.h"

#include "base/numbers.h"

void frame_put(struct buffer *out, enum frame_type type, uint16_t channel, struct bytes payload) {
    frame_store(buffer_extend(out, FRAME_OVERHEAD + payload.len), type, channel, payload);
}

void content_put_header(struct buffer *out, uint16_t channel, struct bytes properties,
                        uint64_t body_size) {
    uint8_t *at = buffer_extend(out, FRAME_OVERHEAD + CONTENT_HEADER_FIXED_SIZE + properties.len);
    content_store_header(at, channel, properties, body_size);
}

void content_put(struct buffer *out, uint16_t channel, uint32_t frame_max, struct bytes properties,
                 struct bytes body) {
    content_put_header(out, channel, properties, body.len);
    while (body.len > 0) {
        size_t len = min_u64(body.len, frame_max - FRAME_OVERHEAD);
        frame_put(out, FRAME_BODY, channel, (struct bytes){body.data, len});
        body = bytes_skip(body, len);
    }
}
