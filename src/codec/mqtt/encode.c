/* The packets that a broker sends. */
#include "codec/mqtt/packet.h"

void mqtt_put_header(struct buffer *out, enum mqtt_type type, size_t body_size) {
    bool is_at_qos_1 = type == MQTT_PUBREL || type == MQTT_SUBSCRIBE || type == MQTT_UNSUBSCRIBE;
    uint8_t *to = buffer_extend(out, 1 + mqtt_varint_size(body_size));
    mqtt_store_varint(store_u8(to, (uint8_t)(type << 4 | (is_at_qos_1 ? 2 : 0))), body_size);
}

static size_t properties_size(enum mqtt_version version, size_t len) {
    return version == MQTT_5 ? mqtt_varint_size(len) + len : 0;
}

static void put_properties(struct buffer *out, struct bytes properties) {
    write_varint(out, properties.len);
    write_bytes(out, properties);
}

void mqtt_put_ack(struct buffer *out, enum mqtt_version version, enum mqtt_type type, uint16_t id,
                  enum mqtt_reason reason) {
    bool has_reason = version == MQTT_5 && reason != MQTT_SUCCESS;
    mqtt_put_header(out, type, 2 + has_reason);
    write_u16(out, id);
    if (has_reason)
        write_u8(out, reason);
}

static uint8_t return_code_of(enum mqtt_reason reason) {
    switch (reason) {
    case MQTT_SUCCESS:
        return 0;
    case MQTT_UNSUPPORTED_VERSION:
        return 1;
    case MQTT_BAD_CLIENT_ID:
        return 2;
    case MQTT_BAD_LOGIN:
        return 4;
    case MQTT_NOT_AUTHORIZED:
    case MQTT_QUOTA_EXCEEDED:
        return 5;
    default:
        return 3;
    }
}

void mqtt_put_connack(struct buffer *out, enum mqtt_version version, bool session_present,
                      enum mqtt_reason reason, struct bytes properties) {
    mqtt_put_header(out, MQTT_CONNACK, 2 + properties_size(version, properties.len));
    write_u8(out, session_present && version != MQTT_3_1);
    write_u8(out, version == MQTT_5 ? reason : return_code_of(reason));
    if (version == MQTT_5)
        put_properties(out, properties);
}

void mqtt_put_suback(struct buffer *out, enum mqtt_version version, enum mqtt_type type,
                     uint16_t id, struct bytes reasons) {
    if (version != MQTT_5 && type == MQTT_UNSUBACK)
        reasons.len = 0;
    mqtt_put_header(out, type, 2 + properties_size(version, 0) + reasons.len);
    write_u16(out, id);
    if (version == MQTT_5)
        write_u8(out, 0);
    for (size_t i = 0; i < reasons.len; i++) {
        bool is_unknown = version != MQTT_5 && reasons.data[i] > MQTT_UNSPECIFIED;
        write_u8(out, is_unknown ? MQTT_UNSPECIFIED : reasons.data[i]);
    }
}

void mqtt_put_disconnect(struct buffer *out, enum mqtt_reason reason, struct bytes properties) {
    mqtt_put_header(out, MQTT_DISCONNECT, 1 + properties_size(MQTT_5, properties.len));
    write_u8(out, reason);
    put_properties(out, properties);
}

static size_t body_size_of(enum mqtt_version version, const struct mqtt_publish *publish,
                           struct bytes more) {
    return 2 + publish->topic.len + (publish->qos > 0 ? 2 : 0) +
           properties_size(version, publish->properties.len + more.len) + publish->payload.len;
}

size_t mqtt_publish_size(enum mqtt_version version, const struct mqtt_publish *publish,
                         struct bytes more) {
    size_t body_size = body_size_of(version, publish, more);
    return 1 + mqtt_varint_size(body_size) + body_size;
}

void mqtt_put_publish(struct buffer *out, enum mqtt_version version,
                      const struct mqtt_publish *publish, struct bytes more) {
    size_t body_size = body_size_of(version, publish, more);
    uint8_t *to = buffer_extend(out, 1 + mqtt_varint_size(body_size) + body_size);
    to = store_u8(
        to, (uint8_t)(MQTT_PUBLISH << 4 | publish->dup << 3 | publish->qos << 1 | publish->retain));
    to = store_u16(mqtt_store_varint(to, body_size), (uint16_t)publish->topic.len);
    to = bytes_put(to, publish->topic);
    if (publish->qos > 0)
        to = store_u16(to, publish->id);
    if (version == MQTT_5) {
        to = mqtt_store_varint(to, publish->properties.len + more.len);
        to = bytes_put(bytes_put(to, more), publish->properties);
    }
    bytes_put(to, publish->payload);
}
