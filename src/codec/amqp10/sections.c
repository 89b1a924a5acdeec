#include "codec/amqp10/sections.h"

#include "codec/amqp10/quick.h"

struct section {
    enum amqp10_kind kind;
    enum amqp10_type type;
    struct bytes encoded;
    size_t data_len; /* of a binary */
};

__attribute__((always_inline)) static inline struct section read_section(struct cursor *c) {
    struct quick_value quick;
    if (quick_peek(c->rest, &quick) && quick.descriptor >= AMQP10_HEADER &&
        quick.descriptor <= AMQP10_FOOTER)
        return (struct section){quick.descriptor, quick.type, read_bytes(c, quick.size),
                                quick.data.len};
    struct amqp10_value value;
    struct cursor in = *c; /* a copy, so that the caller's can stay in registers */
    amqp10_read(&in, &value);
    *c = in;
    return (struct section){amqp10_kind_of(value.descriptor), value.type, value.encoded,
                            value.data.len};
}

static bool is_body(enum amqp10_kind kind) {
    return kind >= AMQP10_DATA && kind <= AMQP10_VALUE;
}

static bool is_of_its_type(enum amqp10_kind kind, enum amqp10_type type) {
    switch (kind) {
    case AMQP10_HEADER:
    case AMQP10_PROPERTIES:
    case AMQP10_SEQUENCE:
        return type == AMQP10_LIST;
    case AMQP10_DATA:
        return type == AMQP10_BINARY;
    case AMQP10_VALUE:
        return true;
    default: /* some clients send a null for an empty map */
        return type == AMQP10_MAP || type == AMQP10_NULL;
    }
}

/* Returns NULL, or the fault. */
static inline const char *note_section(enum amqp10_kind kind, struct bytes encoded,
                                       struct amqp10_sections *out) {
    out->has_header |= kind == AMQP10_HEADER;
    if (kind == AMQP10_HEADER && !quick_read_header(encoded, &out->header)) {
        struct amqp10_composite header;
        const char *fault = amqp10_decode_composite(encoded, &header);
        out->header = header.header;
        return fault;
    }
    if (kind == AMQP10_MESSAGE_ANNOTATIONS)
        out->annotations = encoded;
    else if (kind == AMQP10_PROPERTIES)
        out->properties = encoded;
    else if (kind == AMQP10_APPLICATION_PROPERTIES)
        out->application_properties = encoded;
    return NULL;
}

static const char *check_order(enum amqp10_kind kind, enum amqp10_kind previous) {
    if (kind < AMQP10_HEADER)
        return "a message holds something that is not a section";
    bool may_repeat = kind == AMQP10_DATA || kind == AMQP10_SEQUENCE;
    if (kind < previous || (kind == previous ? !may_repeat : is_body(kind) && is_body(previous)))
        return "a message's sections are repeated or out of order";
    return NULL;
}

const char *amqp10_split(struct bytes encoded, struct bytes *head, struct bytes *body,
                         struct amqp10_sections *out) {
    *out = (struct amqp10_sections){0};
    size_t bare_at = 0, body_at = SIZE_MAX;
    enum amqp10_kind previous = AMQP10_NO_KIND;
    struct cursor c = cursor_over(encoded);
    bool needs_validating = false;
    while (cursor_has_more(&c)) {
        size_t at = encoded.len - c.rest.len;
        struct section section = read_section(&c);
        if (c.failed)
            return "a message's section is cut short, or is of no known type";
        enum amqp10_kind kind = section.kind;
        const char *fault = check_order(kind, previous);
        if (fault == NULL && !is_of_its_type(kind, section.type))
            fault = "a message's section is of the wrong type";
        if (fault != NULL || (fault = note_section(kind, section.encoded, out)) != NULL)
            return fault;
        needs_validating |= kind != AMQP10_HEADER && amqp10_is_compound(section.type);
        if (kind < AMQP10_PROPERTIES)
            bare_at = at + section.encoded.len;
        if (is_body(kind) && body_at == SIZE_MAX) {
            out->body_is_plain = kind == AMQP10_DATA && c.rest.len == 0;
            body_at = out->body_is_plain ? encoded.len - section.data_len : at;
        }
        previous = kind;
    }
    if (body_at == SIZE_MAX)
        return "a message has no body";
    *head = (struct bytes){encoded.data, body_at};
    *body = bytes_skip(encoded, body_at);
    out->bare = bytes_skip(*head, bare_at);
    return needs_validating ? amqp10_validate(encoded) : NULL;
}

static bool starts_with_data(struct bytes rest) {
    if (rest.len > 2 && rest.data[1] == CODE_SMALL_ULONG)
        return rest.data[2] == AMQP10_DATA;
    return rest.len > 0 &&
           amqp10_kind_of(amqp10_decode(bytes_skip(rest, 1)).encoded) == AMQP10_DATA;
}

void amqp10_scan(struct bytes head, struct amqp10_sections *out) {
    *out = (struct amqp10_sections){.bare = head};
    for (struct cursor c = cursor_over(head); cursor_has_more(&c);) {
        if (starts_with_data(c.rest)) {
            out->body_is_plain = true;
            return;
        }
        struct section section = read_section(&c);
        enum amqp10_kind kind = section.kind;
        note_section(kind, section.encoded, out);
        if (kind >= AMQP10_HEADER && kind < AMQP10_PROPERTIES)
            out->bare = c.rest;
    }
}

struct amqp10_value amqp10_property(const struct amqp10_sections *sections,
                                    enum amqp10_property property) {
    struct amqp10_value value = {0};
    if (sections->properties.len == 0)
        return value;
    struct amqp10_value list = amqp10_decode(sections->properties);
    struct amqp10_items items = amqp10_items_of(&list);
    for (unsigned i = 0; i <= property && amqp10_next(&items, &value);)
        i++;
    return value;
}

static uint8_t *store_option(uint8_t *at, struct amqp10_option option) {
    if (!option.is_set || option.value == 0)
        return store_u8(at, option.is_set ? CODE_UINT0 : CODE_NULL);
    return store_u32(store_u8(at, CODE_UINT), option.value);
}

void amqp10_put_header(struct buffer *out, const struct amqp10_header *header) {
    enum { LONGEST = 6 + 1 + 2 + 5 + 1 + 5, SIZE_AT = 4 };
    uint8_t *start = buffer_reserve(out, LONGEST);
    uint8_t *at = bytes_put(start, BYTES("\x00\x53\x70\xc0\x00\x05")); /* a list of five fields */
    at = store_u8(at, header->durable ? CODE_TRUE : CODE_FALSE);
    at = store_u8(at, header->priority.is_set ? CODE_UBYTE : CODE_NULL);
    if (header->priority.is_set)
        at = store_u8(at, (uint8_t)header->priority.value);
    at =
        store_u8(store_option(at, header->ttl_ms), header->first_acquirer ? CODE_TRUE : CODE_FALSE);
    at = store_option(at, header->delivery_count);
    start[SIZE_AT] = (uint8_t)(at - start - SIZE_AT - 1);
    out->len += (size_t)(at - start);
}

void amqp10_put_data_prefix(struct buffer *out, size_t size) {
    amqp10_put_descriptor(out, AMQP10_DATA);
    if (size <= UINT8_MAX)
        store_u8(store_u8(buffer_extend(out, 2), CODE_BINARY8), (uint8_t)size);
    else
        store_u32(store_u8(buffer_extend(out, 5), CODE_BINARY8 + CODE_WIDE), (uint32_t)size);
}

bool amqp10_is_encoded_body(struct bytes body) {
    struct bytes head, rest;
    struct amqp10_sections sections;
    return is_body(amqp10_kind_of(amqp10_decode(body).descriptor)) &&
           amqp10_split(body, &head, &rest, &sections) == NULL;
}
