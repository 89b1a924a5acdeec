/* view.h: a message in terms that belong to no protocol.
 *
 * Whatever is not in the envelope is read through a view, and every conversion passes through one.
 * A view shows the publisher's fields with the annotations applied. Headers are a field table,
 * which is the broker's type for values. */
#pragma once

#include "message/message.h"

struct formats;

enum view_field {
    /* Texts, of any length. */
    VIEW_CONTENT_TYPE,
    VIEW_CONTENT_ENCODING,
    VIEW_CORRELATION_ID,
    VIEW_REPLY_TO,
    VIEW_EXPIRATION,
    VIEW_MESSAGE_ID,
    VIEW_TYPE,
    VIEW_USER_ID,
    VIEW_APP_ID,
    VIEW_CLUSTER_ID,
    /* A valid table. */
    VIEW_HEADERS,
    /* Numbers. The first two are below 256, and the last is in seconds. */
    VIEW_DELIVERY_MODE,
    VIEW_PRIORITY,
    VIEW_TIMESTAMP,
    VIEW_FIELDS
};

/* Starts as {0}. A field that is not present is zero. Values point into the message or into the
 * view's buffers, so they last until it is read into again or freed. */
struct message_view {
    unsigned present; /* a bit for each enum view_field */
    union view_value {
        struct bytes bytes;
        uint64_t number;
    } values[VIEW_FIELDS];
    struct bytes body;
    struct buffer decoded; /* for a format's reader: values that are not in the message as such */
    struct buffer merged;  /* the headers of an annotated message */
};

void view_read(struct message_view *view, const struct formats *formats, const struct message *m);
/* Cheaper than view_read: fills in only the headers, and returns them. */
struct bytes view_read_headers(struct message_view *view, const struct formats *formats,
                               const struct message *m);
void view_free(struct message_view *view);

/* Sets the fields of the envelope that a record does not hold, after read_message or a change to
 * the annotations. The message's headers then last as long as the view's. */
void message_complete(struct message *m, const struct formats *formats, struct message_view *view);

/* The names that people and the HTTP API use. An unknown name gives VIEW_FIELDS. */
const char *view_field_name(enum view_field field);
enum view_field view_field_named(struct bytes name);

static inline bool view_field_is_text(enum view_field field) {
    return field < VIEW_HEADERS;
}

static inline bool view_has(const struct message_view *view, enum view_field field) {
    return view->present & 1U << field;
}

static inline struct bytes view_bytes(const struct message_view *view, enum view_field field) {
    return view->values[field].bytes;
}

static inline uint64_t view_number(const struct message_view *view, enum view_field field) {
    return view->values[field].number;
}

static inline void view_set_bytes(struct message_view *view, enum view_field field,
                                  struct bytes value) {
    view->present |= 1U << field;
    view->values[field].bytes = value;
}

static inline void view_set_number(struct message_view *view, enum view_field field,
                                   uint64_t value) {
    view->present |= 1U << field;
    view->values[field].number = value;
}
