/* The tables of the keys in auth_config.h. */
#include "node/config.h"
#include "node/settings.h"

#define FIELD(field) FIELD_OF(struct config, auth.field)
#define AT(field) offsetof(struct config, auth.field)
#define TLS_FIELD(field) FIELD_OF(struct tls_options, field)
#define SERVER_FIELD(field) FIELD_OF(struct resource_server, field)
#define PROVIDER_FIELD(field) FIELD_OF(struct provider_options, field)
#define CLIENT_FIELD(field) FIELD_OF(struct sign_in_client, field)
#define SOME_TEXT TYPE_TEXT, .min = 1, .max = TEXT_MAX
#define DISCOVERY_PATH ".well-known/openid-configuration"

// clang-format off
const struct choice backend_names[] = {
    {"internal", BACKEND_INTERNAL}, {"rabbit_auth_backend_internal", BACKEND_INTERNAL},
    {"internal_loopback", BACKEND_LOOPBACK}, {"rabbit_auth_backend_internal_loopback", BACKEND_LOOPBACK},
    {"http", BACKEND_HTTP}, {"rabbit_auth_backend_http", BACKEND_HTTP},
    {"ldap", BACKEND_LDAP}, {"rabbit_auth_backend_ldap", BACKEND_LDAP},
    {"oauth2", BACKEND_OAUTH2}, {"oauth", BACKEND_OAUTH2}, {"rabbit_auth_backend_oauth2", BACKEND_OAUTH2},
    {"cache", BACKEND_CACHE}, {"rabbit_auth_backend_cache", BACKEND_CACHE}, {0}};
static const struct choice methods[] = {{"get", false}, {"post", true}, {0}};
static const struct choice binds[] = {{"as_user", false}, {"anon", true}, {0}};

static const struct setting general[] = {
    {"auth_backends.*", FIELD(chain.written), .type = TYPE_MAP},
    {"http_dispatch.auth_backends.*", FIELD(http_chain.written), .type = TYPE_MAP},

    {"auth_cache.cached_backend", FIELD(cached_backend), TYPE_CHOICE, .choices = backend_names},
    {"auth_cache.cached_backend.authn", FIELD(cached.authenticator), TYPE_CHOICE, .choices = backend_names},
    {"auth_cache.cached_backend.authz", FIELD(cached.authorizer), TYPE_CHOICE, .choices = backend_names},
    {"auth_cache.cache_ttl", FIELD(cache.ttl_ms), TYPE_NUMBER, "15000", .max = COUNT_MAX},
    {"auth_cache.cache_refusals", FIELD(cache.keeps_refusals), TYPE_CHOICE, "false", .choices = booleans},

    {"auth_http.http_method", FIELD(http.posts), TYPE_CHOICE, "get", .choices = methods},
    {"auth_http.user_path", FIELD(http.user_url), TYPE_URL, .fallback = "http://localhost:8000/auth/user"},
    {"auth_http.vhost_path", FIELD(http.vhost_url), TYPE_URL, .fallback = "http://localhost:8000/auth/vhost"},
    {"auth_http.resource_path", FIELD(http.resource_url), TYPE_URL, .fallback = "http://localhost:8000/auth/resource"},
    {"auth_http.topic_path", FIELD(http.topic_url), TYPE_URL, .fallback = "http://localhost:8000/auth/topic"},
    {"auth_http.request_timeout", FIELD(http.timeout_ms), TYPE_LIMIT, "14000", .min = 1, .max = COUNT_MAX},
    {"auth_http.connection_timeout", FIELD(http.connect_timeout_ms), TYPE_NUMBER, "14000", .min = 1, .max = COUNT_MAX},

    {"auth_ldap.servers.*", FIELD(ldap.servers), .type = TYPE_MAP},
    {"auth_ldap.port", FIELD(ldap.port), TYPE_NUMBER, "389", .min = 1, .max = UINT16_MAX},
    {"auth_ldap.timeout", FIELD(ldap.timeout_ms), TYPE_LIMIT, "14000", .min = 1, .max = COUNT_MAX},
    {"auth_ldap.idle_timeout", FIELD(ldap.idle_timeout_ms), TYPE_LIMIT, "300000", .max = COUNT_MAX},
    {"auth_ldap.use_ssl", FIELD(ldap.uses_tls), TYPE_CHOICE, "false", .choices = booleans},
    {"auth_ldap.use_starttls", FIELD(ldap.uses_start_tls), TYPE_CHOICE, "false", .choices = booleans},
    {"auth_ldap.ssl_options.sni", FIELD(ldap.tls_name), .type = TYPE_HOST},
    {"auth_ldap.user_bind_pattern", FIELD(ldap.bind_pattern), SOME_TEXT},
    {"auth_ldap.user_dn_pattern", FIELD(ldap.dn_pattern), SOME_TEXT, .fallback = "${username}"},
    {"auth_ldap.dn_lookup_attribute", FIELD(ldap.lookup_attribute), SOME_TEXT},
    {"auth_ldap.dn_lookup_base", FIELD(ldap.lookup_base), SOME_TEXT},
    {"auth_ldap.dn_lookup_bind", FIELD(ldap.lookup_bind.is_anonymous), TYPE_CHOICE, .choices = binds},
    {"auth_ldap.dn_lookup_bind.user_dn", FIELD(ldap.lookup_bind.name), SOME_TEXT},
    {"auth_ldap.dn_lookup_bind.password", FIELD(ldap.lookup_bind.password), SOME_TEXT, .is_secret = true},
    {"auth_ldap.other_bind", FIELD(ldap.other_bind.is_anonymous), TYPE_CHOICE, .choices = binds},
    {"auth_ldap.other_bind.user_dn", FIELD(ldap.other_bind.name), SOME_TEXT},
    {"auth_ldap.other_bind.password", FIELD(ldap.other_bind.password), SOME_TEXT, .is_secret = true},
    {"auth_ldap.group_lookup_base", FIELD(ldap.group_base), SOME_TEXT},
    {"auth_ldap.queries.vhost_access", FIELD(ldap_queries[QUERY_VHOST]), TYPE_TEXT, "{constant, true}", .max = COUNT_MAX},
    {"auth_ldap.queries.resource_access", FIELD(ldap_queries[QUERY_RESOURCE]), TYPE_TEXT, "{constant, true}", .max = COUNT_MAX},
    {"auth_ldap.queries.topic_access", FIELD(ldap_queries[QUERY_TOPIC]), TYPE_TEXT, "{constant, true}", .max = COUNT_MAX},
    {"auth_ldap.queries.tags", FIELD(ldap_queries[QUERY_TAGS]), TYPE_TEXT, "[]", .max = COUNT_MAX},

    {"auth_oauth2.resource_server_id", FIELD(oauth2.servers[0].id), SOME_TEXT},
    {"auth_oauth2.default_oauth_provider", FIELD(oauth2.servers[0].provider_name), SOME_TEXT},

    {"management.disable_basic_auth", FIELD(sign_in.refuses_passwords), TYPE_CHOICE, "false", .choices = booleans},
    {"management.oauth_enabled", FIELD(sign_in.is_enabled), TYPE_CHOICE, "false", .choices = booleans},
    {"management.oauth_disable_basic_auth", FIELD(sign_in.hides_password_form), TYPE_CHOICE, "true", .choices = booleans},
};

static const struct setting tls[] = {
    {"verify", TLS_FIELD(verify_peer), TYPE_CHOICE, "verify_peer", .choices = verifications},
    {"cacertfile", TLS_FIELD(cacertfile), .type = TYPE_PATH},
    {"certfile", TLS_FIELD(certfile), .type = TYPE_PATH},
    {"keyfile", TLS_FIELD(keyfile), .type = TYPE_PATH},
    {"password", TLS_FIELD(password), TYPE_TEXT, .max = TEXT_MAX, .is_secret = true},
    {"versions.*", TLS_FIELD(versions), TYPE_CHOICE_SET, .choices = tls_versions},
};

static const struct setting provider[] = {
    {"issuer", PROVIDER_FIELD(issuer), .type = TYPE_HTTPS_URL},
    {"discovery_endpoint_path", PROVIDER_FIELD(discovery_path), SOME_TEXT, .fallback = DISCOVERY_PATH},
    {"discovery_endpoint_params.*", PROVIDER_FIELD(discovery_params), .type = TYPE_MAP},
    {"jwks_uri", PROVIDER_FIELD(endpoints[ENDPOINT_KEYS]), .type = TYPE_HTTPS_URL},
    {"authorization_endpoint", PROVIDER_FIELD(endpoints[ENDPOINT_AUTHORIZATION]), .type = TYPE_HTTPS_URL},
    {"token_endpoint", PROVIDER_FIELD(endpoints[ENDPOINT_TOKEN]), .type = TYPE_HTTPS_URL},
    {"end_session_endpoint", PROVIDER_FIELD(endpoints[ENDPOINT_END_SESSION]), .type = TYPE_HTTPS_URL},
    {"signing_keys.*", PROVIDER_FIELD(key_files), .type = TYPE_PATH_MAP},
    {"default_key", PROVIDER_FIELD(default_key), SOME_TEXT, .fallback = "default"},
    {"algorithms.*", PROVIDER_FIELD(algorithms), .type = TYPE_MAP},
    {"https.verify", PROVIDER_FIELD(tls.verify_peer), TYPE_CHOICE, "verify_peer", .choices = verifications},
    {"https.cacertfile", PROVIDER_FIELD(tls.cacertfile), .type = TYPE_PATH},
};

static const struct setting server[] = {
    {"resource_server_type", SERVER_FIELD(type), SOME_TEXT},
    {"scope_prefix", SERVER_FIELD(scope_prefix), TYPE_TEXT, .max = TEXT_MAX},
    {"additional_scopes_key", SERVER_FIELD(scope_claims), SOME_TEXT},
    {"scope_aliases.*", SERVER_FIELD(aliases), .type = TYPE_MAP},
    {"preferred_username_claims.*", SERVER_FIELD(name_claims), .type = TYPE_MAP},
    {"verify_aud", SERVER_FIELD(verifies_audience), TYPE_CHOICE, "true", .choices = booleans},
    {"require_exp", SERVER_FIELD(requires_expiry), TYPE_CHOICE, "true", .choices = booleans},
    /* Only with a name: */
    {"id", SERVER_FIELD(id), SOME_TEXT},
    {"oauth_provider_id", SERVER_FIELD(provider_name), SOME_TEXT},
};

static const struct setting client[] = {
    {"oauth_client_id", CLIENT_FIELD(client_id), SOME_TEXT},
    {"oauth_client_secret", CLIENT_FIELD(client_secret), SOME_TEXT, .is_secret = true},
    {"oauth_scopes", CLIENT_FIELD(scopes), SOME_TEXT},
    {"oauth_provider_url", CLIENT_FIELD(provider_url), .type = TYPE_URL},
    {"oauth_metadata_url", CLIENT_FIELD(metadata_url), .type = TYPE_URL},
    {"oauth_authorization_endpoint_params.*", CLIENT_FIELD(authorization_params), .type = TYPE_MAP},
    {"oauth_token_endpoint_params.*", CLIENT_FIELD(token_params), .type = TYPE_MAP},
    /* Only with a name: */
    {"id", CLIENT_FIELD(server_id), SOME_TEXT},
    {"label", CLIENT_FIELD(label), SOME_TEXT},
    {"disabled", CLIENT_FIELD(is_disabled), TYPE_CHOICE, .choices = booleans},
};

const struct setting_section auth_sections[AUTH_SECTIONS] = {
    {"",                       general,  ARRAY_LEN(general),    0},
    {"auth_http.ssl_options.", tls,      ARRAY_LEN(tls),        AT(http.tls)},
    {"auth_ldap.ssl_options.", tls,      ARRAY_LEN(tls),        AT(ldap.tls)},
    {"auth_oauth2.",           provider, ARRAY_LEN(provider),   AT(oauth2.providers)},
    {"auth_oauth2.",           server,   ARRAY_LEN(server) - 2, AT(oauth2.servers)},
    {"management.",            client,   ARRAY_LEN(client) - 3, AT(sign_in.clients)},
};

/* Arrays of structs that begin with their name. The first of each has none. */
static const struct family {
    struct setting_section section;
    size_t item_size;
} families[] = {
    {{"auth_oauth2.oauth_providers.",       provider, ARRAY_LEN(provider), AT(oauth2.providers)}, sizeof(struct provider_options)},
    {{"auth_oauth2.resource_servers.",      server,   ARRAY_LEN(server),   AT(oauth2.servers)},   sizeof(struct resource_server)},
    {{"management.oauth_resource_servers.", client,   ARRAY_LEN(client),   AT(sign_in.clients)},  sizeof(struct sign_in_client)},
};
// clang-format on

/* The offset in the config of the item with that name, or 0 if there is no room for it. */
static size_t place_of(struct config *config, const struct family *family, struct bytes name) {
    for (size_t i = 1; i <= OAUTH_NAMED_MAX; i++) {
        size_t offset = family->section.offset + i * family->item_size;
        const char **known = (const char **)(void *)((char *)config + offset);
        if (*known == NULL)
            *known = memory_printf("%.*s", BYTES_ARG(name));
        if (bytes_is(name, *known))
            return offset;
    }
    config_complain(config, "over %d names after %s", OAUTH_NAMED_MAX, family->section.prefix);
    return 0;
}

bool auth_settings_find_named(struct config *config, const char *key, struct setting_use *out,
                              const char **name) {
    for (const struct family *family = families; family < families + ARRAY_LEN(families);
         family++) {
        const struct setting_section *section = &family->section;
        size_t len = strlen(section->prefix);
        const char *dot = strncmp(key, section->prefix, len) == 0 ? strchr(key + len, '.') : NULL;
        for (size_t i = 0; dot != NULL && i < section->count; i++) {
            if (!setting_key_matches(section->settings[i].key, dot + 1, name))
                continue;
            size_t place = place_of(
                config, family, (struct bytes){(uint8_t *)key + len, (size_t)(dot - key) - len});
            out->setting = &section->settings[i];
            out->offset = place + out->setting->offset;
            return place != 0;
        }
    }
    return false;
}
