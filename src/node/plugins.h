/* plugins.h: which of RabbitMQ's plugins the operator has enabled. */
#pragma once

#include <stdbool.h>

struct os;

/* The first of these that exists decides: the list in RABBITMQ_ENABLED_PLUGINS, the file named by
 * RABBITMQ_ENABLED_PLUGINS_FILE, enabled_plugins beside `config_path` (which may be NULL), and
 * /etc/rabbitmq/enabled_plugins. A file that cannot be read enables nothing, and is logged. */
bool plugin_is_enabled(struct os *os, const char *config_path, const char *name);
