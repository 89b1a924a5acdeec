#include "base/printable.h"

static bool starts_with_control(struct bytes text) {
    return text.data[0] < 0x20 || text.data[0] == 0x7f ||
           (text.data[0] == 0xc2 && text.len > 1 && text.data[1] < 0xa0);
}

static void write_escape(struct buffer *out, uint8_t byte) {
    if (byte == '\t' || byte == '\n' || byte == '\r')
        buffer_printf(out, "\\%c", byte == '\t' ? 't' : byte == '\n' ? 'n' : 'r');
    else
        buffer_printf(out, "\\x%02x", byte);
}

void write_printable(struct buffer *out, struct bytes text) {
    size_t valid_until = 0, control_until = 0;
    for (size_t at = 0; at < text.len; at++) {
        struct bytes rest = bytes_skip(text, at);
        if (at >= valid_until)
            valid_until = at + bytes_utf8_prefix(rest);
        if (starts_with_control(rest))
            control_until = at + (rest.data[0] == 0xc2 ? 2 : 1);
        if (at == valid_until || at < control_until)
            write_escape(out, rest.data[0]);
        else
            write_u8(out, rest.data[0]);
    }
}
