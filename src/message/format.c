#include "message/format.h"

#include "base/memory.h"

static const struct format *const known[] = {
    [FORMAT_AMQP091] = &amqp091_format,
    [FORMAT_AMQP10] = &amqp10_format,
    [FORMAT_MQTT] = &mqtt_format,
};

const struct formats message_formats = {known, ARRAY_LEN(known)};

static void drop_annotations(struct message *m) {
    m->annotations = (struct bytes){0};
    m->hides = 0;
}

void message_compose(struct message *m, const struct formats *formats, uint8_t tag,
                     const struct message_view *view, struct buffer *out) {
    out->len = 0;
    format_of(formats, tag)->write(view, out, m);
    m->format = tag;
    drop_annotations(m);
}

void message_convert(struct message *m, const struct formats *formats, uint8_t tag,
                     struct conversion *conversion) {
    if (m->format != tag) {
        view_read(&conversion->view, formats, m);
        message_compose(m, formats, tag, &conversion->view, &conversion->out);
    } else if (message_is_annotated(m)) {
        conversion->out.len = 0;
        format_of(formats, tag)->annotate(m, &conversion->scratch, &conversion->out);
        m->properties = buffer_bytes(&conversion->out);
        drop_annotations(m);
    }
}

void conversion_free(struct conversion *conversion) {
    buffer_free(&conversion->out);
    buffer_free(&conversion->scratch);
    view_free(&conversion->view);
}

static bool refuse(struct error *err, const char *what, unsigned number) {
    return error_set(err, REPLY_PLAIN, "a message with the unknown %s %u", what, number);
}

bool records_are_known(const struct formats *formats, struct bytes records, struct error *err) {
    struct message m;
    for (struct cursor in = cursor_over(records); in.rest.len > RECORD_FLAGS_OFFSET;) {
        unsigned unknown = in.rest.data[RECORD_FLAGS_OFFSET] & ~(unsigned)RECORD_KNOWN_FLAGS;
        if (unknown != 0)
            return refuse(err, "record flag", unknown);
        if (!read_message(&in, &m))
            break;
        if (m.format >= formats->count)
            return refuse(err, "format tag", m.format);
        if (m.hides & ~HIDES_KNOWN)
            return refuse(err, "annotation flag", m.hides & ~(unsigned)HIDES_KNOWN);
    }
    return true;
}
