#include "codec/amqp10/value.h"

#include <assert.h>

/* One more than the type, so that 0 is a code that means nothing. */
#define IS(type) (AMQP10_##type + 1)
static const uint8_t type_of_code[UINT8_MAX + 1] = {
    [0x40] = IS(NULL),    [0x41] = IS(BOOL),    [0x42] = IS(BOOL),   [0x43] = IS(UINT),
    [0x44] = IS(ULONG),   [0x45] = IS(LIST),    [0x50] = IS(UBYTE),  [0x51] = IS(BYTE),
    [0x52] = IS(UINT),    [0x53] = IS(ULONG),   [0x54] = IS(INT),    [0x55] = IS(LONG),
    [0x56] = IS(BOOL),    [0x60] = IS(USHORT),  [0x61] = IS(SHORT),  [0x70] = IS(UINT),
    [0x71] = IS(INT),     [0x72] = IS(FLOAT),   [0x73] = IS(CHAR),   [0x74] = IS(DECIMAL),
    [0x80] = IS(ULONG),   [0x81] = IS(LONG),    [0x82] = IS(DOUBLE), [0x83] = IS(TIMESTAMP),
    [0x84] = IS(DECIMAL), [0x94] = IS(DECIMAL), [0x98] = IS(UUID),   [0xa0] = IS(BINARY),
    [0xa1] = IS(STRING),  [0xa3] = IS(SYMBOL),  [0xb0] = IS(BINARY), [0xb1] = IS(STRING),
    [0xb3] = IS(SYMBOL),  [0xc0] = IS(LIST),    [0xc1] = IS(MAP),    [0xd0] = IS(LIST),
    [0xd1] = IS(MAP),     [0xe0] = IS(ARRAY),   [0xf0] = IS(ARRAY),
};

static bool takes_no_bytes(uint8_t code) {
    return code >> 4 == 0x4;
}

static inline void read_fixed(struct cursor *c, size_t width, struct amqp10_value *out) {
    out->data = read_bytes(c, width);
    const uint8_t *at = out->data.data;
    if (at == NULL)
        return;
    uint64_t bits = width == 1   ? at[0]
                    : width == 2 ? load_u16(at)
                    : width == 4 ? load_u32(at)
                                 : load_u64(at);
    uint64_t sign = amqp10_is_signed(out->type) ? UINT64_C(1) << (8 * width - 1) : 0;
    out->number = (bits ^ sign) - sign;
}

static inline void read_compound(struct cursor *c, bool is_wide, struct amqp10_value *out) {
    struct cursor inner = cursor_over(is_wide ? read_long_string(c) : read_short_string(c));
    out->count = is_wide ? read_u32(&inner) : read_u8(&inner);
    out->data = inner.rest;
    c->failed |= inner.failed;
}

/* The high four bits of a code say how long the value is. */
__attribute__((always_inline)) static inline void read_after_code(struct cursor *c, uint8_t code,
                                                                  struct amqp10_value *out) {
    *out = (struct amqp10_value){.type = type_of_code[code] - 1};
    switch (type_of_code[code] == 0 ? 0 : code >> 4) {
    case 0x4:
        out->number = code == CODE_TRUE;
        break;
    case 0x5:
        read_fixed(c, 1, out);
        c->failed |= out->type == AMQP10_BOOL && out->number > 1;
        break;
    case 0x6:
        read_fixed(c, 2, out);
        break;
    case 0x7:
        read_fixed(c, 4, out);
        break;
    case 0x8:
        read_fixed(c, 8, out);
        break;
    case 0x9:
        out->data = read_bytes(c, 16);
        break;
    case 0xa:
        out->data = read_short_string(c);
        break;
    case 0xb:
        out->data = read_long_string(c);
        break;
    case 0xc:
    case 0xe:
        read_compound(c, false, out);
        break;
    case 0xd:
    case 0xf:
        read_compound(c, true, out);
        break;
    default:
        c->failed = true;
    }
}

/* Reads what follows CODE_DESCRIBED, and returns the code. Of several descriptors it keeps the
 * outermost. The specification reserves all but numbers and symbols, so compound ones are refused.
 */
static uint8_t read_descriptors(struct cursor *c, struct bytes *descriptor) {
    uint8_t code = CODE_DESCRIBED;
    for (unsigned depth = 0; code == CODE_DESCRIBED && !c->failed; depth++) {
        struct bytes start = c->rest;
        struct amqp10_value value;
        read_after_code(c, read_u8(c), &value);
        c->failed |= amqp10_is_compound(value.type) || depth == AMQP10_MAX_DEPTH;
        if (depth == 0)
            *descriptor = (struct bytes){start.data, start.len - c->rest.len};
        code = read_u8(c);
    }
    return code;
}

void amqp10_read(struct cursor *c, struct amqp10_value *out) {
    struct bytes start = c->rest, descriptor = {0};
    uint8_t code = read_u8(c);
    if (code == CODE_DESCRIBED)
        code = read_descriptors(c, &descriptor);
    read_after_code(c, code, out);
    out->descriptor = descriptor;
    out->encoded = (struct bytes){start.data, start.len - c->rest.len};
    if (c->failed)
        *out = (struct amqp10_value){0};
}

struct amqp10_value amqp10_decode(struct bytes encoded) {
    struct cursor c = cursor_over(encoded);
    struct amqp10_value value;
    amqp10_read(&c, &value);
    return value;
}

double amqp10_real(const struct amqp10_value *value) {
    union {
        uint32_t bits;
        float number;
    } narrow = {(uint32_t)value->number};
    union {
        uint64_t bits;
        double number;
    } wide = {value->number};
    return value->type == AMQP10_FLOAT ? narrow.number : wide.number;
}

struct amqp10_items amqp10_items_of(const struct amqp10_value *compound) {
    struct amqp10_items items = {.in = cursor_over(compound->data), .left = compound->count};
    /* Some clients leave the code out of an empty array. */
    if (compound->type == AMQP10_ARRAY && (items.left > 0 || compound->data.len > 0)) {
        items.code = read_u8(&items.in);
        if (items.code == CODE_DESCRIBED)
            items.code = read_descriptors(&items.in, &items.descriptor);
        items.in.failed |= type_of_code[items.code] == 0;
    }
    return items;
}

bool amqp10_next(struct amqp10_items *items, struct amqp10_value *out) {
    if (items->left > 0 && items->code == CODE_DESCRIBED) {
        amqp10_read(&items->in, out);
    } else if (items->left > 0) {
        read_after_code(&items->in, items->code, out);
        out->descriptor = items->descriptor;
    }
    if (items->left == 0 || items->in.failed) {
        *out = (struct amqp10_value){0};
        return false;
    }
    items->left--;
    return true;
}

static const char malformed[] =
    "a value is cut short, or is not of the size or type that it claims";

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than AMQP10_MAX_DEPTH */
static const char *validate(const struct amqp10_value *compound, unsigned depth,
                            uint64_t *empty_elements) {
    static_assert(AMQP10_MAX_DEPTH == 64 && AMQP10_MAX_EMPTY_ELEMENTS == 10000, "see the texts");
    if (depth > AMQP10_MAX_DEPTH)
        return "lists, maps and arrays are nested more than 64 deep";
    if (compound->type == AMQP10_MAP && compound->count % 2 != 0)
        return "a map has a key without a value";
    struct amqp10_items items = amqp10_items_of(compound);
    if (takes_no_bytes(items.code) && (*empty_elements += items.left) > AMQP10_MAX_EMPTY_ELEMENTS)
        return "arrays have more than 10000 elements that take no bytes";
    for (struct amqp10_value item; amqp10_next(&items, &item);) {
        const char *fault =
            amqp10_is_compound(item.type) ? validate(&item, depth + 1, empty_elements) : NULL;
        if (fault != NULL)
            return fault;
    }
    return cursor_is_done(&items.in) ? NULL : malformed;
}

const char *amqp10_validate(struct bytes values) {
    uint64_t empty_elements = 0;
    struct cursor c = cursor_over(values);
    while (cursor_has_more(&c)) {
        struct amqp10_value value;
        amqp10_read(&c, &value);
        const char *fault =
            amqp10_is_compound(value.type) ? validate(&value, 1, &empty_elements) : NULL;
        if (fault != NULL)
            return fault;
    }
    return c.failed ? malformed : NULL;
}

struct amqp10_value amqp10_find(const struct amqp10_value *map, struct bytes key) {
    struct amqp10_value name, value;
    for (struct amqp10_items items = amqp10_items_of(map);
         map->type == AMQP10_MAP && amqp10_next_pair(&items, &name, &value);)
        if (amqp10_is_text(name.type) && bytes_equal(name.data, key))
            return value;
    return (struct amqp10_value){0};
}

bool amqp10_has_symbol(struct bytes encoded, const char *symbol) {
    struct amqp10_value value = amqp10_decode(encoded);
    struct amqp10_items items = amqp10_items_of(&value);
    do {
        if (amqp10_is_text(value.type) && bytes_is(value.data, symbol))
            return true;
    } while (amqp10_next(&items, &value));
    return false;
}

void amqp10_put_null(struct buffer *out) {
    write_u8(out, CODE_NULL);
}

void amqp10_put_number(struct buffer *out, enum amqp10_type type, uint64_t number) {
    static const struct {
        uint8_t zero, small, full;
    } codes[] = {
        [AMQP10_BOOL] = {CODE_FALSE, 0, CODE_TRUE},
        [AMQP10_UBYTE] = {0, 0, 0x50},
        [AMQP10_USHORT] = {0, 0, 0x60},
        [AMQP10_UINT] = {0x43, 0x52, 0x70},
        [AMQP10_ULONG] = {0x44, 0x53, 0x80},
        [AMQP10_BYTE] = {0, 0, 0x51},
        [AMQP10_SHORT] = {0, 0, 0x61},
        [AMQP10_INT] = {0, 0x54, 0x71},
        [AMQP10_LONG] = {0, 0x55, 0x81},
        [AMQP10_TIMESTAMP] = {0, 0, 0x83},
        [AMQP10_FLOAT] = {0, 0, 0x72},
        [AMQP10_DOUBLE] = {0, 0, 0x82},
        [AMQP10_CHAR] = {0, 0, 0x73},
    };
    assert(type >= AMQP10_BOOL && type <= AMQP10_CHAR);
    bool is_small = number + (amqp10_is_signed(type) ? 128 : 0) <= UINT8_MAX;
    uint8_t code = number == 0 && codes[type].zero != 0 ? codes[type].zero
                   : is_small && codes[type].small != 0 ? codes[type].small
                                                        : codes[type].full;
    size_t width = code >> 4 < 0x5 ? 0 : (size_t)1 << ((code >> 4) - 0x5);
    uint8_t *at = buffer_reserve(out, 1 + sizeof number);
    store_u64(store_u8(at, code), width == 0 ? 0 : number << (64 - 8 * width));
    out->len += 1 + width;
}

void amqp10_put_bytes(struct buffer *out, enum amqp10_type type, struct bytes data) {
    uint8_t code = type == AMQP10_BINARY   ? CODE_BINARY8
                   : type == AMQP10_STRING ? CODE_STRING8
                                           : CODE_SYMBOL8;
    uint8_t *at = buffer_reserve(out, 1 + sizeof(uint32_t) + data.len);
    if (type == AMQP10_UUID)
        at = store_u8(at, CODE_UUID);
    else if (data.len <= UINT8_MAX)
        at = store_u8(store_u8(at, code), (uint8_t)data.len);
    else
        at = store_u32(store_u8(at, code + CODE_WIDE), (uint32_t)data.len);
    out->len = (size_t)(bytes_put(at, data) - out->data);
}

void amqp10_put_descriptor(struct buffer *out, uint8_t code) {
    store_u8(store_u16(buffer_extend(out, 3), CODE_DESCRIBED << 8 | CODE_SMALL_ULONG), code);
}

enum { NARROW_HEAD = 1 + 1 + 1, WIDE_HEAD = 1 + 4 + 4 };

size_t amqp10_open(struct buffer *out) {
    buffer_extend(out, NARROW_HEAD);
    return out->len;
}

void amqp10_close(struct buffer *out, size_t opened, enum amqp10_type type, uint32_t count) {
    uint8_t code = type == AMQP10_LIST ? CODE_LIST8 : type == AMQP10_MAP ? CODE_MAP8 : CODE_ARRAY8;
    size_t size = out->len - opened;
    if (type == AMQP10_LIST && count == 0) {
        out->len = opened - NARROW_HEAD;
        write_u8(out, CODE_LIST0);
    } else if (size < UINT8_MAX && count <= UINT8_MAX) {
        uint8_t *at = store_u8(out->data + opened - NARROW_HEAD, code);
        store_u8(store_u8(at, (uint8_t)(1 + size)), (uint8_t)count);
    } else {
        buffer_extend(out, WIDE_HEAD - NARROW_HEAD);
        uint8_t *at = out->data + opened - NARROW_HEAD;
        memmove(at + WIDE_HEAD, at + NARROW_HEAD, size);
        store_u32(store_u32(store_u8(at, code + CODE_WIDE), (uint32_t)(4 + size)), count);
    }
}

void amqp10_put_symbols(struct buffer *out, const char *const *symbols, size_t count) {
    size_t array = amqp10_open(out);
    write_u8(out, CODE_SYMBOL8);
    for (size_t i = 0; i < count; i++)
        write_short_string(out, bytes_of(symbols[i]));
    amqp10_close(out, array, AMQP10_ARRAY, (uint32_t)count);
}
