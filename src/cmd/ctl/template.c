#include "cmd/ctl/template.h"

#include "base/printable.h"
#include "cmd/ctl/command.h"

#include <assert.h>
#include <curl/curl.h>

/* Takes literal text, and the hole after it if there is one, off *rest. */
static bool next_hole(struct bytes *rest, struct bytes *literal, struct bytes *path) {
    word_next(rest, '<', literal);
    return word_next(rest, '>', path);
}

void template_write_text(struct buffer *out, const char *template, const json_t *values) {
    struct bytes rest = bytes_of(template), literal, hole, path;
    struct buffer text = {0};
    while (next_hole(&rest, &literal, &hole)) {
        word_next(&hole, ':', &path);
        text.len = 0;
        (hole.len > 0 ? value_write_json : value_write)(&text, value_at(values, path));
        write_bytes(out, literal);
        write_printable(out, buffer_bytes(&text));
    }
    write_bytes(out, literal);
    buffer_free(&text);
}

static void write_escaped(struct buffer *out, const json_t *value) {
    struct buffer text = {0};
    value_write(&text, value);
    if (text.len > 0) {
        char *escaped = curl_easy_escape(NULL, (const char *)text.data, (int)text.len);
        write_bytes(out, bytes_of(escaped));
        curl_free(escaped);
    }
    buffer_free(&text);
}

/* Writes `lead` and one step or pair, unless its value is absent. */
static void write_piece(struct buffer *out, char lead, struct bytes piece, const json_t *values,
                        struct bytes *name) {
    struct bytes literal;
    const json_t *value = NULL;
    if (next_hole(&piece, &literal, name) && (value = value_at(values, *name)) == NULL)
        return;
    write_u8(out, (uint8_t)lead);
    write_bytes(out, literal);
    write_escaped(out, value);
}

bool template_write_route(struct buffer *out, struct bytes template, const json_t *values,
                          struct bytes *empty) {
    struct bytes path, piece;
    word_next(&template, '?', &path);
    for (path = bytes_skip(path, 1); word_next(&path, '/', &piece);) {
        write_piece(out, '/', piece, values, empty);
        if (out->data[out->len - 1] == '/')
            return false;
    }
    for (size_t path_end = out->len; word_next(&template, '&', &piece);)
        write_piece(out, out->len == path_end ? '?' : '&', piece, values, empty);
    return true;
}

static void drop_nulls(json_t *object) {
    const char *name;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, name, member) {
        if (json_is_null(member))
            json_object_del(object, name);
    }
}

void template_write_body(struct buffer *out, const char *template, const json_t *values) {
    struct bytes rest = bytes_of(template), literal, path;
    struct buffer text = {0};
    while (next_hole(&rest, &literal, &path)) {
        write_bytes(&text, literal);
        value_write_json(&text, value_at(values, path));
    }
    write_bytes(&text, literal);
    json_t *body = json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
    assert(body != NULL);
    drop_nulls(body);
    value_write_json(out, body);
    json_decref(body);
    buffer_free(&text);
}
