/* amqp091.c: format 0. The properties are the flags and list of an AMQP 0-9-1 content header. */
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"
#include "message/annotations.h"
#include "message/format.h"

#define EACH_TEXT(X)                                                                               \
    X(CONTENT_TYPE, content_type)                                                                  \
    X(CONTENT_ENCODING, content_encoding)                                                          \
    X(CORRELATION_ID, correlation_id)                                                              \
    X(REPLY_TO, reply_to)                                                                          \
    X(EXPIRATION, expiration)                                                                      \
    X(MESSAGE_ID, message_id)                                                                      \
    X(TYPE, type)                                                                                  \
    X(USER_ID, user_id)                                                                            \
    X(APP_ID, app_id)                                                                              \
    X(CLUSTER_ID, cluster_id)

#define EACH_NUMBER(X)                                                                             \
    X(DELIVERY_MODE, delivery_mode, uint8_t)                                                       \
    X(PRIORITY, priority, uint8_t)                                                                 \
    X(TIMESTAMP, timestamp, uint64_t)

static void read_view(const struct message *m, enum view_extent extent, struct message_view *view) {
    if (extent == VIEW_HEADERS_ONLY) {
        view_set_bytes(view, VIEW_HEADERS, properties_headers(m->properties));
        return;
    }
    struct properties p;
    properties_scan(m->properties, &p);
#define READ_BYTES(name, member)                                                                   \
    if (p.present & PROPERTY_##name)                                                               \
        view_set_bytes(view, VIEW_##name, p.member);
#define READ_NUMBER(name, member, type)                                                            \
    if (p.present & PROPERTY_##name)                                                               \
        view_set_number(view, VIEW_##name, p.member);
    EACH_TEXT(READ_BYTES)
    READ_BYTES(HEADERS, headers)
    EACH_NUMBER(READ_NUMBER)
}

static uint16_t flag_if_it_fits(const struct message_view *view, enum view_field field,
                                enum property_flag flag) {
    bool too_long = view_field_is_text(field) && view_bytes(view, field).len > UINT8_MAX;
    return view_has(view, field) && !too_long ? flag : 0;
}

/* Properties travel in one frame, and a consumer's library closes the connection on a frame above
 * its frame_max. Other protocols have no such bound, so their headers are held to the default's. */
static struct bytes headers_that_fit(struct bytes headers, struct buffer *kept) {
    enum { MOST_BYTES = 124 * 1024 };
    if (headers.len <= MOST_BYTES)
        return headers;
    for (struct field field; table_next(&headers, &field);)
        if (kept->len + field.encoded.len <= MOST_BYTES)
            write_bytes(kept, field.encoded);
    return buffer_bytes(kept);
}

static void write_view(const struct message_view *view, struct buffer *out, struct message *m) {
    struct properties p = {0};
#define WRITE_BYTES(name, member)                                                                  \
    p.present |= flag_if_it_fits(view, VIEW_##name, PROPERTY_##name);                              \
    p.member = view_bytes(view, VIEW_##name);
#define WRITE_NUMBER(name, member, type)                                                           \
    p.present |= flag_if_it_fits(view, VIEW_##name, PROPERTY_##name);                              \
    p.member = (type)view_number(view, VIEW_##name);
    EACH_TEXT(WRITE_BYTES)
    WRITE_BYTES(HEADERS, headers)
    EACH_NUMBER(WRITE_NUMBER)
    struct buffer kept = {0};
    if (m->format != FORMAT_AMQP091)
        p.headers = headers_that_fit(p.headers, &kept);
    properties_put(out, &p);
    buffer_free(&kept);
    m->properties = buffer_bytes(out);
    m->body = view->body;
}

static void annotate(const struct message *m, struct buffer *scratch, struct buffer *out) {
    struct properties p;
    properties_scan(m->properties, &p);
    if (m->hides & HIDES_EXPIRATION)
        p.present &= (uint16_t)~PROPERTY_EXPIRATION;
    if (annotations_need_headers(m))
        p.present |= PROPERTY_HEADERS;
    p.headers = annotations_apply(m, p.headers, scratch);
    properties_put(out, &p);
}

const struct format amqp091_format = {read_view, write_view, annotate};
