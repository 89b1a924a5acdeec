#include "codec/amqp091/table.h"

#include "base/endian.h"

#include <assert.h>

enum { SIZE_PRECEDES = -1 };

static const struct {
    const char *name; /* NULL for a letter that is no type */
    int size;
} field_types[UINT8_MAX + 1] = {
    [FIELD_BOOL] = {"bool", 1},
    [FIELD_I8] = {"byte", 1},
    [FIELD_U8] = {"unsignedbyte", 1},
    [FIELD_I16] = {"short", 2},
    [FIELD_U16] = {"unsignedshort", 2},
    [FIELD_I32] = {"signedint", 4},
    [FIELD_U32] = {"unsignedint", 4},
    [FIELD_I64] = {"long", 8},
    [FIELD_FLOAT] = {"float", 4},
    [FIELD_DOUBLE] = {"double", 8},
    [FIELD_DECIMAL] = {"decimal", 5},
    [FIELD_STRING] = {"longstr", SIZE_PRECEDES},
    [FIELD_BINARY] = {"binary", SIZE_PRECEDES},
    [FIELD_TIMESTAMP] = {"timestamp", 8},
    [FIELD_ARRAY] = {"array", SIZE_PRECEDES},
    [FIELD_TABLE] = {"table", SIZE_PRECEDES},
    [FIELD_VOID] = {"void", 0},
};

const char *field_type_name(enum field_type type) {
    return type == FIELD_ABSENT ? "none" : field_types[type].name;
}

/* Every message's headers pass through these two, so they keep their place in a register. Each
 * returns the end of what it has read, or NULL if that is cut short or of no known type. */

static inline const uint8_t *read_value(const uint8_t *at, const uint8_t *end,
                                        struct field_value *out) {
    if (at == end)
        return NULL;
    enum field_type type = *at == 'L' ? FIELD_I64 : *at;
    size_t size = (size_t)field_types[type].size;
    at++;
    if (type == FIELD_STRING /* the commonest, with no lookup */ ||
        field_types[type].size == SIZE_PRECEDES) {
        if (end - at < 4)
            return NULL;
        size = load_u32(at);
        at += 4;
    } else if (field_types[type].name == NULL) {
        return NULL;
    }
    *out = (struct field_value){type, {at, size}};
    return size <= (size_t)(end - at) ? at + size : NULL;
}

/* `at` is before `end`. */
static inline const uint8_t *read_field(const uint8_t *at, const uint8_t *end, struct bytes *name,
                                        struct field_value *value) {
    *name = (struct bytes){at + 1, *at};
    return name->len < (size_t)(end - at) ? read_value(name->data + name->len, end, value) : NULL;
}

static inline const uint8_t *end_of(struct bytes b) {
    return bytes_skip(b, b.len).data;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than TABLE_MAX_DEPTH */
static enum table_verdict validate(struct field_value container, unsigned depth) {
    if (depth > TABLE_MAX_DEPTH)
        return TABLE_TOO_DEEP;
    for (const uint8_t *at = container.data.data, *end = end_of(container.data); at != end;) {
        struct bytes name;
        struct field_value value;
        at = container.type == FIELD_TABLE ? read_field(at, end, &name, &value)
                                           : read_value(at, end, &value);
        if (at == NULL)
            return TABLE_MALFORMED;
        enum table_verdict verdict =
            field_is_container(value) ? validate(value, depth + 1) : TABLE_VALID;
        if (verdict != TABLE_VALID)
            return verdict;
    }
    return TABLE_VALID;
}

enum table_verdict table_validate(struct bytes table) {
    return validate((struct field_value){FIELD_TABLE, table}, 1);
}

const char *table_verdict_text(enum table_verdict verdict) {
    static_assert(TABLE_MAX_DEPTH == 64, "the text names the limit");
    return verdict == TABLE_TOO_DEEP ? "tables and arrays are nested more than 64 deep"
                                     : "malformed field table";
}

bool table_next(struct bytes *rest, struct field *out) {
    const uint8_t *start = rest->data, *end = end_of(*rest);
    const uint8_t *next = start == end ? NULL : read_field(start, end, &out->name, &out->value);
    if (next == NULL)
        return false;
    out->encoded = (struct bytes){start, (size_t)(next - start)};
    *rest = (struct bytes){next, (size_t)(end - next)};
    return true;
}

bool array_next(struct bytes *rest, struct field_value *out) {
    const uint8_t *end = end_of(*rest);
    const uint8_t *next = read_value(rest->data, end, out);
    if (next == NULL) {
        *out = (struct field_value){0};
        return false;
    }
    *rest = (struct bytes){next, (size_t)(end - next)};
    return true;
}

struct field_value table_find_bytes(struct bytes table, struct bytes name) {
    struct bytes found;
    struct field_value value;
    for (const uint8_t *at = table.data, *end = end_of(table);
         at != end && (at = read_field(at, end, &found, &value)) != NULL;)
        if (bytes_equal(found, name))
            return value;
    return (struct field_value){0};
}

struct field_value table_find(struct bytes table, const char *name) {
    return table_find_bytes(table, bytes_of(name));
}

bool field_get_int(struct field_value value, int64_t *out) {
    const uint8_t *data = value.data.data;
    switch (value.type) {
    case FIELD_I8:
        *out = data[0] > INT8_MAX ? data[0] - (UINT8_MAX + 1) : data[0];
        return true;
    case FIELD_U8:
        *out = data[0];
        return true;
    case FIELD_I16:
        *out = (int16_t)load_u16(data);
        return true;
    case FIELD_U16:
        *out = load_u16(data);
        return true;
    case FIELD_I32:
        *out = (int32_t)load_u32(data);
        return true;
    case FIELD_U32:
        *out = load_u32(data);
        return true;
    case FIELD_I64:
        *out = (int64_t)load_u64(data);
        return true;
    default:
        return false;
    }
}

union float_bits {
    uint32_t bits;
    float number;
};

union double_bits {
    uint64_t bits;
    double number;
};

bool field_get_double(struct field_value value, double *out) {
    if (value.type == FIELD_FLOAT)
        *out = (union float_bits){load_u32(value.data.data)}.number;
    else if (value.type == FIELD_DOUBLE)
        *out = (union double_bits){load_u64(value.data.data)}.number;
    else
        return false;
    return true;
}

bool field_get_bool(struct field_value value, bool *out) {
    if (value.type != FIELD_BOOL)
        return false;
    *out = value.data.data[0] != 0;
    return true;
}

bool field_get_timestamp(struct field_value value, uint64_t *out) {
    if (value.type != FIELD_TIMESTAMP)
        return false;
    *out = load_u64(value.data.data);
    return true;
}

bool field_get_string(struct field_value value, struct bytes *out) {
    if (value.type != FIELD_STRING)
        return false;
    *out = value.data;
    return true;
}

void table_put_name(struct buffer *out, struct bytes name) {
    write_short_string(out, name);
}

static void start_field(struct buffer *out, const char *name, enum field_type type) {
    assert(type != FIELD_ABSENT);
    if (name != NULL)
        table_put_name(out, bytes_of(name));
    write_u8(out, (uint8_t)type);
}

void table_put(struct buffer *out, const char *name, struct field_value value) {
    start_field(out, name, value.type);
    if (field_types[value.type].size == SIZE_PRECEDES)
        write_long_string(out, value.data);
    else
        write_bytes(out, value.data);
}

void table_put_bool(struct buffer *out, const char *name, bool value) {
    start_field(out, name, FIELD_BOOL);
    write_u8(out, value);
}

void table_put_i32(struct buffer *out, const char *name, int32_t value) {
    start_field(out, name, FIELD_I32);
    write_u32(out, (uint32_t)value);
}

void table_put_i64(struct buffer *out, const char *name, int64_t value) {
    start_field(out, name, FIELD_I64);
    write_u64(out, (uint64_t)value);
}

void table_put_double(struct buffer *out, const char *name, double value) {
    start_field(out, name, FIELD_DOUBLE);
    write_u64(out, (union double_bits){.number = value}.bits);
}

void table_put_timestamp(struct buffer *out, const char *name, uint64_t seconds) {
    start_field(out, name, FIELD_TIMESTAMP);
    write_u64(out, seconds);
}

void table_put_string(struct buffer *out, const char *name, struct bytes value) {
    table_put(out, name, (struct field_value){FIELD_STRING, value});
}

void table_put_text(struct buffer *out, const char *name, const char *value) {
    table_put_string(out, name, bytes_of(value));
}

size_t table_open(struct buffer *out, const char *name, enum field_type type) {
    table_put(out, name, (struct field_value){.type = type});
    return out->len;
}

void table_close(struct buffer *out, size_t opened) {
    store_u32(out->data + opened - sizeof(uint32_t), (uint32_t)(out->len - opened));
}
