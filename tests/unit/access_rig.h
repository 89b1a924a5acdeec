/* access_rig.h: the checks of auth/access.h on a catalog that has no node around it. */
#pragma once

#include "auth/state.h"

/* For a user who exists, in the vhost "/". */
static inline struct access access_of(struct catalog *catalog, struct bytes user) {
    static struct loop loop;
    struct answers answers = {0};
    struct error err;
    struct principal *principal =
        auth_log_in(auth_new(&loop, catalog, (struct auth_options){0}), &answers,
                    &(struct credentials){user, .is_certified = true}, &err);
    answers_clear(&answers);
    return (struct access){catalog, principal, .vhost = BYTES("/")};
}

static inline void access_end(struct access *access) {
    struct auth *auth = access->principal->auth;
    principal_release(&access->principal);
    auth_free(&auth);
}
