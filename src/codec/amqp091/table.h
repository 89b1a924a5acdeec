/* table.h: AMQP field tables and arrays, read in place.
 *
 * A table is a `struct bytes` that holds its fields as they are on the wire, without the four bytes
 * of length before them, so {0} is the empty table. An array is the same without names. Call
 * table_validate once where bytes enter the program; everything else here is safe on any bytes, but
 * treats damage as the end of the table. Values point into the table that they came from. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

#include <stdbool.h>
#include <stdint.h>

/* How deep tables and arrays may nest, the outermost included. */
enum { TABLE_MAX_DEPTH = 64 };

/* RabbitMQ's type letters, which every client follows in place of the specification's. */
enum field_type {
    FIELD_ABSENT = 0, /* what table_find returns for a missing name */
    FIELD_BOOL = 't',
    FIELD_I8 = 'b',
    FIELD_U8 = 'B',
    FIELD_I16 = 's',
    FIELD_U16 = 'u',
    FIELD_I32 = 'I',
    FIELD_U32 = 'i',
    FIELD_I64 = 'l', /* 'L' on the wire reads as this too */
    FIELD_FLOAT = 'f',
    FIELD_DOUBLE = 'd',
    FIELD_DECIMAL = 'D', /* one byte of scale, then four of value */
    FIELD_STRING = 'S',
    FIELD_BINARY = 'x',
    FIELD_TIMESTAMP = 'T',
    FIELD_ARRAY = 'A',
    FIELD_TABLE = 'F',
    FIELD_VOID = 'V',
};

/* `data` is the value without its type letter or length: the text of a string, a nested table or
 * array ready for the functions here, or a number in network order. */
struct field_value {
    enum field_type type;
    struct bytes data;
};

static inline bool field_is_container(struct field_value value) {
    return value.type == FIELD_TABLE || value.type == FIELD_ARRAY;
}

struct field {
    struct bytes name;
    struct field_value value;
    struct bytes encoded; /* the whole field as it came, to copy it unchanged */
};

enum table_verdict { TABLE_VALID, TABLE_MALFORMED, TABLE_TOO_DEEP };
enum table_verdict table_validate(struct bytes table);
const char *table_verdict_text(enum table_verdict verdict); /* of a refusal, for an error */

/* Take the first field or element off *rest. False at the end:
 *     for (struct bytes rest = table; table_next(&rest, &field);) */
bool table_next(struct bytes *rest, struct field *out);
bool array_next(struct bytes *rest, struct field_value *out);

/* The first field of that name, or a value of type FIELD_ABSENT. */
struct field_value table_find(struct bytes table, const char *name);
struct field_value table_find_bytes(struct bytes table, struct bytes name);

/* Each is false, and leaves *out alone, if the value is absent or of another kind. */
bool field_get_int(struct field_value value, int64_t *out);   /* an integer of any width */
bool field_get_double(struct field_value value, double *out); /* a float or a double */
bool field_get_bool(struct field_value value, bool *out);
bool field_get_timestamp(struct field_value value, uint64_t *out);
bool field_get_string(struct field_value value, struct bytes *out); /* FIELD_STRING only */

/* Equality by value: the width of a number does not matter, nor the order of a table's fields.
 * Two absent values are equal. */
bool field_equal(struct field_value a, struct field_value b);
bool table_equal(struct bytes a, struct bytes b);

/* Appends a form of `table` that is the same bytes exactly when table_equal holds, for use as a
 * key: fields sorted by name, integers as FIELD_I64 and floats as FIELD_DOUBLE. */
void table_put_canonical(struct buffer *out, struct bytes table);

/* RabbitMQ's name for a type in error texts: "longstr", "signedint"... */
const char *field_type_name(enum field_type type);

/* A value for an error text, without quotes and cut to fit: 1000, true, some text.
 *     error_set(err, code, "got '%s'", field_format(value).text) */
struct field_text {
    char text[128];
};
struct field_text field_format(struct field_value value);

/* "none", or "the value '1000' of type 'signedint'", as in RabbitMQ's "inequivalent arg". */
struct field_text field_describe(struct field_value value);

/* Building. Each function appends one field to `out`, or one element of an array if `name` is
 * NULL, so a buffer that holds nothing but fields is a table. Names are at most 255 bytes. */
void table_put(struct buffer *out, const char *name, struct field_value value);
void table_put_bool(struct buffer *out, const char *name, bool value);
void table_put_i32(struct buffer *out, const char *name, int32_t value);
void table_put_i64(struct buffer *out, const char *name, int64_t value);
void table_put_double(struct buffer *out, const char *name, double value);
void table_put_timestamp(struct buffer *out, const char *name, uint64_t seconds);
void table_put_string(struct buffer *out, const char *name, struct bytes value);
void table_put_text(struct buffer *out, const char *name, const char *value);

/* For a name that is not a C string: write it with this, then the value with a NULL name. */
void table_put_name(struct buffer *out, struct bytes name);

/* Starts a FIELD_TABLE or FIELD_ARRAY; what is appended until table_close is inside it. */
size_t table_open(struct buffer *out, const char *name, enum field_type type);
void table_close(struct buffer *out, size_t opened);
