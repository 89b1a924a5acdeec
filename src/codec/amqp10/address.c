#include "codec/amqp10/address.h"

#include <ctype.h>

static unsigned hex_value(uint8_t digit) {
    return isdigit(digit) ? digit - (unsigned)'0' : (unsigned)tolower(digit) - 'a' + 10;
}

bool amqp10_unescape(struct bytes part, bool is_query, struct amqp10_name *out) {
    out->len = 0;
    for (size_t i = 0; i < part.len; i++) {
        uint8_t byte = is_query && part.data[i] == '+' ? ' ' : part.data[i];
        if (byte == '%') {
            if (part.len - i < 3 || !isxdigit(part.data[i + 1]) || !isxdigit(part.data[i + 2]))
                return false;
            byte = (uint8_t)(hex_value(part.data[i + 1]) << 4 | hex_value(part.data[i + 2]));
            i += 2;
        }
        if (out->len == sizeof out->text)
            return false;
        out->text[out->len++] = byte;
    }
    return true;
}

void amqp10_put_escaped(struct buffer *out, struct bytes part) {
    for (size_t i = 0; i < part.len; i++) {
        uint8_t byte = part.data[i];
        if (isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~')
            write_u8(out, byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}

static bool has_slash(struct bytes text) {
    return text.len > 0 && memchr(text.data, '/', text.len) != NULL;
}

bool amqp10_parse_address(struct bytes text, struct amqp10_address *out) {
    out->is_queue = bytes_starts_with(text, BYTES(AMQP10_QUEUES));
    if (!out->is_queue && !bytes_starts_with(text, BYTES(AMQP10_EXCHANGES)))
        return false;
    struct bytes name = bytes_skip(text, strlen(out->is_queue ? AMQP10_QUEUES : AMQP10_EXCHANGES));
    struct bytes key = {0};
    const uint8_t *slash = memchr(name.data, '/', name.len);
    if (slash != NULL) {
        key = bytes_skip(name, (size_t)(slash - name.data) + 1);
        name.len -= key.len + 1;
    }
    return name.len > 0 && !(out->is_queue && slash != NULL) && !has_slash(key) &&
           amqp10_unescape(name, false, &out->name) && amqp10_unescape(key, false, &out->key);
}
