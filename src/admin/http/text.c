#include "admin/http/text.h"

#include <ctype.h>

struct bytes text_take_until(struct bytes *rest, char separator) {
    const uint8_t *end = rest->len > 0 ? memchr(rest->data, separator, rest->len) : NULL;
    struct bytes taken = {rest->data, end != NULL ? (size_t)(end - rest->data) : rest->len};
    *rest = bytes_skip(*rest, taken.len + (end != NULL));
    return taken;
}

struct bytes text_trim(struct bytes text) {
    while (text.len > 0 && text.data[0] == ' ')
        text = bytes_skip(text, 1);
    while (text.len > 0 && text.data[text.len - 1] == ' ')
        text.len--;
    return text;
}

void text_put_escaped(struct buffer *out, struct bytes text) {
    for (size_t i = 0; i < text.len; i++) {
        uint8_t c = text.data[i];
        if (isalnum(c) || c == '-' || c == '.' || c == '_')
            write_u8(out, c);
        else
            buffer_printf(out, "%%%02X", c);
    }
}
