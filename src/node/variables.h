/* variables.h: RabbitMQ's environment variables, and what becomes of each. */
#pragma once

#include "node/sources.h"

/* Sets the keys that variables stand for, once the files are read. It complains of a variable that
 * Coney does not act on and that is not safe to ignore. */
void variables_apply(struct config *config, struct os *os, const struct config_sources *sources);

/* Logs one warning for each variable that is ignored. */
void variables_warn(const struct config_sources *sources, struct logger *logger);
