#include "codec/amqp10/fields.h"

#include "base/memory.h"

#include <ctype.h>

static const struct {
    enum amqp10_type type;
    enum field_type field;
    unsigned width;
} numbers[] = {
    {AMQP10_BOOL, FIELD_BOOL, 1},   {AMQP10_UBYTE, FIELD_U8, 1},      {AMQP10_USHORT, FIELD_U16, 2},
    {AMQP10_UINT, FIELD_U32, 4},    {AMQP10_BYTE, FIELD_I8, 1},       {AMQP10_SHORT, FIELD_I16, 2},
    {AMQP10_INT, FIELD_I32, 4},     {AMQP10_LONG, FIELD_I64, 8},      {AMQP10_ULONG, FIELD_I64, 8},
    {AMQP10_FLOAT, FIELD_FLOAT, 4}, {AMQP10_DOUBLE, FIELD_DOUBLE, 8},
};

static bool has_counterpart(const struct amqp10_value *value) {
    return value->descriptor.len == 0 && value->type != AMQP10_CHAR &&
           value->type != AMQP10_DECIMAL;
}

static void number_to_field(struct buffer *out, const struct amqp10_value *value) {
    size_t i = 0;
    while (numbers[i].type != value->type)
        i++;
    uint8_t bits[8];
    store_u64(bits, value->number);
    struct bytes data = {bits + sizeof bits - numbers[i].width, numbers[i].width};
    table_put(out, NULL, (struct field_value){numbers[i].field, data});
}

/* NOLINTBEGIN(misc-no-recursion): both kinds of value have been checked for their depth */
static void to_element(struct buffer *out, const struct amqp10_value *value) {
    if (value->type == AMQP10_NULL) {
        table_put(out, NULL, (struct field_value){.type = FIELD_VOID});
    } else if (value->type == AMQP10_TIMESTAMP) {
        table_put_timestamp(out, NULL, (uint64_t)((int64_t)value->number / 1000));
    } else if (value->type < AMQP10_CHAR) {
        number_to_field(out, value);
    } else if (value->type == AMQP10_UUID) {
        size_t text = table_open(out, NULL, FIELD_STRING);
        amqp10_put_urn(out, value->data);
        table_close(out, text);
    } else if (!amqp10_is_compound(value->type)) {
        table_put_string(out, NULL, value->data);
    } else if (value->type == AMQP10_MAP) {
        size_t table = table_open(out, NULL, FIELD_TABLE);
        amqp10_to_table(out, value);
        table_close(out, table);
    } else {
        size_t array = table_open(out, NULL, FIELD_ARRAY);
        struct amqp10_value item;
        for (struct amqp10_items items = amqp10_items_of(value); amqp10_next(&items, &item);)
            if (has_counterpart(&item))
                to_element(out, &item);
        table_close(out, array);
    }
}

bool amqp10_to_field(struct buffer *table, struct bytes name, const struct amqp10_value *value) {
    if (name.len > UINT8_MAX || !has_counterpart(value))
        return false;
    table_put_name(table, name);
    to_element(table, value);
    return true;
}

void amqp10_to_table(struct buffer *table, const struct amqp10_value *map) {
    struct amqp10_value key, value;
    for (struct amqp10_items items = amqp10_items_of(map); amqp10_next_pair(&items, &key, &value);)
        if (amqp10_is_text(key.type))
            amqp10_to_field(table, key.data, &value);
}

static void put_number(struct buffer *out, struct field_value value) {
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (numbers[i].field != value.type)
            continue;
        int64_t number;
        if (!field_get_int(value, &number))
            number = value.type == FIELD_BOOL    ? value.data.data[0] != 0
                     : value.type == FIELD_FLOAT ? load_u32(value.data.data)
                                                 : (int64_t)load_u64(value.data.data);
        amqp10_put_number(out, numbers[i].type, (uint64_t)number);
        return;
    }
    amqp10_put_null(out);
}

static bool is_plain_text(struct bytes text) {
    return text.len == 0 || (memchr(text.data, 0, text.len) == NULL && bytes_is_utf8(text));
}

void amqp10_put_field(struct buffer *out, struct field_value value, enum amqp10_type key_type) {
    uint32_t count = 0;
    if (value.type == FIELD_STRING || value.type == FIELD_BINARY) {
        bool is_text = value.type == FIELD_STRING && is_plain_text(value.data);
        amqp10_put_bytes(out, is_text ? AMQP10_STRING : AMQP10_BINARY, value.data);
    } else if (value.type == FIELD_TIMESTAMP) {
        amqp10_put_number(out, AMQP10_TIMESTAMP, load_u64(value.data.data) * 1000);
    } else if (value.type == FIELD_ARRAY) {
        size_t list = amqp10_open(out);
        for (struct field_value item; array_next(&value.data, &item); count++)
            amqp10_put_field(out, item, key_type);
        amqp10_close(out, list, AMQP10_LIST, count);
    } else if (value.type == FIELD_TABLE) {
        size_t map = amqp10_open(out);
        for (struct field field; table_next(&value.data, &field); count += 2) {
            amqp10_put_bytes(out, key_type, field.name);
            amqp10_put_field(out, field.value, key_type);
        }
        amqp10_close(out, map, AMQP10_MAP, count);
    } else {
        put_number(out, value);
    }
}
/* NOLINTEND(misc-no-recursion) */

static const char urn_shape[] = "urn:uuid:XXXXXXXX-XXXX-XXXX-XXXX-XXXXXXXXXXXX";
static const char digits[] = "0123456789abcdef";

void amqp10_put_urn(struct buffer *out, struct bytes uuid) {
    for (size_t i = 0, n = 0; urn_shape[i] != '\0'; i++) {
        char next = urn_shape[i];
        if (next == 'X') {
            next = digits[uuid.data[n / 2] >> (n % 2 == 0 ? 4 : 0) & 0xf];
            n++;
        }
        write_u8(out, (uint8_t)next);
    }
}

bool amqp10_parse_urn(struct bytes text, uint8_t uuid[16]) {
    if (text.len != strlen(urn_shape))
        return false;
    for (size_t i = 0, n = 0; i < text.len; i++) {
        if (urn_shape[i] == 'X' ? !isxdigit(text.data[i]) : text.data[i] != (uint8_t)urn_shape[i])
            return false;
        if (urn_shape[i] == 'X') {
            unsigned digit = (unsigned)(strchr(digits, tolower(text.data[i])) - digits);
            uuid[n / 2] = (uint8_t)(n % 2 == 0 ? digit << 4 : uuid[n / 2] | digit);
            n++;
        }
    }
    return true;
}
