#include "codec/stomp/frame.h"

#include "base/numbers.h"

/* Takes a line off *rest, and gives it without its LF or CR LF. */
static bool take_line(struct bytes *rest, struct bytes *line) {
    const uint8_t *end = rest->len > 0 ? memchr(rest->data, '\n', rest->len) : NULL;
    if (end == NULL)
        return false;
    *line = (struct bytes){rest->data, (size_t)(end - rest->data)};
    *rest = bytes_skip(*rest, line->len + 1);
    if (line->len > 0 && end[-1] == '\r')
        line->len--;
    return true;
}

static uint8_t meaning_of_escape(uint8_t letter) {
    switch (letter) {
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case 'c':
        return ':';
    case '\\':
        return '\\';
    default:
        return 0;
    }
}

/* `out` has room for it, so that earlier results do not move. False for an undefined escape. */
static bool unescape(struct bytes *text, struct buffer *out) {
    if (text->len == 0 || memchr(text->data, '\\', text->len) == NULL)
        return true;
    size_t start = out->len;
    for (size_t i = 0; i < text->len; i++) {
        uint8_t c = text->data[i];
        if (c == '\\' && (++i == text->len || (c = meaning_of_escape(text->data[i])) == 0))
            return false;
        out->data[out->len++] = c;
    }
    *text = bytes_skip(buffer_bytes(out), start);
    return true;
}

/* CONNECT is never escaped. The specification has STOMP both ways, and so have clients. */
static bool decode_header(struct stomp_reader *reader, struct bytes command,
                          struct stomp_header *header, size_t head_len) {
    bool is_greeting = bytes_is(command, "STOMP");
    if (reader->version == STOMP_1_0 && !is_greeting) {
        if (!bytes_is(command, "CONNECT")) /* whose version is not known yet */
            header->value = stomp_trim_start(header->value);
        return true;
    }
    if (memchr(header->name.data, '\\', header->name.len + 1 + header->value.len) == NULL)
        return true;
    if (reader->unescaped.len == 0)
        buffer_reserve(&reader->unescaped, head_len);
    return (unescape(&header->name, &reader->unescaped) &&
            unescape(&header->value, &reader->unescaped)) ||
           is_greeting;
}

static bool add_header(struct stomp_reader *reader, struct stomp_frame *frame, struct bytes line,
                       size_t head_len, struct error *err) {
    const uint8_t *colon = memchr(line.data, ':', line.len);
    if (colon == NULL)
        return error_set(err, REPLY_PLAIN, "the header line '%.*s' has no colon", BYTES_ARG(line));
    struct bytes name = {line.data, (size_t)(colon - line.data)};
    struct stomp_header header = {name, bytes_skip(line, name.len + 1)};
    if (!decode_header(reader, frame->command, &header, head_len))
        return error_set(err, REPLY_PLAIN, "the header '%.*s' has an undefined escape",
                         BYTES_ARG(name));
    for (size_t i = 0; i < frame->header_count; i++)
        if (bytes_equal(frame->headers[i].name, header.name))
            return true;
    if (frame->header_count == STOMP_MAX_HEADERS)
        return error_set(err, REPLY_PLAIN, "the frame has over %d headers", STOMP_MAX_HEADERS);
    frame->headers[frame->header_count++] = header;
    return true;
}

static enum stomp_status too_large(const char *what, size_t limit, struct error *err) {
    error_set(err, REPLY_PLAIN, "%s larger than %zu bytes", what, limit);
    return STOMP_MALFORMED;
}

static enum stomp_status read_head(struct stomp_reader *reader, struct bytes *input,
                                   struct stomp_frame *frame, struct error *err) {
    size_t limit = min_u64(reader->max_frame_bytes, STOMP_MAX_HEAD_BYTES);
    struct bytes rest = {input->data, min_u64(input->len, limit)}, line;
    size_t head_len = rest.len;
    reader->unescaped.len = frame->header_count = 0;
    if (take_line(&rest, &frame->command)) {
        while (take_line(&rest, &line)) {
            if (line.len == 0) {
                *input = bytes_skip(*input, head_len - rest.len);
                return STOMP_COMPLETE;
            }
            if (!add_header(reader, frame, line, head_len, err))
                return STOMP_MALFORMED;
        }
    }
    return head_len < limit ? STOMP_INCOMPLETE
                            : too_large("the frame's command and headers are", limit, err);
}

/* `room` is how long the body may be. */
static enum stomp_status read_body(struct stomp_reader *reader, struct bytes rest, size_t room,
                                   struct stomp_frame *frame, struct error *err) {
    struct bytes announced = stomp_header(frame, "content-length");
    uint64_t len;
    if (announced.data == NULL) {
        const uint8_t *nul = memchr(rest.data + reader->searched, 0, rest.len - reader->searched);
        len = reader->searched = nul != NULL ? (size_t)(nul - rest.data) : rest.len;
    } else if (!bytes_to_u64(stomp_trim(announced), &len)) {
        error_set(err, REPLY_PLAIN, "content-length '%.*s' is not a number", BYTES_ARG(announced));
        return STOMP_MALFORMED;
    }
    if (len > room)
        return too_large("the frame is", reader->max_frame_bytes, err);
    if (len >= rest.len)
        return STOMP_INCOMPLETE;
    if (rest.data[len] != 0) {
        error_set(err, REPLY_PLAIN, "no NUL follows the body's content-length of %ju",
                  (uintmax_t)len);
        return STOMP_MALFORMED;
    }
    reader->searched = 0;
    frame->body = (struct bytes){rest.data, len};
    return STOMP_COMPLETE;
}

enum stomp_status stomp_read(struct stomp_reader *reader, struct bytes *input,
                             struct stomp_frame *frame, struct error *err) {
    while (input->len > 0 &&
           (input->data[0] == '\n' || input->data[0] == '\r' || input->data[0] == 0))
        *input = bytes_skip(*input, 1);
    struct bytes rest = *input;
    enum stomp_status status = read_head(reader, &rest, frame, err);
    if (status == STOMP_COMPLETE)
        status =
            read_body(reader, rest, reader->max_frame_bytes - (input->len - rest.len), frame, err);
    if (status == STOMP_COMPLETE)
        *input = bytes_skip(rest, frame->body.len + 1);
    return status;
}

bool stomp_flag(const struct stomp_frame *frame, const char *name, bool absent) {
    struct bytes value = stomp_header(frame, name);
    if (bytes_is(value, "true") || bytes_is(value, "True"))
        return true;
    return absent && !bytes_is(value, "false") && !bytes_is(value, "False");
}

struct bytes stomp_trim_start(struct bytes text) {
    while (text.len > 0 && text.data[0] == ' ')
        text = bytes_skip(text, 1);
    return text;
}

struct bytes stomp_trim(struct bytes text) {
    text = stomp_trim_start(text);
    while (text.len > 0 && text.data[text.len - 1] == ' ')
        text.len--;
    return text;
}

struct bytes stomp_take_item(struct bytes *list) {
    const uint8_t *comma = list->len > 0 ? memchr(list->data, ',', list->len) : NULL;
    struct bytes item = {list->data, comma != NULL ? (size_t)(comma - list->data) : list->len};
    *list = bytes_skip(*list, item.len + (comma != NULL));
    return item;
}

void stomp_put_escaped(struct buffer *out, enum stomp_version version, struct bytes text) {
    static const uint8_t letters[STOMP_VERSIONS][UINT8_MAX + 1] = {
        [STOMP_1_0] = {['\n'] = 'n'},
        [STOMP_1_1] = {['\n'] = 'n', [':'] = 'c', ['\\'] = '\\'},
        [STOMP_1_2] = {['\n'] = 'n', [':'] = 'c', ['\\'] = '\\', ['\r'] = 'r'},
    };
    uint8_t *at = buffer_reserve(out, 2 * text.len);
    for (size_t i = 0; i < text.len; i++) {
        uint8_t letter = letters[version][text.data[i]];
        if (letter != 0)
            *at++ = '\\';
        *at++ = letter != 0 ? letter : text.data[i];
    }
    out->len = (size_t)(at - out->data);
}

static bool holds(struct bytes text, uint8_t c) {
    return text.len > 0 && memchr(text.data, c, text.len) != NULL;
}

void stomp_put_header(struct buffer *out, enum stomp_version version, struct bytes name,
                      struct bytes value) {
    if (name.len == 0 || holds(name, 0) || holds(value, 0) ||
        (version == STOMP_1_0 && holds(name, ':')))
        return;
    stomp_put_escaped(out, version, name);
    write_u8(out, ':');
    stomp_put_escaped(out, version, value);
    write_u8(out, '\n');
}

void stomp_put_number(struct buffer *out, uint64_t number) {
    uint8_t digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (uint8_t)('0' + number % 10);
    while ((number /= 10) > 0);
    write_bytes(out, (struct bytes){digits + first, sizeof digits - first});
}

void stomp_end_head(struct buffer *out, size_t body_len) {
    if (body_len > 0) {
        write_bytes(out, BYTES("content-length:"));
        stomp_put_number(out, body_len);
        write_u8(out, '\n');
    }
    write_u8(out, '\n');
}
