/* amqp10.c: reads a message of AMQP 1.0 into a view, and writes one from a view. The rules are in
 * docs/conversions.md. */
#include "message/amqp10.h"

#include "base/numbers.h"
#include "base/percent.h"
#include "codec/amqp10/address.h"
#include "codec/amqp10/fields.h"

#include <inttypes.h>

/* The type of a message whose body is still in its sections. */
#define ENCODED_BODY_TYPE "amqp-1.0"

/* The headers in which a view shows what an MQTT message has in place of two properties. */
#define MQTT_REPLY_HEADER "x-reply-to-topic"
#define CORRELATION_HEADER "x-correlation-id"

bool amqp10_admit(struct bytes encoded, struct message *m, struct amqp10_sections *sections,
                  struct error *err) {
    const char *fault = amqp10_split(encoded, &m->properties, &m->body, sections);
    if (fault != NULL)
        return error_set(err, REPLY_FRAME_ERROR, "%s", fault);
    const struct amqp10_header *header = &sections->header;
    m->format = FORMAT_AMQP10;
    m->persistent = header->durable;
    m->has_priority = header->priority.is_set;
    m->priority = (uint8_t)header->priority.value;
    m->has_ttl = header->ttl_ms.is_set;
    m->ttl_ms = header->ttl_ms.value;
    return true;
}

/* Reading */

static void put_death(struct buffer *out, const struct amqp10_value *death) {
    static const char *const names[][2] = {
        {"count", "count"},     {"reason", "reason"},     {"queue", "queue"},
        {"first-time", "time"}, {"exchange", "exchange"}, {"routing-keys", "routing-keys"}};
    size_t table = table_open(out, NULL, FIELD_TABLE);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        struct amqp10_value value = amqp10_find(death, bytes_of(names[i][0]));
        if (value.type != AMQP10_NULL)
            amqp10_to_field(out, bytes_of(names[i][1]), &value);
    }
    struct amqp10_value ttl = amqp10_find(death, BYTES("ttl"));
    if (ttl.type == AMQP10_UINT) {
        size_t text = table_open(out, "original-expiration", FIELD_STRING);
        buffer_printf(out, "%" PRIu64, ttl.number);
        table_close(out, text);
    }
    table_close(out, table);
}

static void put_deaths(struct buffer *out, const struct amqp10_value *deaths) {
    size_t array = table_open(out, "x-death", FIELD_ARRAY);
    struct amqp10_value death;
    for (struct amqp10_items items = amqp10_items_of(deaths); amqp10_next(&items, &death);)
        if (death.type == AMQP10_MAP)
            put_death(out, &death);
    table_close(out, array);
}

static bool is_shown(struct bytes annotation) {
    return bytes_starts_with(annotation, BYTES("x-")) &&
           !bytes_starts_with(annotation, BYTES("x-basic-")) &&
           !bytes_is(annotation, "x-exchange") && !bytes_is(annotation, "x-routing-key") &&
           !bytes_is(annotation, "x-death");
}

static void put_headers(struct buffer *out, const struct amqp10_sections *sections) {
    struct amqp10_value map = amqp10_decode(sections->annotations), key, value;
    for (struct amqp10_items items = amqp10_items_of(&map);
         amqp10_next_pair(&items, &key, &value);) {
        if (!amqp10_is_text(key.type))
            continue;
        if (bytes_is(key.data, "x-cc"))
            amqp10_to_field(out, BYTES("CC"), &value);
        else if (bytes_is(key.data, AMQP10_RECEIVED_TIME) && value.type == AMQP10_TIMESTAMP)
            table_put_i64(out, "timestamp_in_ms", (int64_t)value.number);
        else if (bytes_is(key.data, "x-opt-deaths"))
            put_deaths(out, &value);
        else if (is_shown(key.data))
            amqp10_to_field(out, key.data, &value);
    }
    map = amqp10_decode(sections->application_properties);
    for (struct amqp10_items items = amqp10_items_of(&map); amqp10_next_pair(&items, &key, &value);)
        /* A list under CC would be taken for routing keys that nobody has checked. */
        if (amqp10_is_text(key.type) &&
            !(bytes_is(key.data, "CC") && amqp10_is_compound(value.type)))
            amqp10_to_field(out, key.data, &value);
}

void amqp10_set_headers(struct message *m, const struct amqp10_sections *sections,
                        struct buffer *out) {
    out->len = 0;
    if (sections->annotations.len + sections->application_properties.len > 0)
        put_headers(out, sections);
    m->headers = buffer_bytes(out);
}

/* Values that are built in the view's buffer, which moves as it grows. */
struct reading {
    struct message_view *view;
    size_t start;
    struct {
        size_t start, end;
    } built[VIEW_FIELDS + 1]; /* the last is the body */
    unsigned is_built;
};

static void end_value(struct reading *r, unsigned field) {
    r->built[field].start = r->start;
    r->built[field].end = r->start = r->view->decoded.len;
    r->is_built |= 1U << field;
}

static void point_at_values(const struct reading *r) {
    for (unsigned field = 0; field <= VIEW_FIELDS; field++) {
        if (!(r->is_built & 1U << field))
            continue;
        struct bytes value = bytes_skip(buffer_bytes(&r->view->decoded), r->built[field].start);
        value.len = r->built[field].end - r->built[field].start;
        if (field == VIEW_FIELDS)
            r->view->body = value;
        else
            view_set_bytes(r->view, field, value);
    }
}

static bool is_short_text(const struct amqp10_value *value) {
    return amqp10_is_text(value->type) && value->data.len <= UINT8_MAX;
}

static void put_id_as_header(struct buffer *out, const char *name, struct amqp10_value id) {
    if (id.type == AMQP10_BINARY)
        table_put(out, name, (struct field_value){FIELD_BINARY, id.data});
    else if (amqp10_is_text(id.type) && !is_short_text(&id))
        table_put_string(out, name, id.data);
}

static void read_id(struct reading *r, enum view_field field, const struct amqp10_value *id) {
    if (id->type == AMQP10_UUID) {
        amqp10_put_urn(&r->view->decoded, id->data);
        end_value(r, field);
    } else if (amqp10_is_unsigned(id->type)) {
        buffer_printf(&r->view->decoded, "%" PRIu64, id->number);
        end_value(r, field);
    } else if (is_short_text(id)) {
        view_set_bytes(r->view, field, id->data);
    }
}

static void read_reply_to(struct reading *r, struct bytes address) {
    struct amqp10_name queue;
    if (!bytes_starts_with(address, BYTES(AMQP10_QUEUES))) {
        view_set_bytes(r->view, VIEW_REPLY_TO, address);
    } else if (amqp10_unescape(bytes_skip(address, strlen(AMQP10_QUEUES)), false, &queue)) {
        write_bytes(&r->view->decoded, amqp10_name_bytes(&queue));
        end_value(r, VIEW_REPLY_TO);
    }
}

static void read_property(struct reading *r, enum amqp10_property property,
                          const struct amqp10_value *value) {
    bool is_text = amqp10_is_text(value->type);
    if (property == AMQP10_MESSAGE_ID)
        read_id(r, VIEW_MESSAGE_ID, value);
    else if (property == AMQP10_CORRELATION_ID)
        read_id(r, VIEW_CORRELATION_ID, value);
    else if (property == AMQP10_USER_ID && (is_text || value->type == AMQP10_BINARY) &&
             bytes_is_utf8(value->data))
        view_set_bytes(r->view, VIEW_USER_ID, value->data);
    else if (property == AMQP10_REPLY_TO && is_text)
        read_reply_to(r, value->data);
    else if (property == AMQP10_CONTENT_TYPE && is_text)
        view_set_bytes(r->view, VIEW_CONTENT_TYPE, value->data);
    else if (property == AMQP10_CONTENT_ENCODING && is_text)
        view_set_bytes(r->view, VIEW_CONTENT_ENCODING, value->data);
    else if (property == AMQP10_GROUP_ID && is_text)
        view_set_bytes(r->view, VIEW_APP_ID, value->data);
    else if (property == AMQP10_CREATION_TIME && value->type == AMQP10_TIMESTAMP)
        view_set_number(r->view, VIEW_TIMESTAMP, (uint64_t)((int64_t)value->number / 1000));
}

static void read_header(struct reading *r, const struct amqp10_sections *sections) {
    const struct amqp10_header *header = &sections->header;
    if (sections->has_header)
        view_set_number(r->view, VIEW_DELIVERY_MODE, header->durable ? 2 : 1);
    if (header->priority.is_set)
        view_set_number(r->view, VIEW_PRIORITY, (uint8_t)header->priority.value);
    if (header->ttl_ms.is_set) {
        buffer_printf(&r->view->decoded, "%" PRIu32, header->ttl_ms.value);
        end_value(r, VIEW_EXPIRATION);
    }
    struct amqp10_value annotations = amqp10_decode(sections->annotations);
    struct amqp10_value type = amqp10_find(&annotations, BYTES("x-basic-type"));
    if (amqp10_is_text(type.type))
        view_set_bytes(r->view, VIEW_TYPE, type.data);
    struct amqp10_value received = amqp10_find(&annotations, BYTES(AMQP10_RECEIVED_TIME));
    if (received.type == AMQP10_TIMESTAMP)
        view_set_number(r->view, VIEW_TIMESTAMP, received.number / 1000);
}

/* Data sections are joined. Any other body stays encoded. */
static void read_encoded_body(struct reading *r) {
    struct cursor in = cursor_over(r->view->body);
    struct amqp10_value section;
    amqp10_read(&in, &section);
    if (amqp10_kind_of(section.descriptor) != AMQP10_DATA) {
        view_set_bytes(r->view, VIEW_TYPE, BYTES(ENCODED_BODY_TYPE));
        return;
    }
    for (; amqp10_kind_of(section.descriptor) == AMQP10_DATA; amqp10_read(&in, &section))
        write_bytes(&r->view->decoded, section.data);
    end_value(r, VIEW_FIELDS);
}

static void read_view(const struct message *m, enum view_extent extent, struct message_view *view) {
    struct amqp10_sections sections;
    amqp10_scan(m->properties, &sections);
    struct reading r = {.view = view};
    put_headers(&view->decoded, &sections);
    put_id_as_header(&view->decoded, "x-message-id", amqp10_property(&sections, AMQP10_MESSAGE_ID));
    put_id_as_header(&view->decoded, CORRELATION_HEADER,
                     amqp10_property(&sections, AMQP10_CORRELATION_ID));
    if (view->decoded.len > 0)
        end_value(&r, VIEW_HEADERS);
    if (extent == VIEW_WHOLE) {
        read_header(&r, &sections);
        struct amqp10_value list = amqp10_decode(sections.properties), value;
        struct amqp10_items items = amqp10_items_of(&list);
        for (unsigned i = 0; i < AMQP10_PROPERTY_COUNT && amqp10_next(&items, &value); i++)
            read_property(&r, i, &value);
        if (!sections.body_is_plain)
            read_encoded_body(&r);
    }
    point_at_values(&r);
}

/* Writing */

static void write_header(struct buffer *out, const struct message_view *view) {
    struct bytes expiration = view_bytes(view, VIEW_EXPIRATION);
    uint64_t ttl_ms = 0;
    bool has_ttl =
        bytes_to_u64(bytes_skip(expiration, bytes_starts_with(expiration, BYTES("+"))), &ttl_ms);
    amqp10_put_composite(
        out, &(struct amqp10_composite){
                 .kind = AMQP10_HEADER,
                 .header = {.durable = view_number(view, VIEW_DELIVERY_MODE) == 2,
                            .priority = {view_has(view, VIEW_PRIORITY),
                                         (uint32_t)view_number(view, VIEW_PRIORITY)},
                            .ttl_ms = {has_ttl, (uint32_t)min_u64(ttl_ms, UINT32_MAX)}}});
}

/* Leaves out a section that turns out to be empty. */
static void close_section(struct buffer *out, size_t start, size_t opened, enum amqp10_type type,
                          uint32_t count) {
    amqp10_close(out, opened, type, count);
    if (count == 0)
        out->len = start;
}

static bool is_annotation(struct bytes header) {
    return bytes_starts_with(header, BYTES("x-"));
}

static void write_annotations(struct buffer *out, const struct message_view *view,
                              bool is_from_mqtt) {
    size_t start = out->len;
    amqp10_put_descriptor(out, AMQP10_MESSAGE_ANNOTATIONS);
    size_t map = amqp10_open(out);
    uint32_t count = 0;
    bool has_type = view_has(view, VIEW_TYPE) && bytes_is_utf8(view_bytes(view, VIEW_TYPE));
    if (has_type) {
        amqp10_put_symbol(out, "x-basic-type");
        amqp10_put_string(out, view_bytes(view, VIEW_TYPE));
        count += 2;
    }
    struct field field;
    for (struct bytes rest = view_bytes(view, VIEW_HEADERS); table_next(&rest, &field);) {
        bool is_cc = bytes_is(field.name, "CC") && field.value.type == FIELD_ARRAY;
        bool is_property = is_from_mqtt && (bytes_is(field.name, MQTT_REPLY_HEADER) ||
                                            bytes_is(field.name, CORRELATION_HEADER));
        if (is_property || (!is_cc && !is_annotation(field.name)) || !bytes_is_utf8(field.name) ||
            (has_type && bytes_is(field.name, "x-basic-type")))
            continue;
        amqp10_put_bytes(out, AMQP10_SYMBOL, is_cc ? BYTES("x-cc") : field.name);
        amqp10_put_field(out, field.value, AMQP10_SYMBOL);
        count += 2;
    }
    close_section(out, start, map, AMQP10_MAP, count);
}

static void write_reply_to(struct buffer *out, struct bytes queue) {
    struct buffer address = {0};
    write_bytes(&address, BYTES(AMQP10_QUEUES));
    percent_encode(&address, queue);
    amqp10_put_string(out, buffer_bytes(&address));
    buffer_free(&address);
}

/* False if it wrote nothing. A receiver could not decode a string that is not UTF-8. */
static bool write_property(struct buffer *out, const struct message_view *view,
                           enum amqp10_property property) {
    static const struct {
        enum view_field field;
        enum amqp10_type type;
    } sources[AMQP10_PROPERTY_COUNT] = {
        [AMQP10_MESSAGE_ID] = {VIEW_MESSAGE_ID, AMQP10_UUID},
        [AMQP10_USER_ID] = {VIEW_USER_ID, AMQP10_BINARY},
        [AMQP10_REPLY_TO] = {VIEW_REPLY_TO, AMQP10_STRING},
        [AMQP10_CORRELATION_ID] = {VIEW_CORRELATION_ID, AMQP10_UUID},
        [AMQP10_CONTENT_TYPE] = {VIEW_CONTENT_TYPE, AMQP10_SYMBOL},
        [AMQP10_CONTENT_ENCODING] = {VIEW_CONTENT_ENCODING, AMQP10_SYMBOL},
        [AMQP10_CREATION_TIME] = {VIEW_TIMESTAMP, AMQP10_TIMESTAMP},
        [AMQP10_GROUP_ID] = {VIEW_APP_ID, AMQP10_STRING},
    };
    enum amqp10_type type = sources[property].type;
    if (type == AMQP10_NULL || !view_has(view, sources[property].field))
        return false;
    if (type == AMQP10_TIMESTAMP) {
        amqp10_put_number(out, type, view_number(view, VIEW_TIMESTAMP) * 1000);
        return true;
    }
    struct bytes text = view_bytes(view, sources[property].field);
    uint8_t uuid[16];
    if (property == AMQP10_REPLY_TO)
        write_reply_to(out, text);
    else if (type == AMQP10_UUID && amqp10_parse_urn(text, uuid))
        amqp10_put_bytes(out, type, (struct bytes){uuid, sizeof uuid});
    else if (type == AMQP10_UUID)
        amqp10_put_bytes(out, bytes_is_utf8(text) ? AMQP10_STRING : AMQP10_BINARY, text);
    else if (type == AMQP10_BINARY || bytes_is_utf8(text))
        amqp10_put_bytes(out, type, text);
    else
        return false;
    return true;
}

/* MQTT's correlation data is binary, and its response topic is a key of the exchange of MQTT. */
static bool write_property_of_mqtt(struct buffer *out, const struct message_view *view,
                                   const struct message *m, enum amqp10_property property) {
    bool is_reply_to = property == AMQP10_REPLY_TO;
    if (!is_reply_to && property != AMQP10_CORRELATION_ID)
        return write_property(out, view, property);
    struct bytes text = view_bytes(view, VIEW_CORRELATION_ID);
    if ((is_reply_to || !view_has(view, VIEW_CORRELATION_ID)) &&
        !field_get_string(table_find(view_bytes(view, VIEW_HEADERS),
                                     is_reply_to ? MQTT_REPLY_HEADER : CORRELATION_HEADER),
                          &text))
        return false;
    uint8_t uuid[16];
    if (is_reply_to) {
        struct buffer address = {0};
        write_bytes(&address, BYTES(AMQP10_EXCHANGES));
        percent_encode(&address,
                       m->exchange.len > 0 && !m->has_died ? m->exchange : BYTES("amq.topic"));
        write_u8(&address, '/');
        percent_encode(&address, text);
        amqp10_put_string(out, buffer_bytes(&address));
        buffer_free(&address);
    } else if (amqp10_parse_urn(text, uuid)) {
        amqp10_put_bytes(out, AMQP10_UUID, (struct bytes){uuid, sizeof uuid});
    } else {
        amqp10_put_bytes(out, AMQP10_BINARY, text);
    }
    return true;
}

static void write_properties(struct buffer *out, const struct message_view *view,
                             const struct message *m) {
    size_t start = out->len;
    amqp10_put_descriptor(out, AMQP10_PROPERTIES);
    size_t list = amqp10_open(out);
    uint32_t count = 0;
    size_t end = list;
    for (unsigned i = 0; i <= AMQP10_GROUP_ID; i++) {
        if (m->format == FORMAT_MQTT ? write_property_of_mqtt(out, view, m, i)
                                     : write_property(out, view, i)) {
            count = i + 1;
            end = out->len;
        } else {
            amqp10_put_null(out);
        }
    }
    out->len = end;
    close_section(out, start, list, AMQP10_LIST, count);
}

static void write_application_properties(struct buffer *out, struct bytes headers) {
    size_t start = out->len;
    amqp10_put_descriptor(out, AMQP10_APPLICATION_PROPERTIES);
    size_t map = amqp10_open(out);
    uint32_t count = 0;
    for (struct field field; table_next(&headers, &field);) {
        if (is_annotation(field.name) || field_is_container(field.value) ||
            !bytes_is_utf8(field.name))
            continue;
        amqp10_put_string(out, field.name);
        amqp10_put_field(out, field.value, AMQP10_STRING);
        count += 2;
    }
    close_section(out, start, map, AMQP10_MAP, count);
}

static void write_view(const struct message_view *view, struct buffer *out, struct message *m) {
    write_header(out, view);
    write_annotations(out, view, m->format == FORMAT_MQTT);
    write_properties(out, view, m);
    write_application_properties(out, view_bytes(view, VIEW_HEADERS));
    if (!bytes_is(view_bytes(view, VIEW_TYPE), ENCODED_BODY_TYPE) ||
        !amqp10_is_encoded_body(view->body))
        amqp10_put_data_prefix(out, view->body.len);
    m->properties = buffer_bytes(out);
    m->body = view->body;
}

const struct format amqp10_format = {read_view, write_view, amqp10_annotate};
