#include "auth/ldap/query.h"
#include "node/config.h"
#include "node/settings.h"

#include <strings.h>

/* Where the operator wrote the first key that starts so. */
static const char *place_of(const struct config *config, const char *start) {
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (entry->place != NULL && bytes_starts_with(bytes_of(entry->key), bytes_of(start)))
            return entry->place;
    }
    return "the configuration";
}

static void need(struct config *config, bool is_met, const char *key, const char *needed) {
    if (!is_met)
        config_complain(config, "%s: %s needs %s", place_of(config, key), key, needed);
}

/* Lists */

static int by_version(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* An object's keys, with "2" before "10". The caller frees the array. */
static const char **keys_in_order(json_t *object) {
    const char **keys = memory_zalloc((json_object_size(object) + 1) * sizeof *keys);
    size_t count = 0;
    for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at))
        keys[count++] = json_object_iter_key(at);
    qsort(keys, count, sizeof *keys, by_version);
    return keys;
}

/* Replaces the values of "key.1", "key.2" and so on with an array of them. */
static void make_list(json_t **field) {
    if (*field == NULL)
        return;
    json_t *list = json_array();
    const char **keys = keys_in_order(*field);
    for (size_t i = 0; keys[i] != NULL; i++)
        json_array_append(list, json_object_get(*field, keys[i]));
    free(keys);
    json_decref(*field);
    *field = list;
}

/* The chain */

static struct link_config completed(struct link_config link) {
    return (struct link_config){link.authenticator ? link.authenticator : link.authorizer,
                                link.authorizer ? link.authorizer : link.authenticator};
}

static void use(struct auth_config *auth, enum backend_kind *kind, enum backend_kind if_cached) {
    if (*kind == BACKEND_CACHE)
        auth->is_cached[ *kind = if_cached] = true;
    auth->is_used[*kind] = true;
}

static bool read_link(struct link_config *link, const char *role, const char *value) {
    enum backend_kind kind = BACKEND_NONE;
    for (const struct choice *choice = backend_names; choice->word != NULL; choice++)
        if (strcasecmp(choice->word, value) == 0)
            kind = choice->value;
    if (kind != BACKEND_NONE && (*role == '\0' || strcmp(role, ".authn") == 0))
        link->authenticator = kind;
    else if (kind != BACKEND_NONE && strcmp(role, ".authz") == 0)
        link->authorizer = kind;
    else
        return false;
    return true;
}

static void read_chain(struct config *config, struct chain_config *chain, const char *prefix) {
    const char **keys = keys_in_order(chain->written);
    size_t count = 0;
    for (size_t i = 0; keys[i] != NULL; i++) {
        size_t len = strcspn(keys[i], ".");
        count +=
            i == 0 || strcspn(keys[i - 1], ".") != len || memcmp(keys[i - 1], keys[i], len) != 0;
        const char *value = json_string_value(json_object_get(chain->written, keys[i]));
        char *key = memory_printf("%s.%s", prefix, keys[i]);
        if (count > CHAIN_MAX)
            config_complain(config, "%s: %s has over %d places", place_of(config, key), prefix,
                            CHAIN_MAX);
        else if (!read_link(&chain->links[count - 1], keys[i] + len, value))
            config_complain(config,
                            "%s: %s is '%.80s', expected %s.N, .N.authn or .N.authz to be "
                            "internal, internal_loopback, ldap, oauth2, http or cache",
                            place_of(config, key), key, value, prefix);
        free(key);
    }
    free(keys);
    struct auth_config *auth = &config->auth;
    for (struct link_config *link = chain->links; link->authenticator || link->authorizer; link++) {
        *link = completed(*link);
        use(auth, &link->authenticator, auth->cached.authenticator);
        use(auth, &link->authorizer, auth->cached.authorizer);
    }
}

static void finish_chains(struct config *config) {
    struct auth_config *auth = &config->auth;
    if (auth->cached.authenticator == BACKEND_NONE && auth->cached.authorizer == BACKEND_NONE)
        auth->cached.authenticator = auth->cached_backend ? auth->cached_backend : BACKEND_INTERNAL;
    auth->cached = completed(auth->cached);
    if (auth->cached.authenticator == BACKEND_CACHE || auth->cached.authorizer == BACKEND_CACHE) {
        need(config, false, "auth_cache.cached_backend", "another back end than the cache");
        return;
    }
    read_chain(config, &auth->chain, "auth_backends");
    read_chain(config, &auth->http_chain, "http_dispatch.auth_backends");
    if (auth->chain.written == NULL)
        auth->chain.links[0] = (struct link_config){BACKEND_INTERNAL, BACKEND_INTERNAL};
}

/* LDAP */

static void none_is_unset(const char **field) {
    if (*field != NULL && strcmp(*field, "none") == 0)
        *field = NULL;
}

static void read_queries(struct config *config) {
    static const char *const names[LDAP_QUERIES] = {"vhost_access", "resource_access",
                                                    "topic_access", "tags"};
    struct ldap_options *ldap = &config->auth.ldap;
    for (size_t i = 0; i < LDAP_QUERIES; i++) {
        const char *const *text = &config->auth.ldap_queries[i];
        struct error why;
        if (!term_parse(bytes_of(*text), &ldap->queries[i], &why) ||
            !(i == QUERY_TAGS ? tag_queries_check : query_check)(&ldap->queries[i], &why))
            config_complain(config, "%s: auth_ldap.queries.%s: %s", config_place(config, text),
                            names[i], why.text);
        need(config,
             strstr(*text, "in_group_nested") == NULL || ldap->group_base || ldap->lookup_base,
             "auth_ldap.queries", "auth_ldap.group_lookup_base for in_group_nested");
    }
}

static void finish_ldap(struct config *config) {
    struct ldap_options *ldap = &config->auth.ldap;
    make_list(&ldap->servers);
    none_is_unset(&ldap->tls_name);
    none_is_unset(&ldap->bind_pattern);
    none_is_unset(&ldap->lookup_attribute);
    none_is_unset(&ldap->lookup_base);
    none_is_unset(&ldap->group_base);
    read_queries(config);
    if (!config->auth.is_used[BACKEND_LDAP])
        return;
    need(config, ldap->servers != NULL, "auth_backends", "auth_ldap.servers.1");
    need(config, ldap->lookup_attribute == NULL || ldap->lookup_base != NULL,
         "auth_ldap.dn_lookup_attribute", "auth_ldap.dn_lookup_base");
    need(config, (ldap->lookup_bind.name == NULL) == (ldap->lookup_bind.password == NULL),
         "auth_ldap.dn_lookup_bind", "both user_dn and password");
    need(config, (ldap->other_bind.name == NULL) == (ldap->other_bind.password == NULL),
         "auth_ldap.other_bind", "both user_dn and password");
    need(config, !(ldap->uses_tls && ldap->uses_start_tls), "auth_ldap.use_starttls",
         "auth_ldap.use_ssl = false");
}

/* OAuth 2 */

#define INHERIT(item, first, field)                                                                \
    ((item)->field = config_place(config, &(item)->field) != NULL ? (item)->field : (first)->field)

static void inherit_json(json_t **field, json_t *first) {
    if (*field == NULL)
        *field = json_incref(first);
}

/* An alias with a dot in it is written as "N.alias", with its scopes in "N.scope". */
static void join_aliases(json_t **field) {
    json_t *joined = json_object(), *value;
    const char *key;
    json_object_foreach(*field, key, value) {
        const char *dot = strrchr(key, '.');
        char *scope_key = memory_printf("%.*s.scope", dot != NULL ? (int)(dot - key) : 0, key);
        if (dot != NULL && strcmp(dot, ".alias") == 0)
            json_object_set(joined, json_string_value(value), json_object_get(*field, scope_key));
        else if (strcmp(key, scope_key) != 0)
            json_object_set(joined, key, value);
        free(scope_key);
    }
    json_decref(*field);
    *field = joined;
}

static void finish_provider(struct config *config, struct provider_options *provider) {
    make_list(&provider->algorithms);
    if (provider->name == NULL)
        return;
    provider->tls.verify_peer |= config_place(config, &provider->tls.verify_peer) == NULL;
    INHERIT(provider, config->auth.oauth2.providers, discovery_path);
    INHERIT(provider, config->auth.oauth2.providers, default_key);
}

static void find_provider(struct config *config, struct resource_server *server) {
    const struct oauth2_options *oauth2 = &config->auth.oauth2;
    for (size_t i = 1; server->provider_name != NULL && i < oauth2->provider_count; i++)
        if (strcmp(oauth2->providers[i].name, server->provider_name) == 0)
            server->provider = i;
    const struct provider_options *provider = &oauth2->providers[server->provider];
    if (server->provider == 0 && config_place(config, &server->provider_name) != NULL)
        config_complain(config, "%s: there is no auth_oauth2.oauth_providers.%s",
                        config_place(config, &server->provider_name), server->provider_name);
    else if (server->id != NULL && config->auth.is_used[BACKEND_OAUTH2])
        need(config, provider->issuer || provider->endpoints[ENDPOINT_KEYS] || provider->key_files,
             "auth_backends", "an issuer, a jwks_uri or signing_keys for oauth2");
}

static void finish_server(struct config *config, struct resource_server *server) {
    const struct resource_server *first = config->auth.oauth2.servers;
    make_list(&server->name_claims);
    if (server->aliases != NULL)
        join_aliases(&server->aliases);
    if (server != first) {
        server->id = server->id != NULL ? server->id : server->name;
        INHERIT(server, first, type);
        INHERIT(server, first, scope_prefix);
        INHERIT(server, first, scope_claims);
        INHERIT(server, first, verifies_audience);
        INHERIT(server, first, requires_expiry);
        INHERIT(server, first, provider_name);
        inherit_json(&server->aliases, first->aliases);
        inherit_json(&server->name_claims, first->name_claims);
    }
    find_provider(config, server);
}

static void finish_oauth2(struct config *config) {
    struct oauth2_options *oauth2 = &config->auth.oauth2;
    size_t *count = &oauth2->provider_count;
    for (; *count <= OAUTH_NAMED_MAX && (*count == 0 || oauth2->providers[*count].name); ++*count)
        finish_provider(config, &oauth2->providers[*count]);
    count = &oauth2->server_count;
    for (; *count <= OAUTH_NAMED_MAX && (*count == 0 || oauth2->servers[*count].name); ++*count)
        finish_server(config, &oauth2->servers[*count]);
    need(config, !config->auth.is_used[BACKEND_OAUTH2] || oauth2->servers[0].id || *count > 1,
         "auth_backends", "auth_oauth2.resource_server_id");
}

/* The console has a button for each resource server, unless that is disabled or has no client. */
static void offer_sign_in(struct config *config, const struct resource_server *server) {
    struct sign_in_options *options = &config->auth.sign_in;
    const struct sign_in_client *first = options->clients;
    struct sign_in_client client = *first;
    for (const struct sign_in_client *own = first + 1; own <= first + OAUTH_NAMED_MAX && own->name;
         own++) {
        if (strcmp(own->server_id != NULL ? own->server_id : own->name, server->id) != 0)
            continue;
        client = *own;
#define OR_FIRST(field) (client.field = own->field != NULL ? own->field : first->field)
        OR_FIRST(client_id), OR_FIRST(client_secret), OR_FIRST(scopes), OR_FIRST(provider_url);
        OR_FIRST(metadata_url), OR_FIRST(authorization_params), OR_FIRST(token_params);
    }
    if (client.is_disabled || client.client_id == NULL)
        return;
    client.server_id = server->id;
    struct provider_options provider = config->auth.oauth2.providers[server->provider];
    provider.issuer = client.provider_url != NULL ? client.provider_url : provider.issuer;
    if (client.metadata_url != NULL)
        provider.issuer = client.metadata_url, provider.discovery_path = NULL;
    need(config,
         provider.issuer ||
             (provider.endpoints[ENDPOINT_AUTHORIZATION] && provider.endpoints[ENDPOINT_TOKEN]),
         "management.oauth_enabled", "auth_oauth2.issuer or management.oauth_provider_url");
    options->offers[options->offer_count++] = (struct sign_in_offer){client, provider};
}

static void finish_sign_in(struct config *config) {
    struct auth_config *auth = &config->auth;
    if (!auth->sign_in.is_enabled)
        return;
    for (size_t i = 0; i < auth->oauth2.server_count; i++)
        if (auth->oauth2.servers[i].id != NULL)
            offer_sign_in(config, &auth->oauth2.servers[i]);
    need(config, auth->is_used[BACKEND_OAUTH2], "management.oauth_enabled",
         "oauth2 in auth_backends");
    need(config, !auth->is_used[BACKEND_OAUTH2] || auth->sign_in.offer_count > 0,
         "management.oauth_enabled", "management.oauth_client_id");
}

void auth_config_finish(struct config *config) {
    finish_chains(config);
    finish_ldap(config);
    finish_oauth2(config);
    finish_sign_in(config);
    /* A token comes before tuning, and one with many groups is larger than the usual frame. */
    uint32_t *frame_max = &config->clients.initial_frame_max;
    if (config->auth.is_used[BACKEND_OAUTH2] && config_place(config, frame_max) == NULL)
        *frame_max = TOKEN_MAX_BYTES;
}

void auth_config_free(struct auth_config *auth) {
    json_decref(auth->chain.written);
    json_decref(auth->http_chain.written);
    json_decref(auth->ldap.servers);
    for (size_t i = 0; i < LDAP_QUERIES; i++)
        term_free(&auth->ldap.queries[i]);
    for (size_t i = 0; i <= OAUTH_NAMED_MAX; i++) {
        struct provider_options *provider = &auth->oauth2.providers[i];
        struct resource_server *server = &auth->oauth2.servers[i];
        struct sign_in_client *client = &auth->sign_in.clients[i];
        json_t *const owned[] = {provider->discovery_params, provider->key_files,
                                 provider->algorithms,       server->aliases,
                                 server->name_claims,        client->authorization_params,
                                 client->token_params};
        for (size_t j = 0; j < ARRAY_LEN(owned); j++)
            json_decref(owned[j]);
        free((char *)provider->name);
        free((char *)server->name);
        free((char *)client->name);
    }
}
