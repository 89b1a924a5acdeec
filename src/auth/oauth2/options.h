/* options.h: who issues tokens, and what their claims mean. A json_t that is not set is NULL. */
#pragma once

#include "os/tls.h"

#include <jansson.h>

enum endpoint_kind {
    ENDPOINT_KEYS,
    ENDPOINT_AUTHORIZATION,
    ENDPOINT_TOKEN,
    ENDPOINT_END_SESSION,
    ENDPOINT_KINDS
};

struct provider_options {
    const char *name;                      /* NULL for the one whose keys have no prefix */
    const char *issuer, *discovery_path;   /* without a path the issuer is the document's address */
    json_t *discovery_params;              /* an object of texts */
    const char *endpoints[ENDPOINT_KINDS]; /* each in place of the discovered one */
    json_t *key_files;                     /* an object of paths, by key id */
    const char *default_key;
    json_t *algorithms; /* an array */
    struct tls_options tls;
};

/* What a token's audience names. */
struct resource_server {
    const char *name;
    const char *id, *type, *scope_prefix;
    const char *scope_claims; /* paths such as "realm_access.roles", separated by spaces */
    json_t *aliases;          /* an object of scopes, which are separated by spaces */
    json_t *name_claims;      /* an array */
    bool verifies_audience, requires_expiry;
    const char *provider_name;
    size_t provider; /* its place among the providers */
};

enum { OAUTH_NAMED_MAX = 16, TOKEN_MAX_BYTES = 128 * 1024 };

/* The first of each has no name. The first server has no id if only others are meant. */
struct oauth2_options {
    struct provider_options providers[1 + OAUTH_NAMED_MAX];
    struct resource_server servers[1 + OAUTH_NAMED_MAX];
    size_t provider_count, server_count;
};
