#include "base/percent.h"

#include <ctype.h>

void percent_encode(struct buffer *out, struct bytes text) {
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~')
            write_u8(out, byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}

void percent_put_field(struct buffer *out, const char *name, struct bytes value) {
    if (out->len > 0 && out->data[out->len - 1] != '?')
        write_u8(out, '&');
    percent_encode(out, bytes_of(name));
    write_u8(out, '=');
    percent_encode(out, value);
}

static int hex_value(uint8_t digit) {
    return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
}

int percent_take(struct bytes *text, bool plus_is_space) {
    const uint8_t *at = text->data;
    if (at[0] != '%') {
        *text = bytes_skip(*text, 1);
        return plus_is_space && at[0] == '+' ? ' ' : at[0];
    }
    if (text->len < 3 || !isxdigit(at[1]) || !isxdigit(at[2]))
        return -1;
    *text = bytes_skip(*text, 3);
    return hex_value(at[1]) << 4 | hex_value(at[2]);
}
