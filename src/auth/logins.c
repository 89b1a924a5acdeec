/* A login's way along the chain of back ends. */
#include "auth/state.h"

#include "base/buffer.h"

static const struct auth_link internal_alone[] = {{&internal_backend, &internal_backend}, {0}};

static const struct auth_link *chain_for(const struct auth *auth,
                                         const struct credentials *credentials) {
    if (credentials->is_for_http && auth->options.http_chain != NULL)
        return auth->options.http_chain;
    return auth->options.chain != NULL ? auth->options.chain : internal_alone;
}

struct attempt {
    struct auth *auth;
    struct answers *answers;
    bool names_back_ends; /* in its reasons */
    bool is_undecided;
    struct buffer reasons;
};

static void note_refusal(struct attempt *attempt, const struct auth_query *query) {
    struct buffer *reasons = &attempt->reasons;
    if (attempt->names_back_ends)
        buffer_printf(reasons, "%s%s: ", reasons->len > 0 ? "; " : "", query->backend->name);
    if (query->principal != NULL && query->principal->ended != NULL)
        buffer_printf(reasons, "the login %s", query->principal->ended);
    else
        buffer_printf(reasons, "%s", query->reason != NULL ? query->reason : "invalid credentials");
}

/* Borrowed from the answers. */
static struct principal *ask(struct attempt *attempt, const struct auth_backend *backend,
                             const struct credentials *credentials) {
    struct auth_query *query =
        answers_log_in(attempt->auth, attempt->answers, backend, credentials);
    attempt->is_undecided = query == NULL;
    if (query == NULL)
        return NULL;
    if (query->verdict == VERDICT_ALLOW && principal_refresh(query->principal))
        return query->principal;
    note_refusal(attempt, query);
    return NULL;
}

static struct principal *try_link(struct attempt *attempt, const struct auth_link *link,
                                  const struct credentials *credentials) {
    struct principal *witness = ask(attempt, link->authenticator, credentials);
    if (witness == NULL || link->authorizer == link->authenticator)
        return witness;
    struct credentials vouched = *credentials;
    vouched.user = witness->name;
    vouched.is_vouched = true;
    if (credentials->is_token && !link->authorizer->takes_tokens)
        vouched.password = BYTES("");
    struct principal *principal = ask(attempt, link->authorizer, &vouched);
    /* A token names its own user, who must be the one that has just proved who it is. */
    if (principal != NULL && !bytes_equal(principal->name, witness->name)) {
        buffer_printf(&attempt->reasons, "%s%s: it knows the user by another name",
                      attempt->reasons.len > 0 ? "; " : "", link->authorizer->name);
        return NULL;
    }
    if (principal != NULL)
        principal_set_witness(principal, witness);
    return principal;
}

struct principal *auth_log_in(struct auth *auth, struct answers *answers,
                              const struct credentials *credentials, struct error *err) {
    const struct auth_link *link = chain_for(auth, credentials);
    struct attempt attempt = {auth, answers,
                              .names_back_ends = link[1].authenticator != NULL ||
                                                 link->authenticator != &internal_backend ||
                                                 link->authorizer != &internal_backend};
    struct principal *principal = NULL;
    for (; principal == NULL && !attempt.is_undecided && link->authenticator != NULL; link++)
        if (!credentials->is_token || link->authenticator->takes_tokens)
            principal = try_link(&attempt, link, credentials);
    if (attempt.is_undecided)
        refuse_as_undecided(err);
    else if (principal == NULL)
        error_set(err, REPLY_ACCESS_REFUSED, "%s",
                  attempt.reasons.len > 0 ? (const char *)attempt.reasons.data
                                          : "no back end in auth_backends takes tokens");
    buffer_free(&attempt.reasons);
    return principal != NULL && principal_check_origin(principal, credentials->is_local, err)
               ? principal_retain(principal)
               : NULL;
}

static bool is_among(const struct auth_backend *const *backends, size_t count,
                     const struct auth_backend *backend) {
    for (size_t i = 0; i < count; i++)
        if (backends[i] == backend)
            return true;
    return false;
}

size_t auth_backends(const struct auth *auth, const struct auth_backend *out[AUTH_BACKENDS_MAX]) {
    size_t count = 0;
    for (int is_for_http = 0; is_for_http <= 1; is_for_http++) {
        const struct auth_link *link =
            chain_for(auth, &(struct credentials){.is_for_http = is_for_http});
        for (; link->authenticator != NULL; link++) {
            if (!is_among(out, count, link->authenticator))
                out[count++] = link->authenticator;
            if (!is_among(out, count, link->authorizer))
                out[count++] = link->authorizer;
        }
    }
    return count;
}
