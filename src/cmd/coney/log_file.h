/* log_file.h: the file of log.file, and its rotation. A file that has been moved away or removed,
 * as by logrotate, is made anew for the next line. */
#pragma once

#include "base/error.h"
#include "base/logger.h"
#include "node/log_config.h"

struct log_file;

/* Creates the file and its directories, and makes it the logger's second output. `rotation` and
 * `logger` must outlive it. */
struct log_file *log_file_open(const char *path, const struct log_rotation *rotation,
                               struct logger *logger, struct error *err);
bool log_file_reopen(struct log_file *file); /* if that fails, the one that is open stays */
void log_file_close(struct log_file **file); /* harmless if NULL */
