/* state.h: what the files of this folder share. */
#pragma once

#include "auth/backend.h"

struct auth {
    struct loop *loop;
    struct catalog *catalog;
    struct auth_options options;
    struct list principals;
    uint64_t last_generation;
};

struct principal *principal_new(struct auth *auth, const struct auth_backend *backend,
                                const struct identity *identity);
void principal_set_tags(struct principal *principal, struct bytes tags);

/* The remembered answer to a check. If there is none, it asks the principal's back end. */
enum verdict answers_check(struct answers *answers, struct principal *principal,
                           const struct permission *permission);

bool refuse_as_undecided(struct error *err);
