#include "codec/amqp091/properties.h"

#include "base/cursor.h"

/* Each property's flag, member and encoding, in the order of the wire. */
#define EACH_PROPERTY(X)                                                                           \
    X(PROPERTY_CONTENT_TYPE, content_type, short_string)                                           \
    X(PROPERTY_CONTENT_ENCODING, content_encoding, short_string)                                   \
    X(PROPERTY_HEADERS, headers, long_string)                                                      \
    X(PROPERTY_DELIVERY_MODE, delivery_mode, u8)                                                   \
    X(PROPERTY_PRIORITY, priority, u8)                                                             \
    X(PROPERTY_CORRELATION_ID, correlation_id, short_string)                                       \
    X(PROPERTY_REPLY_TO, reply_to, short_string)                                                   \
    X(PROPERTY_EXPIRATION, expiration, short_string)                                               \
    X(PROPERTY_MESSAGE_ID, message_id, short_string)                                               \
    X(PROPERTY_TIMESTAMP, timestamp, u64)                                                          \
    X(PROPERTY_TYPE, type, short_string)                                                           \
    X(PROPERTY_USER_ID, user_id, short_string)                                                     \
    X(PROPERTY_APP_ID, app_id, short_string)                                                       \
    X(PROPERTY_CLUSTER_ID, cluster_id, short_string)

/* The lowest flag would announce a second word of flags, which the basic class does not have. */
enum { PROPERTY_CONTINUATION = 1 << 0 };

bool properties_scan(struct bytes encoded, struct properties *out) {
    struct cursor c = cursor_over(encoded);
    uint16_t present = read_u16(&c);
    /* Copying zeroes compiles to a few vector stores, where clearing is a slow `rep stos`. */
    static const struct properties none;
    *out = none;
    out->present = present;
#define READ(flag, member, encoding)                                                               \
    if (present & (flag))                                                                          \
        out->member = read_##encoding(&c);
    EACH_PROPERTY(READ)
#undef READ
    return cursor_is_done(&c) && !(present & PROPERTY_CONTINUATION);
}

struct bytes properties_headers(struct bytes encoded) {
    struct cursor c = cursor_over(encoded);
    uint16_t present = read_u16(&c);
    if (!(present & PROPERTY_HEADERS))
        return (struct bytes){0};
    if (present & PROPERTY_CONTENT_TYPE)
        read_short_string(&c);
    if (present & PROPERTY_CONTENT_ENCODING)
        read_short_string(&c);
    return read_long_string(&c);
}

void properties_put(struct buffer *out, const struct properties *properties) {
    write_u16(out, properties->present);
#define WRITE(flag, member, encoding)                                                              \
    if (properties->present & (flag))                                                              \
        write_##encoding(out, properties->member);
    EACH_PROPERTY(WRITE)
#undef WRITE
}
