/* value.h: the types of AMQP 1.0 (part 1 of the specification), read in place.
 *
 * Reading a list, map or array only finds its bounds. Call amqp10_validate once where bytes enter
 * the program; everything else here is safe on any bytes, but treats damage as the end. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* How deep lists, maps and arrays may nest, the outermost included, and how many elements that take
 * no bytes the arrays of one validated text may have between them. */
enum { AMQP10_MAX_DEPTH = 64, AMQP10_MAX_EMPTY_ELEMENTS = 10000 };

enum amqp10_type {
    AMQP10_NULL, /* also what is missing */
    AMQP10_BOOL,
    AMQP10_UBYTE,
    AMQP10_USHORT,
    AMQP10_UINT,
    AMQP10_ULONG,
    AMQP10_BYTE,
    AMQP10_SHORT,
    AMQP10_INT,
    AMQP10_LONG,
    AMQP10_TIMESTAMP,
    AMQP10_FLOAT,
    AMQP10_DOUBLE,
    AMQP10_CHAR,
    AMQP10_DECIMAL,
    AMQP10_UUID,
    AMQP10_BINARY,
    AMQP10_STRING,
    AMQP10_SYMBOL,
    AMQP10_LIST,
    AMQP10_MAP,
    AMQP10_ARRAY,
};

/* The format codes that are written by name. */
enum amqp10_code {
    CODE_DESCRIBED = 0x00,
    CODE_NULL = 0x40,
    CODE_TRUE = 0x41,
    CODE_FALSE = 0x42,
    CODE_UINT0 = 0x43,
    CODE_LIST0 = 0x45,
    CODE_UBYTE = 0x50,
    CODE_SMALL_UINT = 0x52,
    CODE_SMALL_ULONG = 0x53,
    CODE_UINT = 0x70,
    CODE_UUID = 0x98,
    CODE_BINARY8 = 0xa0,
    CODE_STRING8 = 0xa1,
    CODE_SYMBOL8 = 0xa3,
    CODE_STRING32 = 0xb1,
    CODE_SYMBOL32 = 0xb3,
    CODE_LIST8 = 0xc0,
    CODE_MAP8 = 0xc1,
    CODE_MAP32 = 0xd1,
    CODE_ARRAY8 = 0xe0,
    CODE_WIDE = 0x10, /* added to the code of a type with a size of one byte, for that of four */
};

struct amqp10_value {
    enum amqp10_type type;
    uint32_t count;          /* of a list or array; a map's keys and values together */
    uint64_t number;         /* up to AMQP10_CHAR: signed types extended, and a float's bits */
    struct bytes data;       /* what follows the code, size and count */
    struct bytes descriptor; /* encoded; empty if the value has none */
    struct bytes encoded;    /* all of it, to copy it unchanged; empty for an element of an array */
};

static inline bool amqp10_is_unsigned(enum amqp10_type type) {
    return type >= AMQP10_UBYTE && type <= AMQP10_ULONG;
}

static inline bool amqp10_is_signed(enum amqp10_type type) {
    return type >= AMQP10_BYTE && type <= AMQP10_LONG;
}

static inline bool amqp10_is_text(enum amqp10_type type) {
    return type == AMQP10_STRING || type == AMQP10_SYMBOL;
}

static inline bool amqp10_is_compound(enum amqp10_type type) {
    return type >= AMQP10_LIST;
}

/* Fails the cursor, and gives a null, if the value is cut short or of no known type. */
void amqp10_read(struct cursor *c, struct amqp10_value *out);
struct amqp10_value amqp10_decode(struct bytes encoded); /* the first value, or a null */
double amqp10_real(const struct amqp10_value *value);    /* of a float or a double */

/* Checks any number of values, one after the other. Returns NULL, or the fault for an error. */
const char *amqp10_validate(struct bytes values);

/* Goes through a list, map or array, and treats any other value as empty:
 *     for (struct amqp10_items items = amqp10_items_of(&list); amqp10_next(&items, &item);) */
struct amqp10_items {
    struct cursor in;
    uint32_t left;
    uint8_t code; /* of an array's elements; otherwise CODE_DESCRIBED */
    struct bytes descriptor;
};

struct amqp10_items amqp10_items_of(const struct amqp10_value *compound);
bool amqp10_next(struct amqp10_items *items, struct amqp10_value *out);

static inline bool amqp10_next_pair(struct amqp10_items *items, struct amqp10_value *key,
                                    struct amqp10_value *value) {
    return amqp10_next(items, key) && amqp10_next(items, value);
}

/* The value under a string or symbol in a map, or a null. */
struct amqp10_value amqp10_find(const struct amqp10_value *map, struct bytes key);
/* For a field that is "multiple": whether it is that symbol, or an array or list with it. */
bool amqp10_has_symbol(struct bytes encoded, const char *symbol);

/* Building. Each function appends one value to `out`, in its shortest form. */
void amqp10_put_null(struct buffer *out);
void amqp10_put_number(struct buffer *out, enum amqp10_type type, uint64_t number); /* to CHAR */
/* Of a binary, string, symbol or UUID. */
void amqp10_put_bytes(struct buffer *out, enum amqp10_type type, struct bytes data);
void amqp10_put_descriptor(struct buffer *out, uint8_t code); /* the value follows */

static inline void amqp10_put_symbol(struct buffer *out, const char *symbol) {
    amqp10_put_bytes(out, AMQP10_SYMBOL, bytes_of(symbol));
}

static inline void amqp10_put_string(struct buffer *out, struct bytes text) {
    amqp10_put_bytes(out, AMQP10_STRING, text);
}

/* Starts a list, map or array; what is appended until amqp10_close is inside it. An array begins
 * with the code of its elements, which then have none. A map counts its keys and its values. */
size_t amqp10_open(struct buffer *out);
void amqp10_close(struct buffer *out, size_t opened, enum amqp10_type type, uint32_t count);
void amqp10_put_symbols(struct buffer *out, const char *const *symbols,
                        size_t count); /* an array */
