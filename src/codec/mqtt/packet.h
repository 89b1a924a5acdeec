/* packet.h: the packets of MQTT 3.1, 3.1.1 and 5.0. What is decoded points into the input.
 *
 * A decoder returns NULL, or says what is wrong with the packet. */
#pragma once

#include "codec/mqtt/properties.h"

enum mqtt_version { MQTT_3_1 = 3, MQTT_3_1_1, MQTT_5 };

enum mqtt_type {
    MQTT_CONNECT = 1,
    MQTT_CONNACK,
    MQTT_PUBLISH,
    MQTT_PUBACK,
    MQTT_PUBREC,
    MQTT_PUBREL,
    MQTT_PUBCOMP,
    MQTT_SUBSCRIBE,
    MQTT_SUBACK,
    MQTT_UNSUBSCRIBE,
    MQTT_UNSUBACK,
    MQTT_PINGREQ,
    MQTT_PINGRESP,
    MQTT_DISCONNECT,
    MQTT_AUTH,
};

/* The reason codes of 5.0. From MQTT_UNSPECIFIED on they are failures. */
enum mqtt_reason {
    MQTT_SUCCESS = 0x00,
    MQTT_WITH_WILL = 0x04,
    MQTT_NO_SUBSCRIBERS = 0x10,
    MQTT_NO_SUBSCRIPTION = 0x11,
    MQTT_UNSPECIFIED = 0x80,
    MQTT_MALFORMED = 0x81,
    MQTT_PROTOCOL_ERROR = 0x82,
    MQTT_BROKER_ERROR = 0x83,
    MQTT_UNSUPPORTED_VERSION = 0x84,
    MQTT_BAD_CLIENT_ID = 0x85,
    MQTT_BAD_LOGIN = 0x86,
    MQTT_NOT_AUTHORIZED = 0x87,
    MQTT_UNAVAILABLE = 0x88,
    MQTT_SHUTTING_DOWN = 0x8B,
    MQTT_BAD_AUTHENTICATION_METHOD = 0x8C,
    MQTT_KEEP_ALIVE_TIMEOUT = 0x8D,
    MQTT_TAKEN_OVER = 0x8E,
    MQTT_BAD_FILTER = 0x8F,
    MQTT_BAD_TOPIC = 0x90,
    MQTT_UNKNOWN_PACKET_ID = 0x92,
    MQTT_RECEIVE_MAXIMUM_EXCEEDED = 0x93,
    MQTT_BAD_TOPIC_ALIAS = 0x94,
    MQTT_TOO_LARGE = 0x95,
    MQTT_QUOTA_EXCEEDED = 0x97,
    MQTT_ADMINISTRATIVE_ACTION = 0x98,
};

struct mqtt_packet {
    enum mqtt_type type;
    uint8_t flags;
    size_t size; /* with its fixed header; 0 while that is incomplete */
    struct bytes body;
};

enum mqtt_framing { MQTT_PACKET_WHOLE, MQTT_PACKET_PARTIAL, MQTT_PACKET_BAD_LENGTH };

/* The packet at the start of `data`. */
static inline enum mqtt_framing mqtt_frame(struct bytes data, struct mqtt_packet *packet) {
    size_t length = 0;
    packet->size = 0;
    for (size_t at = 1; at < data.len; at++) {
        length |= (size_t)(data.data[at] & 0x7f) << (7 * (at - 1));
        if (data.data[at] < 0x80) {
            *packet = (struct mqtt_packet){data.data[0] >> 4,
                                           data.data[0] & 0x0f,
                                           at + 1 + length,
                                           {data.data + at + 1, length}};
            return packet->size <= data.len ? MQTT_PACKET_WHOLE : MQTT_PACKET_PARTIAL;
        }
        if (at == 4)
            return MQTT_PACKET_BAD_LENGTH;
    }
    return MQTT_PACKET_PARTIAL;
}

struct mqtt_publish {
    uint8_t qos;
    bool retain, dup;
    uint16_t id;
    struct bytes topic, properties, payload;
};

struct mqtt_connect {
    uint8_t version; /* set even if the rest is wrong; 0 unless the protocol's name is MQTT's */
    bool clean_start, has_will, has_user, has_password;
    uint16_t keep_alive_s;
    struct bytes properties, client_id, user, password;
    struct mqtt_publish will;
};

/* PUBACK, PUBREC, PUBREL, PUBCOMP, and without an id DISCONNECT. */
struct mqtt_ack {
    uint16_t id;
    uint8_t reason;
    struct bytes properties;
};

/* The options of a subscription, as in the byte that follows its filter. */
enum {
    MQTT_OPTION_QOS = 0x03,
    MQTT_OPTION_NO_LOCAL = 0x04,
    MQTT_OPTION_RETAIN_AS_PUBLISHED = 0x08,
    MQTT_OPTION_RETAINED_IF_NEW = 0x10,
    MQTT_OPTION_RETAINED_NEVER = 0x20,
};

/* SUBSCRIBE or UNSUBSCRIBE. */
struct mqtt_subscribe {
    uint16_t id;
    uint32_t subscription_id; /* or 0 */
    bool has_options;
    struct bytes filters; /* for mqtt_next_filter; there is at least one */
};

struct mqtt_filter {
    struct bytes whole;
    struct bytes group, filter; /* of "$share/group/filter"; else the group is empty */
    uint8_t options;
};

const char *mqtt_decode_connect(const struct mqtt_packet *packet, struct mqtt_connect *out);
/* Its topic is empty or valid. */
const char *mqtt_decode_publish(const struct mqtt_packet *packet, enum mqtt_version version,
                                struct mqtt_publish *out);
const char *mqtt_decode_ack(const struct mqtt_packet *packet, enum mqtt_version version,
                            struct mqtt_ack *out);
const char *mqtt_decode_subscribe(const struct mqtt_packet *packet, enum mqtt_version version,
                                  struct mqtt_subscribe *out);

bool mqtt_next_filter(struct mqtt_subscribe *rest, struct mqtt_filter *out);
struct mqtt_filter mqtt_split_filter(struct bytes whole, uint8_t options);

/* Encoding. Each leaves out what its version lacks. */

/* The fixed header, for a body that the caller appends. */
void mqtt_put_header(struct buffer *out, enum mqtt_type type, size_t body_size);
void mqtt_put_ack(struct buffer *out, enum mqtt_version version, enum mqtt_type type, uint16_t id,
                  enum mqtt_reason reason);
void mqtt_put_connack(struct buffer *out, enum mqtt_version version, bool session_present,
                      enum mqtt_reason reason, struct bytes properties);
/* SUBACK or UNSUBACK, with a byte for each filter. */
void mqtt_put_suback(struct buffer *out, enum mqtt_version version, enum mqtt_type type,
                     uint16_t id, struct bytes reasons);
void mqtt_put_disconnect(struct buffer *out, enum mqtt_reason reason, struct bytes properties);

/* `more` are further properties. */
size_t mqtt_publish_size(enum mqtt_version version, const struct mqtt_publish *publish,
                         struct bytes more);
void mqtt_put_publish(struct buffer *out, enum mqtt_version version,
                      const struct mqtt_publish *publish, struct bytes more);
