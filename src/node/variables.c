#include "node/variables.h"

#include "base/environment.h"
#include "node/settings.h"
#include "os/file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <unistd.h>

#define PREFIX "RABBITMQ_"
#define PEER_PORT "distribution.listener.port_range.min"

enum { VALUE_FILE_MAX_BYTES = 8192, PEER_PORT_OFFSET = 20000 };

enum variable_use {
    UNDER_FILES, /* sets `key`, unless a file or an earlier row does */
    OVER_FILES,  /* sets `key` */

    ELSEWHERE, /* it is read elsewhere, or is no setting at all */
    IGNORED,
    REFUSED,
    REFUSED_WITHOUT_DATA_DIR,
};

/* A variable of the environment that has the prefix and, as RabbitMQ asks, is not empty. */
struct assignment {
    char name[128];
    const char *value;
    const struct variable *row;
};

struct applying {
    struct config *config;
    struct os *os;
    struct assignment variable;
};

/* Each gives the value for a row's key, or NULL to leave that alone. */
static char *amqp_listener(const struct applying *a);
static char *first_user(const struct applying *a);
static char *file_content(const struct applying *a);
static char *cookie(const struct applying *a);
static char *definitions_file(const struct applying *a);
static char *log_level(const struct applying *a);
static char *only_log(const struct applying *a);

/* A variable is refused if ignoring it would let someone in, or put data where it is not kept. The
 * first row that matches counts, and rows are applied from the top. */
static const struct variable {
    const char *names; /* after the prefix, for fnmatch, separated by spaces */
    enum variable_use use;
    const char *key, *reason;
    char *(*value)(const struct applying *a); /* if it is not just the variable's */
    const char *only_values;                  /* as `names`: the row is for these values alone */
} variables[] = {
    // clang-format off
    {"NODE_IP_ADDRESS NODE_PORT NODE_PORT_NUMBER", UNDER_FILES, "listeners.tcp.default", .value = amqp_listener},
    {"DIST_PORT", UNDER_FILES, .key = PEER_PORT},
    {"ERLANG_COOKIE ERL_COOKIE", UNDER_FILES, "cluster.secret", .value = cookie},
    {"DEFAULT_USER_FILE", OVER_FILES, "default_user", .value = file_content},
    {"DEFAULT_PASS_FILE", OVER_FILES, "default_pass", .value = file_content},
    {"DEFAULT_USER", OVER_FILES, .key = "default_user"},
    {"DEFAULT_PASS", OVER_FILES, .key = "default_pass"},
    {"DEFAULT_VHOST", OVER_FILES, .key = "default_vhost"},
    {"LOG", OVER_FILES, "log.console.level", .value = log_level, .only_values = "debug info notice warning error critical none"},
    {"LOGS", IGNORED, .reason = "Coney logs only to standard error and to a file", .only_values = "syslog:* journald:* exchange:*"},
    {"LOGS", OVER_FILES, "log.file", .value = only_log},
    {"LOG_BASE", OVER_FILES, .key = "log.dir"},
    {"SERVER_*ARGS", REFUSED, .reason = "it holds settings of the broker: move them to rabbitmq.conf",
     .only_values = "*-rabbit* *-config* *inet_dist_use_interface*"},
    {"SERVER_*ARGS", UNDER_FILES, "cluster.secret", .value = cookie, .only_values = "*-setcookie*"},

    /* Bitnami's image. Clients use the first two as well, so they have the lowest precedence. */
    {"USERNAME PASSWORD", IGNORED, .reason = "Coney has no use for it", .only_values = "guest"},
    {"PASSWORD_FILE", UNDER_FILES, "default_pass", .value = file_content},
    {"PASSWORD", UNDER_FILES, .key = "default_pass"},
    {"USERNAME", UNDER_FILES, "default_user", .value = first_user},
    {"ERL_COOKIE_FILE", UNDER_FILES, "cluster.secret", .value = cookie},
    {"LOAD_DEFINITIONS ENABLE_LDAP LDAP_ENABLE FORCE_BOOT", ELSEWHERE, .only_values = "no false 0"},
    {"LOAD_DEFINITIONS", UNDER_FILES, "load_definitions", .value = definitions_file},
    {"CLUSTER_NODE_NAME", UNDER_FILES, .key = "cluster_formation.classic_config.nodes.1"},
    {"MANAGEMENT_BIND_IP", UNDER_FILES, .key = "management.tcp.ip"},
    {"MANAGEMENT_PORT_NUMBER", UNDER_FILES, .key = "management.tcp.port"},
    {"VM_MEMORY_HIGH_WATERMARK", UNDER_FILES, "vm_memory_high_watermark.relative", .only_values = "0.*[0-9]"},
    {"VM_MEMORY_HIGH_WATERMARK", UNDER_FILES, .key = "vm_memory_high_watermark.absolute"},
    {"DISK_FREE_ABSOLUTE_LIMIT", UNDER_FILES, .key = "disk_free_limit.absolute"},
    {"DISK_FREE_RELATIVE_LIMIT", UNDER_FILES, .key = "disk_free_limit.relative"},

    {"DEFAULT_USER* DEFAULT_PASS* DEFAULT_VHOST*", REFUSED, .reason = "use " PREFIX "DEFAULT_USER, " PREFIX "DEFAULT_PASS and " PREFIX "DEFAULT_VHOST"},
    {"SSL_CERTFILE SSL_KEYFILE SSL_CACERTFILE SSL_*_FILE SSL_VERIFY SSL_DEPTH SSL_FAIL_IF_NO_PEER_CERT "
     "MANAGEMENT_SSL_* ENABLE_LDAP LDAP_ENABLE DISK_FREE_*",
     REFUSED, .reason = "Coney takes this setting only from rabbitmq.conf"},
    {"QUORUM_DIR STREAM_DIR",
     REFUSED_WITHOUT_DATA_DIR, .reason = "all data is kept in the directory that " PREFIX "MNESIA_DIR or --data-dir names"},

    {"CONFIG_FILE CONFIG_FILES ADVANCED_CONFIG_FILE CONF_ENV_FILE MNESIA_BASE MNESIA_DIR NODENAME NODE_NAME "
     "USE_LONGNAME ENABLED_PLUGINS ENABLED_PLUGINS_FILE PLUGINS PID_FILE KEEP_PID_FILE_ON_EXIT "
     "DEFINITIONS_FILE SECURE_PASSWORD", .use = ELSEWHERE},
    /* Kubernetes sets these for a service named rabbitmq, and the others describe an image. */
    {"*SERVICE_HOST *SERVICE_PORT* PORT PORT_* *_PORT_[0-9]* VERSION HOME PGP_KEY_ID DATA_DIR", .use = ELSEWHERE},
    {"LOG", IGNORED, .reason = "Coney has one level for all that it logs"},
    {"*ERL_ARGS *START_ARGS IO_THREAD_POOL_SIZE DISTRIBUTION_BUFFER_SIZE MAX_NUMBER_OF_* SCHEDULER_* DBG ALLOW_INPUT "
     "PLUGINS_DIR PLUGINS_EXPAND_DIR", IGNORED, .reason = "it has no meaning without Erlang"},
    {"*", IGNORED, .reason = "Coney has no use for it"},
    // clang-format on
};

static bool next_assignment(char *const **rest, struct assignment *out) {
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

static const char *value_of(const char *name, const char *fallback) {
    const char *value = environment_get(name);
    return value != NULL ? value : fallback;
}

static char *amqp_listener(const struct applying *a) {
    (void)a;
    const char *host = value_of(PREFIX "NODE_IP_ADDRESS", "auto");
    const char *port = value_of(PREFIX "NODE_PORT", value_of(PREFIX "NODE_PORT_NUMBER", "5672"));
    return strcmp(host, "auto") == 0 ? memory_strdup(port) : memory_printf("%s:%s", host, port);
}

/* A user who is not guest may log in from anywhere, so must not get guest's password. */
static char *first_user(const struct applying *a) {
    if (config_has(a->config, "default_pass"))
        return memory_strdup(a->variable.value);
    if (!config_has(a->config, "load_definitions") && !environment_get(PREFIX "DEFINITIONS_FILE"))
        config_complain(a->config, "%s needs " PREFIX "PASSWORD", a->variable.name);
    return NULL;
}

static char *file_content(const struct applying *a) {
    struct buffer content = {0};
    int failure = file_load(a->os, a->variable.value, VALUE_FILE_MAX_BYTES, &content);
    struct bytes text = buffer_bytes(&content);
    if (bytes_starts_with(text, BYTES("\xef\xbb\xbf")))
        text = bytes_skip(text, 3);
    while (text.len > 0 && (text.data[text.len - 1] == '\n' || text.data[text.len - 1] == '\r'))
        text.len--;
    char *value = failure < 0 ? NULL : memory_printf("%.*s", BYTES_ARG(text));
    if (failure < 0)
        config_complain(a->config, "%s: cannot read %s: %s", a->variable.name, a->variable.value,
                        file_error_text(failure));
    buffer_free(&content);
    return value;
}

static char *cookie(const struct applying *a) {
    if (config_has(a->config, "cluster.secret_file"))
        return NULL;
    if (fnmatch("*_FILE", a->variable.name, 0) == 0)
        return file_content(a);
    const char *flag = strstr(a->variable.value, "-setcookie");
    if (fnmatch("*ARGS", a->variable.name, 0) != 0 || flag == NULL)
        return memory_strdup(a->variable.value);
    const char *word = flag + strlen("-setcookie");
    word += strspn(word, " \t'\"");
    return memory_printf("%.*s", (int)strcspn(word, " \t'\""), word);
}

static char *definitions_file(const struct applying *a) {
    (void)a;
    return memory_strdup(value_of(PREFIX "DEFINITIONS_FILE", "/app/load_definition.json"));
}

static char *log_level(const struct applying *a) {
    config_set(a->config, "log.file.level", a->variable.value, a->variable.name);
    return memory_strdup(a->variable.value);
}

/* As in RabbitMQ, the variable replaces every output of the files. */
static char *only_log(const struct applying *a) {
    config_set(a->config, "log.console", a->variable.value[0] == '-' ? "true" : "false",
               a->variable.name);
    return memory_strdup(a->variable.value);
}

static void set_key(const struct applying *a) {
    const struct variable *row = a->variable.row;
    char *value = row->value != NULL ? row->value(a) : memory_strdup(a->variable.value);
    if (value != NULL && !bytes_is_utf8(bytes_of(value)))
        config_complain(a->config, "%s is not UTF-8", a->variable.name);
    else if (value != NULL)
        config_set(a->config, row->key, value, a->variable.name);
    free(value);
}

/* Bitnami's chart writes CHANGEME as a placeholder for the password. */
static bool is_set(const struct config *config, const char *key) {
    const char *value = config_value(config, key);
    return config_has(config, key) && (value == NULL || strcmp(value, "CHANGEME") != 0);
}

static void apply(const struct applying *a, const struct config_sources *sources) {
    const struct variable *row = a->variable.row;
    if (row->use == OVER_FILES || (row->use == UNDER_FILES && !is_set(a->config, row->key)))
        set_key(a);
    else if (row->use == REFUSED ||
             (row->use == REFUSED_WITHOUT_DATA_DIR && !sources->has_data_dir))
        config_complain(a->config, "%s is not supported, and not safe to ignore: %s",
                        a->variable.name, row->reason);
}

/* As in RabbitMQ, nodes that share a host need only differ in their AMQP ports. */
static void derive_peer_port(struct config *config) {
    uint64_t port;
    if (config_has(config, PEER_PORT) ||
        config_has(config, "cluster_formation.classic_config.nodes.1") ||
        !bytes_to_u64(bytes_of(value_of(PREFIX "NODE_PORT", "")), &port) ||
        port > UINT16_MAX - PEER_PORT_OFFSET)
        return;
    char *text = memory_printf("%" PRIu64, port + PEER_PORT_OFFSET);
    config_set(config, PEER_PORT, text, PREFIX "NODE_PORT");
    free(text);
}

void variables_apply(struct config *config, struct os *os, const struct config_sources *sources) {
    struct applying a = {.config = config, .os = os};
    for (const struct variable *row = variables; row < variables + ARRAY_LEN(variables); row++)
        for (char *const *rest = environ; next_assignment(&rest, &a.variable);)
            if (a.variable.row == row)
                apply(&a, sources);
    derive_peer_port(config);
}

void variables_warn(const struct config_sources *sources, struct logger *logger) {
    struct assignment a;
    for (char *const *rest = environ; next_assignment(&rest, &a);) {
        bool is_overruled = strcmp(a.name, PREFIX "CONFIG_FILE") == 0 && sources->path != NULL;
        if (a.row->reason != NULL || is_overruled)
            logger_write(logger, LEVEL_WARNING, "%s is ignored: %s", a.name,
                         is_overruled ? "--config names the file" : a.row->reason);
    }
}
