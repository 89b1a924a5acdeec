/* backend.h: what a source of users provides, and how it answers. */
#pragma once

#include "auth/access.h"
#include "base/buffer.h"

enum verdict {
    VERDICT_UNKNOWN,
    VERDICT_ALLOW,
    VERDICT_DENY,
    VERDICT_FAILED, /* the back end could not tell. It refuses a login and ends a connection */
};

struct permission {
    enum permission_scope { SCOPE_VHOST, SCOPE_QUEUE, SCOPE_EXCHANGE, SCOPE_TOPIC } scope;
    enum access_right right;       /* not for a vhost */
    struct bytes vhost, name, key; /* a topic has its exchange's name, and a routing key */
};

const char *permission_scope_name(enum permission_scope scope);
const char *access_right_name(enum access_right right);

/* A login or a check that a back end has been asked for. It stays valid until the back end answers
 * it or is told to cancel it, which happens after AUTH_TIMEOUT_MS at the latest. */
struct auth_query {
    struct name_node named; /* owns the bytes of the question */
    const struct auth_backend *backend;
    struct credentials credentials; /* of a login */
    struct permission permission;   /* of a check */
    struct principal *principal;    /* whom the check is for, or whom the login gave */
    void *work;                     /* the back end's own */

    struct auth *auth;
    struct answers *answers;
    enum verdict verdict;
    char *reason; /* for the log; or NULL */
    bool is_awaited;
    struct timer deadline;
};

/* A back end gives its service the shorter time, so that it can say what went wrong. */
enum { AUTH_TIMEOUT_MS = 15000, SERVICE_TIMEOUT_MS = 14000 };

/* How the questions to a back end's service have ended. */
struct backend_health {
    uint64_t allowed, denied, failed, cache_hits;
    bool is_failing; /* the latest did */
    uint64_t failed_at_ms;
    struct error failure;
};

/* None of its functions may block. It needs `log_in`, and `decide` or `ask` or both. One that has
 * state embeds this table in it. */
struct auth_backend {
    const char *name;
    bool takes_tokens;

    /* Ends in auth_accept or auth_answer, within the call or later. */
    void (*log_in)(struct auth_query *query);
    /* Answers from memory; called for every check. VERDICT_UNKNOWN defers to `ask`. With a denial
     * it may set *cause to a constant text. */
    enum verdict (*decide)(struct access *access, const struct permission *permission,
                           const char **cause);
    /* Ends in auth_answer, within the call or later. The asker remembers the answer. */
    void (*ask)(struct auth_query *query);
    /* The query must not be answered any more. Needed by a back end that answers later. */
    void (*cancel)(struct auth_query *query);

    /* The rest are optional. */
    bool (*allows_every_key)(struct access *access, struct bytes topic_exchange);
    bool (*refresh)(struct principal *principal); /* see principal_refresh */
    void (*describe)(const struct principal *principal, struct buffer *lines); /* its rights */
    const struct backend_health *health;
    void (*clear_cache)(const struct auth_backend *backend);
};

extern const struct auth_backend internal_backend;
extern const struct auth_backend loopback_backend; /* the same users, from this machine only */

struct accepted_login {
    struct bytes name, tags; /* copied, like the rights */
    uint64_t expires_at_ms;
    struct bytes rights;
    uint64_t login_epoch;
};

void auth_accept(struct auth_query *login, const struct accepted_login *identity);
void auth_answer(struct auth_query *query, enum verdict verdict); /* for a login, not ALLOW */

void auth_refuse(struct auth_query *query, enum verdict verdict, const char *reason);

void secret_free(struct bytes *copy); /* as bytes_free, and wipes it first */

/* For the principals of that name from this back end. auth_rights_changed repeats all their checks,
 * including those of running consumers. auth_revoke ends them, with their connections and
 * sessions. */
void auth_rights_changed(struct auth *auth, const struct auth_backend *backend, struct bytes name);
void auth_revoke(struct auth *auth, const struct auth_backend *backend, struct bytes name);
