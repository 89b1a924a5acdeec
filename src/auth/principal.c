/* A principal's life: references, expiry, renewal and revocation. */
#include "auth/state.h"

#include "base/memory.h"
#include "catalog/password.h"

#include <assert.h>
#include <stdlib.h>

struct auth *auth_new(struct loop *loop, struct catalog *catalog, struct auth_options options) {
    struct auth *auth = memory_alloc(sizeof *auth);
    *auth = (struct auth){.loop = loop, .catalog = catalog, .options = options};
    return auth;
}

void auth_free(struct auth **auth) {
    assert(*auth == NULL || list_is_empty(&(*auth)->principals));
    free(*auth);
    *auth = NULL;
}

static void tell_holder(struct timer *timer) {
    struct principal *principal = container_of(timer, struct principal, notice);
    if (principal->changed != NULL)
        principal->changed(principal->context);
}

static void note_change(struct principal *principal) {
    principal->generation = ++principal->auth->last_generation;
    timer_start(principal->auth->loop, &principal->notice, 0);
}

static void expire(struct timer *timer) {
    struct principal *principal = container_of(timer, struct principal, expiry);
    principal->ended = "has expired";
    note_change(principal);
}

static void set_expiry(struct principal *principal, uint64_t at_ms) {
    struct loop *loop = principal->auth->loop;
    principal->expires_at_ms = at_ms;
    timer_stop(loop, &principal->expiry);
    if (at_ms > loop->wall_ms)
        timer_start(loop, &principal->expiry, at_ms - loop->wall_ms);
    else if (at_ms != 0)
        expire(&principal->expiry);
}

static struct bytes own_tags(const struct principal *principal) {
    return (struct bytes){principal->tags.data, principal->own_tags_len};
}

void principal_set_tags(struct principal *principal, struct bytes tags) {
    struct buffer joined = {0};
    write_bytes(&joined, tags);
    struct bytes more = principal->witness != NULL ? principal->witness->tags : BYTES("");
    if (more.len > 0 && !bytes_equal(more, tags))
        buffer_printf(&joined, "%s%.*s", tags.len > 0 ? "," : "", BYTES_ARG(more));
    bytes_free(&principal->tags);
    principal->tags = bytes_copy(buffer_bytes(&joined));
    principal->own_tags_len = tags.len;
    principal->roles = roles_of_tags(principal->tags);
    buffer_free(&joined);
}

void principal_set_witness(struct principal *principal, struct principal *witness) {
    if (principal->witness != NULL)
        return;
    principal->witness = principal_retain(witness);
    principal_set_tags(principal, principal->tags);
    uint64_t at_ms = witness->expires_at_ms;
    if (at_ms != 0 && (principal->expires_at_ms == 0 || at_ms < principal->expires_at_ms))
        set_expiry(principal, at_ms);
}

struct login_origin login_origin_copy(struct login_origin origin) {
    struct bytes *const texts[] = {&origin.address, &origin.vhost, &origin.client_id};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        *texts[i] = texts[i]->len > 0 ? bytes_copy(*texts[i]) : (struct bytes){0};
    return origin;
}

void login_origin_free(struct login_origin *copy) {
    bytes_free(&copy->address);
    bytes_free(&copy->vhost);
    bytes_free(&copy->client_id);
}

struct principal *principal_new(const struct auth_query *login,
                                const struct accepted_login *identity) {
    struct auth *auth = login->auth;
    struct principal *principal = memory_alloc(sizeof *principal);
    *principal = (struct principal){.name = bytes_copy(identity->name),
                                    .backend = login->backend,
                                    .login_epoch = identity->login_epoch,
                                    .auth = auth,
                                    .references = 1,
                                    .generation = ++auth->last_generation,
                                    .expiry.run = expire,
                                    .notice.run = tell_holder};
    if (identity->rights.len > 0)
        principal->rights = bytes_copy(identity->rights);
    if (login->backend->ask != NULL)
        principal->origin = login_origin_copy(login->credentials.origin);
    list_push_back(&auth->principals, &principal->in_auth);
    principal_set_tags(principal, identity->tags);
    set_expiry(principal, identity->expires_at_ms);
    return principal;
}

struct principal *principal_retain(struct principal *principal) {
    if (principal != NULL)
        principal->references++;
    return principal;
}

/* NOLINTNEXTLINE(misc-no-recursion): a witness has no witness */
void principal_release(struct principal **handle) {
    struct principal *principal = *handle;
    *handle = NULL;
    if (principal == NULL || --principal->references > 0)
        return;
    timer_stop(principal->auth->loop, &principal->expiry);
    timer_stop(principal->auth->loop, &principal->notice);
    list_remove(&principal->in_auth);
    principal_release(&principal->witness);
    secret_free(&principal->rights);
    login_origin_free(&principal->origin);
    bytes_free(&principal->name);
    bytes_free(&principal->tags);
    free(principal);
}

static bool still_holds(struct principal *principal) {
    return principal->ended == NULL &&
           (principal->backend->refresh == NULL || principal->backend->refresh(principal));
}

bool principal_refresh(struct principal *principal) {
    if (principal->witness != NULL) {
        if (!still_holds(principal->witness))
            return false;
        principal_set_tags(principal, own_tags(principal)); /* the witness's may have changed */
    }
    return still_holds(principal);
}

static const struct auth_backend *authenticator_of(const struct principal *principal) {
    return principal->witness != NULL ? principal->witness->backend : principal->backend;
}

bool principal_is_internal(const struct principal *principal) {
    return authenticator_of(principal) == &internal_backend ||
           authenticator_of(principal) == &loopback_backend;
}

bool principal_check_origin(const struct principal *principal, bool is_local, struct error *err) {
    const char *const *name = principal->auth->options.loopback_users;
    for (; !is_local && name != NULL && *name != NULL; name++)
        if (bytes_is(principal->name, *name))
            return error_set(err, REPLY_NOT_ALLOWED,
                             "can only connect via localhost (see loopback_users)");
    return true;
}

bool principal_takes_renewal(const struct principal *principal) {
    return principal->expires_at_ms != 0 || authenticator_of(principal)->takes_tokens;
}

bool principal_can_renew(const struct principal *principal, const struct principal *later) {
    return principal->ended == NULL && bytes_equal(later->name, principal->name) &&
           later->backend == principal->backend &&
           authenticator_of(later) == authenticator_of(principal);
}

void principal_renew(struct principal *principal, struct principal **later) {
    struct principal *source = *later;
    assert(principal_can_renew(principal, source));
    struct principal older = *principal;
    principal->rights = source->rights;
    principal->witness = source->witness;
    source->rights = older.rights;
    source->witness = older.witness;
    principal_set_tags(principal, own_tags(source));
    set_expiry(principal, source->expires_at_ms);
    note_change(principal);
    principal_release(later);
}

static void change_each(struct auth *auth, const struct auth_backend *backend, struct bytes name,
                        const char *ended) {
    catalog_for_each_linked (struct principal, principal, &auth->principals, in_auth) {
        if ((principal->backend == backend || authenticator_of(principal) == backend) &&
            principal->ended == NULL && bytes_equal(principal->name, name)) {
            principal->ended = ended;
            note_change(principal);
        }
    }
}

void auth_rights_changed(struct auth *auth, const struct auth_backend *backend, struct bytes name) {
    change_each(auth, backend, name, NULL);
}

void auth_revoke(struct auth *auth, const struct auth_backend *backend, struct bytes name) {
    change_each(auth, backend, name, "was revoked");
}
