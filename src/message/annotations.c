#include "message/annotations.h"

#include "base/memory.h"
#include "codec/amqp10/fields.h"

void annotate_delivery(struct message *m, const struct delivery_annotations *delivery,
                       struct buffer *out) {
    out->len = 0;
    write_bytes(out, m->annotations);
    if (delivery->has_offset)
        table_put_i64(out, "x-stream-offset", (int64_t)delivery->offset);
    if (delivery->acquired_count > 0)
        table_put_i64(out, "x-acquired-count", delivery->acquired_count);
    if (delivery->delivery_count > 0)
        table_put_i64(out, "x-delivery-count", delivery->delivery_count);
    m->annotations = buffer_bytes(out);
}

static bool is_hidden(const struct message *m, struct bytes name) {
    static const char *const history[] = {"x-death",
                                          "x-first-death-queue",
                                          "x-first-death-reason",
                                          "x-first-death-exchange",
                                          "x-last-death-queue",
                                          "x-last-death-reason",
                                          "x-last-death-exchange"};
    for (size_t i = 0; (m->hides & HIDES_HISTORY) && i < ARRAY_LEN(history); i++)
        if (bytes_is(name, history[i]))
            return true;
    return (m->hides & HIDES_CC) && bytes_is(name, "CC");
}

bool annotation_is_brokers(struct bytes name) {
    static const char *const names[] = {"x-opt-deaths",
                                        "x-stream-offset",
                                        "x-acquired-count",
                                        "x-delivery-count",
                                        "x-exchange",
                                        "x-routing-key",
                                        "x-cc"};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (bytes_is(name, names[i]))
            return true;
    return is_hidden(&(struct message){.hides = HIDES_HISTORY}, name);
}

void annotations_merge(struct bytes older, struct bytes newer, struct buffer *out) {
    for (struct field field; table_next(&older, &field);)
        if (table_find_bytes(newer, field.name).type == FIELD_ABSENT)
            write_bytes(out, field.encoded);
    write_bytes(out, newer);
}

static uint64_t length_bit(struct bytes name) {
    return UINT64_C(1) << name.len % 64;
}

struct bytes annotations_apply(const struct message *m, struct bytes headers, struct buffer *out) {
    struct field field;
    uint64_t lengths = 0; /* of the annotations' names: few headers then need a search */
    for (struct bytes rest = m->annotations; headers.len > 0 && table_next(&rest, &field);)
        lengths |= length_bit(field.name);
    out->len = 0;
    while (table_next(&headers, &field))
        if (!is_hidden(m, field.name) &&
            (!(lengths & length_bit(field.name)) ||
             table_find_bytes(m->annotations, field.name).type == FIELD_ABSENT))
            write_bytes(out, field.encoded);
    for (struct bytes rest = m->annotations; table_next(&rest, &field);) {
        if (field.value.type == FIELD_BINARY) {
            struct amqp10_value value = amqp10_decode(field.value.data);
            amqp10_to_field(out, field.name, &value);
        } else if (!annotation_is_internal(field.name)) {
            write_bytes(out, field.encoded);
        }
    }
    return buffer_bytes(out);
}
