/* variables.h: RabbitMQ's environment variables, and their order among the sources of settings. */
#pragma once

#include "node/config.h"

struct config_sources {
    const char *path;               /* of --config, or NULL */
    const char *const *environment; /* "NAME=value", ended by NULL */
    bool has_data_dir;              /* one was named, so that the default is not used */
};

/* Reads the files and the variables, ahead of config_finish. It fails for a variable that Coney
 * does not act on and that is not safe to ignore. */
bool config_load_sources(struct config *config, struct os *os, const struct config_sources *sources,
                         struct error *err);

/* Logs one warning for each variable that is ignored. */
void variables_warn(const struct config_sources *sources, struct logger *logger);
