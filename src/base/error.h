/* error.h: an error carries its reply code and text. The code that finds the problem words it,
 * callers pass `false` up, and the edge turns it into a close, an HTTP status or an exit. */
#pragma once

#include <stdbool.h>

enum reply_code {
    REPLY_PLAIN = 0, /* not for an AMQP client: the text gets no prefix */
    REPLY_SUCCESS = 200,
    REPLY_CONTENT_TOO_LARGE = 311,
    REPLY_NO_ROUTE = 312,
    REPLY_NO_CONSUMERS = 313,
    REPLY_CONNECTION_FORCED = 320,
    REPLY_INVALID_PATH = 402,
    REPLY_ACCESS_REFUSED = 403,
    REPLY_NOT_FOUND = 404,
    REPLY_RESOURCE_LOCKED = 405,
    REPLY_PRECONDITION_FAILED = 406,
    REPLY_FRAME_ERROR = 501,
    REPLY_SYNTAX_ERROR = 502,
    REPLY_COMMAND_INVALID = 503,
    REPLY_CHANNEL_ERROR = 504,
    REPLY_UNEXPECTED_FRAME = 505,
    REPLY_RESOURCE_ERROR = 506,
    REPLY_NOT_ALLOWED = 530,
    REPLY_NOT_IMPLEMENTED = 540,
    REPLY_INTERNAL_ERROR = 541,
};

enum { ERROR_TEXT_SIZE = 512 };

struct error {
    enum reply_code code;
    char text[ERROR_TEXT_SIZE]; /* valid UTF-8; an AMQP close carries its first 255 bytes */
};

/* Writes "NOT_FOUND - <detail>", cut to fit between characters. Always returns false. */
__attribute__((format(printf, 3, 4))) bool error_set(struct error *err, enum reply_code code,
                                                     const char *format, ...);
const char *error_detail(const struct error *err); /* the text without its prefix */
const char *reply_code_name(enum reply_code code); /* "NOT_FOUND" */
bool reply_code_closes_connection(enum reply_code code);
