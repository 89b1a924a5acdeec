/* consult.h: one login or check against the directory, on a worker. */
#pragma once

#include "auth/ldap/ldap.h"
#include "os/ldap_link.h"

#include <stdatomic.h>

struct directory {
    const struct ldap_options *options;
    struct ldap_library *library;
    struct tls_context *tls;
};

struct consultation {
    const struct directory *directory;
    const struct auth_call *call;
    atomic_bool is_withdrawn;

    /* A link that an earlier one left, if there is one, and the server to try first. Afterwards,
     * those to use next. */
    struct ldap_link *link;
    size_t server;

    enum verdict verdict;
    struct error reason;
    struct buffer tags, rights; /* of a login; the caller frees them */
};

void consult(struct consultation *consultation);

const struct term *query_for(const struct ldap_options *options, enum permission_scope scope);
