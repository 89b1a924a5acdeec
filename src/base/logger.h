/* logger.h: one line for each event that an operator cares about. Whatever a line quotes stays
 * text, and a message that repeats quickly is counted instead of written. For the loop's thread. */
#pragma once

#include "base/bytes.h"

enum logger_level { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARNING, LEVEL_ERROR, LEVEL_NONE };

enum { LOGGER_TRACKED_MESSAGES = 64 };

struct logger {
    enum logger_level level; /* the lowest that is written */
    bool json;
    /* Gets each line with its newline. While it is NULL, nothing is written. */
    void (*write)(void *context, struct bytes line);
    void *context;
    uint64_t dropped_lines;  /* counted by `write` */
    const uint64_t *wall_ms; /* the loop's clock */
    struct logger_rate {
        const char *format; /* tells the messages apart */
        uint64_t since_ms;
        uint64_t count;
    } rates[LOGGER_TRACKED_MESSAGES];
};

__attribute__((format(printf, 3, 4))) void
logger_write(struct logger *logger, enum logger_level level, const char *format, ...);
const char *logger_level_name(enum logger_level level);
