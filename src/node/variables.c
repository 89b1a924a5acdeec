#include "node/variables.h"

#include "node/settings.h"
#include "os/file.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>

#define PREFIX "RABBITMQ_"

enum { ADVANCED_MAX_BYTES = 1024 * 1024 };

/* The first four are in RabbitMQ's order: each wins over those before it. */
enum variable_use {
    UNDER_FILES, /* sets `key`, unless a file does */
    MAIN_FILE,   /* stands in for --config */
    MORE_FILES,
    OVER_FILES, /* sets `key` */

    PASSED_OVER, /* read elsewhere, or no setting at all */
    IGNORED,
    REFUSED,
    REFUSED_WITHOUT_KEY, /* ignored if `key` is set, or definitions take its place */
    REFUSED_WITHOUT_DATA_DIR,
};

static char *amqp_listener(const struct config_sources *sources);

/* A variable is refused if believing in it would let someone in, or put data where it is not kept.
 * The first row that matches counts. */
static const struct variable {
    const char *names; /* after the prefix, for fnmatch, separated by spaces */
    enum variable_use use;
    const char *key, *reason;
    char *(*value)(const struct config_sources *sources); /* if it is not just the variable's */
    const char *only_values; /* as `names`: the row is for these values alone */
} variables[] = {
    // clang-format off
    {"NODE_IP_ADDRESS NODE_PORT", UNDER_FILES, "listeners.tcp.default", .value = amqp_listener},
    {"CONFIG_FILE", .use = MAIN_FILE},
    {"CONFIG_FILES", .use = MORE_FILES},
    {"DEFAULT_USER", OVER_FILES, .key = "default_user"},
    {"DEFAULT_PASS", OVER_FILES, .key = "default_pass"},
    {"DEFAULT_VHOST", OVER_FILES, .key = "default_vhost"},

    {"DEFAULT_USER* DEFAULT_PASS* DEFAULT_VHOST*", REFUSED, .reason = "use " PREFIX "DEFAULT_USER, " PREFIX "DEFAULT_PASS and " PREFIX "DEFAULT_VHOST"},
    {"USERNAME PASSWORD", IGNORED, .reason = "Coney has no use for it", .only_values = "guest"},
    {"USERNAME", REFUSED_WITHOUT_KEY, "default_user", .reason = "the first user is named by " PREFIX "DEFAULT_USER"},
    {"PASSWORD PASSWORD_FILE", REFUSED_WITHOUT_KEY, "default_pass", .reason = "the first user's password is " PREFIX "DEFAULT_PASS"},
    {"ADVANCED_CONFIG_FILE CONF_ENV_FILE", REFUSED, .reason = "Coney cannot read such a file: move its settings to rabbitmq.conf"},
    {"SERVER_*ARGS", REFUSED, .reason = "it holds settings of the broker: move them to rabbitmq.conf",
     .only_values = "*-rabbit* *-config* *inet_dist_use_interface*"},
    {"LOAD_DEFINITIONS ENABLE_LDAP", IGNORED, .reason = "Coney has no use for it", .only_values = "no false 0"},
    {"SSL_CERTFILE SSL_KEYFILE SSL_CACERTFILE SSL_*_FILE SSL_VERIFY SSL_DEPTH SSL_FAIL_IF_NO_PEER_CERT "
     "MANAGEMENT_SSL_* MANAGEMENT_BIND_IP LOAD_DEFINITIONS ENABLE_LDAP VM_MEMORY_HIGH_WATERMARK DISK_FREE_*",
     REFUSED, .reason = "Coney takes this setting only from rabbitmq.conf"},
    {"MNESIA_BASE MNESIA_DIR QUORUM_DIR STREAM_DIR",
     REFUSED_WITHOUT_DATA_DIR, .reason = "all data is kept in the directory that --data-dir or CONEY_DATA_DIR names"},

    {"ENABLED_PLUGINS ENABLED_PLUGINS_FILE", .use = PASSED_OVER}, /* see plugins.h */
    /* Kubernetes sets these for a service named rabbitmq, and the others describe an image. */
    {"*SERVICE_HOST *SERVICE_PORT* PORT PORT_* *_PORT_[0-9]* VERSION HOME PGP_KEY_ID", .use = PASSED_OVER},
    {"NODENAME USE_LONGNAME", IGNORED, .reason = "--node names the node"},
    {"ERLANG_COOKIE", IGNORED, .reason = "the cluster's secret is in cluster.secret_file"},
    {"DIST_PORT", IGNORED, .reason = "a node's port follows its name in cluster_formation.classic_config.nodes"},
    {"LOG LOGS LOG_BASE", IGNORED, .reason = "Coney logs to standard error, at log.console.level"},
    {"*", IGNORED, .reason = "Coney has no use for it"},
    // clang-format on
};

/* A variable of the environment that has the prefix and, as RabbitMQ asks, is not empty. */
struct assignment {
    char name[128];
    const char *value;
    const struct variable *row;
};

static bool next_assignment(const char *const **rest, struct assignment *out) {
    for (const char *text; (text = **rest) != NULL;) {
        ++*rest;
        size_t len = strcspn(text, "=");
        if (!bytes_starts_with(bytes_of(text), BYTES(PREFIX)) || len >= sizeof out->name ||
            strlen(text) <= len + 1)
            continue;
        *out = (struct assignment){.value = text + len + 1, .row = variables};
        memcpy(out->name, text, len);
        while (!any_word_matches(out->row->names, out->name + strlen(PREFIX), 0) ||
               (out->row->only_values != NULL &&
                !any_word_matches(out->row->only_values, out->value, FNM_CASEFOLD)))
            out->row++;
        return true;
    }
    return false;
}

static const char *value_of(const struct config_sources *sources, const char *name,
                            const char *fallback) {
    struct assignment found;
    for (const char *const *rest = sources->environment; next_assignment(&rest, &found);)
        if (strcmp(found.name, name) == 0)
            return found.value;
    return fallback;
}

static char *amqp_listener(const struct config_sources *sources) {
    const char *host = value_of(sources, PREFIX "NODE_IP_ADDRESS", "auto");
    const char *port = value_of(sources, PREFIX "NODE_PORT", "5672");
    return strcmp(host, "auto") == 0 ? memory_strdup(port) : memory_printf("%s:%s", host, port);
}

static void set_key(struct config *config, const struct config_sources *sources,
                    const struct assignment *a) {
    char *value = a->row->value != NULL ? a->row->value(sources) : memory_strdup(a->value);
    config_set(config, a->row->key, value, a->name);
    free(value);
}

/* Whether Erlang terms are more than comments and an empty list, which some charts always mount. */
static bool holds_settings(struct bytes text) {
    bool is_comment = false;
    for (size_t i = 0; i < text.len; i++) {
        is_comment = text.data[i] == '%' || (is_comment && text.data[i] != '\n');
        if (!is_comment && isalnum(text.data[i]))
            return true;
    }
    return false;
}

/* RabbitMQ would read it unasked, and it can restrict logins and TLS. */
static bool check_advanced_config(struct os *os, struct bytes directory, struct error *err) {
    char *path = memory_printf("%.*sadvanced.config", BYTES_ARG(directory));
    struct buffer text = {0};
    int result = file_load(os, path, ADVANCED_MAX_BYTES, &text);
    bool ok = result == -ENOENT || (result >= 0 && !holds_settings(buffer_bytes(&text))) ||
              error_set(err, REPLY_PLAIN,
                        "%s is not supported, and not safe to ignore: move its settings to "
                        "rabbitmq.conf, and remove it",
                        path);
    buffer_free(&text);
    free(path);
    return ok;
}

/* With its last slash, or empty for the working directory. */
static struct bytes parent_of(const char *path) {
    struct bytes parent = bytes_of(path);
    while (parent.len > 0 && path[parent.len - 1] == '/')
        parent.len--;
    while (parent.len > 0 && path[parent.len - 1] != '/')
        parent.len--;
    return parent;
}

static bool load_path(struct config *config, struct os *os, const char *path, struct error *err) {
    if (!config_load(config, os, path, err))
        return false;
    struct file_status status;
    if (file_status(os, path, &status) < 0 || !status.is_directory)
        return check_advanced_config(os, parent_of(path), err);
    char *inside = memory_printf("%s/", path);
    bool ok =
        check_advanced_config(os, bytes_of(inside), err) &&
        (fnmatch("*conf.d/*", inside, 0) != 0 || check_advanced_config(os, parent_of(path), err));
    free(inside);
    return ok;
}

/* As in RabbitMQ, the main file may be named without its extension. */
static bool load_files(struct config *config, struct os *os, const struct assignment *a,
                       struct error *err) {
    struct file_status status;
    bool is_bare = a->row->use == MAIN_FILE && fnmatch("*.conf*", a->value, 0) != 0 &&
                   file_status(os, a->value, &status) < 0;
    char *path = memory_printf("%s%s", a->value, is_bare ? ".conf" : "");
    struct error cause;
    bool ok = load_path(config, os, path, &cause) ||
              error_set(err, REPLY_PLAIN, "%s: %s", a->name, cause.text);
    free(path);
    return ok;
}

static bool refuse(const struct assignment *a, struct error *err) {
    return error_set(err, REPLY_PLAIN, "%s is not supported, and not safe to ignore: %s", a->name,
                     a->row->reason);
}

static bool obey(struct config *config, struct os *os, const struct config_sources *sources,
                 const struct assignment *a, struct error *err) {
    switch (a->row->use) {
    case MAIN_FILE:
        return sources->path != NULL || load_files(config, os, a, err);
    case MORE_FILES:
        return load_files(config, os, a, err);
    case UNDER_FILES:
    case OVER_FILES:
        if (a->row->use == OVER_FILES || !config_has(config, a->row->key))
            set_key(config, sources, a);
        return true;
    case REFUSED:
        return refuse(a, err);
    case REFUSED_WITHOUT_KEY:
        return config_has(config, a->row->key) || config_has(config, "load_definitions") ||
               refuse(a, err);
    case REFUSED_WITHOUT_DATA_DIR:
        return sources->has_data_dir || refuse(a, err);
    default:
        return true;
    }
}

bool config_load_sources(struct config *config, struct os *os, const struct config_sources *sources,
                         struct error *err) {
    /* A list in a file replaces all of a variable's, so that one comes only once they are read. */
    static const enum variable_use order[] = {MAIN_FILE,
                                              MORE_FILES,
                                              UNDER_FILES,
                                              OVER_FILES,
                                              REFUSED,
                                              REFUSED_WITHOUT_KEY,
                                              REFUSED_WITHOUT_DATA_DIR};
    if (sources->path != NULL && !load_path(config, os, sources->path, err))
        return false;
    struct assignment a;
    for (size_t i = 0; i < ARRAY_LEN(order); i++)
        for (const char *const *rest = sources->environment; next_assignment(&rest, &a);)
            if (a.row->use == order[i] && !obey(config, os, sources, &a, err))
                return false;
    return true;
}

void variables_warn(const struct config_sources *sources, struct logger *logger) {
    struct assignment a;
    for (const char *const *rest = sources->environment; next_assignment(&rest, &a);) {
        bool is_overruled = a.row->use == MAIN_FILE && sources->path != NULL;
        if (a.row->reason != NULL || is_overruled)
            logger_write(logger, LEVEL_WARNING, "%s is ignored: %s", a.name,
                         is_overruled ? "--config names the file" : a.row->reason);
    }
}
