/* properties.h: MQTT's strings, and the properties of 5.0, read in place.
 *
 * A list of properties is a `struct bytes` as it is on the wire, without the length before it.
 * Those with strings may be of up to 65,535 bytes. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

enum mqtt_property_id {
    MQTT_PAYLOAD_FORMAT = 0x01,
    MQTT_MESSAGE_EXPIRY = 0x02,
    MQTT_CONTENT_TYPE = 0x03,
    MQTT_RESPONSE_TOPIC = 0x08,
    MQTT_CORRELATION_DATA = 0x09,
    MQTT_SUBSCRIPTION_ID = 0x0B,
    MQTT_SESSION_EXPIRY = 0x11,
    MQTT_ASSIGNED_CLIENT_ID = 0x12,
    MQTT_SERVER_KEEP_ALIVE = 0x13,
    MQTT_AUTHENTICATION_METHOD = 0x15,
    MQTT_AUTHENTICATION_DATA = 0x16,
    MQTT_REQUEST_PROBLEM_INFORMATION = 0x17,
    MQTT_WILL_DELAY = 0x18,
    MQTT_REQUEST_RESPONSE_INFORMATION = 0x19,
    MQTT_RESPONSE_INFORMATION = 0x1A,
    MQTT_SERVER_REFERENCE = 0x1C,
    MQTT_REASON_STRING = 0x1F,
    MQTT_RECEIVE_MAXIMUM = 0x21,
    MQTT_TOPIC_ALIAS_MAXIMUM = 0x22,
    MQTT_TOPIC_ALIAS = 0x23,
    MQTT_MAXIMUM_QOS = 0x24,
    MQTT_RETAIN_AVAILABLE = 0x25,
    MQTT_USER_PROPERTY = 0x26,
    MQTT_MAXIMUM_PACKET_SIZE = 0x27,
    MQTT_WILDCARDS_AVAILABLE = 0x28,
    MQTT_SUBSCRIPTION_IDS_AVAILABLE = 0x29,
    MQTT_SHARING_AVAILABLE = 0x2A,
    MQTT_PROPERTY_END
};

#define MQTT_BIT(id) (UINT64_C(1) << (id))

struct mqtt_property {
    enum mqtt_property_id id;
    uint32_t number;
    struct bytes name, text; /* only a user property has a name */
    struct bytes encoded;
};

/* Takes the first property off *rest. False at the end, and at one that is malformed. */
bool mqtt_property_next(struct bytes *rest, struct mqtt_property *out);
/* The first of that kind. If there is none, *out is zero. */
bool mqtt_property_find(struct bytes list, enum mqtt_property_id id, struct mqtt_property *out);
uint32_t mqtt_property_number(struct bytes list, enum mqtt_property_id id, uint32_t if_absent);

/* NULL if the list is well-formed, has only the `allowed` kinds, repeats only user properties, and
 * has no value that the specification forbids. Otherwise the fault. */
const char *mqtt_properties_fault(struct bytes list, uint64_t allowed);

void mqtt_put_number(struct buffer *out, enum mqtt_property_id id, uint32_t number);
void mqtt_put_text(struct buffer *out, enum mqtt_property_id id, struct bytes text);
void mqtt_put_user_property(struct buffer *out, struct bytes name, struct bytes text);

/* UTF-8 without U+0000, and short enough. */
bool mqtt_is_string(struct bytes text);

static inline struct bytes mqtt_read_binary(struct cursor *in) {
    return read_bytes(in, read_u16(in));
}

static inline struct bytes mqtt_read_string(struct cursor *in) {
    struct bytes text = mqtt_read_binary(in);
    in->failed |= !mqtt_is_string(text);
    return text;
}

static inline void mqtt_write_string(struct buffer *out, struct bytes text) {
    bytes_put(store_u16(buffer_extend(out, 2 + text.len), (uint16_t)text.len), text);
}

enum { MQTT_VARINT_MAX = (1 << 28) - 1 };

static inline size_t mqtt_varint_size(size_t value) {
    return 1 + (size_t)(value >= 1 << 7) + (size_t)(value >= 1 << 14) + (size_t)(value >= 1 << 21);
}

/* It must have no more bytes than it needs. */
static inline uint32_t mqtt_read_varint(struct cursor *in) {
    size_t before = in->rest.len;
    uint64_t value = read_varint(in);
    in->failed |= value > MQTT_VARINT_MAX || before - in->rest.len != mqtt_varint_size(value);
    return in->failed ? 0 : (uint32_t)value;
}

static inline uint8_t *mqtt_store_varint(uint8_t *to, size_t value) {
    for (; value >= 0x80; value >>= 7)
        *to++ = (uint8_t)(value | 0x80);
    return store_u8(to, (uint8_t)value);
}
