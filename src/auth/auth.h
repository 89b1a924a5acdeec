/* auth.h: logins, and the principal that a login gives, for every protocol and for HTTP.
 *
 * A back end may answer later. So a login or a check (auth/access.h) can fail with
 * REPLY_UNDECIDED, which is not a refusal: the caller waits until the `resume` task of its `struct
 * answers` runs, and makes the same call again. It must change nothing before its checks pass. */
#pragma once

#include "base/error.h"
#include "base/loop.h"
#include "base/name_map.h"

struct auth;
struct auth_backend;
struct catalog;

#define REPLY_UNDECIDED ((enum reply_code)1) /* no client is ever sent it */

/* The questions that one channel, request or operation has put to back ends, and their answers.
 * Start it as zeroes, with resume.run set. It must not move. */
struct answers {
    struct task resume; /* scheduled when the last open question has been answered */
    struct name_map queries;
    unsigned open_count;
};

/* Forgets all but the latest answers. Call it between operations if the struct is long-lived. */
void answers_trim(struct answers *answers);
/* Withdraws the open questions and forgets every answer. It can be used again. */
void answers_clear(struct answers *answers);

/* What a back end is told about a client. Each may be empty. */
struct login_origin {
    struct bytes address;
    struct bytes vhost, client_id; /* where the protocol gives them with the login */
};

/* Who has logged in. It need not be a user of the catalog. Others only read these fields. */
struct principal {
    struct bytes name;      /* a NUL follows it */
    struct bytes tags;      /* separated by commas */
    unsigned roles;         /* a set of user_role, from the tags */
    uint64_t expires_at_ms; /* since 1970; 0 if it never does */
    const char *ended;      /* NULL, or why it fails every check now: "has expired" */

    /* Its holder may set these. `changed` is called from a timer, after the principal has ended or
     * its rights have changed. */
    void (*changed)(void *context);
    void *context;

    const struct auth_backend *backend; /* which gives its rights */
    struct principal *witness;          /* of the back end that checked the login, if another did */
    size_t own_tags_len;                /* the witness's tags follow */
    struct bytes rights;                /* the back end's own */
    uint64_t login_epoch;               /* likewise */
    struct login_origin origin;

    struct auth *auth;
    struct list_node in_auth;
    unsigned references;
    uint64_t generation; /* unique in the node, and new after each change of rights */
    struct timer expiry, notice;
};

struct principal *principal_retain(struct principal *principal); /* which may be NULL */
void principal_release(struct principal **principal);            /* clears it; may be NULL */

/* Brings its tags up to date. False if its credentials are no longer valid. */
bool principal_refresh(struct principal *principal);
bool principal_is_internal(const struct principal *principal); /* a user of the catalog */

/* NOT_ALLOWED if it is one of the loopback users and `is_local` is false. */
bool principal_check_origin(const struct principal *principal, bool is_local, struct error *err);

bool principal_takes_renewal(const struct principal *principal); /* it expires, or is a token's */
/* Whether `later` is the same user's, by the same back ends, and `principal` has not ended. */
bool principal_can_renew(const struct principal *principal, const struct principal *later);
/* Adopts the tags, rights and expiry of such a login, and releases it. */
void principal_renew(struct principal *principal, struct principal **later);

struct credentials {
    struct bytes user, password;
    bool is_certified; /* a client's certificate names the user, so there is no password */
    bool is_token;     /* the password is a bearer token, which only a back end for those may see */
    bool is_vouched;   /* another back end has accepted them, and only the rights are wanted */
    bool is_local;     /* they come from this machine */
    bool is_for_http;
    struct login_origin origin;
};

/* The principal from the first back end that accepts them, which the caller releases. Otherwise
 * ACCESS_REFUSED, or the error of principal_check_origin. Both are worded for the log. */
struct principal *auth_log_in(struct auth *auth, struct answers *answers,
                              const struct credentials *credentials, struct error *err);

/* Ends the principals of a user who is leaving the catalog. Rights go by name, so they would
 * otherwise get those of the next user of that name. */
void auth_end_internal_user(struct auth *auth, struct bytes name);

/* One place in a chain: the back end that checks a login, and the one that then gives the rights.
 */
struct auth_link {
    const struct auth_backend *authenticator, *authorizer;
};

/* Zeros end each list. They must outlive the result. */
struct auth_options {
    const char *const *loopback_users;  /* or NULL */
    const struct auth_link *chain;      /* NULL for the internal database alone */
    const struct auth_link *http_chain; /* NULL for the same as `chain` */
};

enum { AUTH_BACKENDS_MAX = 8 };
/* Those in use, each once. Returns how many. */
size_t auth_backends(const struct auth *auth, const struct auth_backend *out[AUTH_BACKENDS_MAX]);

struct auth *auth_new(struct loop *loop, struct catalog *catalog, struct auth_options options);
void auth_free(struct auth **auth); /* after every principal and all answers */
