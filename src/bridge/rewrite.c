#include "bridge/rewrite.h"

#include "message/admission.h"

struct bytes rewrite_begin(struct rewrite *rewrite, const struct message *message) {
    view_read(&rewrite->view, &message_formats, message);
    rewrite->headers.len = 0;
    return view_bytes(&rewrite->view, VIEW_HEADERS);
}

void rewrite_end(struct rewrite *rewrite, struct message *message) {
    if (rewrite->headers.len > 0 || view_has(&rewrite->view, VIEW_HEADERS))
        view_set_bytes(&rewrite->view, VIEW_HEADERS, buffer_bytes(&rewrite->headers));
    message_compose(message, &message_formats, FORMAT_AMQP091, &rewrite->view, &rewrite->out);
    message->has_died = false;
    message->copies = message->deaths_before_move = 0;
    message->persistent =
        view_number(&rewrite->view, VIEW_DELIVERY_MODE) == DELIVERY_MODE_PERSISTENT;
    if (view_has(&rewrite->view, VIEW_EXPIRATION))
        message->has_ttl |=
            bytes_to_u64(view_bytes(&rewrite->view, VIEW_EXPIRATION), &message->ttl_ms);
}

void rewrite_free(struct rewrite *rewrite) {
    view_free(&rewrite->view);
    buffer_free(&rewrite->headers);
    buffer_free(&rewrite->out);
    buffer_free(&rewrite->scratch);
    conversion_free(&rewrite->conversion);
}

void table_put_except(struct buffer *out, struct bytes table, const char *const *names) {
    for (struct field field; table_next(&table, &field);) {
        const char *const *name = names;
        while (*name != NULL && !bytes_is(field.name, *name))
            name++;
        if (*name == NULL)
            write_bytes(out, field.encoded);
    }
}

void table_put_hop(struct buffer *out, struct bytes table, const char *name, struct bytes hop) {
    struct field_value earlier = table_find(table, name);
    size_t opened = table_open(out, name, FIELD_ARRAY);
    table_put(out, NULL, (struct field_value){FIELD_TABLE, hop});
    if (earlier.type == FIELD_ARRAY)
        write_bytes(out, earlier.data);
    table_close(out, opened);
}

static bool suits(enum view_field field, struct field_value value) {
    int64_t number = -1;
    uint64_t ms;
    field_get_int(value, &number);
    if (field == VIEW_EXPIRATION)
        return value.type == FIELD_STRING && value.data.len <= 11 && bytes_to_u64(value.data, &ms);
    if (view_field_is_text(field))
        return value.type == FIELD_STRING && value.data.len <= UINT8_MAX;
    return field != VIEW_HEADERS && number >= 0 && (field == VIEW_TIMESTAMP || number <= UINT8_MAX);
}

bool rewrite_check_properties(struct bytes table, struct error *err) {
    for (struct field field; table_next(&table, &field);) {
        enum view_field known = view_field_named(field.name);
        if (known == VIEW_FIELDS || !suits(known, field.value))
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "'dest-publish-properties' cannot set '%.*s' to '%s'",
                             BYTES_ARG(field.name), field_format(field.value).text);
    }
    return true;
}

void rewrite_set_properties(struct rewrite *rewrite, struct bytes table) {
    for (struct field field; table_next(&table, &field);) {
        int64_t number;
        if (field_get_int(field.value, &number))
            view_set_number(&rewrite->view, view_field_named(field.name), (uint64_t)number);
        else
            view_set_bytes(&rewrite->view, view_field_named(field.name), field.value.data);
    }
}
