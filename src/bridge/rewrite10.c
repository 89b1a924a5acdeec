#include "bridge/rewrite.h"

#include "base/memory.h"
#include "codec/amqp10/fields.h"
#include "message/amqp10.h"

static const struct property {
    const char *name;
    enum amqp10_type type;
} properties[AMQP10_PROPERTY_COUNT] = {
    [AMQP10_MESSAGE_ID] = {"message_id", AMQP10_STRING},
    [AMQP10_USER_ID] = {"user_id", AMQP10_BINARY},
    [AMQP10_TO] = {"to", AMQP10_STRING},
    [AMQP10_SUBJECT] = {"subject", AMQP10_STRING},
    [AMQP10_REPLY_TO] = {"reply_to", AMQP10_STRING},
    [AMQP10_CORRELATION_ID] = {"correlation_id", AMQP10_STRING},
    [AMQP10_CONTENT_TYPE] = {"content_type", AMQP10_SYMBOL},
    [AMQP10_CONTENT_ENCODING] = {"content_encoding", AMQP10_SYMBOL},
    [AMQP10_ABSOLUTE_EXPIRY_TIME] = {"absolute_expiry_time", AMQP10_TIMESTAMP},
    [AMQP10_CREATION_TIME] = {"creation_time", AMQP10_TIMESTAMP},
    [AMQP10_GROUP_ID] = {"group_id", AMQP10_STRING},
    [AMQP10_GROUP_SEQUENCE] = {"group_sequence", AMQP10_UINT},
    [AMQP10_REPLY_TO_GROUP_ID] = {"reply_to_group_id", AMQP10_STRING},
};

static bool suits(const struct property *property, struct field_value value) {
    int64_t number;
    if (property->type >= AMQP10_BINARY)
        return value.type == FIELD_STRING;
    return field_get_int(value, &number) && number >= 0 &&
           (property->type == AMQP10_TIMESTAMP || number <= UINT32_MAX);
}

bool rewrite10_check_properties(struct bytes table, struct error *err) {
    for (struct field field; table_next(&table, &field);) {
        size_t i = 0;
        while (i < ARRAY_LEN(properties) && !bytes_is(field.name, properties[i].name))
            i++;
        if (i == ARRAY_LEN(properties) || !suits(&properties[i], field.value))
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "'dest-properties' cannot set '%.*s' to '%s'", BYTES_ARG(field.name),
                             field_format(field.value).text);
    }
    return true;
}

static void put_properties(struct buffer *out, const struct amqp10_sections *sections,
                           struct bytes table) {
    if (table.len == 0) {
        write_bytes(out, sections->properties);
        return;
    }
    amqp10_put_descriptor(out, AMQP10_PROPERTIES);
    size_t opened = amqp10_open(out);
    for (enum amqp10_property i = 0; i < AMQP10_PROPERTY_COUNT; i++) {
        struct field_value value = table_find(table, properties[i].name);
        struct bytes own = amqp10_property(sections, i).encoded;
        int64_t number;
        if (field_get_int(value, &number))
            amqp10_put_number(out, properties[i].type, (uint64_t)number);
        else if (value.type == FIELD_STRING)
            amqp10_put_bytes(out, properties[i].type, value.data);
        else if (own.len > 0)
            write_bytes(out, own);
        else
            amqp10_put_null(out);
    }
    amqp10_close(out, opened, AMQP10_LIST, AMQP10_PROPERTY_COUNT);
}

static void put_map(struct buffer *out, enum amqp10_kind kind, struct bytes section,
                    struct bytes table) {
    if (table.len == 0) {
        write_bytes(out, section);
        return;
    }
    enum amqp10_type key_type = kind == AMQP10_MESSAGE_ANNOTATIONS ? AMQP10_SYMBOL : AMQP10_STRING;
    struct amqp10_value map = amqp10_decode(section), key, value;
    uint32_t count = 0;
    amqp10_put_descriptor(out, (uint8_t)kind);
    size_t opened = amqp10_open(out);
    for (struct amqp10_items items = amqp10_items_of(&map);
         amqp10_next_pair(&items, &key, &value);) {
        if (table_find_bytes(table, key.data).type != FIELD_ABSENT)
            continue;
        write_bytes(out, key.encoded);
        write_bytes(out, value.encoded);
        count += 2;
    }
    for (struct field field; table_next(&table, &field); count += 2) {
        amqp10_put_bytes(out, key_type, field.name);
        amqp10_put_field(out, field.value, key_type);
    }
    amqp10_close(out, opened, AMQP10_MAP, count);
}

void rewrite10(struct rewrite *rewrite, struct message *message, const struct overlay *overlay) {
    struct amqp10_sections sections;
    struct buffer *out = &rewrite->out;
    amqp10_deliverable(message, (struct amqp10_delivery){0}, &rewrite->conversion);
    amqp10_scan(message->properties, &sections);
    out->len = 0;
    if (sections.has_header)
        amqp10_put_composite(out,
                             &(struct amqp10_composite){AMQP10_HEADER, .header = sections.header});
    put_map(out, AMQP10_MESSAGE_ANNOTATIONS, sections.annotations, overlay->annotations);
    put_properties(out, &sections, overlay->properties);
    put_map(out, AMQP10_APPLICATION_PROPERTIES, sections.application_properties,
            overlay->application_properties);
    if (sections.body_is_plain)
        amqp10_put_data_prefix(out, message->body.len);
    message->properties = buffer_bytes(out);
    message->format = FORMAT_AMQP10;
    message->annotations = (struct bytes){0};
    message->hides = 0;
}
