/* quick.h: reads what comes with every message, in the encodings that clients use for it. It is
 * several times quicker than the general decoder, to which it leaves all else, faults included. */
#pragma once

#include "codec/amqp10/composite.h"

/* A value whose descriptor is a small code, and which is a binary, list or map. */
struct quick_value {
    uint8_t descriptor;
    enum amqp10_type type;
    size_t size;       /* of all of it */
    struct bytes data; /* with the count, if it has one */
    bool is_wide;
};

static inline bool quick_peek(struct bytes input, struct quick_value *out) {
    enum { BEFORE_SIZE = 4 };
    const uint8_t *at = input.data;
    if (input.len < BEFORE_SIZE || at[0] != CODE_DESCRIBED || at[1] != CODE_SMALL_ULONG)
        return false;
    uint8_t narrow = at[3] & ~CODE_WIDE;
    bool is_wide = at[3] & CODE_WIDE;
    size_t start = BEFORE_SIZE, len = 0;
    if (at[3] != CODE_LIST0) {
        start += is_wide ? 4 : 1;
        if ((narrow != CODE_BINARY8 && narrow != CODE_LIST8 && narrow != CODE_MAP8) ||
            input.len < start)
            return false;
        len = is_wide ? load_u32(at + BEFORE_SIZE) : at[BEFORE_SIZE];
        if (len > input.len - start || (narrow != CODE_BINARY8 && len < start - BEFORE_SIZE))
            return false;
    }
    *out = (struct quick_value){at[2],
                                narrow == CODE_BINARY8 ? AMQP10_BINARY
                                : narrow == CODE_MAP8  ? AMQP10_MAP
                                                       : AMQP10_LIST,
                                start + len,
                                {at + start, len},
                                is_wide};
    return true;
}

/* Reads a transfer or a disposition. Otherwise it returns false, and leaves the cursor.
 */
bool quick_read_composite(struct cursor *c, struct amqp10_composite *out);
bool quick_read_header(struct bytes encoded, struct amqp10_header *out);
