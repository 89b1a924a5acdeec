#include "node/conf_syntax.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <ctype.h>

enum { KEY_MAX_BYTES = 512, VALUE_MAX_BYTES = 8192, BLOCK_MAX_BYTES = 256 * 1024 };

/* The length of the longest start of `text` that has none of `stops`. */
static size_t span_until(struct bytes text, const char *stops) {
    size_t len = 0;
    while (len < text.len && (text.data[len] == '\0' || strchr(stops, text.data[len]) == NULL))
        len++;
    return len;
}

static struct bytes take_until(struct bytes *text, const char *stops) {
    struct bytes taken = {text->data, span_until(*text, stops)};
    *text = bytes_skip(*text, taken.len);
    return taken;
}

static bool take_prefix(struct bytes *text, const char *prefix) {
    if (!bytes_starts_with(*text, bytes_of(prefix)))
        return false;
    *text = bytes_skip(*text, strlen(prefix));
    return true;
}

static bool take_suffix(struct bytes *text, const char *suffix) {
    size_t len = strlen(suffix);
    if (text->len < len || !bytes_is(bytes_skip(*text, text->len - len), suffix))
        return false;
    text->len -= len;
    return true;
}

static struct bytes trimmed(struct bytes text) {
    static const char no_break_space[] = "\xc2\xa0"; /* in text that was copied from a web page */
    while (take_prefix(&text, " ") || take_prefix(&text, "\t") ||
           take_prefix(&text, no_break_space)) {
    }
    while (take_suffix(&text, " ") || take_suffix(&text, "\t") ||
           take_suffix(&text, no_break_space)) {
    }
    return text;
}

static bool is_blank_or_comment(struct bytes text) {
    text = trimmed(text);
    return text.len == 0 || text.data[0] == '#';
}

static bool is_text(struct bytes text) {
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl(text.data[i]) && text.data[i] != '\t')
            return false;
    return bytes_is_utf8(text);
}

static char *text_copy(struct bytes text) {
    return memory_printf("%.*s", BYTES_ARG(text));
}

struct conf_reader conf_reader_over(struct bytes text) {
    take_prefix(&text, "\xef\xbb\xbf"); /* a byte-order mark */
    return (struct conf_reader){.rest = text};
}

static struct bytes take_line(struct conf_reader *reader) {
    struct bytes line = take_until(&reader->rest, "\r\n");
    take_prefix(&reader->rest, "\r");
    take_prefix(&reader->rest, "\n");
    reader->line++;
    return line;
}

/* Takes the quotes and the comment off what follows the '='. */
static bool bare_value(struct bytes text, struct bytes *value, struct error *err) {
    const char *quote = take_prefix(&text, "'") ? "'" : take_prefix(&text, "\"") ? "\"" : NULL;
    if (quote == NULL) {
        *value = trimmed(take_until(&text, "#"));
        return value->len > 0 ||
               error_set(err, REPLY_PLAIN, "expected a value after the '='; an empty one is ''");
    }
    *value = take_until(&text, quote);
    if (!take_prefix(&text, quote))
        return error_set(err, REPLY_PLAIN, "the value's opening %s is never closed", quote);
    return is_blank_or_comment(text) ||
           error_set(err, REPLY_PLAIN, "expected nothing after the value's closing %s", quote);
}

/* The length of the name in a "$(NAME)" at the start of `text`, or 0. */
static size_t variable_length(struct bytes text) {
    if (!take_prefix(&text, "$("))
        return 0;
    size_t len = 0;
    while (len < text.len && (isalnum(text.data[len]) || text.data[len] == '_'))
        len++;
    return len < text.len && text.data[len] == ')' ? len : 0;
}

static bool append_variable(struct buffer *out, struct bytes name, struct error *err) {
    char *terminated = text_copy(name);
    const char *value = getenv(terminated);
    free(terminated);
    if (value == NULL || !is_text(bytes_of(value)))
        return error_set(err, REPLY_PLAIN, "the environment variable %.*s is %s", BYTES_ARG(name),
                         value == NULL ? "not set" : "not one line of UTF-8");
    write_bytes(out, bytes_of(value));
    return true;
}

static bool expand(struct bytes text, struct buffer *out, struct error *err) {
    while (text.len > 0) {
        size_t len = variable_length(text);
        if (len == 0)
            write_u8(out, text.data[0]);
        else if (!append_variable(out, (struct bytes){text.data + 2, len}, err))
            return false;
        text = bytes_skip(text, len == 0 ? 1 : len + strlen("$()"));
        if (out->len > VALUE_MAX_BYTES)
            return error_set(err, REPLY_PLAIN, "the value is over %d bytes", VALUE_MAX_BYTES);
    }
    return true;
}

#define BLOCK_QUOTE "'''"

/* Takes the lines up to the closing quotes, after a line that ended in the opening ones. */
static bool take_block(struct conf_reader *reader, struct buffer *out, struct error *err) {
    unsigned first = reader->line;
    for (bool is_valid = true; reader->rest.len > 0;) {
        struct bytes line = trimmed(take_line(reader));
        bool is_last = take_suffix(&line, BLOCK_QUOTE);
        is_valid &= is_text(line) && out->len + line.len <= BLOCK_MAX_BYTES;
        if (is_valid && line.len > 0)
            buffer_printf(out, "%s%.*s", out->len > 0 ? "\n" : "", BYTES_ARG(line));
        if (is_last)
            return is_valid ||
                   error_set(err, REPLY_PLAIN, "expected up to %d bytes of UTF-8", BLOCK_MAX_BYTES);
    }
    reader->line = first;
    return error_set(err, REPLY_PLAIN, "the value's opening %s is never closed", BLOCK_QUOTE);
}

static bool parse_line(struct conf_reader *reader, struct bytes line, struct conf_line *out,
                       struct error *err) {
    if (!is_text(line))
        return error_set(err, REPLY_PLAIN, "expected plain text: save the file as UTF-8");
    if (strchr("[{%", line.data[0]) != NULL)
        return error_set(err, REPLY_PLAIN,
                         "expected 'key = value': sections and Erlang terms are not supported");
    struct bytes key = trimmed(take_until(&line, "=# \t"));
    line = trimmed(line);
    if (key.len == 0 || key.len > KEY_MAX_BYTES || !take_prefix(&line, "="))
        return error_set(err, REPLY_PLAIN, "expected 'key = value'");

    struct bytes value;
    struct buffer expanded = {0};
    bool ok = bytes_is(trimmed(line), BLOCK_QUOTE)
                  ? take_block(reader, &expanded, err)
                  : bare_value(trimmed(line), &value, err) && expand(value, &expanded, err);
    if (ok)
        *out = (struct conf_line){text_copy(key), text_copy(buffer_bytes(&expanded))};
    buffer_free(&expanded);
    return ok;
}

bool conf_read_line(struct conf_reader *reader, struct conf_line *out, struct error *err) {
    *out = (struct conf_line){0};
    while (reader->rest.len > 0) {
        struct bytes line = take_line(reader);
        if (!is_blank_or_comment(line))
            return parse_line(reader, trimmed(line), out, err);
    }
    return true;
}
