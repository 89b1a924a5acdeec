/* log_config.h: the log.* settings: where the log goes, in what form, and when its file rotates. */
#pragma once

#include "base/logger.h"

#include <time.h>

/* The local times at which a file rotates. A field of -1 matches any; all zero is never. */
struct log_schedule {
    bool is_set;
    int minute, hour, weekday, day; /* a day of 0 is the month's last */
};

/* "$H30", "$D0", "$W0D23", "$M1D0" or "$MLD0", as for newsyslog; or "" for never. */
bool log_schedule_parse(const char *text, struct log_schedule *out);

/* Whether one of its times lies after `since`, and not after `now`. */
bool log_schedule_is_due(const struct log_schedule *schedule, time_t since, time_t now);

struct log_rotation {
    uint64_t size; /* 0 is no limit */
    uint32_t count;
    struct log_schedule schedule;
};

struct log_output_config {
    enum logger_level level;
    struct logger_format format;
};

struct log_config {
    struct log_output_config console, file;
    enum logger_level default_level;
    bool wants_console, wants_file; /* the second matters if no name is given */
    const char *file_name, *directory;
    struct log_rotation rotation;
};

/* The path of the log's file, which the caller frees, or NULL if there is to be none. */
char *log_config_path(const struct log_config *config, const char *node_name);
