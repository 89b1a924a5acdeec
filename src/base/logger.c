#include "base/logger.h"

#include "base/buffer.h"

#include <ctype.h>
#include <inttypes.h>
#include <time.h>

enum { WINDOW_MS = 5000, LINES_PER_WINDOW = 50 };

const char *logger_level_name(enum logger_level level) {
    static const char *const names[] = {"debug", "info", "warning", "error", "none"};
    return names[level];
}

static bool is_c1_control(struct bytes text) {
    return text.len >= 2 && text.data[0] == 0xc2 && text.data[1] < 0xa0;
}

/* Escapes control characters, which could forge a line or steer a terminal, as JSON does. */
static void write_escaped(struct buffer *line, struct bytes text, bool json) {
    size_t valid = 0;
    for (size_t at = 0; at < text.len; at++) {
        struct bytes rest = bytes_skip(text, at);
        uint8_t byte = rest.data[0];
        if (at >= valid)
            valid = at + bytes_utf8_prefix(rest);
        if (at == valid)
            write_bytes(line, BYTES("\xef\xbf\xbd"));
        else if (is_c1_control(rest))
            buffer_printf(line, "\\u%04x", text.data[++at]);
        else if (byte < 0x20 || byte == 0x7f)
            buffer_printf(line, "\\u%04x", byte);
        else if (json && (byte == '"' || byte == '\\'))
            buffer_printf(line, "\\%c", byte);
        else
            write_u8(line, byte);
    }
}

static void write_time(struct buffer *line, const struct logger_format *format, uint64_t wall_ms) {
    if (format->time >= LOG_TIME_EPOCH_SECONDS) {
        buffer_printf(line, "%" PRIu64,
                      format->time == LOG_TIME_EPOCH_SECONDS ? wall_ms / 1000 : wall_ms * 1000);
        return;
    }
    time_t seconds = (time_t)(wall_ms / 1000);
    struct tm utc;
    char date[32];
    strftime(date, sizeof date, format->time == LOG_TIME_RFC3339_T ? "%FT%T" : "%F %T",
             gmtime_r(&seconds, &utc));
    const char *quote = format->json ? "\"" : "";
    buffer_printf(line, "%s%s.%03u%s%s", quote, date, (unsigned)(wall_ms % 1000),
                  format->time == LOG_TIME_LAGER ? "" : "Z", quote);
}

static void write_level(struct buffer *line, unsigned style, enum logger_level level) {
    static const char *const of_three[] = {"dbg", "inf", "wrn", "err"};
    static const char *const of_four[] = {"dbug", "info", "warn", "eror"};
    unsigned len = style & ~(unsigned)LOG_LEVEL_IN_CAPITALS;
    const char *name = len == 3   ? of_three[level]
                       : len == 4 ? of_four[level]
                                  : logger_level_name(level);
    for (; *name != '\0'; name++)
        write_u8(line, (uint8_t)(style & LOG_LEVEL_IN_CAPITALS ? toupper(*name) : *name));
}

static struct bytes mapped_name(const char *map, const char *field) {
    struct bytes otherwise = bytes_of(field);
    for (size_t len; map != NULL && *map != '\0'; map += len + strspn(map + len, " ")) {
        len = strcspn(map, " ");
        struct bytes word = {(const uint8_t *)map, len}, from = {word.data, strcspn(map, ": ")};
        if (bytes_is(from, field))
            return from.len == len ? from : bytes_skip(word, from.len + 1);
        if (bytes_is(word, "*:-"))
            otherwise = BYTES("-");
    }
    return otherwise;
}

/* False if the map leaves the field out. */
static bool begin_field(struct buffer *line, const char *map, const char *field) {
    struct bytes name = mapped_name(map, field);
    if (bytes_is(name, "-"))
        return false;
    write_bytes(line, line->len > 1 ? BYTES(",\"") : BYTES("\""));
    write_escaped(line, name, true);
    write_bytes(line, BYTES("\":"));
    return true;
}

struct event {
    uint64_t wall_ms;
    enum logger_level level;
    struct bytes text;
};

static void format_json(struct buffer *line, const struct logger_format *format,
                        const struct event *event) {
    write_u8(line, '{');
    if (begin_field(line, format->field_map, "time"))
        write_time(line, format, event->wall_ms);
    if (begin_field(line, format->field_map, "level")) {
        write_u8(line, '"');
        write_level(line, format->level, event->level);
        write_u8(line, '"');
    }
    if (begin_field(line, format->field_map, "msg")) {
        write_u8(line, '"');
        write_escaped(line, event->text, true);
        write_u8(line, '"');
    }
    write_u8(line, '}');
}

static void write_line(void (*write)(void *context, struct bytes line), void *context,
                       const struct logger_format *format, const struct event *event) {
    struct buffer line = {0};
    if (format->json) {
        format_json(&line, format, event);
    } else {
        write_time(&line, format, event->wall_ms);
        write_bytes(&line, BYTES(" ["));
        write_level(&line, format->level, event->level);
        write_bytes(&line, BYTES("] "));
        write_escaped(&line, event->text, false);
    }
    write_u8(&line, '\n');
    write(context, buffer_bytes(&line));
    buffer_free(&line);
}

/* The message's record, or else the one that has been quiet longest. */
static struct logger_rate *rate_of(struct logger *logger, const char *format) {
    struct logger_rate *oldest = &logger->rates[0];
    for (size_t i = 0; i < LOGGER_TRACKED_MESSAGES; i++) {
        if (logger->rates[i].format == format)
            return &logger->rates[i];
        if (logger->rates[i].since_ms < oldest->since_ms)
            oldest = &logger->rates[i];
    }
    *oldest = (struct logger_rate){.format = format, .since_ms = *logger->wall_ms};
    return oldest;
}

void logger_write(struct logger *logger, enum logger_level level, const char *format, ...) {
    bool to_console = level >= logger->level && logger->write != NULL && !logger->is_console_off;
    bool to_file = level >= logger->file.level && logger->file.write != NULL;
    if (!to_console && !to_file)
        return;
    struct logger_rate *rate = rate_of(logger, format);
    uint64_t left_out = 0;
    if (*logger->wall_ms - rate->since_ms >= WINDOW_MS) {
        left_out = rate->count > LINES_PER_WINDOW ? rate->count - LINES_PER_WINDOW : 0;
        *rate = (struct logger_rate){.format = format, .since_ms = *logger->wall_ms};
    }
    if (++rate->count > LINES_PER_WINDOW && level != LEVEL_DEBUG)
        return;

    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    if (level != LEVEL_DEBUG && rate->count == LINES_PER_WINDOW)
        buffer_printf(&text, " (more lines like this are left out for a few seconds)");
    else if (level != LEVEL_DEBUG && left_out > 0)
        buffer_printf(&text, " (%" PRIu64 " lines like this were left out)", left_out);
    struct event event = {*logger->wall_ms, level, buffer_bytes(&text)};
    if (to_console)
        write_line(logger->write, logger->context, &logger->format, &event);
    if (to_file)
        write_line(logger->file.write, logger->file.context, &logger->file.format, &event);
    buffer_free(&text);
}
