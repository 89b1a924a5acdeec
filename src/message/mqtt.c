#include "message/mqtt.h"

#include "base/memory.h"
#include "base/topic.h"
#include "codec/amqp091/table.h"
#include "codec/amqp10/address.h"
#include "codec/mqtt/properties.h"
#include "message/format.h"

#include <inttypes.h>
#include <stdio.h>

/* Records hold these numbers. */
enum {
    HEAD_QOS = 0x03,
    HEAD_RETAIN = 0x04,
    HEAD_HAS_TIME = 0x08,
    HEAD_HAS_PUBLISHER = 0x10,
    HEAD_IS_REPLAYED = 0x20,
};

static const char reply_header[] = "x-reply-to-topic", correlation_header[] = "x-correlation-id";

void mqtt_head_write(struct buffer *out, const struct mqtt_head *head) {
    write_u8(out, head->qos | (head->retain ? HEAD_RETAIN : 0) |
                      (head->published_ms != 0 ? HEAD_HAS_TIME : 0) |
                      (head->publisher.len > 0 ? HEAD_HAS_PUBLISHER : 0) |
                      (head->is_replayed ? HEAD_IS_REPLAYED : 0));
    if (head->published_ms != 0)
        write_u64(out, head->published_ms);
    if (head->publisher.len > 0)
        mqtt_write_string(out, head->publisher);
    if (head->is_replayed)
        write_u32(out, head->subscription_id);
    mqtt_write_string(out, head->topic);
    write_bytes(out, head->properties);
}

struct mqtt_head mqtt_head_read(struct bytes properties) {
    struct cursor in = cursor_over(properties);
    uint8_t flags = read_u8(&in);
    uint64_t published_ms = flags & HEAD_HAS_TIME ? read_u64(&in) : 0;
    struct bytes publisher = flags & HEAD_HAS_PUBLISHER ? mqtt_read_binary(&in) : (struct bytes){0};
    uint32_t subscription_id = flags & HEAD_IS_REPLAYED ? read_u32(&in) : 0;
    struct bytes topic = mqtt_read_binary(&in);
    return (struct mqtt_head){flags & HEAD_QOS,
                              flags & HEAD_RETAIN,
                              flags & HEAD_IS_REPLAYED,
                              subscription_id,
                              published_ms,
                              publisher,
                              topic,
                              in.rest};
}

struct bytes message_topic(const struct message *message, struct buffer *scratch) {
    if (message->format == FORMAT_MQTT) {
        struct bytes topic = mqtt_head_read(message->properties).topic;
        if (topic.len > 0 && topic_has_key(topic, message->routing_key))
            return topic;
    }
    scratch->len = 0;
    topic_put_from_key(scratch, message->routing_key);
    return buffer_bytes(scratch);
}

static bool is_short_string(struct bytes text) {
    return text.len <= UINT8_MAX && mqtt_is_string(text);
}

static int by_name_then_place(const void *a, const void *b) {
    const struct mqtt_property *left = a, *right = b;
    int by_name = bytes_compare(left->name, right->name);
    return by_name != 0 ? by_name : left->encoded.data < right->encoded.data ? -1 : 1;
}

/* Sorted by name, and only the first of each name, as in RabbitMQ. */
static void put_user_properties(struct buffer *out, struct bytes list) {
    struct mqtt_property *users = NULL;
    size_t count = 0, capacity = 0;
    for (struct mqtt_property property; mqtt_property_next(&list, &property);) {
        if (property.id != MQTT_USER_PROPERTY || property.name.len > UINT8_MAX)
            continue;
        users = array_reserve(users, &capacity, count + 1, sizeof property);
        users[count++] = property;
    }
    if (count > 1)
        qsort(users, count, sizeof *users, by_name_then_place);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && bytes_equal(users[i].name, users[i - 1].name))
            continue;
        table_put_name(out, users[i].name);
        table_put_string(out, NULL, users[i].text);
    }
    free(users);
}

static void read_properties(struct bytes list, struct message_view *view) {
    struct mqtt_property found;
    if (mqtt_property_find(list, MQTT_CONTENT_TYPE, &found))
        view_set_bytes(view, VIEW_CONTENT_TYPE, found.text);
    if (mqtt_property_find(list, MQTT_CORRELATION_DATA, &found) && is_short_string(found.text))
        view_set_bytes(view, VIEW_CORRELATION_ID, found.text);
    else if (found.id != 0)
        table_put_string(&view->decoded, correlation_header, found.text);
    if (mqtt_property_find(list, MQTT_RESPONSE_TOPIC, &found)) {
        size_t opened = table_open(&view->decoded, reply_header, FIELD_STRING);
        topic_put_key(&view->decoded, found.text, false);
        table_close(&view->decoded, opened);
    }
    put_user_properties(&view->decoded, list);
}

static void read_view(const struct message *m, enum view_extent extent, struct message_view *view) {
    (void)extent;
    struct mqtt_head head = mqtt_head_read(m->properties);
    view_set_number(view, VIEW_DELIVERY_MODE, head.qos > 0 ? 2 : 1);
    if (head.properties.len > 0)
        read_properties(head.properties, view);
    size_t headers_len = view->decoded.len;
    if (m->has_ttl) {
        buffer_printf(&view->decoded, "%" PRIu64, m->ttl_ms);
        view_set_bytes(view, VIEW_EXPIRATION,
                       bytes_skip(buffer_bytes(&view->decoded), headers_len));
    }
    if (headers_len > 0)
        view_set_bytes(view, VIEW_HEADERS, (struct bytes){view->decoded.data, headers_len});
}

/* A header whose value has no text, such as a table, is left out. */
static void put_header(struct buffer *out, const struct field *header) {
    struct field_value value = header->value;
    struct field_text formatted = {""};
    uint64_t seconds;
    if (field_is_container(value) || value.type == FIELD_BINARY || value.type == FIELD_DECIMAL)
        return;
    if (field_get_timestamp(value, &seconds))
        (void)snprintf(formatted.text, sizeof formatted.text, "%" PRIu64, seconds);
    else if (value.type != FIELD_STRING && value.type != FIELD_VOID)
        formatted = field_format(value);
    struct bytes text = value.type == FIELD_STRING ? value.data : bytes_of(formatted.text);
    if (mqtt_is_string(header->name) && mqtt_is_string(text))
        mqtt_put_user_property(out, header->name, text);
}

/* A client of AMQP 1.0 names the key for replies in an address, with the exchange of MQTT. */
static bool find_reply_key(const struct message_view *view, const struct message *m,
                           struct amqp10_address *address, struct bytes *key) {
    if (field_get_string(table_find(view_bytes(view, VIEW_HEADERS), reply_header), key))
        return true;
    if (!amqp10_parse_address(view_bytes(view, VIEW_REPLY_TO), address) || address->is_queue)
        return false;
    *key = amqp10_name_bytes(&address->key);
    struct bytes exchange = amqp10_name_bytes(&address->name);
    return bytes_equal(exchange, m->exchange) || bytes_is(exchange, "amq.topic");
}

static void put_properties(struct buffer *out, const struct message_view *view,
                           const struct message *m) {
    struct bytes headers = view_bytes(view, VIEW_HEADERS), text;
    if (bytes_is(view_bytes(view, VIEW_TYPE), "amqp-1.0")) /* the body is still in its sections */
        mqtt_put_text(out, MQTT_CONTENT_TYPE, BYTES("message/vnd.rabbitmq.amqp"));
    else if (view_has(view, VIEW_CONTENT_TYPE) &&
             mqtt_is_string(view_bytes(view, VIEW_CONTENT_TYPE)))
        mqtt_put_text(out, MQTT_CONTENT_TYPE, view_bytes(view, VIEW_CONTENT_TYPE));
    bool has_id = view_has(view, VIEW_CORRELATION_ID);
    struct field_value long_id = table_find(headers, correlation_header);
    text = has_id ? view_bytes(view, VIEW_CORRELATION_ID) : long_id.data;
    if ((has_id || long_id.type == FIELD_STRING || long_id.type == FIELD_BINARY) &&
        text.len <= UINT16_MAX)
        mqtt_put_text(out, MQTT_CORRELATION_DATA, text);
    struct amqp10_address address;
    if (find_reply_key(view, m, &address, &text) && text.len <= UINT16_MAX) {
        struct buffer topic = {0};
        topic_put_from_key(&topic, text);
        mqtt_put_text(out, MQTT_RESPONSE_TOPIC, buffer_bytes(&topic));
        buffer_free(&topic);
    }
    for (struct field header; table_next(&headers, &header);)
        if (!bytes_is(header.name, reply_header) &&
            (has_id || !bytes_is(header.name, correlation_header)))
            put_header(out, &header);
}

static void write_view(const struct message_view *view, struct buffer *out, struct message *m) {
    mqtt_head_write(out, &(struct mqtt_head){.qos = m->persistent});
    put_properties(out, view, m);
    m->properties = buffer_bytes(out);
    m->body = view->body;
}

/* An annotation takes the place of the user properties of its name. */
static void annotate(const struct message *m, struct buffer *scratch, struct buffer *out) {
    (void)scratch;
    struct mqtt_head head = mqtt_head_read(m->properties);
    struct bytes rest = head.properties;
    head.properties = (struct bytes){0};
    mqtt_head_write(out, &head);
    for (struct mqtt_property property; mqtt_property_next(&rest, &property);)
        if (property.id != MQTT_USER_PROPERTY ||
            table_find_bytes(m->annotations, property.name).type == FIELD_ABSENT)
            write_bytes(out, property.encoded);
    rest = m->annotations;
    for (struct field annotation; table_next(&rest, &annotation);)
        put_header(out, &annotation);
}

const struct format mqtt_format = {.read = read_view, .write = write_view, .annotate = annotate};
