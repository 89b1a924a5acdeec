#include "codec/stomp/destination.h"

static const struct {
    const char *prefix, *name;
} kinds[DESTINATION_KINDS] = {
    [DESTINATION_QUEUE] = {"/queue", "queue"},
    [DESTINATION_AMQ_QUEUE] = {"/amq/queue", "amqqueue"},
    [DESTINATION_REPLY_QUEUE] = {"/reply-queue", "reply_queue"},
    [DESTINATION_TEMP_QUEUE] = {"/temp-queue", "temp_queue"},
    [DESTINATION_TOPIC] = {"/topic", "topic"},
    [DESTINATION_EXCHANGE] = {"/exchange", "exchange"},
};

const char *destination_kind_name(enum destination_kind kind) {
    return kinds[kind].name;
}

static size_t length_before(struct bytes text, uint8_t c) {
    const uint8_t *found = text.len > 0 ? memchr(text.data, c, text.len) : NULL;
    return found != NULL ? (size_t)(found - text.data) : text.len;
}

/* False if the name is too long. */
static bool decode(struct bytes text, uint8_t room[UINT8_MAX], struct bytes *name) {
    *name = text;
    if (length_before(text, '%') == text.len)
        return text.len <= UINT8_MAX;
    *name = (struct bytes){room, 0};
    while (text.len > 0 && name->len < UINT8_MAX) {
        bool is_slash = bytes_starts_with(text, BYTES("%2F"));
        room[name->len++] = is_slash ? '/' : text.data[0];
        text = bytes_skip(text, is_slash ? strlen("%2F") : 1);
    }
    return text.len == 0;
}

/* `rest` follows the prefix and its slash. */
static bool parse_names(struct bytes rest, struct destination *out) {
    if (out->kind == DESTINATION_EXCHANGE) {
        size_t len = length_before(rest, '/');
        if (len == 0 || !decode((struct bytes){rest.data, len}, out->decoded[1], &out->exchange))
            return false;
        rest = bytes_skip(rest, len + (len < rest.len));
    } else if (rest.len == 0) {
        return false;
    }
    return (out->kind == DESTINATION_REPLY_QUEUE || length_before(rest, '/') == rest.len) &&
           decode(rest, out->decoded[0], &out->key);
}

/* Sets *kind, and takes the prefix off *text with any slash after it. */
static bool take_prefix(struct bytes *text, enum destination_kind *kind) {
    for (*kind = 0; *kind < DESTINATION_KINDS; ++*kind) {
        struct bytes prefix = bytes_of(kinds[*kind].prefix);
        if (bytes_starts_with(*text, prefix) &&
            (text->len == prefix.len || text->data[prefix.len] == '/')) {
            *text = bytes_skip(*text, prefix.len + (text->len > prefix.len));
            return true;
        }
    }
    return false;
}

enum destination_verdict destination_parse(struct bytes text, struct destination *out) {
    out->kind = DESTINATION_QUEUE;
    out->exchange = out->key = (struct bytes){0};
    if (length_before(text, '/') < text.len && !take_prefix(&text, &out->kind))
        return DESTINATION_UNKNOWN;
    return parse_names(text, out) ? DESTINATION_VALID : DESTINATION_INVALID;
}

struct bytes destination_after_prefix(struct bytes text) {
    struct bytes rest = text;
    enum destination_kind kind;
    return take_prefix(&rest, &kind) ? bytes_skip(text, strlen(kinds[kind].prefix)) : text;
}

bool destination_has_prefix(struct bytes text) {
    enum destination_kind kind;
    return take_prefix(&text, &kind) && kind != DESTINATION_TEMP_QUEUE;
}

static void put_name(struct buffer *out, struct bytes name) {
    static const char digits[] = "0123456789ABCDEF";
    uint8_t *at = store_u8(buffer_reserve(out, 1 + strlen("%2F") * name.len), '/');
    for (size_t i = 0; i < name.len; i++) {
        uint8_t c = name.data[i];
        if (c == '/' || c == '%' || c < ' ' || c > INT8_MAX)
            at = store_u8(store_u8(store_u8(at, '%'), digits[c >> 4]), digits[c & 0xf]);
        else
            *at++ = c;
    }
    out->len = (size_t)(at - out->data);
}

void destination_put(struct buffer *out, struct bytes exchange, struct bytes key,
                     struct bytes topic_exchange) {
    enum destination_kind kind = DESTINATION_EXCHANGE;
    if (exchange.len == 0)
        kind = DESTINATION_QUEUE;
    else if (bytes_equal(exchange, topic_exchange))
        kind = DESTINATION_TOPIC;
    write_bytes(out, bytes_of(kinds[kind].prefix));
    if (kind == DESTINATION_EXCHANGE)
        put_name(out, exchange);
    if (kind != DESTINATION_EXCHANGE || key.len > 0)
        put_name(out, key);
}
