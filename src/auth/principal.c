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

void principal_set_tags(struct principal *principal, struct bytes tags) {
    bytes_free(&principal->tags);
    principal->tags = bytes_copy(tags);
    principal->roles = roles_of_tags(tags);
}

struct principal *principal_new(struct auth *auth, const struct auth_backend *backend,
                                const struct identity *identity) {
    struct principal *principal = memory_alloc(sizeof *principal);
    *principal = (struct principal){.name = bytes_copy(identity->name),
                                    .backend = backend,
                                    .rights = identity->rights,
                                    .login_epoch = identity->login_epoch,
                                    .auth = auth,
                                    .references = 1,
                                    .generation = ++auth->last_generation,
                                    .expiry.run = expire,
                                    .notice.run = tell_holder};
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

void principal_release(struct principal **handle) {
    struct principal *principal = *handle;
    *handle = NULL;
    if (principal == NULL || --principal->references > 0)
        return;
    timer_stop(principal->auth->loop, &principal->expiry);
    timer_stop(principal->auth->loop, &principal->notice);
    list_remove(&principal->in_auth);
    if (principal->backend->free_rights != NULL)
        principal->backend->free_rights(principal->rights);
    bytes_free(&principal->name);
    bytes_free(&principal->tags);
    free(principal);
}

bool principal_refresh(struct principal *principal) {
    return principal->ended == NULL &&
           (principal->backend->refresh == NULL || principal->backend->refresh(principal));
}

bool principal_is_internal(const struct principal *principal) {
    return principal->backend == &internal_backend;
}

bool principal_check_origin(const struct principal *principal, bool is_local, struct error *err) {
    const char *const *name = principal->auth->options.loopback_users;
    for (; !is_local && name != NULL && *name != NULL; name++)
        if (bytes_is(principal->name, *name))
            return error_set(err, REPLY_NOT_ALLOWED,
                             "can only connect via localhost (see loopback_users)");
    return true;
}

void principal_renew(struct principal *principal, struct principal **later) {
    struct principal *source = *later;
    assert(bytes_equal(source->name, principal->name) && source->backend == principal->backend);
    void *old_rights = principal->rights;
    principal->rights = source->rights;
    source->rights = old_rights;
    principal_set_tags(principal, source->tags);
    set_expiry(principal, source->expires_at_ms);
    note_change(principal);
    principal_release(later);
}

static void change_each(struct auth *auth, const struct auth_backend *backend, struct bytes name,
                        const char *ended) {
    catalog_for_each_linked (struct principal, principal, &auth->principals, in_auth) {
        if (principal->backend == backend && principal->ended == NULL &&
            bytes_equal(principal->name, name)) {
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
