#include "node/config.h"

#include "base/pattern.h"
#include "node/conf_syntax.h"
#include "node/settings.h"
#include "node/vhost_defaults.h"
#include "os/file.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <strings.h>

enum { FILE_MAX_BYTES = 1 << 20, ENTRIES_MAX = 2048 };

struct config *config_new(void) {
    return memory_zalloc(sizeof(struct config));
}

static void entry_free(struct config_entry *entry) {
    free(entry->key);
    free(entry->value);
    free(entry->place);
}

void config_free(struct config **config) {
    if (*config == NULL)
        return;
    for (size_t i = 0; i < (*config)->entry_count; i++)
        entry_free(&(*config)->entries[i]);
    free((*config)->entries);
    json_decref((*config)->seed.vhost_defaults);
    auth_config_free(&(*config)->auth);
    json_decref((*config)->node_tags);
    json_decref((*config)->cluster_tags);
    for (size_t i = 0; i < (*config)->problems.count; i++)
        free((char *)(*config)->problems.items[i]);
    free(*config);
    *config = NULL;
}

/* Problems */

void config_complain(struct config *config, const char *format, ...) {
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    struct text_list *problems = &config->problems;
    bool is_new = true;
    for (size_t i = 0; i < problems->count; i++)
        is_new &= strcmp(problems->items[i], (const char *)text.data) != 0;
    config->problem_count += is_new;
    if (is_new && problems->count < TEXT_LIST_MAX)
        problems->items[problems->count++] = memory_strdup((const char *)text.data);
    buffer_free(&text);
}

static bool has_no_problem(const struct config *config, struct error *err) {
    return config->problem_count == 0 ||
           error_set(err, REPLY_PLAIN, "%s", config->problems.items[0]);
}

/* Reading */

static struct config_entry *find_entry(const struct config *config, const char *key) {
    for (size_t i = 0; i < config->entry_count; i++)
        if (strcmp(config->entries[i].key, key) == 0)
            return &config->entries[i];
    return NULL;
}

/* Adds an entry, in place of any other with that key. It takes `place`. */
static struct config_entry *put_entry(struct config *config, const char *key, const char *value,
                                      char *place) {
    struct config_entry *entry = find_entry(config, key);
    if (entry != NULL) {
        entry_free(entry);
    } else {
        config->entries = array_reserve(config->entries, &config->entry_capacity,
                                        config->entry_count + 1, sizeof *entry);
        entry = &config->entries[config->entry_count++];
    }
    *entry = (struct config_entry){memory_strdup(key), memory_strdup(value), .place = place};
    struct setting_use use;
    if (settings_find(entry->key, &use, &entry->name) ||
        (entry->is_named = auth_settings_find_named(config, entry->key, &use, &entry->name))) {
        entry->setting = use.setting;
        entry->offset = use.offset;
    }
    return entry;
}

void config_set(struct config *config, const char *key, const char *value, const char *place) {
    put_entry(config, key, value, memory_strdup(place));
}

static void anchor_path(struct config_entry *entry, const char *file) {
    const char *slash = strrchr(file, '/');
    char *path = entry->value;
    if (slash == NULL || path[0] == '/' || path[0] == '\0')
        return;
    entry->value = memory_printf("%.*s/%s", (int)(slash - file), file, path);
    free(path);
}

static bool check_foreign(const struct config_entry *entry, struct error *err) {
    const struct foreign_key *foreign = foreign_key_find(entry->key);
    if (foreign == NULL) {
        char *nearest = settings_nearest(entry->key, false);
        error_set(err, REPLY_PLAIN, "%s: unknown setting %s; the nearest is %s", entry->place,
                  entry->key, nearest);
        free(nearest);
        return false;
    }
    return foreign->verdict == FOREIGN_IGNORED || foreign_key_is_harmless(foreign, entry->value) ||
           error_set(err, REPLY_PLAIN, "%s: %s is not supported, and not safe to ignore: %s",
                     entry->place, entry->key, foreign->reason);
}

bool config_read(struct config *config, const char *path, struct bytes text, struct error *err) {
    struct conf_reader reader = conf_reader_over(text);
    while (config->entry_count <= ENTRIES_MAX && config->problem_count <= TEXT_LIST_MAX) {
        struct conf_line line;
        struct error why;
        if (!conf_read_line(&reader, &line, &why)) {
            config_complain(config, "%s:%u: %s", path, reader.line, why.text);
            continue;
        }
        if (line.key == NULL)
            break;
        struct config_entry *entry = put_entry(config, settings_current_name(line.key), line.value,
                                               memory_printf("%s:%u", path, reader.line));
        free(line.key);
        free(line.value);
        if (entry->setting != NULL &&
            (entry->setting->type == TYPE_PATH || entry->setting->type == TYPE_PATH_MAP))
            anchor_path(entry, path);
        if (config->entry_count > ENTRIES_MAX)
            config_complain(config, "%s: over %d settings", entry->place, ENTRIES_MAX);
    }
    return has_no_problem(config, err);
}

static void load_file(struct config *config, struct os *os, const char *path) {
    struct buffer text = {0};
    int failure = file_load(os, path, FILE_MAX_BYTES, &text);
    struct error kept;
    if (failure < 0)
        config_complain(config, "cannot read %s: %s", path, file_error_text(failure));
    else
        config_read(config, path, buffer_bytes(&text), &kept);
    buffer_free(&text);
}

struct conf_files {
    const char *directory, *pattern;
    char **paths;
    size_t count, capacity;
};

static void note_conf_file(void *context, const char *name) {
    struct conf_files *files = context;
    if (fnmatch(files->pattern, name, FNM_PERIOD) != 0)
        return;
    files->paths = array_reserve(files->paths, &files->capacity, files->count + 1, sizeof(char *));
    files->paths[files->count++] = memory_printf("%s/%s", files->directory, name);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void config_load_matches(struct config *config, struct os *os, const char *directory,
                         const char *pattern) {
    struct conf_files files = {.directory = directory, .pattern = pattern};
    int failure = directory_list(os, directory, note_conf_file, &files);
    if (failure < 0)
        config_complain(config, "cannot read %s: %s", directory, file_error_text(failure));
    if (files.count > 0)
        qsort(files.paths, files.count, sizeof(char *), compare_paths);
    for (size_t i = 0; i < files.count; i++) {
        load_file(config, os, files.paths[i]);
        free(files.paths[i]);
    }
    free(files.paths);
}

void config_load(struct config *config, struct os *os, const char *path) {
    struct file_status status;
    if (file_status(os, path, &status) == 0 && status.is_directory)
        config_load_matches(config, os, path, "*.conf");
    else
        load_file(config, os, path);
}

/* Finishing */

/* The operator's entry for the field at `offset`, or NULL. */
static const struct config_entry *written_for(const struct config *config, size_t offset) {
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (entry->place != NULL && entry->setting != NULL && entry->offset == offset)
            return entry;
    }
    return NULL;
}

bool config_has(const struct config *config, const char *key) {
    struct setting_use use;
    const char *name;
    return settings_find(key, &use, &name) && written_for(config, use.offset) != NULL;
}

const char *config_place(const struct config *config, const void *field) {
    const struct config_entry *entry =
        written_for(config, (size_t)((const char *)field - (const char *)config));
    return entry != NULL ? entry->place : NULL;
}

const char *config_value(const struct config *config, const char *key) {
    const struct config_entry *entry = find_entry(config, key);
    return entry != NULL ? entry->value : NULL;
}

#define WRITTEN(c, field) written_for(c, offsetof(struct config, field))

static void put_default(struct config *config, const struct setting_use *use) {
    int fixed = (int)strcspn(use->key, "*");
    if (use->key[fixed] != '*') {
        put_entry(config, use->key, use->setting->fallback, NULL);
        return;
    }
    struct conf_reader reader = conf_reader_over(bytes_of(use->setting->fallback));
    struct conf_line line;
    struct error unused;
    while (conf_read_line(&reader, &line, &unused) && line.key != NULL) {
        char *key = memory_printf("%.*s%s", fixed, use->key, line.key);
        put_entry(config, key, line.value, NULL);
        free(key);
        free(line.key);
        free(line.value);
    }
}

static const struct config_entry *written_with_prefix(const struct config *config,
                                                      const char *prefix) {
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (entry->place != NULL && entry->setting != NULL &&
            bytes_starts_with(bytes_of(entry->key), bytes_of(prefix)))
            return entry;
    }
    return NULL;
}

/* As in RabbitMQ, any of a port's TLS keys turns TLS on, and leaves no plain port open beside it
 * unless that is asked for too. */
static void put_tls_defaults(struct config *config) {
    if (written_with_prefix(config, "management.ssl.") != NULL) {
        if (!WRITTEN(config, management.tls_port))
            put_entry(config, "management.ssl.port", "15671", NULL);
        if (!WRITTEN(config, management.port) && !WRITTEN(config, management.host))
            put_entry(config, "management.tcp.port", "none", NULL);
    }
    if (written_with_prefix(config, "prometheus.ssl.") != NULL) {
        if (!WRITTEN(config, prometheus.tls_port))
            put_entry(config, "prometheus.ssl.port", "15691", NULL);
        if (!WRITTEN(config, prometheus.port) && !WRITTEN(config, prometheus.host))
            put_entry(config, "prometheus.tcp.port", "none", NULL);
    }
    if (!WRITTEN(config, cluster.tls.options.verify_peer))
        put_entry(config, "cluster.ssl_options.verify", "verify_peer", NULL);
}

static void put_defaults(struct config *config) {
    struct setting_use use;
    for (size_t position = 0; settings_next(&position, &use);)
        if (use.setting->fallback != NULL && written_for(config, use.offset) == NULL)
            put_default(config, &use);
    put_tls_defaults(config);
}

static bool store_entry(struct config *config, const struct config_entry *entry,
                        struct error *err) {
    if (entry->setting->is_secret && bytes_starts_with(bytes_of(entry->value), BYTES("encrypted:")))
        return error_set(err, REPLY_PLAIN,
                         "%s: %s is encrypted, which Coney cannot read: pass it as $(VARIABLE)",
                         entry->place, entry->key);
    struct buffer expected = {0};
    bool ok = setting_store(entry->setting, entry->name, entry->value,
                            (char *)config + entry->offset, &expected);
    if (!ok)
        error_set(err, REPLY_PLAIN, "%s: %s is '%.80s', expected %.*s", entry->place, entry->key,
                  entry->setting->is_secret ? "(hidden)" : entry->value,
                  BYTES_ARG(buffer_bytes(&expected)));
    buffer_free(&expected);
    return ok;
}

static bool is_entry_for(const struct config_entry *entry, const struct setting_use *use) {
    return entry->setting == use->setting && entry->offset == use->offset;
}

static void store_setting(struct config *config, const struct setting_use *use) {
    size_t count = 0;
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (!is_entry_for(entry, use))
            continue;
        if (++count > TEXT_LIST_MAX && entry->setting->type != TYPE_MAP) {
            config_complain(config, "%s: over %d values for %s", entry->place, TEXT_LIST_MAX,
                            use->key);
            return;
        }
        struct error why;
        if (!store_entry(config, entry, &why))
            config_complain(config, "%s", why.text);
    }
}

/* Where RabbitMQ would write its default file, standard error takes that file's level. */
static void derive_log(struct config *config) {
    struct log_config *log = &config->log;
    if (!WRITTEN(config, log.file.level))
        log->file.level = log->default_level;
    log->wants_file = !log->wants_console || written_with_prefix(config, "log.file.") != NULL;
    bool replaces_file = log->file_name == NULL && log->directory == NULL && !log->wants_console;
    if (!WRITTEN(config, log.console.level))
        log->console.level = replaces_file ? log->file.level : log->default_level;
}

#define WRITTEN_IN(c, pointer) written_for(c, (size_t)((const char *)(pointer) - (const char *)(c)))

static void derive_port(struct config *config, const struct port_kind *kind,
                        struct port_config *port) {
    port->websocket.origins = port->origins.items;
    if (!kind->is_web) {
        port->has_plain_key = WRITTEN_IN(config, &port->listeners) != NULL;
        port->is_asked_for = port->listeners.count + port->tls_listeners.count > 0;
        return;
    }
    port->tcp.no_delay = port->tcp.keep_alive = true;
    if (port->web.host != NULL && WRITTEN_IN(config, &port->web.port) == NULL)
        port->web.port = kind->default_port;
    port->has_plain_key = port->web.port != 0 || WRITTEN_IN(config, &port->web.port) != NULL;
    port->is_asked_for = port->web.port != 0 || port->web.tls_port != 0;
}

/* Fills the fields that depend on more than one key, or that count differently from theirs. */
static void derive(struct config *config) {
    derive_log(config);
    config->clients.default_vhost = config->seed.vhost;
    for (size_t i = 0; port_kinds[i].title != NULL; i++)
        derive_port(config, &port_kinds[i], &config->ports[i]);
    if (config->clients.anonymous_user != NULL &&
        strcmp(config->clients.anonymous_user, "none") == 0)
        config->clients.anonymous_user = NULL;
    config->node_tags = config->node_tags != NULL ? config->node_tags : json_object();
    config->cluster_tags = config->cluster_tags != NULL ? config->cluster_tags : json_object();
    if (config->guest_is_loopback)
        config->loopback_users.items[config->loopback_users.count++] = "guest";
    if (config->no_loopback_users)
        config->loopback_users = (struct text_list){0};
    if (config->clients.cert_login_from == CERT_LOGIN_SAN_DNS)
        config->clients.cert_login_from = config->cert_login_san_type;
    config->queue_defaults.consumer_timeout_is_set =
        WRITTEN(config, queue_defaults.consumer_timeout_ms) != NULL;
    if (config->topology.max_queues < 0)
        config->topology.max_queues = 0;
    if (config->topology.max_exchanges < 0)
        config->topology.max_exchanges = 0;
}

/* `cause` is the entry that turns TLS on, or NULL if it is off. */
static bool check_tls(const struct config_entry *cause, const struct tls_config *tls,
                      const char *prefix, struct error *err) {
    const char *missing = NULL;
    if (tls->options.certfile == NULL)
        missing = "certfile";
    else if (tls->options.verify_peer && tls->options.cacertfile == NULL)
        missing = "cacertfile, to verify peers";
    return cause == NULL || missing == NULL ||
           error_set(err, REPLY_PLAIN, "%s: %s needs %s.%s", cause->place, cause->key, prefix,
                     missing);
}

static bool check_peer_tls(const struct config *c, struct error *err) {
    const struct tls_options *options = &c->cluster.tls.options;
    const struct config_entry *weakening = NULL;
    if (!options->verify_peer)
        weakening = WRITTEN(c, cluster.tls.options.verify_peer);
    else if (!options->fail_if_no_peer_cert)
        weakening = WRITTEN(c, cluster.tls.options.fail_if_no_peer_cert);
    else if (options->versions == TLS_1_2)
        weakening = WRITTEN(c, cluster.tls.options.versions);
    if (weakening != NULL)
        return error_set(err, REPLY_PLAIN,
                         "%s: %s cannot be %s: nodes always verify each other, over TLS 1.3",
                         weakening->place, weakening->key, weakening->value);
    return check_tls(written_with_prefix(c, "cluster.ssl_options."), &c->cluster.tls,
                     "cluster.ssl_options", err);
}

static void check_password_rule(struct config *c) {
    const struct password_rule *rule = &c->password_rule;
    struct error why;
    if (rule->kind == PASSWORD_MATCHING && rule->pattern == NULL)
        config_complain(c, "%s: this validator needs credential_validator.regexp",
                        WRITTEN(c, password_rule.kind)->place);
    if (rule->pattern != NULL && !pattern_check(bytes_of(rule->pattern), PATTERN_LENIENT, &why))
        config_complain(c, "%s: credential_validator.regexp: %s",
                        WRITTEN(c, password_rule.pattern)->place, error_detail(&why));
}

static void check_port_tls(struct config *c, const struct port_kind *kind,
                           const struct port_config *port) {
    struct error why;
    if (port->tls_listeners.count > 0 &&
        !check_tls(WRITTEN_IN(c, &port->tls_listeners), &c->tls, "ssl_options", &why))
        config_complain(c, "%s", why.text);
    if (port->web.tls_port == 0)
        return;
    char *prefix = memory_printf("%sssl", kind->prefix);
    if (!check_tls(WRITTEN_IN(c, &port->web.tls_port), &port->web.tls, prefix, &why))
        config_complain(c, "%s", why.text);
    free(prefix);
}

static void check_together(struct config *c) {
    struct error why;
    check_password_rule(c);
    for (size_t i = 0; port_kinds[i].title != NULL; i++)
        check_port_tls(c, &port_kinds[i], &c->ports[i]);
    if (!check_tls(c->management.tls_port != 0 ? written_with_prefix(c, "management.ssl.") : NULL,
                   &c->management.tls, "management.ssl", &why))
        config_complain(c, "%s", why.text);
    if (!check_tls(c->prometheus.tls_port != 0 ? written_with_prefix(c, "prometheus.ssl.") : NULL,
                   &c->prometheus.tls, "prometheus.ssl", &why))
        config_complain(c, "%s", why.text);
    if (!check_peer_tls(c, &why))
        config_complain(c, "%s", why.text);
    if (c->cluster.discovery.method == DISCOVERY_DNS && c->cluster.discovery.dns_host == NULL)
        config_complain(c, "%s: DNS discovery needs cluster_formation.dns.hostname",
                        WRITTEN(c, cluster.discovery.method)->place);
}

bool config_finish(struct config *config, struct error *err) {
    struct error why;
    for (size_t i = 0; i < config->entry_count; i++)
        if (config->entries[i].setting == NULL && !check_foreign(&config->entries[i], &why))
            config_complain(config, "%s", why.text);
    put_defaults(config);
    struct setting_use use;
    for (size_t position = 0; settings_next(&position, &use);)
        store_setting(config, &use);
    for (size_t i = 0; i < config->entry_count; i++)
        if (config->entries[i].is_named && !store_entry(config, &config->entries[i], &why))
            config_complain(config, "%s", why.text);
    derive(config);
    auth_config_finish(config);
    config->seed.vhost_defaults = vhost_defaults_read(config);
    check_together(config);
    return has_no_problem(config, err);
}

/* Reporting */

void config_warn(const struct config *config, struct logger *logger) {
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        const struct foreign_key *foreign = entry->setting ? NULL : foreign_key_find(entry->key);
        if (foreign == NULL || foreign_key_is_harmless(foreign, entry->value))
            continue;
        char *meant = settings_nearest(entry->key, true);
        logger_write(logger, LEVEL_WARNING, "%s: %s is ignored: %s%s%s", entry->place, entry->key,
                     foreign->reason, meant ? "; the nearest setting is " : "", meant ? meant : "");
        free(meant);
    }
}

/* On one line. */
static void describe_entry(const struct config_entry *entry,
                           void (*visit)(void *, const char *, const char *, const char *),
                           void *context) {
    char *value = memory_strdup(entry->setting->is_secret ? "(hidden)" : entry->value);
    for (char *end = value; (end = strpbrk(end, "\r\n")) != NULL;)
        *end = ' ';
    visit(context, entry->key, value, entry->place);
    free(value);
}

void config_describe(const struct config *config,
                     void (*visit)(void *context, const char *key, const char *value,
                                   const char *place),
                     void *context) {
    struct setting_use use;
    for (size_t position = 0; settings_next(&position, &use);) {
        bool has_value = false;
        for (size_t i = 0; i < config->entry_count; i++) {
            const struct config_entry *entry = &config->entries[i];
            if (!is_entry_for(entry, &use))
                continue;
            describe_entry(entry, visit, context);
            has_value = true;
        }
        if (!has_value)
            visit(context, use.key, NULL, NULL);
    }
    for (size_t i = 0; i < config->entry_count; i++)
        if (config->entries[i].is_named)
            describe_entry(&config->entries[i], visit, context);
}
