/* frame.h: the protocol headers and frames of AMQP 1.0. */
#pragma once

#include "codec/amqp10/composite.h"

#define AMQP10_PROTOCOL_HEADER BYTES("AMQP\x00\x01\x00\x00")
#define AMQP10_SASL_HEADER BYTES("AMQP\x03\x01\x00\x00")
#define AMQP10_EMPTY_FRAME BYTES("\0\0\0\x08\x02\0\0\0")

/* Outcomes without fields, encoded. */
#define AMQP10_STATE_ACCEPTED BYTES("\x00\x53\x24\x45")
#define AMQP10_STATE_RELEASED BYTES("\x00\x53\x26\x45")

enum {
    AMQP10_FRAME_HEADER_SIZE = 8,
    AMQP10_SMALLEST_MAX_FRAME = 512,
    /* Of a frame that amqp10_store_transfer begins, all but the payload. */
    AMQP10_TRANSFER_OVERHEAD = AMQP10_FRAME_HEADER_SIZE + 3 + 3 + 5 + 5 + 6 + 1 + 1 + 1,
};

enum amqp10_frame_type { AMQP10_FRAME_AMQP, AMQP10_FRAME_SASL };

struct amqp10_frame {
    uint32_t size; /* of all of it */
    uint8_t type;
    uint16_t channel;
    struct bytes body; /* a performative and any payload; empty in a heartbeat */
};

enum amqp10_frame_verdict {
    AMQP10_FRAME_WHOLE,
    AMQP10_FRAME_PARTIAL,
    AMQP10_FRAME_TOO_LARGE,
    AMQP10_FRAME_MALFORMED
};

/* Looks at the frame at the start of `input`. Its size is set as soon as its header is there. */
static inline enum amqp10_frame_verdict amqp10_frame_parse(struct bytes input, uint32_t max_size,
                                                           struct amqp10_frame *out) {
    *out = (struct amqp10_frame){.size = AMQP10_FRAME_HEADER_SIZE};
    if (input.len < AMQP10_FRAME_HEADER_SIZE)
        return AMQP10_FRAME_PARTIAL;
    size_t offset = (size_t)input.data[4] * 4;
    *out = (struct amqp10_frame){
        .size = load_u32(input.data), .type = input.data[5], .channel = load_u16(input.data + 6)};
    if (out->size > max_size)
        return AMQP10_FRAME_TOO_LARGE;
    if (offset < AMQP10_FRAME_HEADER_SIZE || offset > out->size)
        return AMQP10_FRAME_MALFORMED;
    if (input.len < out->size)
        return AMQP10_FRAME_PARTIAL;
    out->body = (struct bytes){input.data + offset, out->size - offset};
    return AMQP10_FRAME_WHOLE;
}

static inline uint8_t *amqp10_store_frame_header(uint8_t *to, size_t size,
                                                 enum amqp10_frame_type type, uint16_t channel) {
    to = store_u8(store_u32(to, (uint32_t)size), AMQP10_FRAME_HEADER_SIZE / 4);
    return store_u16(store_u8(to, (uint8_t)type), channel);
}

/* Appends a frame of the type that its performative calls for. */
static inline void amqp10_put_frame(struct buffer *out, uint16_t channel,
                                    const struct amqp10_composite *performative) {
    size_t start = out->len;
    buffer_extend(out, AMQP10_FRAME_HEADER_SIZE);
    amqp10_put_composite(out, performative);
    amqp10_store_frame_header(out->data + start, out->len - start,
                              performative->kind >= AMQP10_SASL_MECHANISMS ? AMQP10_FRAME_SASL
                                                                           : AMQP10_FRAME_AMQP,
                              channel);
}

/* A transfer whose tag is its delivery id. */
struct amqp10_plain_transfer {
    uint16_t channel;
    uint32_t handle, delivery_id;
    bool settled, more;
};

/* Stores AMQP10_TRANSFER_OVERHEAD bytes, and returns where the payload goes. It is several times
 * quicker than amqp10_put_frame. */
static inline uint8_t *amqp10_store_transfer(uint8_t *to, const struct amqp10_plain_transfer *t,
                                             size_t payload_size) {
    to = amqp10_store_frame_header(to, AMQP10_TRANSFER_OVERHEAD + payload_size, AMQP10_FRAME_AMQP,
                                   t->channel);
    to = bytes_put(to, BYTES("\x00\x53\x14\xc0\x14\x06")); /* a list of six fields */
    to = store_u32(store_u8(to, CODE_UINT), t->handle);
    to = store_u32(store_u8(to, CODE_UINT), t->delivery_id);
    to = store_u32(bytes_put(to, BYTES("\xa0\x04")), t->delivery_id);
    to = bytes_put(to, BYTES("\x43")); /* message format 0 */
    to = store_u8(to, t->settled ? CODE_TRUE : CODE_FALSE);
    return store_u8(to, t->more ? CODE_TRUE : CODE_FALSE);
}
