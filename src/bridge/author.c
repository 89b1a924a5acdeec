#include "bridge/author.h"

#include "auth/backend.h"

static const char *source_of(const struct principal *principal) {
    return principal_takes_renewal(principal) ? "token" : principal->backend->name;
}

void author_put(struct buffer *out, const struct principal *principal) {
    if (principal != NULL)
        buffer_printf(out, "%s:%.*s", source_of(principal), BYTES_ARG(principal->name));
}

struct bytes author_name(struct bytes author) {
    const uint8_t *colon = author.len > 0 ? memchr(author.data, ':', author.len) : NULL;
    return colon == NULL ? author : bytes_skip(author, (size_t)(colon - author.data) + 1);
}

static bool refuse_token(struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "a link cannot run with the rights of a token, which expires: put a login in "
                     "the URI, as in amqp://USER:PASSWORD@/VHOST");
}

bool author_check(struct access *access, struct error *err) {
    if (access->principal != NULL && principal_takes_renewal(access->principal))
        return refuse_token(err);
    return access_check_vhost(access, err);
}

struct principal *author_log_in(struct auth *auth, struct answers *answers, struct bytes author,
                                struct error *err) {
    if (bytes_starts_with(author, BYTES("token:"))) {
        refuse_token(err);
        return NULL;
    }
    struct credentials credentials = {
        .user = author_name(author), .is_certified = true, .is_local = true, .is_for_http = true};
    struct principal *principal = auth_log_in(auth, answers, &credentials, err);
    if (principal == NULL) {
        struct error why = *err;
        if (why.code != REPLY_UNDECIDED && bytes_starts_with(author, BYTES("internal:")))
            error_set(err, REPLY_ACCESS_REFUSED, "its author '%.*s' is no longer a user",
                      BYTES_ARG(credentials.user));
        else if (why.code != REPLY_UNDECIDED)
            error_set(err, REPLY_ACCESS_REFUSED,
                      "its author '%.*s' was refused when asked for without a password: %s",
                      BYTES_ARG(credentials.user), error_detail(&why));
        return NULL;
    }
    struct buffer found = {0};
    author_put(&found, principal);
    if (!bytes_equal(buffer_bytes(&found), author)) {
        error_set(err, REPLY_ACCESS_REFUSED,
                  "the name of its author, '%.*s', belongs to a user of another back end",
                  BYTES_ARG(credentials.user));
        principal_release(&principal);
    }
    buffer_free(&found);
    return principal;
}
