/* logger.h: one line for each event that an operator cares about. Whatever a line quotes stays
 * text, and a message that repeats quickly is counted instead of written. For the loop's thread. */
#pragma once

#include "base/bytes.h"

enum logger_level { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARNING, LEVEL_ERROR, LEVEL_NONE };

enum { LOGGER_TRACKED_MESSAGES = 64 };

enum logger_time_format {
    LOG_TIME_RFC3339_T,
    LOG_TIME_RFC3339_SPACE,
    LOG_TIME_LAGER,
    LOG_TIME_EPOCH_SECONDS,
    LOG_TIME_EPOCH_MICROSECONDS,
};

/* A length that the level's name is cut to, or 0, with this added for capitals. */
enum { LOG_LEVEL_IN_CAPITALS = 1 << 8 };

/* All zero is the default. */
struct logger_format {
    bool json;
    enum logger_time_format time;
    unsigned level;
    /* For JSON, or NULL: words such as "time:ts" to rename a field, "level:-" to leave it out, and
     * "*:-" to leave out those that are not named. */
    const char *field_map;
};

struct logger {
    enum logger_level level; /* the lowest that is written */
    struct logger_format format;
    /* Gets each line with its newline. While it is NULL, nothing is written. */
    void (*write)(void *context, struct bytes line);
    void *context;
    struct {
        enum logger_level level;
        struct logger_format format;
        void (*write)(void *context, struct bytes line);
        void *context;
    } file;                  /* a second output, with the same members */
    bool is_console_off;     /* the first output is not used, whatever its level */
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
