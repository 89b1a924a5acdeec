/* The packets that a client sends. */
#include "codec/mqtt/packet.h"

#include "base/topic.h"

#define USER MQTT_BIT(MQTT_USER_PROPERTY)
#define OF_MESSAGE                                                                                 \
    (MQTT_BIT(MQTT_PAYLOAD_FORMAT) | MQTT_BIT(MQTT_MESSAGE_EXPIRY) | MQTT_BIT(MQTT_CONTENT_TYPE) | \
     MQTT_BIT(MQTT_RESPONSE_TOPIC) | MQTT_BIT(MQTT_CORRELATION_DATA) | USER)
#define OF_CONNECT                                                                                 \
    (MQTT_BIT(MQTT_SESSION_EXPIRY) | MQTT_BIT(MQTT_RECEIVE_MAXIMUM) |                              \
     MQTT_BIT(MQTT_MAXIMUM_PACKET_SIZE) | MQTT_BIT(MQTT_TOPIC_ALIAS_MAXIMUM) |                     \
     MQTT_BIT(MQTT_REQUEST_RESPONSE_INFORMATION) | MQTT_BIT(MQTT_REQUEST_PROBLEM_INFORMATION) |    \
     MQTT_BIT(MQTT_AUTHENTICATION_METHOD) | MQTT_BIT(MQTT_AUTHENTICATION_DATA) | USER)
#define OF_ACK (MQTT_BIT(MQTT_REASON_STRING) | USER)
#define OF_DISCONNECT (OF_ACK | MQTT_BIT(MQTT_SESSION_EXPIRY) | MQTT_BIT(MQTT_SERVER_REFERENCE))

enum connect_flag {
    RESERVED = 0x01,
    CLEAN_START = 0x02,
    HAS_WILL = 0x04,
    WILL_QOS = 0x18,
    WILL_RETAIN = 0x20,
    HAS_PASSWORD = 0x40,
    HAS_USER = 0x80,
};

enum { FLAG_DUP = 0x08, FLAGS_AT_QOS_1 = 0x02 };

static const char bad_fields[] = "a field is cut short or is not UTF-8, or bytes follow the last";
static const char bad_flags[] = "its reserved flags are wrong";
static const char bad_id[] = "its packet identifier is 0";
static const char bad_topic[] = "the topic is empty, has a wildcard, or has over 256 levels";

static struct bytes read_properties(struct cursor *in, enum mqtt_version version) {
    return version == MQTT_5 ? read_bytes(in, mqtt_read_varint(in)) : (struct bytes){0};
}

static const char *connect_flags_fault(uint8_t flags, enum mqtt_version version) {
    if (version != MQTT_3_1 && (flags & RESERVED))
        return bad_flags;
    if ((flags & WILL_QOS) == WILL_QOS)
        return "its will has QoS 3";
    if (version != MQTT_3_1 && !(flags & HAS_WILL) && (flags & (WILL_QOS | WILL_RETAIN)))
        return "it has no will, but flags for one";
    if (version != MQTT_5 && (flags & HAS_PASSWORD) && !(flags & HAS_USER))
        return "it has a password, but no user name";
    return NULL;
}

static const char *connect_fields_fault(const struct mqtt_connect *connect) {
    struct mqtt_property found;
    const char *fault = mqtt_properties_fault(connect->properties, OF_CONNECT);
    if (fault != NULL)
        return fault;
    if (mqtt_property_find(connect->properties, MQTT_AUTHENTICATION_DATA, &found) &&
        !mqtt_property_find(connect->properties, MQTT_AUTHENTICATION_METHOD, &found))
        return "it has authentication data, but no method";
    if (connect->has_will && !topic_is_valid(connect->will.topic))
        return bad_topic;
    return mqtt_properties_fault(connect->will.properties, OF_MESSAGE | MQTT_BIT(MQTT_WILL_DELAY));
}

const char *mqtt_decode_connect(const struct mqtt_packet *packet, struct mqtt_connect *out) {
    struct cursor in = cursor_over(packet->body);
    struct bytes name = mqtt_read_binary(&in);
    *out = (struct mqtt_connect){.version = read_u8(&in)};
    bool is_oldest = bytes_is(name, "MQIsdp");
    if ((!is_oldest && !bytes_is(name, "MQTT")) || in.failed) {
        out->version = 0;
        return "the protocol is not MQTT";
    }
    if (is_oldest ? out->version != MQTT_3_1 : out->version < MQTT_3_1_1 || out->version > MQTT_5) {
        out->version = UINT8_MAX;
        return "its version is not 3.1, 3.1.1 or 5.0";
    }
    uint8_t flags = read_u8(&in);
    out->clean_start = flags & CLEAN_START;
    out->has_will = flags & HAS_WILL;
    out->has_user = flags & HAS_USER;
    out->has_password = flags & HAS_PASSWORD;
    out->keep_alive_s = read_u16(&in);
    out->properties = read_properties(&in, out->version);
    out->client_id = mqtt_read_string(&in);
    if (out->has_will) {
        out->will.qos = (flags & WILL_QOS) >> 3;
        out->will.retain = flags & WILL_RETAIN;
        out->will.properties = read_properties(&in, out->version);
        out->will.topic = mqtt_read_string(&in);
        out->will.payload = mqtt_read_binary(&in);
    }
    /* In 3.1 the length of the packet overrules these two flags. */
    out->has_user &= !is_oldest || cursor_has_more(&in);
    if (out->has_user)
        out->user = mqtt_read_string(&in);
    out->has_password &= !is_oldest || cursor_has_more(&in);
    if (out->has_password)
        out->password = mqtt_read_binary(&in);
    const char *fault =
        packet->flags != 0 && !is_oldest ? bad_flags : connect_flags_fault(flags, out->version);
    if (fault != NULL)
        return fault;
    return cursor_is_done(&in) ? connect_fields_fault(out) : bad_fields;
}

const char *mqtt_decode_publish(const struct mqtt_packet *packet, enum mqtt_version version,
                                struct mqtt_publish *out) {
    struct cursor in = cursor_over(packet->body);
    out->qos = packet->flags >> 1 & 3;
    out->retain = packet->flags & 1;
    out->dup = packet->flags & FLAG_DUP;
    out->topic = mqtt_read_string(&in);
    out->id = out->qos > 0 ? read_u16(&in) : 0;
    out->properties = read_properties(&in, version);
    out->payload = in.rest;
    if (in.failed)
        return bad_fields;
    if (out->qos == 3 || (out->qos == 0 && out->dup))
        return "it has QoS 3, or is a duplicate at QoS 0";
    if (out->qos > 0 && out->id == 0)
        return bad_id;
    if (out->topic.len > 0 && !topic_is_valid(out->topic))
        return bad_topic;
    return out->properties.len == 0
               ? NULL
               : mqtt_properties_fault(out->properties, OF_MESSAGE | MQTT_BIT(MQTT_TOPIC_ALIAS));
}

/* 3.1 marks any repeated packet as a duplicate. */
static bool has_flags(const struct mqtt_packet *packet, enum mqtt_version version, uint8_t flags) {
    return (version == MQTT_3_1 ? packet->flags & ~FLAG_DUP : packet->flags) == flags;
}

static bool is_reason_of(enum mqtt_type type, uint8_t reason) {
    static const uint8_t of_receipt[] = {0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99};
    if (type == MQTT_DISCONNECT)
        return reason == MQTT_SUCCESS || reason == MQTT_WITH_WILL || reason >= MQTT_UNSPECIFIED;
    if (type == MQTT_PUBREL || type == MQTT_PUBCOMP)
        return reason == MQTT_SUCCESS || reason == MQTT_UNKNOWN_PACKET_ID;
    return memchr(of_receipt, reason, sizeof of_receipt) != NULL;
}

const char *mqtt_decode_ack(const struct mqtt_packet *packet, enum mqtt_version version,
                            struct mqtt_ack *out) {
    struct cursor in = cursor_over(packet->body);
    bool has_id = packet->type != MQTT_DISCONNECT;
    *out = (struct mqtt_ack){.id = has_id ? read_u16(&in) : 0};
    if (version == MQTT_5 && cursor_has_more(&in))
        out->reason = read_u8(&in);
    if (cursor_has_more(&in))
        out->properties = read_properties(&in, version);
    if (!cursor_is_done(&in))
        return bad_fields;
    if (!has_flags(packet, version, packet->type == MQTT_PUBREL ? FLAGS_AT_QOS_1 : 0))
        return bad_flags;
    if (has_id && out->id == 0)
        return bad_id;
    if (out->reason != MQTT_SUCCESS && !is_reason_of(packet->type, out->reason))
        return "its reason code is not one of this packet's";
    return out->properties.len == 0
               ? NULL
               : mqtt_properties_fault(out->properties, has_id ? OF_ACK : OF_DISCONNECT);
}

struct mqtt_filter mqtt_split_filter(struct bytes whole, uint8_t options) {
    struct mqtt_filter split = {.whole = whole, .filter = whole, .options = options};
    if (bytes_starts_with(whole, BYTES("$share/"))) {
        struct topic_levels levels = topic_levels_of(bytes_skip(whole, strlen("$share/")));
        topic_levels_next(&levels, &split.group);
        split.filter = topic_is_valid(split.group) ? levels.rest : (struct bytes){0};
    }
    return split;
}

bool mqtt_next_filter(struct mqtt_subscribe *rest, struct mqtt_filter *out) {
    struct cursor in = cursor_over(rest->filters);
    struct bytes whole = mqtt_read_string(&in);
    *out = mqtt_split_filter(whole, rest->has_options ? read_u8(&in) : 0);
    if (!in.failed)
        rest->filters = in.rest;
    return !in.failed;
}

static const char *filter_fault(const struct mqtt_filter *filter, enum mqtt_version version) {
    const uint8_t retained = MQTT_OPTION_RETAINED_IF_NEW | MQTT_OPTION_RETAINED_NEVER;
    uint8_t options = filter->options;
    if (!topic_filter_is_valid(filter->filter))
        return "a filter or its group is empty, misplaces a wildcard, or has over 256 levels";
    if (options > (version == MQTT_5 ? 0x3f : MQTT_OPTION_QOS) ||
        (options & MQTT_OPTION_QOS) == MQTT_OPTION_QOS || (options & retained) == retained)
        return "the options of a subscription are not valid";
    if (filter->group.len > 0 && (options & MQTT_OPTION_NO_LOCAL))
        return "a shared subscription cannot have the No Local option";
    return NULL;
}

const char *mqtt_decode_subscribe(const struct mqtt_packet *packet, enum mqtt_version version,
                                  struct mqtt_subscribe *out) {
    struct cursor in = cursor_over(packet->body);
    *out = (struct mqtt_subscribe){read_u16(&in), .has_options = packet->type == MQTT_SUBSCRIBE};
    struct bytes properties = read_properties(&in, version);
    out->filters = in.rest;
    if (!cursor_has_more(&in))
        return bad_fields;
    if (!has_flags(packet, version, FLAGS_AT_QOS_1))
        return bad_flags;
    if (out->id == 0)
        return bad_id;
    out->subscription_id = mqtt_property_number(properties, MQTT_SUBSCRIPTION_ID, 0);
    const char *fault = mqtt_properties_fault(
        properties, USER | (out->has_options ? MQTT_BIT(MQTT_SUBSCRIPTION_ID) : 0));
    struct mqtt_filter filter;
    for (struct mqtt_subscribe rest = *out; fault == NULL && rest.filters.len > 0;)
        fault = mqtt_next_filter(&rest, &filter) ? filter_fault(&filter, version) : bad_fields;
    return fault;
}
