#include "message/admission.h"

#include "codec/amqp091/table.h"

/* Ten years, as in RabbitMQ. */
static const uint64_t LONGEST_EXPIRATION_MS = UINT64_C(315360000000);

bool properties_admit(struct bytes encoded, struct properties *out, struct error *err) {
    if (!properties_scan(encoded, out))
        return error_set(err, REPLY_FRAME_ERROR, "cannot decode the message's properties");
    enum table_verdict verdict = out->headers.len > 0 ? table_validate(out->headers) : TABLE_VALID;
    if (verdict != TABLE_VALID)
        return error_set(err, REPLY_FRAME_ERROR, "invalid headers: %s",
                         table_verdict_text(verdict));
    return true;
}

static bool parse_expiration(struct bytes text, uint64_t *ms, struct error *err) {
    bool is_negative = bytes_starts_with(text, BYTES("-"));
    bool has_sign = is_negative || bytes_starts_with(text, BYTES("+"));
    const char *fault = NULL;
    if (!bytes_to_u64(bytes_skip(text, has_sign), ms))
        fault = "no_integer";
    else if (is_negative && *ms > 0)
        fault = "value_negative";
    else if (*ms > LONGEST_EXPIRATION_MS)
        fault = "value_too_large";
    return fault == NULL || error_set(err, REPLY_PRECONDITION_FAILED,
                                      "invalid expiration '%.*s': %s", BYTES_ARG(text), fault);
}

/* CC and BCC list further routing keys. */
static bool check_routing_headers(struct message *m, struct field_value *bcc, struct error *err) {
    struct field field;
    m->lacks_cc = true;
    for (struct bytes rest = m->headers; table_next(&rest, &field);) {
        bool is_bcc = bytes_is(field.name, "BCC"), is_cc = bytes_is(field.name, "CC");
        m->lacks_cc &= !is_cc;
        if ((is_bcc || is_cc) && field.value.type != FIELD_ARRAY)
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "invalid message: {unacceptable_type_in_header,\"%.*s\",%s}",
                             BYTES_ARG(field.name), field_type_name(field.value.type));
        if (is_bcc && bcc->type == FIELD_ABSENT)
            *bcc = field.value;
    }
    return true;
}

static void take_routing_fields(struct message *m, const struct properties *properties) {
    m->headers = properties->headers;
    m->has_priority = properties->present & PROPERTY_PRIORITY;
    m->priority = properties->priority;
}

/* The only changes to a publisher's bytes: no consumer may learn the hidden keys, and the address
 * of a direct reply is the broker's to give. */
static void put_as_stored(struct buffer *out, struct properties properties, struct bytes reply_to) {
    struct buffer headers = {0};
    for (struct field field; table_next(&properties.headers, &field);)
        if (!bytes_is(field.name, "BCC"))
            write_bytes(&headers, field.encoded);
    properties.headers = buffer_bytes(&headers);
    if (reply_to.len > 0) {
        properties.present |= PROPERTY_REPLY_TO;
        properties.reply_to = reply_to;
    }
    properties_put(out, &properties);
    buffer_free(&headers);
}

bool message_admit(struct message *m, const struct properties *properties, struct bytes reply_to,
                   struct buffer *scratch, struct error *err) {
    take_routing_fields(m, properties);
    m->persistent = properties->delivery_mode == DELIVERY_MODE_PERSISTENT;
    m->has_ttl = properties->present & PROPERTY_EXPIRATION;
    if (m->has_ttl && !parse_expiration(properties->expiration, &m->ttl_ms, err))
        return false;

    struct field_value bcc = {0};
    if (m->headers.len > 0 && !check_routing_headers(m, &bcc, err))
        return false;
    if (bcc.type != FIELD_ABSENT || reply_to.len > 0) {
        put_as_stored(scratch, *properties, reply_to);
        m->properties = buffer_bytes(scratch);
        m->headers = properties_headers(m->properties);
        m->hidden_keys = bcc.data;
    }
    return true;
}

void message_rescan(struct message *m) {
    struct properties properties;
    properties_scan(m->properties, &properties);
    take_routing_fields(m, &properties);
}
