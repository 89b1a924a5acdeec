#include "node/backends.h"

#include "auth/oauth2/oauth2.h"
#include "os/os.h"

static struct remote_backend *open_remote(enum backend_kind kind, struct os *os, struct web *web,
                                          const struct auth_config *config, struct error *err) {
    struct cache_options cache =
        config->is_cached[kind] ? config->cache : (struct cache_options){0};
    if (kind == BACKEND_HTTP)
        return http_auth_new(os_loop(os), web, &config->http, cache, err);
    return kind == BACKEND_LDAP ? ldap_auth_new(os, &config->ldap, cache, err)
                                : oauth2_new(os, web, &config->oauth2, cache, err);
}

static const struct auth_backend *backend_of(const struct backends *backends,
                                             enum backend_kind kind) {
    if (kind == BACKEND_INTERNAL)
        return &internal_backend;
    return kind == BACKEND_LOOPBACK ? &loopback_backend : &backends->remotes[kind]->backend;
}

/* Returns the end. */
static struct auth_link *link_up(const struct backends *backends, const struct link_config *links,
                                 struct auth_link *out) {
    for (; links->authenticator != BACKEND_NONE; links++)
        *out++ = (struct auth_link){backend_of(backends, links->authenticator),
                                    backend_of(backends, links->authorizer)};
    return out;
}

bool backends_open(struct backends *backends, struct os *os, struct web *web,
                   const struct auth_config *config, const struct auth_backend *last,
                   struct error *err) {
    for (enum backend_kind kind = BACKEND_HTTP; kind < BACKEND_KINDS; kind++) {
        struct error why;
        if (config->is_used[kind] &&
            (backends->remotes[kind] = open_remote(kind, os, web, config, &why)) == NULL)
            return error_set(err, REPLY_PLAIN, "auth_backends: %s", why.text);
    }
    *link_up(backends, config->chain.links, backends->chain) = (struct auth_link){last, last};
    link_up(backends, config->http_chain.links, backends->http_chain);
    return config->sign_in.offer_count == 0 || web_load(web, err);
}

void backends_close(struct backends *backends) {
    for (size_t i = 0; i < BACKEND_KINDS; i++)
        if (backends->remotes[i] != NULL)
            remote_close(backends->remotes[i]);
    *backends = (struct backends){0};
}
