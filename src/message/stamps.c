#include "message/stamps.h"

#include "codec/amqp091/table.h"
#include "message/format.h"

static const char time_header[] = "timestamp_in_ms", route_header[] = "x-routed-by";

static bool applies(enum stamp_mode mode, bool is_present) {
    return mode == STAMP_ALWAYS || (mode == STAMP_IF_MISSING && !is_present);
}

/* Composing it again would lose what the view does not show, so the stamps are laid in as
 * annotations are. */
static const struct message *stamp_in_place(const struct message *original, struct stamping *out) {
    out->message = *original;
    out->message.record = (struct slice){0};
    out->message.annotations = buffer_bytes(&out->headers);
    struct buffer scratch = {0};
    format_of(&message_formats, original->format)
        ->annotate(&out->message, &scratch, &out->properties);
    buffer_free(&scratch);
    out->message.properties = buffer_bytes(&out->properties);
    out->message.annotations = original->annotations;
    out->message.headers = view_read_headers(&out->view, &message_formats, &out->message);
    return &out->message;
}

const struct message *message_stamp(const struct message *original, const struct stamps *stamps,
                                    uint64_t wall_ms, struct stamping *out) {
    struct message_view *view = &out->view;
    view_read(view, &message_formats, original);
    struct bytes headers = view_bytes(view, VIEW_HEADERS);
    bool sets_time = applies(stamps->time, table_find(headers, time_header).type != FIELD_ABSENT);
    bool sets_route =
        applies(stamps->route, table_find(headers, route_header).type != FIELD_ABSENT);
    bool is_composed = original->format == FORMAT_AMQP091;
    for (struct field field; is_composed && table_next(&headers, &field);)
        if (!(sets_time && bytes_is(field.name, time_header)) &&
            !(sets_route && bytes_is(field.name, route_header)))
            write_bytes(&out->headers, field.encoded);
    if (sets_time)
        table_put_i64(&out->headers, time_header, (int64_t)wall_ms);
    if (sets_route)
        table_put_text(&out->headers, route_header, stamps->node_name);
    if (!is_composed)
        return stamp_in_place(original, out);
    view_set_bytes(view, VIEW_HEADERS, buffer_bytes(&out->headers));
    if (applies(stamps->time, view_has(view, VIEW_TIMESTAMP)))
        view_set_number(view, VIEW_TIMESTAMP, wall_ms / 1000);

    out->message = *original;
    out->message.headers = buffer_bytes(&out->headers);
    out->message.record = (struct slice){0};
    message_compose(&out->message, &message_formats, original->format, view, &out->properties);
    return &out->message;
}

void stamping_free(struct stamping *stamping) {
    view_free(&stamping->view);
    buffer_free(&stamping->headers);
    buffer_free(&stamping->properties);
}
