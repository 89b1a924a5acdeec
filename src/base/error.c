#include "base/error.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    enum reply_code code;
    const char *name;
} names[] = {
    {REPLY_SUCCESS, "REPLY_SUCCESS"},
    {REPLY_CONTENT_TOO_LARGE, "CONTENT_TOO_LARGE"},
    {REPLY_NO_ROUTE, "NO_ROUTE"},
    {REPLY_NO_CONSUMERS, "NO_CONSUMERS"},
    {REPLY_CONNECTION_FORCED, "CONNECTION_FORCED"},
    {REPLY_INVALID_PATH, "INVALID_PATH"},
    {REPLY_ACCESS_REFUSED, "ACCESS_REFUSED"},
    {REPLY_NOT_FOUND, "NOT_FOUND"},
    {REPLY_RESOURCE_LOCKED, "RESOURCE_LOCKED"},
    {REPLY_PRECONDITION_FAILED, "PRECONDITION_FAILED"},
    {REPLY_FRAME_ERROR, "FRAME_ERROR"},
    {REPLY_SYNTAX_ERROR, "SYNTAX_ERROR"},
    {REPLY_COMMAND_INVALID, "COMMAND_INVALID"},
    {REPLY_CHANNEL_ERROR, "CHANNEL_ERROR"},
    {REPLY_UNEXPECTED_FRAME, "UNEXPECTED_FRAME"},
    {REPLY_RESOURCE_ERROR, "RESOURCE_ERROR"},
    {REPLY_NOT_ALLOWED, "NOT_ALLOWED"},
    {REPLY_NOT_IMPLEMENTED, "NOT_IMPLEMENTED"},
    {REPLY_INTERNAL_ERROR, "INTERNAL_ERROR"},
};

const char *reply_code_name(enum reply_code code) {
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (names[i].code == code)
            return names[i].name;
    return "";
}

bool reply_code_closes_connection(enum reply_code code) {
    return code == REPLY_CONNECTION_FORCED || code == REPLY_INVALID_PATH || code > 500;
}

bool error_set(struct error *err, enum reply_code code, const char *format, ...) {
    char text[ERROR_TEXT_SIZE]; /* not err->text, which may be among the arguments */
    size_t len = 0;
    if (code != REPLY_PLAIN)
        len = (size_t)snprintf(text, sizeof text, "%s - ", reply_code_name(code));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + len, sizeof text - len, format, arguments);
    va_end(arguments);

    struct bytes whole = bytes_of(text);
    for (size_t at = bytes_utf8_prefix(whole); at < whole.len;) {
        text[at] = '?';
        at += bytes_utf8_prefix(bytes_skip(whole, at));
    }
    err->code = code;
    memcpy(err->text, text, whole.len + 1);
    return false;
}

const char *error_detail(const struct error *err) {
    if (err->code == REPLY_PLAIN)
        return err->text;
    return err->text + strlen(reply_code_name(err->code)) + strlen(" - ");
}
