/* auth_config.h: the settings of logins: auth_backends, and the keys of each back end. */
#pragma once

#include "admin/http/sign_in_options.h"
#include "auth/http.h"
#include "auth/ldap/ldap.h"
#include "auth/oauth2/options.h"

struct config;
struct setting_use;

enum backend_kind {
    BACKEND_NONE,
    BACKEND_INTERNAL,
    BACKEND_LOOPBACK,
    BACKEND_HTTP,
    BACKEND_LDAP,
    BACKEND_OAUTH2,
    BACKEND_KINDS,
    BACKEND_CACHE, /* it stands for what auth_cache.cached_backend names */
};

enum { CHAIN_MAX = 8 };

struct link_config {
    enum backend_kind authenticator, authorizer;
};

struct chain_config {
    json_t *written;                         /* by "1", "1.authn" and so on */
    struct link_config links[CHAIN_MAX + 1]; /* ended by zeros */
};

struct auth_config {
    struct chain_config chain, http_chain;
    bool is_used[BACKEND_KINDS], is_cached[BACKEND_KINDS];

    enum backend_kind cached_backend;
    struct link_config cached;
    struct cache_options cache;

    struct http_auth_options http;
    struct ldap_options ldap;
    const char *ldap_queries[LDAP_QUERIES];
    struct oauth2_options oauth2;
    struct sign_in_options sign_in;
};

/* auth_settings.c */

/* The setting for a key with a name inside, such as auth_oauth2.resource_servers.NAME.id. The first
 * use of a name takes a place for it. As settings_find otherwise. */
bool auth_settings_find_named(struct config *config, const char *key, struct setting_use *out,
                              const char **name);

/* auth_config.c */

/* After the settings have been stored: fills in what follows from them, and complains of faults. */
void auth_config_finish(struct config *config);
void auth_config_free(struct auth_config *auth);
