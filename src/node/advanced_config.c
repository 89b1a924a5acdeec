#include "node/advanced_config.h"

#include "base/term.h"
#include "node/config.h"
#include "node/settings.h"

struct reading {
    struct config *config;
    const char *path;
};

/* Sets auth_ldap.NAME.PART if Coney has that key. */
static bool set(const struct reading *r, const char *name, const char *part, struct bytes value) {
    char *key = memory_printf("auth_ldap.%s%s%s", name, *part != '\0' ? "." : "", part);
    char *text = memory_printf("%.*s", BYTES_ARG(value));
    struct setting_use use;
    const char *rest;
    bool is_known = settings_find(key, &use, &rest);
    if (is_known)
        config_set(r->config, key, text, r->path);
    free(text);
    free(key);
    return is_known;
}

static bool set_to(const struct reading *r, const char *name, const char *part,
                   const struct term *value) {
    return value->text != NULL && set(r, name, part, bytes_of(value->text));
}

static bool read_ldap_setting(const struct reading *r, const char *name, const struct term *value) {
    static const char *const queries[][2] = {{"vhost_access_query", "vhost_access"},
                                             {"resource_access_query", "resource_access"},
                                             {"topic_access_query", "topic_access"},
                                             {"tag_queries", "tags"}};
    for (size_t i = 0; i < ARRAY_LEN(queries); i++)
        if (strcmp(name, queries[i][0]) == 0)
            return set(r, "queries", queries[i][1], value->source);
    if (value->kind == TERM_TUPLE)
        return value->count == 2 && set_to(r, name, "user_dn", &value->items[0]) &&
               set_to(r, name, "password", &value->items[1]);
    if (value->kind != TERM_LIST)
        return strcmp(name, "log") == 0 || set_to(r, name, "", value);
    bool ok = true;
    for (size_t i = 0; ok && i < value->count; i++) {
        const struct term *item = &value->items[i];
        char *number = memory_printf("%zu", i + 1);
        ok = term_is_pair(item) ? set_to(r, name, item->items[0].text, &item->items[1])
                                : set_to(r, name, number, item);
        free(number);
    }
    return ok;
}

static void refuse(const struct reading *r, const char *what) {
    config_complain(
        r->config,
        "%s: %s is not supported there, and not safe to ignore: move it to rabbitmq.conf", r->path,
        what);
}

static void read_application(const struct reading *r, const struct term *application) {
    if (!term_is_pair(application) || application->items[1].kind != TERM_LIST) {
        refuse(r, "a term that is not {application, [settings]}");
        return;
    }
    bool is_ldap = term_is_atom(&application->items[0], "rabbitmq_auth_backend_ldap");
    for (size_t i = 0; i < application->items[1].count; i++) {
        const struct term *setting = &application->items[1].items[i];
        if (!term_is_pair(setting))
            refuse(r, "a term that is not {name, value}");
        else if (!is_ldap || !read_ldap_setting(r, setting->items[0].text, &setting->items[1]))
            refuse(r, setting->items[0].text);
    }
}

void advanced_config_read(struct config *config, const char *path, struct bytes text) {
    struct reading r = {config, path};
    struct term file;
    struct error why;
    if (term_is_blank(text))
        return;
    if (!term_parse(text, &file, &why)) {
        config_complain(config, "%s: %s", path, why.text);
        return;
    }
    if (file.kind != TERM_LIST)
        refuse(&r, "a term that is not a list");
    for (size_t i = 0; file.kind == TERM_LIST && i < file.count; i++)
        read_application(&r, &file.items[i]);
    term_free(&file);
}
