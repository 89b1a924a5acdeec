/* ldap.h: the back end that checks passwords and rights in a directory. */
#pragma once

#include "auth/remote.h"
#include "base/term.h"
#include "os/tls.h"

#include <jansson.h>

struct os;

/* As whom the directory is searched. With a name it is that account. */
struct ldap_bind {
    bool is_anonymous;
    const char *name, *password;
};

enum ldap_query { QUERY_VHOST, QUERY_RESOURCE, QUERY_TOPIC, QUERY_TAGS, LDAP_QUERIES };

struct ldap_options {
    json_t *servers; /* an array of hosts, tried in order */
    uint16_t port;
    uint64_t timeout_ms, idle_timeout_ms;
    bool uses_tls, uses_start_tls;
    struct tls_options tls;
    const char *tls_name; /* in place of the host's */

    const char *bind_pattern, *dn_pattern;
    const char *lookup_attribute, *lookup_base, *group_base;
    struct ldap_bind lookup_bind, other_bind;
    struct term queries[LDAP_QUERIES]; /* which have been checked */
};

/* The options must outlive it. End it with remote_close. */
struct remote_backend *ldap_auth_new(struct os *os, const struct ldap_options *options,
                                     struct cache_options cache, struct error *err);
