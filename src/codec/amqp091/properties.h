/* properties.h: a message's basic properties, read in place.
 *
 * Encoded properties are the end of a content header: two bytes of flags, then the values that the
 * flags announce. The broker keeps them as they came and scans them when it needs a field. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

#include <stdbool.h>
#include <stdint.h>

enum property_flag {
    PROPERTY_CONTENT_TYPE = 1 << 15,
    PROPERTY_CONTENT_ENCODING = 1 << 14,
    PROPERTY_HEADERS = 1 << 13,
    PROPERTY_DELIVERY_MODE = 1 << 12,
    PROPERTY_PRIORITY = 1 << 11,
    PROPERTY_CORRELATION_ID = 1 << 10,
    PROPERTY_REPLY_TO = 1 << 9,
    PROPERTY_EXPIRATION = 1 << 8,
    PROPERTY_MESSAGE_ID = 1 << 7,
    PROPERTY_TIMESTAMP = 1 << 6,
    PROPERTY_TYPE = 1 << 5,
    PROPERTY_USER_ID = 1 << 4,
    PROPERTY_APP_ID = 1 << 3,
    PROPERTY_CLUSTER_ID = 1 << 2,
};

enum { DELIVERY_MODE_TRANSIENT = 1, DELIVERY_MODE_PERSISTENT = 2 };

/* A field whose flag is not in `present` is zero. All point into the encoded bytes. */
struct properties {
    uint16_t present;
    uint8_t delivery_mode, priority;
    uint64_t timestamp;
    struct bytes headers; /* a table: see table.h */
    struct bytes content_type, content_encoding, correlation_id, reply_to, expiration, message_id,
        type, user_id, app_id, cluster_id;
};

/* False if the bytes are not exactly one property list. It does not look inside the headers:
 * whoever takes properties from a client also calls table_validate on those. */
bool properties_scan(struct bytes encoded, struct properties *out);

/* The headers table alone, which is cheaper than a scan. Empty if there is none. */
struct bytes properties_headers(struct bytes encoded);

/* Appends the encoding of the fields named by `present`. Strings are at most 255 bytes. Writing
 * what properties_scan read gives the same bytes again. */
void properties_put(struct buffer *out, const struct properties *properties);
