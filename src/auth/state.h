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

struct login_origin login_origin_copy(struct login_origin origin);
void login_origin_free(struct login_origin *copy);

struct principal *principal_new(const struct auth_query *login,
                                const struct accepted_login *identity);
void principal_set_tags(struct principal *principal, struct bytes tags);
/* It gains the witness's tags, and ends when the witness does. */
void principal_set_witness(struct principal *principal, struct principal *witness);

/* The remembered answer to a check. If there is none, it asks the principal's back end. */
enum verdict answers_check(struct answers *answers, struct principal *principal,
                           const struct permission *permission);

/* The answered query of a login, which it puts first if need be. NULL until then. */
struct auth_query *answers_log_in(struct auth *auth, struct answers *answers,
                                  const struct auth_backend *backend,
                                  const struct credentials *credentials);

bool refuse_as_undecided(struct error *err);
