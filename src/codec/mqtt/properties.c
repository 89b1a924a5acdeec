#include "codec/mqtt/properties.h"

#include "base/topic.h"

enum kind { UNKNOWN, FLAG, TWO_BYTES, FOUR_BYTES, VARINT, STRING, BINARY, PAIR };

static const struct {
    enum kind kind;
    bool is_positive;
} types[MQTT_PROPERTY_END] = {
    [MQTT_PAYLOAD_FORMAT] = {FLAG, false},
    [MQTT_MESSAGE_EXPIRY] = {FOUR_BYTES, false},
    [MQTT_CONTENT_TYPE] = {STRING, false},
    [MQTT_RESPONSE_TOPIC] = {STRING, false},
    [MQTT_CORRELATION_DATA] = {BINARY, false},
    [MQTT_SUBSCRIPTION_ID] = {VARINT, true},
    [MQTT_SESSION_EXPIRY] = {FOUR_BYTES, false},
    [MQTT_ASSIGNED_CLIENT_ID] = {STRING, false},
    [MQTT_SERVER_KEEP_ALIVE] = {TWO_BYTES, false},
    [MQTT_AUTHENTICATION_METHOD] = {STRING, false},
    [MQTT_AUTHENTICATION_DATA] = {BINARY, false},
    [MQTT_REQUEST_PROBLEM_INFORMATION] = {FLAG, false},
    [MQTT_WILL_DELAY] = {FOUR_BYTES, false},
    [MQTT_REQUEST_RESPONSE_INFORMATION] = {FLAG, false},
    [MQTT_RESPONSE_INFORMATION] = {STRING, false},
    [MQTT_SERVER_REFERENCE] = {STRING, false},
    [MQTT_REASON_STRING] = {STRING, false},
    [MQTT_RECEIVE_MAXIMUM] = {TWO_BYTES, true},
    [MQTT_TOPIC_ALIAS_MAXIMUM] = {TWO_BYTES, false},
    [MQTT_TOPIC_ALIAS] = {TWO_BYTES, false},
    [MQTT_MAXIMUM_QOS] = {FLAG, false},
    [MQTT_RETAIN_AVAILABLE] = {FLAG, false},
    [MQTT_USER_PROPERTY] = {PAIR, false},
    [MQTT_MAXIMUM_PACKET_SIZE] = {FOUR_BYTES, true},
    [MQTT_WILDCARDS_AVAILABLE] = {FLAG, false},
    [MQTT_SUBSCRIPTION_IDS_AVAILABLE] = {FLAG, false},
    [MQTT_SHARING_AVAILABLE] = {FLAG, false},
};

bool mqtt_is_string(struct bytes text) {
    uint8_t unusual = 0; /* its top bit is set by a NUL or a byte that is not ASCII */
    for (size_t i = 0; i < text.len; i++)
        unusual |= (uint8_t)(text.data[i] | (text.data[i] - 1));
    return text.len <= UINT16_MAX &&
           (unusual < 0x80 || (memchr(text.data, 0, text.len) == NULL && bytes_is_utf8(text)));
}

bool mqtt_property_next(struct bytes *rest, struct mqtt_property *out) {
    struct cursor in = cursor_over(*rest);
    *out = (struct mqtt_property){.id = read_u8(&in)};
    switch (out->id < MQTT_PROPERTY_END ? types[out->id].kind : UNKNOWN) {
    case FLAG:
        out->number = read_u8(&in);
        break;
    case TWO_BYTES:
        out->number = read_u16(&in);
        break;
    case FOUR_BYTES:
        out->number = read_u32(&in);
        break;
    case VARINT:
        out->number = mqtt_read_varint(&in);
        break;
    case PAIR:
        out->name = mqtt_read_binary(&in);
        out->text = mqtt_read_binary(&in);
        break;
    case STRING:
    case BINARY:
        out->text = mqtt_read_binary(&in);
        break;
    case UNKNOWN:
        in.failed = true;
    }
    if (in.failed)
        return false;
    out->encoded = (struct bytes){rest->data, rest->len - in.rest.len};
    *rest = in.rest;
    return true;
}

bool mqtt_property_find(struct bytes list, enum mqtt_property_id id, struct mqtt_property *out) {
    while (list.len > 0 && mqtt_property_next(&list, out))
        if (out->id == id)
            return true;
    *out = (struct mqtt_property){0};
    return false;
}

uint32_t mqtt_property_number(struct bytes list, enum mqtt_property_id id, uint32_t if_absent) {
    struct mqtt_property found;
    return mqtt_property_find(list, id, &found) ? found.number : if_absent;
}

static const char *value_fault(const struct mqtt_property *property) {
    enum kind kind = types[property->id].kind;
    if ((kind == FLAG && property->number > 1) ||
        (types[property->id].is_positive && property->number == 0))
        return "a property's value is out of range";
    if (kind != BINARY && !(mqtt_is_string(property->name) && mqtt_is_string(property->text)))
        return "a property is not UTF-8, or holds U+0000";
    if (property->id == MQTT_RESPONSE_TOPIC && !topic_is_valid(property->text))
        return "the response topic is not a valid topic";
    return NULL;
}

const char *mqtt_properties_fault(struct bytes list, uint64_t allowed) {
    uint64_t seen = 0;
    for (struct mqtt_property property; list.len > 0;) {
        if (!mqtt_property_next(&list, &property))
            return "a property is unknown or cut short";
        if (!(allowed & MQTT_BIT(property.id)))
            return "a property does not belong in this packet";
        if ((seen & MQTT_BIT(property.id)) && property.id != MQTT_USER_PROPERTY)
            return "a property is repeated";
        seen |= MQTT_BIT(property.id);
        if (value_fault(&property) != NULL)
            return value_fault(&property);
    }
    return NULL;
}

void mqtt_put_number(struct buffer *out, enum mqtt_property_id id, uint32_t number) {
    write_u8(out, id);
    if (types[id].kind == FLAG)
        write_u8(out, (uint8_t)number);
    else if (types[id].kind == TWO_BYTES)
        write_u16(out, (uint16_t)number);
    else if (types[id].kind == FOUR_BYTES)
        write_u32(out, number);
    else
        write_varint(out, number);
}

void mqtt_put_text(struct buffer *out, enum mqtt_property_id id, struct bytes text) {
    write_u8(out, id);
    mqtt_write_string(out, text);
}

void mqtt_put_user_property(struct buffer *out, struct bytes name, struct bytes text) {
    mqtt_put_text(out, MQTT_USER_PROPERTY, name);
    mqtt_write_string(out, text);
}
