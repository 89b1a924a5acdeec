/* format.h: the formats in which publishers' bytes are kept, and conversions between them.
 *
 * A format knows only itself and the view, so n formats take n readers and n writers. */
#pragma once

#include "base/error.h"
#include "message/view.h"

#include <assert.h>

/* Records hold these numbers. */
enum format_tag { FORMAT_AMQP091, FORMAT_AMQP10, FORMAT_MQTT };

enum view_extent { VIEW_WHOLE, VIEW_HEADERS_ONLY };

struct format {
    /* Fills in a view that has no fields and the message's body. The message's bytes are valid, as
     * its protocol has checked them. The caller applies the annotations. */
    void (*read)(const struct message *m, enum view_extent extent, struct message_view *view);
    /* Sets the properties and body of `m`, which lie in `out` or are the view's. `out` is empty.
     * What the format cannot hold is left out. */
    void (*write)(const struct message_view *view, struct buffer *out, struct message *m);
    /* Appends to `out` the properties of a message of this format with its annotations applied and
     * every other byte kept. */
    void (*annotate)(const struct message *m, struct buffer *scratch, struct buffer *out);
};

struct formats {
    const struct format *const *by_tag;
    size_t count;
};

extern const struct formats message_formats; /* those of this release */
extern const struct format amqp091_format, mqtt_format, amqp10_format;

static inline const struct format *format_of(const struct formats *formats, uint8_t tag) {
    assert(tag < formats->count); /* see records_are_known */
    return formats->by_tag[tag];
}

/* Gives `m` the view's contents in that format, and no annotations. They lie in `out`, which is
 * emptied first, or are the view's. */
void message_compose(struct message *m, const struct formats *formats, uint8_t tag,
                     const struct message_view *view, struct buffer *out);

/* Holds a converted message. Starts as {0}, and is reused for message after message. */
struct conversion {
    struct buffer out, scratch;
    struct message_view view;
};

/* False if a consumer of that format can be sent the properties and body as they are stored. */
static inline bool message_needs_conversion(const struct message *m, uint8_t tag) {
    return m->format != tag || message_is_annotated(m);
}

/* Makes `m` what a consumer of that format gets: the publisher's own bytes if they are of that
 * format, and otherwise a conversion; either way with the annotations applied. */
void message_convert(struct message *m, const struct formats *formats, uint8_t tag,
                     struct conversion *conversion);
void conversion_free(struct conversion *conversion);

/* False, naming the flag or the format, if a later release wrote one of these records. A truncated
 * record is damage, not newer data, and does not fail this check. */
bool records_are_known(const struct formats *formats, struct bytes records, struct error *err);
