#include "message/view.h"

#include "message/annotations.h"
#include "message/format.h"

static const char *const names[VIEW_FIELDS] = {
    [VIEW_CONTENT_TYPE] = "content_type",
    [VIEW_CONTENT_ENCODING] = "content_encoding",
    [VIEW_CORRELATION_ID] = "correlation_id",
    [VIEW_REPLY_TO] = "reply_to",
    [VIEW_EXPIRATION] = "expiration",
    [VIEW_MESSAGE_ID] = "message_id",
    [VIEW_TYPE] = "type",
    [VIEW_USER_ID] = "user_id",
    [VIEW_APP_ID] = "app_id",
    [VIEW_CLUSTER_ID] = "cluster_id",
    [VIEW_HEADERS] = "headers",
    [VIEW_DELIVERY_MODE] = "delivery_mode",
    [VIEW_PRIORITY] = "priority",
    [VIEW_TIMESTAMP] = "timestamp",
};

const char *view_field_name(enum view_field field) {
    return names[field];
}

enum view_field view_field_named(struct bytes name) {
    enum view_field field = 0;
    while (field < VIEW_FIELDS && !bytes_is(name, names[field]))
        field++;
    return field;
}

static void forget(struct message_view *view, enum view_field field) {
    view->present &= ~(1U << field);
    view->values[field].bytes = (struct bytes){0};
}

static void read_as_far_as(enum view_extent extent, struct message_view *view,
                           const struct formats *formats, const struct message *m) {
    while (view->present != 0)
        forget(view, (enum view_field)__builtin_ctz(view->present));
    view->body = m->body;
    view->decoded.len = 0;
    format_of(formats, m->format)->read(m, extent, view);
    if (!message_is_annotated(m))
        return;
    if (m->hides & HIDES_EXPIRATION)
        forget(view, VIEW_EXPIRATION);
    if (view_has(view, VIEW_HEADERS) || annotations_need_headers(m))
        view_set_bytes(view, VIEW_HEADERS,
                       annotations_apply(m, view_bytes(view, VIEW_HEADERS), &view->merged));
}

void view_read(struct message_view *view, const struct formats *formats, const struct message *m) {
    read_as_far_as(VIEW_WHOLE, view, formats, m);
}

struct bytes view_read_headers(struct message_view *view, const struct formats *formats,
                               const struct message *m) {
    read_as_far_as(VIEW_HEADERS_ONLY, view, formats, m);
    return view_bytes(view, VIEW_HEADERS);
}

void view_free(struct message_view *view) {
    buffer_free(&view->decoded);
    buffer_free(&view->merged);
}

void message_complete(struct message *m, const struct formats *formats, struct message_view *view) {
    view_read(view, formats, m);
    m->headers = view_bytes(view, VIEW_HEADERS);
    m->has_priority = view_has(view, VIEW_PRIORITY);
    m->priority = (uint8_t)view_number(view, VIEW_PRIORITY);
}
