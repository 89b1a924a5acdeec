#include "admin/json.h"

#include "base/base64.h"
#include "base/cursor.h"
#include "base/numbers.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

#include <math.h>
#include <stdlib.h>

static json_t *json_from_utf8(struct bytes text) {
    return json_stringn_nocheck(text.len > 0 ? (const char *)text.data : "", text.len);
}

static json_t *json_from_base64_after(const char *prefix, struct bytes data) {
    struct buffer text = {0};
    write_bytes(&text, bytes_of(prefix));
    base64_encode(&text, data);
    json_t *string = json_from_utf8(buffer_bytes(&text));
    buffer_free(&text);
    return string;
}

json_t *json_from_base64_of(struct bytes data) {
    return json_from_base64_after("", data);
}

json_t *json_from_bytes(struct bytes text) {
    return bytes_is_utf8(text) ? json_from_utf8(text)
                               : json_from_base64_after("Not UTF-8, base64 is: ", text);
}

void json_set_payload(json_t *object, struct bytes body, bool always_base64) {
    bool as_text = !always_base64 && bytes_is_utf8(body);
    json_object_set_new(object, "payload",
                        as_text ? json_from_utf8(body) : json_from_base64_of(body));
    json_object_set_new(object, "payload_encoding", json_string(as_text ? "string" : "base64"));
}

struct bytes json_bytes(const json_t *string) {
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

void json_set_count(json_t *object, const char *key, uint64_t count) {
    json_object_set_new_nocheck(object, key, json_integer((json_int_t)min_u64(count, INT64_MAX)));
}

void json_set_bytes(json_t *object, const char *key, struct bytes text) {
    json_object_set_new_nocheck(object, key, json_from_bytes(text));
}

uint64_t json_count(const json_t *object, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static int append_text(const char *text, size_t len, void *out) {
    write_bytes(out, (struct bytes){(const uint8_t *)text, len});
    return 0;
}

void json_append(struct buffer *out, const json_t *value) {
    json_dump_callback(value, append_text, out, JSON_COMPACT | JSON_ENCODE_ANY);
}

void json_append_rounded(struct buffer *out, const json_t *value) {
    json_dump_callback(value, append_text, out,
                       JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

/* JSON cannot represent NaN or the infinities. */
static json_t *json_from_double(double number) {
    if (isnan(number))
        return json_string("NaN");
    if (isinf(number))
        return json_string(number > 0 ? "Infinity" : "-Infinity");
    return json_real(number);
}

static json_t *json_from_u64(uint64_t number) {
    return number <= INT64_MAX ? json_integer((json_int_t)number) : json_real((double)number);
}

static json_t *json_from_decimal(struct bytes data) {
    struct cursor c = {.rest = data};
    uint8_t scale = read_u8(&c);
    return json_real((int32_t)read_u32(&c) / pow(10, scale));
}

static json_t *json_from_field(struct field_value value) {
    int64_t integer;
    uint64_t seconds;
    double number;
    bool flag;
    if (field_get_int(value, &integer))
        return json_integer(integer);
    if (field_get_timestamp(value, &seconds))
        return json_from_u64(seconds);
    if (field_get_double(value, &number))
        return json_from_double(number);
    if (field_get_bool(value, &flag))
        return json_boolean(flag);
    switch (value.type) {
    case FIELD_STRING:
    case FIELD_BINARY:
        return json_from_bytes(value.data);
    case FIELD_DECIMAL:
        return json_from_decimal(value.data);
    case FIELD_TABLE:
        return json_from_table(value.data);
    case FIELD_ARRAY: {
        json_t *array = json_array();
        struct field_value element;
        for (struct bytes rest = value.data; array_next(&rest, &element);)
            json_array_append_new(array, json_from_field(element));
        return array;
    }
    default:
        return json_null();
    }
}

json_t *json_from_table(struct bytes table) {
    json_t *object = json_object();
    struct field field;
    for (struct bytes rest = table; table_next(&rest, &field);) {
        /* Many parsers, Jansson among them, refuse a NUL in a key. */
        bool has_nul = field.name.len > 0 && memchr(field.name.data, 0, field.name.len) != NULL;
        json_t *key = has_nul ? json_from_base64_after("Holds a NUL, base64 is: ", field.name)
                              : json_from_bytes(field.name);
        if (json_object_get(object, json_string_value(key)) == NULL) /* the first one counts */
            json_object_set_new_nocheck(object, json_string_value(key),
                                        json_from_field(field.value));
        json_decref(key);
    }
    return object;
}

static bool put_fields(const json_t *object, struct buffer *out, unsigned depth, struct error *err);

static bool put_value(const json_t *value, struct buffer *out, unsigned depth, struct error *err) {
    if (json_is_string(value))
        table_put_string(out, NULL, json_bytes(value));
    else if (json_is_integer(value))
        table_put_i64(out, NULL, json_integer_value(value));
    else if (json_is_real(value))
        table_put_double(out, NULL, json_real_value(value));
    else if (json_is_boolean(value))
        table_put_bool(out, NULL, json_is_true(value));
    else if (json_is_null(value))
        table_put(out, NULL, (struct field_value){.type = FIELD_VOID});
    else if (depth == TABLE_MAX_DEPTH)
        return error_set(err, REPLY_PLAIN, "tables and arrays may nest at most %d deep",
                         TABLE_MAX_DEPTH);
    else {
        size_t opened = table_open(out, NULL, json_is_array(value) ? FIELD_ARRAY : FIELD_TABLE);
        if (!put_fields(value, out, depth + 1, err))
            return false;
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!put_value(json_array_get(value, i), out, depth + 1, err))
                return false;
        table_close(out, opened);
    }
    return out->len <= JSON_TABLE_MAX_BYTES ||
           error_set(err, REPLY_PLAIN, "a table may have at most %d bytes", JSON_TABLE_MAX_BYTES);
}

static bool put_fields(const json_t *object, struct buffer *out, unsigned depth,
                       struct error *err) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        if (strlen(key) > UINT8_MAX)
            return error_set(err, REPLY_PLAIN, "the name '%.40s...' is longer than 255 bytes", key);
        table_put_name(out, bytes_of(key));
        if (!put_value(value, out, depth, err))
            return false;
    }
    return true;
}

/* Erlang writes an empty object as an empty array. */
static bool is_object_or_nothing(const json_t *value) {
    return value == NULL || json_is_null(value) || json_is_object(value) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

void json_unpair(const json_t *object, const char *key) {
    const json_t *pairs = json_object_get(object, key);
    if (json_array_size(pairs) == 0)
        return;
    json_t *members = json_object(), *value;
    const char *name;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(pairs); i++)
        ok = json_unpack(json_array_get(pairs, i), "[so!]", &name, &value) == 0 &&
             json_object_set(members, name, value) == 0;
    if (ok)
        json_object_set((json_t *)object, key, members);
    json_decref(members);
}

bool json_to_table(const json_t *object, struct buffer *out, struct error *err) {
    if (!is_object_or_nothing(object))
        return error_set(err, REPLY_PLAIN, "expected an object");
    return put_fields(object, out, 1, err);
}

json_t *json_from_properties(const struct message_view *view) {
    json_t *object = json_object();
    for (enum view_field field = 0; field < VIEW_FIELDS; field++)
        if (view_has(view, field) && field != VIEW_HEADERS)
            json_object_set_new(object, view_field_name(field),
                                view_field_is_text(field)
                                    ? json_from_bytes(view_bytes(view, field))
                                    : json_from_u64(view_number(view, field)));
    if (view_has(view, VIEW_HEADERS))
        json_object_set_new(object, "headers", json_from_table(view_bytes(view, VIEW_HEADERS)));
    return object;
}

static const json_t *member(const struct json_reader *r, const char *key) {
    const json_t *value = json_object_get(r->object, key);
    return json_is_null(value) ? NULL : value;
}

void json_refuse(struct json_reader *r, const char *key, const char *expected) {
    if (r->failed)
        return;
    r->failed = true;
    if (member(r, key) == NULL)
        error_set(r->err, REPLY_PLAIN, "'%s' is missing; it must be %s", key, expected);
    else
        error_set(r->err, REPLY_PLAIN, "'%s' must be %s", key, expected);
}

struct bytes json_require_text(struct json_reader *r, const char *key) {
    if (!json_is_string(member(r, key)))
        json_refuse(r, key, "a string");
    return json_bytes(member(r, key));
}

struct bytes json_read_text(struct json_reader *r, const char *key, const char *fallback) {
    return member(r, key) != NULL ? json_require_text(r, key) : bytes_of(fallback);
}

struct bytes json_read_name(struct json_reader *r, const char *key, const char *fallback) {
    struct bytes name =
        fallback != NULL ? json_read_text(r, key, fallback) : json_require_text(r, key);
    if (name.len <= UINT8_MAX)
        return name;
    json_refuse(r, key, "at most 255 bytes long");
    return (struct bytes){0};
}

bool json_read_bool(struct json_reader *r, const char *key, bool fallback) {
    const json_t *value = member(r, key);
    if (json_is_true(value) || bytes_is(json_bytes(value), "true"))
        return true;
    if (json_is_false(value) || bytes_is(json_bytes(value), "false"))
        return false;
    if (value != NULL)
        json_refuse(r, key, "true or false");
    return fallback;
}

/* YAML tools turn 5 into 5.0. */
static bool is_whole_real(const json_t *value) {
    double real = json_real_value(value);
    return json_is_real(value) && fabs(real) < 0x1p53 && real == floor(real);
}

int64_t json_require_int(struct json_reader *r, const char *key) {
    const json_t *value = member(r, key);
    if (json_is_integer(value))
        return json_integer_value(value);
    if (is_whole_real(value))
        return (int64_t)json_real_value(value);
    struct bytes text = json_bytes(value);
    bool negative = bytes_starts_with(text, bytes_of("-"));
    uint64_t size;
    if (bytes_to_u64(bytes_skip(text, negative), &size) && size <= INT64_MAX)
        return negative ? -(int64_t)size : (int64_t)size;
    json_refuse(r, key, "an integer");
    return 0;
}

int64_t json_read_int(struct json_reader *r, const char *key, int64_t fallback) {
    return member(r, key) != NULL ? json_require_int(r, key) : fallback;
}

void json_read_table(struct json_reader *r, const char *key, struct buffer *out) {
    struct error cause;
    if (!r->failed && !json_to_table(member(r, key), out, &cause))
        r->failed = !error_set(r->err, REPLY_PLAIN, "'%s': %s", key, cause.text);
}

void json_read_settings(struct json_reader *r, const char *key, struct buffer *out) {
    json_t *settings = json_object_get(r->object, key), *value;
    const char *name;
    json_object_foreach(settings, name, value) {
        if (is_whole_real(value))
            json_object_set_new(settings, name, json_integer((json_int_t)json_real_value(value)));
    }
    json_read_table(r, key, out);
}

static void read_property(struct json_reader *r, enum view_field field, struct message_view *view) {
    const char *key = view_field_name(field);
    if (view_field_is_text(field)) {
        view_set_bytes(view, field, json_read_name(r, key, NULL));
    } else if (field == VIEW_HEADERS) {
        json_read_table(r, key, &view->decoded);
        view_set_bytes(view, field, buffer_bytes(&view->decoded));
    } else {
        int64_t number = json_require_int(r, key);
        if (number < 0 || (number > UINT8_MAX && field != VIEW_TIMESTAMP))
            json_refuse(r, key, field == VIEW_TIMESTAMP ? "0 or more" : "from 0 to 255");
        view_set_number(view, field, (uint64_t)number);
    }
}

bool json_to_properties(const json_t *object, struct buffer *out, struct error *err) {
    if (!is_object_or_nothing(object))
        return error_set(err, REPLY_PLAIN, "'properties' must be an object");
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value) {
        if (view_field_named(bytes_of(name)) == VIEW_FIELDS)
            return error_set(err, REPLY_PLAIN,
                             "a message has no property '%.40s': correct the name, or send it in "
                             "'headers'",
                             name);
    }
    struct json_reader r = {.object = object, .err = err};
    struct message_view view = {0};
    for (enum view_field field = 0; field < VIEW_FIELDS; field++)
        if (member(&r, view_field_name(field)) != NULL)
            read_property(&r, field, &view);
    if (!r.failed)
        message_compose(&(struct message){0}, &message_formats, FORMAT_AMQP091, &view, out);
    view_free(&view);
    return !r.failed;
}

/* Stops counting at the first value too many. */
bool json_has_more_values(struct bytes text, size_t most) {
    size_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.len && count <= most; i++) {
        uint8_t c = text.data[i];
        if (c == '"')
            in_string = !in_string;
        else if (in_string)
            i += c == '\\';
        else
            count += c == ',' || c == '[' || c == '{';
    }
    return count > most;
}

json_t *json_parse_document(struct bytes text, size_t max_values, struct error *err) {
    struct bytes byte_order_mark = bytes_of("\xef\xbb\xbf");
    if (bytes_starts_with(text, byte_order_mark))
        text = bytes_skip(text, byte_order_mark.len);
    if (json_has_more_values(text, max_values)) {
        error_set(err, REPLY_PLAIN, "the JSON holds more than %zu values", max_values);
        return NULL;
    }
    json_error_t problem;
    json_t *document = json_loadb(text.len > 0 ? (const char *)text.data : "", text.len,
                                  JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (json_is_object(document))
        return document;
    if (document != NULL)
        error_set(err, REPLY_PLAIN, "the JSON must be an object");
    else
        error_set(err, REPLY_PLAIN, "not valid JSON (in UTF-8) at line %d, column %d: %s",
                  problem.line, problem.column, problem.text);
    json_decref(document);
    return NULL;
}
