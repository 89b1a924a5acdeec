/* back_ends.c: an administrator's trial of a login, and the clearing of the back ends' caches. */
#include "admin/api/views.h"
#include "admin/http/auth.h"
#include "admin/http/request.h"
#include "admin/http/text.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "admin/state.h"
#include "auth/backend.h"

static json_t *rights_json(const struct principal *principal) {
    struct buffer lines = {0};
    if (principal->backend->describe != NULL)
        principal->backend->describe(principal, &lines);
    json_t *rights = json_array();
    for (struct bytes rest = buffer_bytes(&lines); rest.len > 0;)
        json_array_append_new(rights, json_from_bytes(text_take_until(&rest, '\n')));
    buffer_free(&lines);
    return rights;
}

/* NULL, with the error, while a back end has yet to answer. One that fails opens no vhost. */
static json_t *vhosts_json(struct request *req, struct principal *principal, struct error *err) {
    json_t *names = json_array();
    *err = (struct error){0};
    catalog_for_each (struct vhost, vhost, &req->admin->node.catalog->vhosts) {
        struct access access = {req->admin->node.catalog, principal, vhost->name,
                                .answers = &req->answers};
        struct error why;
        if (access_check_vhost(&access, &why))
            json_array_append_new(names, json_from_bytes(vhost->name));
        else if (why.code == REPLY_UNDECIDED)
            *err = why;
    }
    if (err->code != REPLY_UNDECIDED)
        return names;
    json_decref(names);
    return NULL;
}

static void explain_login(struct request *req, struct principal *principal) {
    struct error err;
    json_t *vhosts = vhosts_json(req, principal, &err);
    const struct principal *witness = principal->witness != NULL ? principal->witness : principal;
    json_int_t expires_s = (json_int_t)(principal->expires_at_ms / 1000);
    if (vhosts == NULL)
        reply_failure(req, &err);
    else
        reply_json(req, 200,
                   json_pack("{so ss ss so so so so}", "name", json_from_bytes(principal->name),
                             "authenticated_by", witness->backend->name, "authorized_by",
                             principal->backend->name, "tags", tags_json(principal->tags), "vhosts",
                             vhosts, "rights", rights_json(principal), "expires_at",
                             expires_s != 0 ? json_integer(expires_s) : json_null()));
}

static void check_password(struct request *req) {
    struct credentials given;
    if (!login_read_credentials(req, &given))
        return;
    given.is_local = true;
    struct error err;
    struct principal *principal = auth_log_in(req->admin->node.auth, &req->answers, &given, &err);
    if (principal == NULL && err.code == REPLY_UNDECIDED)
        reply_failure(req, &err);
    else if (principal == NULL)
        reply_error(req, 400, "failed to authenticate user '%.*s': %s", BYTES_ARG(given.user),
                    error_detail(&err));
    else if (request_flag(req, "explain"))
        explain_login(req, principal);
    else
        reply_empty(req, 204);
    principal_release(&principal);
}

static void clear_caches(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    const struct auth_backend *backends[AUTH_BACKENDS_MAX];
    for (size_t i = 0, count = auth_backends(admin->node.auth, backends); i < count; i++)
        if (backends[i]->clear_cache != NULL)
            backends[i]->clear_cache(backends[i]);
    call_return(call, json_true());
}

static void reply_cleared(struct request *req, void *ctx, json_t *results) {
    (void)ctx, (void)results;
    if (!reply_if_nodes_silent(req, "their caches may not have been cleared"))
        reply_empty(req, 204);
}

static void delete_cache(struct request *req) {
    request_log_action(req);
    remote_gather(req, "clear_login_caches", json_object(), reply_cleared, NULL);
}

static const struct route routes[] = {
    {HTTP_POST, "/api/auth/check", RIGHT_ADMINISTRATOR, check_password},
    {HTTP_DELETE, "/api/auth/cache", RIGHT_ADMINISTRATOR, delete_cache},
    {0},
};

static const struct procedure procedures[] = {{"clear_login_caches", clear_caches}, {0}};

const struct admin_module back_ends_module = {.routes = routes, .procedures = procedures};
