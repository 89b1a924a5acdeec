/* Field values in the words of error texts. */
#include "codec/amqp091/table.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

/* Leaves field_describe room for its own words. */
enum { LONGEST_VALUE = 80 };

struct field_text field_format(struct field_value value) {
    struct field_text out;
    const size_t size = sizeof out.text;
    int64_t integer;
    uint64_t seconds;
    double real;
    bool flag;
    if (field_get_int(value, &integer)) {
        snprintf(out.text, size, "%" PRId64, integer);
    } else if (field_get_timestamp(value, &seconds)) {
        snprintf(out.text, size, "%" PRIu64, seconds);
    } else if (field_get_double(value, &real)) {
        snprintf(out.text, size, "%.15g", real);
    } else if (field_get_bool(value, &flag)) {
        snprintf(out.text, size, "%s", flag ? "true" : "false");
    } else if (value.type == FIELD_DECIMAL) {
        snprintf(out.text, size, "{%u,%" PRIu32 "}", value.data.data[0],
                 load_u32(value.data.data + 1));
    } else if (field_is_container(value)) {
        snprintf(out.text, size, "%s", value.data.len == 0 ? "[]" : "[...]");
    } else if (value.type == FIELD_STRING || value.type == FIELD_BINARY) {
        struct bytes text = {value.data.data, min_u64(value.data.len, LONGEST_VALUE)};
        text.len = bytes_utf8_prefix(text);
        snprintf(out.text, size, "%.*s%s", BYTES_ARG(text), text.len < value.data.len ? "..." : "");
    } else {
        snprintf(out.text, size, "undefined");
    }
    return out;
}

struct field_text field_describe(struct field_value value) {
    struct field_text out = {"none"};
    if (value.type != FIELD_ABSENT)
        snprintf(out.text, sizeof out.text, "the value '%.*s' of type '%.16s'",
                 LONGEST_VALUE + (int)strlen("..."), field_format(value).text,
                 field_type_name(value.type));
    return out;
}
