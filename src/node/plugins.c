#include "node/plugins.h"

#include "base/buffer.h"
#include "base/environment.h"
#include "base/logger.h"
#include "base/memory.h"
#include "os/file.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <libgen.h>

enum { FILE_MAX_BYTES = 64 * 1024 };

/* A row with no description is not built in. Charts list such plugins whether they use them or not,
 * and they do nothing until a key selects them, which is refused. */
static const struct plugin {
    const char *name, *description;
    const char *needs;
    bool is_optional; /* it is not enabled by default, since it opens a port for clients */
} table[] = {
    // clang-format off
    {"rabbitmq_amqp1_0", .description = "AMQP 1.0, which is always on"},
    {"rabbitmq_auth_backend_cache", .description = "Remembers the answers of a login back end"},
    {"rabbitmq_auth_backend_http", .description = "Logins by a web service"},
    {"rabbitmq_auth_backend_internal_loopback", .description = "Internal users, from this machine only"},
    {"rabbitmq_auth_backend_ldap", .description = "Logins by a directory"},
    {"rabbitmq_auth_backend_oauth2", .description = "Logins by token"},
    {"rabbitmq_auth_mechanism_ssl", .description = "Logins by client certificate"},
    {"rabbitmq_consistent_hash_exchange", .description = "The exchange type x-consistent-hash"},
    {"rabbitmq_delayed_message_exchange", .description = "The exchange type x-delayed-message"},
    {"rabbitmq_exchange_federation", .description = "Federated exchanges"},
    {"rabbitmq_federation", .description = "Federated exchanges and queues"},
    {"rabbitmq_federation_common", .description = "What those share"},
    {"rabbitmq_federation_management", .description = "Federation's routes in the HTTP API"},
    {"rabbitmq_federation_prometheus", .description = "Federation's metrics"},
    {"rabbitmq_event_exchange", .description = "The exchange amq.rabbitmq.event"},
    {PLUGIN_MANAGEMENT, "The HTTP API and the console", .needs = "rabbitmq_management_agent"},
    {"rabbitmq_management_agent", "Statistics for the HTTP API", .needs = "rabbitmq_web_dispatch"},
    {"rabbitmq_mqtt", "MQTT", .is_optional = true},
    {"rabbitmq_peer_discovery_common", .description = "What the ways to find peers share"},
    {"rabbitmq_peer_discovery_k8s", "Finds peers in a StatefulSet", .needs = "rabbitmq_peer_discovery_common"},
    {PLUGIN_PROMETHEUS, "Metrics for Prometheus", .needs = "rabbitmq_management_agent"},
    {"rabbitmq_queue_federation", .description = "Federated queues"},
    {"rabbitmq_random_exchange", .description = "The exchange type x-random"},
    {"rabbitmq_recent_history_exchange", .description = "The exchange type x-recent-history"},
    {"rabbitmq_shovel", .description = "Dynamic shovels"},
    {"rabbitmq_shovel_management", .description = "Their routes in the HTTP API"},
    {"rabbitmq_shovel_prometheus", .description = "Their metrics"},
    {"rabbitmq_stomp", "STOMP", .is_optional = true},
    {"rabbitmq_stream", "The stream protocol", .is_optional = true},
    {"rabbitmq_stream_management", "Its routes in the HTTP API", .needs = "rabbitmq_stream", .is_optional = true},
    {"rabbitmq_web_dispatch", .description = "The HTTP server"},
    {"rabbitmq_web_mqtt", "MQTT over WebSockets", .needs = "rabbitmq_mqtt", .is_optional = true},
    {"rabbitmq_web_stomp", "STOMP over WebSockets", .needs = "rabbitmq_stomp", .is_optional = true},

    {.name = "rabbitmq_aws"},
    {.name = "rabbitmq_peer_discovery_aws"},
    {.name = "rabbitmq_peer_discovery_consul"},
    {.name = "rabbitmq_peer_discovery_etcd"},
    {.name = "rabbitmq_top"},
    // clang-format on
};
static_assert(ARRAY_LEN(table) <= 64, "a plugin is a bit of a uint64_t");

static uint64_t bit(size_t row) {
    return UINT64_C(1) << row;
}

static uint64_t bit_of(const char *name) {
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if (strcmp(table[row].name, name) == 0)
            return bit(row);
    return 0;
}

static uint64_t built_in(void) {
    uint64_t set = 0;
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        set |= table[row].description != NULL ? bit(row) : 0;
    return set;
}

/* All plugins but the optional, with dependencies left implicit. Ansible disables every listed
 * plugin that it was not asked for, which would also disable the plugins that need it. */
static uint64_t listed_by_default(void) {
    uint64_t set = built_in();
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if (table[row].is_optional)
            set &= ~bit(row);
        else if (table[row].needs != NULL)
            set &= ~bit_of(table[row].needs);
    return set;
}

static uint64_t with_needs(uint64_t set) {
    for (uint64_t before = 0; before != set;) {
        before = set;
        for (size_t row = 0; row < ARRAY_LEN(table); row++)
            if ((set & bit(row)) != 0 && table[row].needs != NULL)
                set |= bit_of(table[row].needs);
    }
    return set;
}

static uint64_t running(const struct plugins *plugins) {
    return plugins != NULL ? (with_needs(plugins->listed) | plugins->configured) & built_in() : 0;
}

void plugins_add_configured(struct plugins *plugins, const char *name) {
    plugins->configured |= bit_of(name);
}

bool plugins_lists(const struct plugins *plugins, const char *name) {
    return (with_needs(plugins->listed) & bit_of(name)) != 0;
}

bool plugins_has(const struct plugins *plugins, const char *name) {
    return (running(plugins) & bit_of(name)) != 0;
}

/* Reading a list */

/* Returns the plugin's bit if that is among `allowed`, and otherwise adds its name to `missing`. */
static uint64_t take_name(const char *name, uint64_t allowed, struct buffer *missing) {
    uint64_t found = bit_of(name) & allowed;
    if (found == 0)
        buffer_printf(missing, "%s%.64s", missing->len > 0 ? ", " : "", name);
    return found;
}

static bool check_none_missing(struct buffer *missing, const char *place, struct error *err) {
    bool ok = missing->len == 0 || error_set(err, REPLY_PLAIN, "%s: Coney has no plugin %.*s",
                                             place, BYTES_ARG(buffer_bytes(missing)));
    buffer_free(missing);
    return ok;
}

static bool read_names(const char *list, const char *place, uint64_t *set, struct error *err) {
    struct buffer missing = {0};
    char *copy = memory_strdup(list);
    *set = 0;
    for (char *rest = copy, *name; (name = strsep(&rest, ",; ")) != NULL;)
        if (name[0] != '\0')
            *set |= strcmp(name, "ALL") == 0 ? built_in() : take_name(name, UINT64_MAX, &missing);
    free(copy);
    return check_none_missing(&missing, place, err);
}

/* The file is an Erlang list of atoms, "[one, 'two'].", with comments after '%'. This leaves
 * "[one,two]." in `out`, ended by a NUL. */
static void compact(struct bytes text, struct buffer *out) {
    struct bytes byte_order_mark = BYTES("\xef\xbb\xbf");
    bool in_comment = false;
    for (size_t i = bytes_starts_with(text, byte_order_mark) ? byte_order_mark.len : 0;
         i < text.len; i++) {
        uint8_t c = text.data[i];
        in_comment = c == '%' || (in_comment && c != '\n');
        if (!in_comment && !isspace(c) && c != '\'')
            write_u8(out, c);
    }
    write_u8(out, 0);
}

static bool read_term(struct bytes text, const char *path, uint64_t *set, struct error *err) {
    struct buffer term = {0};
    compact(text, &term);
    char *list = (char *)term.data;
    char *end = strchr(list, ']');
    bool is_list = list[0] == '[' && end != NULL && strcmp(end, "].") == 0;
    if (is_list) {
        *end = '\0';
        list++;
    }
    bool ok =
        is_list || term.len == 1
            ? read_names(list, path, set, err)
            : error_set(err, REPLY_PLAIN,
                        "%s: expected a list such as [rabbitmq_management,rabbitmq_prometheus].",
                        path);
    buffer_free(&term);
    return ok;
}

/* NULL if the operator has none. RabbitMQ keeps it beside rabbitmq.conf and conf.d. */
static char *find_chosen_file(struct os *os, const char *config_path) {
    const char *named = environment_get("RABBITMQ_ENABLED_PLUGINS_FILE");
    if (named != NULL)
        return memory_strdup(named);
    char *copy = config_path != NULL ? memory_strdup(config_path) : NULL;
    char *path = copy != NULL ? memory_printf("%s/enabled_plugins", dirname(copy))
                              : environment_config_path("enabled_plugins");
    free(copy);
    struct file_status status;
    if (file_status(os, path, &status) == 0)
        return path;
    free(path);
    return NULL;
}

bool plugins_load(struct os *os, const char *config_path, const char *data_dir, struct plugins *out,
                  struct error *err) {
    static const char *const variables[] = {"RABBITMQ_ENABLED_PLUGINS", "RABBITMQ_PLUGINS"};
    *out = (struct plugins){.is_chosen = true};
    for (size_t i = 0; i < ARRAY_LEN(variables); i++)
        if (getenv(variables[i]) != NULL) /* even if it is empty, as in RabbitMQ */
            return read_names(getenv(variables[i]), variables[i], &out->listed, err);
    out->file = find_chosen_file(os, config_path);
    if (out->file == NULL)
        *out = (struct plugins){.listed = listed_by_default(),
                                .file = memory_printf("%s/enabled_plugins", data_dir)};
    struct buffer text = {0};
    int failure = file_load(os, out->file, FILE_MAX_BYTES, &text);
    /* A data directory that cannot be used is reported when it is opened. */
    bool is_absent =
        failure == -ENOENT || (!out->is_chosen && (failure == -ENOTDIR || failure == -EACCES));
    bool ok = failure >= 0 ? read_term(buffer_bytes(&text), out->file, &out->listed, err)
                           : is_absent || error_set(err, REPLY_PLAIN, "cannot read %s: %s",
                                                    out->file, file_error_text(failure));
    buffer_free(&text);
    return ok;
}

void plugins_free(struct plugins *plugins) {
    free(plugins->file);
    *plugins = (struct plugins){0};
}

void plugins_warn(const struct plugins *plugins, struct logger *logger) {
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if ((plugins->listed & ~built_in() & bit(row)) != 0)
            logger_write(logger, LEVEL_WARNING,
                         "the plugin %s is ignored: Coney lacks it, and no setting uses it",
                         table[row].name);
}

/* Changing it */

static bool read_array(const json_t *change, const char *verb, uint64_t allowed, uint64_t *set,
                       struct error *err) {
    const json_t *names = json_object_get(change, verb);
    if (names == NULL)
        return true;
    struct buffer missing = {0};
    bool is_valid = json_is_array(names);
    *set = 0;
    for (size_t i = 0; is_valid && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        is_valid = name != NULL;
        *set |= is_valid ? take_name(name, allowed, &missing) : 0;
    }
    return check_none_missing(&missing, "nothing was changed", err) &&
           (is_valid || error_set(err, REPLY_PLAIN, "'%s' must be a list of plugins' names", verb));
}

bool plugins_change(struct plugins *plugins, const json_t *change, struct error *err) {
    if (json_object_get(change, "set") == NULL && json_object_get(change, "enable") == NULL &&
        json_object_get(change, "disable") == NULL)
        return error_set(err, REPLY_PLAIN, "give 'set', 'enable' or 'disable'");
    uint64_t allowed = built_in() | plugins->listed;
    uint64_t listed = plugins->listed, enabled = 0, disabled = 0;
    if (!read_array(change, "set", allowed, &listed, err) ||
        !read_array(change, "enable", allowed, &enabled, err) ||
        !read_array(change, "disable", UINT64_MAX, &disabled, err))
        return false;
    if (json_object_get(change, "set") != NULL)
        plugins->configured &= with_needs(listed);
    listed |= enabled;
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if ((with_needs(bit(row)) & disabled) != 0) {
            listed &= ~bit(row);
            plugins->configured &= ~bit(row);
        }
    plugins->listed = listed;
    return true;
}

/* In place, since a container often has the file itself as a mount point. */
static int write_file(struct os *os, const char *path, struct bytes text) {
    struct file *file = NULL;
    int failure = file_open(os, path, FILE_WRITE | FILE_CREATE, &file);
    if (failure == 0)
        failure = file_write(file, text, 0);
    if (failure == 0)
        failure = file_truncate(file, text.len);
    if (failure == 0)
        failure = file_sync(file);
    file_close(&file);
    return failure;
}

bool plugins_save(struct os *os, const struct plugins *plugins, struct error *err) {
    if (plugins->file == NULL)
        return true;
    struct buffer text = {0};
    buffer_printf(&text, "[");
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if ((plugins->listed & bit(row)) != 0)
            buffer_printf(&text, "%s%s", text.len > 1 ? "," : "", table[row].name);
    buffer_printf(&text, "].\n");
    int failure = write_file(os, plugins->file, buffer_bytes(&text));
    buffer_free(&text);
    return failure == 0 || error_set(err, REPLY_PLAIN, "cannot write %s: %s", plugins->file,
                                     file_error_text(failure));
}

/* Reporting */

json_t *plugins_json(const struct plugins *plugins) {
    json_t *rows = json_array();
    for (size_t row = 0; row < ARRAY_LEN(table); row++) {
        bool is_running = (running(plugins) & bit(row)) != 0;
        const char *unlisted = is_running ? "implicit" : "not_enabled";
        if (table[row].description != NULL)
            json_array_append_new(
                rows, json_pack("{ss ss ss ss sb}", "name", table[row].name, "description",
                                table[row].description, "version", CONEY_VERSION, "enabled",
                                (plugins->listed & bit(row)) != 0 ? "enabled" : unlisted, "running",
                                is_running));
    }
    return rows;
}

json_t *plugins_names_json(const struct plugins *plugins, const struct plugins *other) {
    json_t *names = json_array();
    for (size_t row = 0; row < ARRAY_LEN(table); row++)
        if ((running(plugins) & ~running(other) & bit(row)) != 0)
            json_array_append_new(names, json_string(table[row].name));
    return names;
}
