/* environment.h: the variables and places by which RabbitMQ's deployments describe a node. The
 * broker and coneyctl read them alike. */
#pragma once

#include "base/error.h"

/* NULL if it is not set or, as RabbitMQ has it, empty. */
const char *environment_get(const char *name);

/* Where RabbitMQ would look for `file`: in /etc/rabbitmq, under $SYS_PREFIX, or in the directory
 * that Bitnami's chart mounts. The caller frees the result. */
char *environment_config_path(const char *file);

/* Adds the assignments of rabbitmq-env.conf to the environment, whose own variables win. The file
 * is $RABBITMQ_CONF_ENV_FILE or, with `has_default`, the usual one. Call it before any thread
 * starts.
 */
bool environment_load_file(bool has_default, struct error *err);
