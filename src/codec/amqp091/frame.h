/* frame.h: AMQP 0-9-1 frames, and the content header and bodies that follow a method.
 *
 * A frame is a type, a channel, a length, the payload and an end marker. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

#include <stdbool.h>
#include <stdint.h>

#define PROTOCOL_HEADER "AMQP\0\0\x09\x01"

enum {
    PROTOCOL_HEADER_SIZE = 8,
    FRAME_PREFIX_SIZE = 7,
    FRAME_OVERHEAD = FRAME_PREFIX_SIZE + 1,
    FRAME_END = 0xCE,
    CONTENT_HEADER_FIXED_SIZE = 12, /* class, weight and body size */
    CLASS_BASIC = 60,
};

enum frame_type { FRAME_METHOD = 1, FRAME_HEADER = 2, FRAME_BODY = 3, FRAME_HEARTBEAT = 8 };

struct frame {
    uint8_t type; /* as it came, so perhaps none of enum frame_type */
    uint16_t channel;
    struct bytes payload; /* points into the input */
};

enum frame_status { FRAME_COMPLETE, FRAME_INCOMPLETE, FRAME_TOO_LARGE, FRAME_BAD_END };

/* Takes the first frame off *input, if it is FRAME_COMPLETE. With any other status *input stays as
 * it was, and *out has the type, channel and payload length if that much has arrived. */
static inline enum frame_status frame_next(struct bytes *input, size_t max_payload,
                                           struct frame *out) {
    if (input->len < FRAME_PREFIX_SIZE) {
        *out = (struct frame){0};
        return FRAME_INCOMPLETE;
    }
    const uint8_t *at = input->data;
    size_t len = load_u32(at + 3);
    *out = (struct frame){at[0], load_u16(at + 1), {at + FRAME_PREFIX_SIZE, len}};
    if (len > max_payload)
        return FRAME_TOO_LARGE;
    if (input->len < len + FRAME_OVERHEAD)
        return FRAME_INCOMPLETE;
    if (at[FRAME_PREFIX_SIZE + len] != FRAME_END)
        return FRAME_BAD_END;
    *input = (struct bytes){at + len + FRAME_OVERHEAD, input->len - len - FRAME_OVERHEAD};
    return FRAME_COMPLETE;
}

/* Writes the FRAME_PREFIX_SIZE bytes before a payload, and returns where the payload goes. */
static inline uint8_t *frame_store_prefix(uint8_t *at, enum frame_type type, uint16_t channel,
                                          size_t payload_len) {
    at[0] = (uint8_t)type;
    store_u16(at + 1, channel);
    store_u32(at + 3, (uint32_t)payload_len);
    return at + FRAME_PREFIX_SIZE;
}

/* Writes a whole frame, and returns its end. */
static inline uint8_t *frame_store(uint8_t *at, enum frame_type type, uint16_t channel,
                                   struct bytes payload) {
    at = frame_store_prefix(at, type, channel, payload.len);
    return store_u8(bytes_put(at, payload), FRAME_END);
}

void frame_put(struct buffer *out, enum frame_type type, uint16_t channel, struct bytes payload);

struct content_header {
    uint16_t class_id;
    uint64_t body_size;
    struct bytes properties; /* encoded, and not yet checked: see properties.h */
};

/* False if the payload of this FRAME_HEADER is too short to be one. */
static inline bool content_header_decode(struct bytes payload, struct content_header *out) {
    if (payload.len < CONTENT_HEADER_FIXED_SIZE)
        return false;
    out->class_id = load_u16(payload.data);
    out->body_size = load_u64(payload.data + 4);
    out->properties = (struct bytes){payload.data + CONTENT_HEADER_FIXED_SIZE,
                                     payload.len - CONTENT_HEADER_FIXED_SIZE};
    return true;
}

static inline uint8_t *content_store_header(uint8_t *at, uint16_t channel, struct bytes properties,
                                            uint64_t body_size) {
    at = frame_store_prefix(at, FRAME_HEADER, channel, CONTENT_HEADER_FIXED_SIZE + properties.len);
    at = store_u16(store_u16(at, CLASS_BASIC), 0);
    at = store_u64(at, body_size);
    return store_u8(bytes_put(at, properties), FRAME_END);
}

void content_put_header(struct buffer *out, uint16_t channel, struct bytes properties,
                        uint64_t body_size);

/* Appends the content header, and the body in frames of at most `frame_max` bytes each. */
void content_put(struct buffer *out, uint16_t channel, uint32_t frame_max, struct bytes properties,
                 struct bytes body);
