#include "node/sources.h"

#include "base/environment.h"
#include "base/node_name.h"
#include "node/advanced_config.h"
#include "node/variables.h"
#include "os/file.h"

#include <errno.h>
#include <fnmatch.h>

enum { ADVANCED_MAX_BYTES = 1024 * 1024 };

struct loading {
    struct config *config;
    struct os *os;
};

static bool exists(const struct loading *l, const char *path) {
    struct file_status status;
    int failure = file_status(l->os, path, &status);
    return failure != -ENOENT && failure != -ENOTDIR;
}

static bool is_directory(const struct loading *l, const char *path) {
    struct file_status status;
    return file_status(l->os, path, &status) == 0 && status.is_directory;
}

/* The path of `name` in the directory that holds `path`. */
static char *beside(const char *path, const char *name) {
    size_t len = strlen(path);
    while (len > 0 && path[len - 1] == '/')
        len--;
    while (len > 0 && path[len - 1] != '/')
        len--;
    return memory_printf("%.*s%s", (int)len, path, name);
}

/* Takes `path`. */
static void read_erlang_terms(const struct loading *l, char *path) {
    struct buffer text = {0};
    int failure = exists(l, path) ? file_load(l->os, path, ADVANCED_MAX_BYTES, &text) : 0;
    if (failure < 0)
        config_complain(l->config, "cannot read %s: %s", path, file_error_text(failure));
    else
        advanced_config_read(l->config, path, buffer_bytes(&text));
    buffer_free(&text);
    free(path);
}

static void load_path(const struct loading *l, const char *path) {
    config_load(l->config, l->os, path);
    char *inside = memory_printf("%s/", path);
    if (is_directory(l, path))
        read_erlang_terms(l, memory_printf("%sadvanced.config", inside));
    if (!is_directory(l, path) || fnmatch("*conf.d/*", inside, 0) == 0)
        read_erlang_terms(l, beside(path, "advanced.config"));
    free(inside);
}

/* Takes `path`. */
static void load_if_present(const struct loading *l, char *path) {
    if (exists(l, path))
        load_path(l, path);
    free(path);
}

static void load_named(const struct loading *l, const char *variable, const char *path) {
    if (exists(l, path))
        load_path(l, path);
    else
        config_complain(l->config, "%s: cannot read %s: %s", variable, path,
                        file_error_text(-ENOENT));
}

static void load_main_file(const struct loading *l) {
    const char *named = environment_get("RABBITMQ_CONFIG_FILE");
    if (named == NULL) {
        load_if_present(l, environment_config_path("rabbitmq.conf"));
        read_erlang_terms(l, environment_config_path("rabbitmq.config"));
        return;
    }
    bool lacks_extension = fnmatch("*.conf*", named, 0) != 0 && !exists(l, named);
    char *path = memory_printf("%s%s", named, lacks_extension ? ".conf" : "");
    load_named(l, "RABBITMQ_CONFIG_FILE", path);
    free(path);
}

static void load_further_files(const struct loading *l, const char *main_path) {
    const char *named = environment_get("RABBITMQ_CONFIG_FILES");
    if (named != NULL && strpbrk(named, "*?[") != NULL) {
        char *directory = beside(named, ".");
        const char *slash = strrchr(named, '/');
        config_load_matches(l->config, l->os, directory, slash != NULL ? slash + 1 : named);
        free(directory);
    } else if (named != NULL) {
        load_named(l, "RABBITMQ_CONFIG_FILES", named);
    } else if (main_path == NULL) {
        load_if_present(l, environment_config_path("conf.d"));
    } else if (!is_directory(l, main_path)) {
        load_if_present(l, beside(main_path, "conf.d"));
    }
}

/* Any Erlang program leaves a cookie in the home directory, and a secret opens a port. So the file
 * counts only for a node that looks for peers, or is named as RabbitMQ's are. */
static void adopt_cookie_file(const struct loading *l) {
    struct config *config = l->config;
    const char *home = environment_get("HOME");
    if (home == NULL || config_has(config, "cluster.secret_file") ||
        config_has(config, "cluster.secret") ||
        (node_name_variable() == NULL &&
         !config_has(config, "cluster_formation.peer_discovery_backend") &&
         !config_has(config, "cluster_formation.classic_config.nodes.1")))
        return;
    char *path = memory_printf("%s/.erlang.cookie", home);
    if (exists(l, path))
        config_set(config, "cluster.secret_file", path, "HOME");
    config->cluster.secret_is_cookie = exists(l, path);
    free(path);
}

void config_load_sources(struct config *config, struct os *os,
                         const struct config_sources *sources) {
    const struct loading l = {config, os};
    const char *advanced = environment_get("RABBITMQ_ADVANCED_CONFIG_FILE");
    if (sources->path != NULL)
        load_path(&l, sources->path);
    else
        load_main_file(&l);
    load_further_files(&l, sources->path);
    if (advanced != NULL)
        read_erlang_terms(&l, memory_strdup(advanced));
    else if (sources->path == NULL)
        read_erlang_terms(&l, environment_config_path("advanced.config"));

    bool has_own_secret =
        config_has(config, "cluster.secret_file") || config_has(config, "cluster.secret");
    variables_apply(config, os, sources);
    config->cluster.secret_is_cookie = !has_own_secret && config_has(config, "cluster.secret");
    adopt_cookie_file(&l);
}
