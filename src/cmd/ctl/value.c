#include "cmd/ctl/value.h"

#include "cmd/ctl/command.h"

#include <time.h>

json_t *value_at(const json_t *root, struct bytes path) {
    json_t *value = (json_t *)root;
    for (struct bytes step; word_next(&path, '.', &step);)
        value = json_object_getn(value, (const char *)step.data, step.len);
    return value;
}

struct bytes value_bytes(const json_t *string) {
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

const char *value_text(const json_t *object, const char *path) {
    const char *text = json_string_value(value_at(object, bytes_of(path)));
    return text != NULL ? text : "";
}

json_t *value_from_bytes(struct bytes text) {
    return json_stringn(text.len > 0 ? (const char *)text.data : "", text.len);
}

static int append(const char *text, size_t len, void *out) {
    write_bytes(out, (struct bytes){(const uint8_t *)text, len});
    return 0;
}

void value_write_json(struct buffer *out, const json_t *value) {
    json_dump_callback(value != NULL ? value : json_null(), append, out, JSON_ANY_COMPACT);
}

static void write_table(struct buffer *out, const json_t *table) {
    const char *name, *separator = "";
    json_t *field;
    write_u8(out, '[');
    json_object_foreach((json_t *)table, name, field) {
        buffer_printf(out, "%s{\"%s\",", separator, name);
        if (json_is_object(field))
            write_table(out, field);
        else
            value_write_json(out, field);
        write_u8(out, '}');
        separator = ",";
    }
    write_u8(out, ']');
}

void value_write(struct buffer *out, const json_t *value) {
    if (json_is_string(value)) {
        write_bytes(out, value_bytes(value));
    } else if (json_is_object(value)) {
        write_table(out, value);
    } else if (json_is_array(value)) {
        write_u8(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            write_bytes(out, i > 0 ? BYTES(", ") : BYTES(""));
            value_write(out, json_array_get(value, i));
        }
        write_u8(out, ']');
    } else if (value != NULL && !json_is_null(value)) {
        value_write_json(out, value);
    }
}

/* RabbitMQ's pids have no spaces, and scripts split lines on those. */
static json_t *respelt(const char *before, struct bytes text, char from, char to,
                       const char *after) {
    struct buffer out = {0};
    write_bytes(&out, bytes_of(before));
    for (size_t i = 0; i < text.len; i++)
        write_u8(&out, text.data[i] == (uint8_t)from ? (uint8_t)to : text.data[i]);
    write_bytes(&out, bytes_of(after));
    json_t *value = value_from_bytes(buffer_bytes(&out));
    buffer_free(&out);
    return value;
}

json_t *value_pid_of_name(const json_t *name) {
    return json_is_string(name) ? respelt("<", value_bytes(name), ' ', '_', ">") : json_string("");
}

json_t *value_name_of_pid(const json_t *pid) {
    struct bytes text = value_bytes(pid);
    if (text.len < 2 || text.data[0] != '<' || text.data[text.len - 1] != '>')
        return value_from_bytes(text);
    return respelt("", (struct bytes){text.data + 1, text.len - 2}, '_', ' ', "");
}

json_t *value_date(const json_t *ms) {
    time_t seconds = (time_t)(json_integer_value(ms) / 1000);
    struct tm utc = {0};
    char date[32];
    gmtime_r(&seconds, &utc);
    return json_stringn(date, strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &utc));
}

json_t *value_typed_table(const json_t *object) {
    static const char *const types[] = {
        [JSON_OBJECT] = "table", [JSON_ARRAY] = "array", [JSON_STRING] = "longstr",
        [JSON_INTEGER] = "long", [JSON_REAL] = "double", [JSON_TRUE] = "bool",
        [JSON_FALSE] = "bool",   [JSON_NULL] = "void"};
    json_t *fields = json_array(), *field;
    const char *name;
    json_object_foreach((json_t *)object, name, field) {
        json_t *value = json_is_object(field) ? value_typed_table(field) : json_incref(field);
        json_array_append_new(fields, json_pack("[sso]", name, types[json_typeof(field)], value));
    }
    return fields;
}
