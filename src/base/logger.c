#include "base/logger.h"

#include "base/buffer.h"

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

static void write_line(const struct logger *logger, enum logger_level level, struct bytes text) {
    time_t seconds = (time_t)(*logger->wall_ms / 1000);
    unsigned ms = (unsigned)(*logger->wall_ms % 1000);
    struct tm utc;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));

    struct buffer line = {0};
    const char *name = logger_level_name(level);
    if (logger->json)
        buffer_printf(&line, "{\"time\":\"%s.%03uZ\",\"level\":\"%s\",\"msg\":\"", date, ms, name);
    else
        buffer_printf(&line, "%s.%03uZ [%s] ", date, ms, name);
    write_escaped(&line, text, logger->json);
    write_bytes(&line, logger->json ? BYTES("\"}\n") : BYTES("\n"));
    logger->write(logger->context, buffer_bytes(&line));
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
    if (level < logger->level || logger->write == NULL)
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
    write_line(logger, level, buffer_bytes(&text));
    buffer_free(&text);
}
