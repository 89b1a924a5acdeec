/* amqp10_delivery.c: rebuilds the header and the message annotations of a message of AMQP 1.0. The
 * bare message and the footer are never touched. */
#include "message/amqp10.h"

#include "base/numbers.h"
#include "codec/amqp10/fields.h"
#include "message/annotations.h"
#include "message/deaths.h"

static uint32_t count_elements(struct bytes array) {
    uint32_t count = 0;
    for (struct field_value element; array_next(&array, &element);)
        count++;
    return count;
}

static void put_strings(struct buffer *out, struct bytes keys) {
    size_t array = amqp10_open(out);
    uint32_t count = count_elements(keys);
    write_u8(out, CODE_STRING32);
    for (struct field_value key; array_next(&keys, &key);)
        write_long_string(out, key.data);
    amqp10_close(out, array, AMQP10_ARRAY, count);
}

/* Appends a record of x-death as an element of an array of maps. */
static void put_death(struct buffer *out, struct bytes record, struct death_times times) {
    int64_t count = 0;
    uint64_t ttl_ms;
    field_get_int(table_find(record, "count"), &count);
    bool has_ttl = bytes_to_u64(table_find(record, "original-expiration").data, &ttl_ms);
    size_t start = out->len;
    write_u32(out, 0);
    write_u32(out, has_ttl ? 16 : 14);
    if (has_ttl) {
        amqp10_put_symbol(out, "ttl");
        amqp10_put_number(out, AMQP10_UINT, min_u64(ttl_ms, UINT32_MAX));
    }
    amqp10_put_symbol(out, "queue");
    amqp10_put_string(out, table_find(record, "queue").data);
    amqp10_put_symbol(out, "reason");
    amqp10_put_bytes(out, AMQP10_SYMBOL, table_find(record, "reason").data);
    amqp10_put_symbol(out, "count");
    amqp10_put_number(out, AMQP10_ULONG, (uint64_t)count);
    amqp10_put_symbol(out, "first-time");
    amqp10_put_number(out, AMQP10_TIMESTAMP, (uint64_t)times.first_ms);
    amqp10_put_symbol(out, "last-time");
    amqp10_put_number(out, AMQP10_TIMESTAMP, (uint64_t)times.last_ms);
    amqp10_put_symbol(out, "exchange");
    amqp10_put_string(out, table_find(record, "exchange").data);
    amqp10_put_symbol(out, "routing-keys");
    put_strings(out, table_find(record, "routing-keys").data);
    store_u32(out->data + start, (uint32_t)(out->len - start - sizeof(uint32_t)));
}

static void put_deaths(struct buffer *out, struct bytes history, struct bytes times) {
    size_t array = amqp10_open(out);
    uint32_t count = count_elements(history);
    write_u8(out, CODE_MAP32);
    for (struct field_value record; array_next(&history, &record);)
        put_death(out, record.data, death_take_times(&times, record.data));
    amqp10_close(out, array, AMQP10_ARRAY, count);
}

static void put_brokers_annotation(struct buffer *out, const struct message *m,
                                   const struct field *field) {
    int64_t ms;
    if (bytes_is(field->name, "x-death")) {
        amqp10_put_symbol(out, "x-opt-deaths");
        put_deaths(out, field->value.data, table_find(m->annotations, DEATH_TIMES_ANNOTATION).data);
    } else if (bytes_is(field->name, "timestamp_in_ms") && field_get_int(field->value, &ms)) {
        amqp10_put_symbol(out, AMQP10_RECEIVED_TIME);
        amqp10_put_number(out, AMQP10_TIMESTAMP, (uint64_t)ms);
    } else if (field->value.type == FIELD_BINARY) {
        amqp10_put_bytes(out, AMQP10_SYMBOL, field->name);
        write_bytes(out, field->value.data);
    } else {
        amqp10_put_bytes(out, AMQP10_SYMBOL, field->name);
        amqp10_put_field(out, field->value, AMQP10_SYMBOL);
    }
}

static bool is_history(struct bytes name) {
    return bytes_is(name, "x-death") || bytes_starts_with(name, BYTES("x-first-death-")) ||
           bytes_starts_with(name, BYTES("x-last-death-"));
}

/* Whether an annotation of the publisher's gives way to the broker's. */
static bool is_replaced(const struct message *m, bool names_address, struct bytes name) {
    if (bytes_is(name, "x-exchange") || bytes_is(name, "x-routing-key"))
        return names_address;
    if (bytes_is(name, "x-cc"))
        return m->hides & HIDES_CC;
    if (bytes_is(name, "x-opt-deaths"))
        name = BYTES("x-death");
    else if (bytes_is(name, AMQP10_RECEIVED_TIME))
        name = BYTES("timestamp_in_ms");
    return ((m->hides & HIDES_HISTORY) && is_history(name)) ||
           table_find_bytes(m->annotations, name).type != FIELD_ABSENT;
}

/* A routing key of another protocol may be any bytes. */
static inline void put_name(struct buffer *out, struct bytes key, struct bytes name) {
    uint8_t *at = bytes_put(buffer_extend(out, key.len + 2 + name.len), key);
    at = store_u8(at, name.len == 0 || bytes_is_utf8(name) ? CODE_STRING8 : CODE_BINARY8);
    bytes_put(store_u8(at, (uint8_t)name.len), name);
}

static void put_annotations(struct buffer *out, const struct message *m, struct bytes section,
                            bool names_address) {
    if (!names_address && m->annotations.len + section.len == 0)
        return;
    amqp10_put_descriptor(out, AMQP10_MESSAGE_ANNOTATIONS);
    size_t map = amqp10_open(out);
    uint32_t count = 0;
    if (names_address) {
        put_name(out, BYTES("\xa3\x0ax-exchange"), m->exchange);
        put_name(out, BYTES("\xa3\x0dx-routing-key"), m->routing_key);
        count += 4;
    }
    struct field field;
    for (struct bytes rest = m->annotations; rest.len > 0 && table_next(&rest, &field);) {
        if (annotation_is_internal(field.name))
            continue;
        put_brokers_annotation(out, m, &field);
        count += 2;
    }
    if (section.len > 0) {
        struct amqp10_value own = amqp10_decode(section), key, value;
        for (struct amqp10_items items = amqp10_items_of(&own);
             amqp10_next_pair(&items, &key, &value);) {
            if (amqp10_is_text(key.type) && is_replaced(m, names_address, key.data))
                continue;
            write_bytes(out, key.encoded);
            write_bytes(out, value.encoded);
            count += 2;
        }
    }
    amqp10_close(out, map, AMQP10_MAP, count);
}

static void put_header(struct buffer *out, const struct message *m, struct amqp10_header *header) {
    if (m->hides & HIDES_EXPIRATION)
        header->ttl_ms.is_set = false;
    amqp10_put_header(out, header);
}

void amqp10_annotate(const struct message *m, struct buffer *scratch, struct buffer *out) {
    (void)scratch;
    struct amqp10_sections sections;
    amqp10_scan(m->properties, &sections);
    if (sections.has_header)
        put_header(out, m, &sections.header);
    put_annotations(out, m, sections.annotations, false);
    write_bytes(out, sections.bare);
}

void amqp10_deliverable(struct message *m, struct amqp10_delivery delivery,
                        struct conversion *conversion) {
    if (m->format != FORMAT_AMQP10) { /* the annotations have forms of their own here */
        struct bytes annotations = m->annotations;
        m->annotations = (struct bytes){0};
        message_convert(m, &message_formats, FORMAT_AMQP10, conversion);
        m->annotations = annotations;
    }
    struct amqp10_sections sections;
    amqp10_scan(m->properties, &sections);
    sections.header.first_acquirer =
        !delivery.redelivered && delivery.delivery_count == 0 && !m->has_died;
    sections.header.delivery_count = amqp10_some(
        m->has_died ? death_add_failures(m, delivery.delivery_count) : delivery.delivery_count);
    struct buffer *out = &conversion->scratch;
    out->len = 0;
    put_header(out, m, &sections.header);
    put_annotations(out, m, sections.annotations, m->exchange.len + m->routing_key.len > 0);
    write_bytes(out, sections.bare);
    m->properties = buffer_bytes(out);
    m->annotations = (struct bytes){0};
    m->hides = 0;
}
