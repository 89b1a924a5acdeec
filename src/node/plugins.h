/* plugins.h: RabbitMQ's plugins whose work is built in, and which of them are enabled. That decides
 * whether a plugin's ports are open; one without ports works either way. Nothing here needs a
 * running node. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

struct logger;
struct os;

#define PLUGIN_MANAGEMENT "rabbitmq_management"
#define PLUGIN_PROMETHEUS "rabbitmq_prometheus"

/* Zeroed, it has none enabled. */
struct plugins {
    uint64_t listed;     /* a bit for each row of the table */
    uint64_t configured; /* likewise: those whose ports the configuration names */
    bool is_chosen;      /* from the operator's list, not from the default or a change to it */
    char *file;          /* where a change is kept; NULL if a variable holds the list */
};

/* The first of these that exists decides: the list in RABBITMQ_ENABLED_PLUGINS or RABBITMQ_PLUGINS;
 * the file named by RABBITMQ_ENABLED_PLUGINS_FILE; enabled_plugins beside `config_path`, or if that
 * is NULL in RabbitMQ's directory; and enabled_plugins in `data_dir`. With none, all are enabled
 * but those of further protocols.
 * It fails for a list that cannot be read, or names a plugin that Coney lacks. */
bool plugins_load(struct os *os, const char *config_path, const char *data_dir, struct plugins *out,
                  struct error *err);
void plugins_free(struct plugins *plugins);

/* Logs a warning for each listed plugin that Coney lacks and can safely ignore. */
void plugins_warn(const struct plugins *plugins, struct logger *logger);

/* Enables it because a key names one of its ports. Disabling it then lasts until the next start. */
void plugins_add_configured(struct plugins *plugins, const char *name);

/* Whether it is listed, or needed by one that is. */
bool plugins_lists(const struct plugins *plugins, const char *name);
bool plugins_has(const struct plugins *plugins, const char *name); /* that, or configured */

/* Applies {"set": [names]}, then "enable", then "disable", of which at least one must be there.
 * After a failure nothing has changed. */
bool plugins_change(struct plugins *plugins, const json_t *change, struct error *err);
bool plugins_save(struct os *os, const struct plugins *plugins, struct error *err);

/* New references: a row for each built-in plugin; and the names of those that `plugins` has, and
 * `other` has not. `other` may be NULL. */
json_t *plugins_json(const struct plugins *plugins);
json_t *plugins_names_json(const struct plugins *plugins, const struct plugins *other);
