/* sources.h: where a node's settings come from. As in RabbitMQ, from lowest precedence to highest:
 * some variables, the main file, the further files, the other variables. */
#pragma once

#include "node/config.h"

struct config_sources {
    const char *path;  /* of --config, or NULL */
    bool has_data_dir; /* one was named, so that the default is not used */
};

/* Reads the files and the variables, ahead of config_finish, which reports their problems too. */
void config_load_sources(struct config *config, struct os *os,
                         const struct config_sources *sources);
