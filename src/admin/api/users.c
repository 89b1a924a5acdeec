/* users.c: the routes of users, their limits and their permissions. */
#include "admin/api/change.h"
#include "admin/api/versions.h"
#include "admin/api/views.h"
#include "admin/modules.h"

static const struct catalog_subject any_user = {.op = CATALOG_PUT_USER};

static struct catalog *catalog_of(const struct request *req) {
    return request_node(req)->catalog;
}

/* NULL once it has replied. */
static const struct user *require_user(struct request *req, const char *param) {
    struct error err;
    const struct user *user =
        catalog_require_user(catalog_of(req), request_param(req, param), &err);
    if (user == NULL)
        reply_failure(req, &err);
    return user;
}

static void list_users(struct request *req) {
    json_t *rows = json_array();
    catalog_for_each (struct user, user, &catalog_of(req)->users)
        json_array_append_new(rows, user_json(user));
    reply_list(req, rows_with_versions(req, rows, any_user));
}

static void list_users_without_permissions(struct request *req) {
    json_t *rows = json_array();
    catalog_for_each (struct user, user, &catalog_of(req)->users) {
        bool has_any = false;
        catalog_for_each_linked (struct grant, grant, &user->grants, in_user)
            has_any = has_any || grant->has_permissions;
        if (!has_any)
            json_array_append_new(rows, user_json(user));
    }
    reply_list(req, rows);
}

static void get_user(struct request *req) {
    const struct user *user = require_user(req, "name");
    if (user != NULL)
        reply_json(req, 200, row_with_version(req, user_json(user), any_user));
}

static bool check_unprotected(struct request *req, const struct user *user) {
    if (user == NULL || !user_is_protected_from(user, request_user(req)))
        return true;
    reply_error(req, 400, "user '%.*s' is protected: use coneyctl on a node",
                BYTES_ARG(user->name));
    return false;
}

static void put_user(struct request *req) {
    const struct user *user = catalog_find_user(catalog_of(req), request_param(req, "name"));
    if (check_unprotected(req, user))
        reply_after_draft(req, draft_user);
}

static void delete_user(struct request *req) {
    const struct user *user = require_user(req, "name");
    if (user != NULL && check_unprotected(req, user))
        reply_after_command(req, &(struct catalog_command){.op = CATALOG_DELETE_USER,
                                                           .delete_user = {.name = user->name}});
}

static bool draft_deletions(struct draft *draft) {
    const char *key;
    json_t *name;
    json_object_foreach(json_object_get(draft->in.object, "users"), key, name) {
        draft->emit(draft, &(struct catalog_command){.op = CATALOG_DELETE_USER,
                                                     .delete_user = {.name = json_bytes(name)}});
    }
    return true;
}

/* Checks first that an administrator will be left: each deletion is a separate command, so a late
 * failure would not undo the others. */
static bool check_administrator_spared(struct request *req, const json_t *doomed) {
    size_t spared = 0;
    catalog_for_each (struct user, user, &catalog_of(req)->users)
        spared += user->can_administer &&
                  json_object_getn(doomed, (const char *)user->name.data, user->name.len) == NULL;
    struct error err;
    if (request_user(req).len == 0 || catalog_check_administrators_left(spared, &err))
        return true;
    reply_failure(req, &err);
    return false;
}

static void delete_users(struct request *req) {
    json_t *names = json_object_get(request_json(req), "users");
    if (!json_is_array(names)) {
        reply_error(req, 400, "'users' must be a list of names");
        return;
    }
    json_t *existing = request_keep(req, json_object()); /* each of them once */
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct bytes name = json_bytes(json_array_get(names, i));
        const struct user *user = catalog_find_user(catalog_of(req), name);
        if (!check_unprotected(req, user))
            return;
        if (user != NULL)
            json_object_setn(existing, (const char *)name.data, name.len, json_array_get(names, i));
    }
    json_object_set(request_json(req), "users", existing);
    if (check_administrator_spared(req, existing))
        reply_after_draft(req, draft_deletions);
}

static void hash_password(struct request *req) {
    uint8_t room[PASSWORD_HASH_MAX_BYTES];
    struct bytes hash = hash_new_password(request_node(req), request_param(req, "password"), room);
    reply_json(req, 200, json_pack("{so}", "ok", json_from_base64_of(hash)));
}

static void append_limits(json_t *rows, const struct user *user) {
    json_t *limits = user_limits_json(user);
    if (json_object_size(limits) > 0)
        json_array_append_new(
            rows, json_pack("{so sO}", "user", json_from_bytes(user->name), "value", limits));
    json_decref(limits);
}

static void reply_limits(struct request *req, json_t *rows) {
    reply_list(req, rows_with_limit_versions(req, rows, CATALOG_SET_USER_LIMIT, user_limit_names));
}

static void list_all_limits(struct request *req) {
    json_t *rows = json_array();
    catalog_for_each (struct user, user, &catalog_of(req)->users)
        append_limits(rows, user);
    reply_limits(req, rows);
}

static void list_limits(struct request *req) {
    if (!request_has_right(req, RIGHT_MONITORING) &&
        !bytes_equal(request_user(req), request_param(req, "user"))) {
        reply_error(req, 401, "User not authorised to access object");
        return;
    }
    const struct user *user = require_user(req, "user");
    if (user == NULL)
        return;
    json_t *rows = json_array();
    append_limits(rows, user);
    reply_limits(req, rows);
}

/* False, with RabbitMQ's 400 sent, if the path's user is missing. */
static bool check_user_for_put(struct request *req) {
    struct error err;
    if (catalog_require_user(catalog_of(req), request_param(req, "user"), &err) != NULL)
        return true;
    reply_error(req, 400, "%s", error_detail(&err));
    return false;
}

static void put_limit(struct request *req) {
    if (check_user_for_put(req))
        reply_after_limit(req, json_incref(json_object_get(request_json(req), "value")),
                          draft_user_limits);
}

static void delete_limit(struct request *req) {
    reply_after_limit(req, json_integer(UNLIMITED), draft_user_limit_removal);
}

typedef void grant_view(json_t *rows, const struct grant *grant);

static json_t *with_versions(const struct request *req, json_t *rows, grant_view *view) {
    enum catalog_op op =
        view == append_permissions ? CATALOG_SET_PERMISSIONS : CATALOG_SET_TOPIC_PERMISSIONS;
    return rows_with_versions(req, rows, (struct catalog_subject){.op = op});
}

/* Those of the path's user, or of its vhost, or else all. */
static void list_grants(struct request *req, grant_view *append) {
    const struct user *user = NULL;
    if (request_has_param(req, "user") && (user = require_user(req, "user")) == NULL)
        return;
    json_t *rows = json_array();
    if (user != NULL) {
        catalog_for_each_linked (struct grant, grant, &user->grants, in_user)
            append(rows, grant);
    } else {
        for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
            catalog_for_each (struct grant, grant, &vhost->grants)
                append(rows, grant);
    }
    reply_list(req, with_versions(req, rows, append));
}

static void list_permissions(struct request *req) {
    list_grants(req, append_permissions);
}

static void list_topic_permissions(struct request *req) {
    list_grants(req, append_topic_permissions);
}

/* The rows of the path's user in its vhost, borrowed. NULL, with the reply sent, if it has none. */
static json_t *require_grant(struct request *req, grant_view *append) {
    if (require_user(req, "user") == NULL)
        return NULL;
    json_t *rows = request_keep(req, json_array());
    const struct grant *grant = vhost_find_grant(request_vhost(req), request_param(req, "user"));
    if (grant != NULL)
        append(rows, grant);
    if (json_array_size(rows) > 0)
        return with_versions(req, rows, append);
    reply_error(req, 404, "user '%.*s' has no such permissions in vhost '%.*s'",
                BYTES_ARG(request_param(req, "user")), BYTES_ARG(request_param(req, "vhost")));
    return NULL;
}

static void get_permissions(struct request *req) {
    json_t *rows = require_grant(req, append_permissions);
    if (rows != NULL)
        reply_json(req, 200, json_incref(json_array_get(rows, 0)));
}

static void get_topic_permissions(struct request *req) {
    json_t *rows = require_grant(req, append_topic_permissions);
    if (rows != NULL)
        reply_json(req, 200, json_incref(rows));
}

/* Here RabbitMQ answers 400 for a missing vhost or user, so the router must not look for it. */
static void put_grant(struct request *req, drafter *draft) {
    struct error err;
    struct bytes vhost = request_param(req, "in");
    if (catalog_require_vhost(catalog_of(req), vhost, &err) == NULL) {
        reply_error(req, 400, "%s", error_detail(&err));
        return;
    }
    json_set_bytes(request_json(req), "vhost", vhost);
    if (check_user_for_put(req))
        reply_after_draft(req, draft);
}

static void put_permissions(struct request *req) {
    put_grant(req, draft_permissions);
}

static void put_topic_permissions(struct request *req) {
    put_grant(req, draft_topic_permissions);
}

static void delete_grant(struct request *req, grant_view *append, enum catalog_op op) {
    if (require_grant(req, append) != NULL)
        reply_after_command(
            req, &(struct catalog_command){
                     .op = op,
                     .vhost = request_param(req, "vhost"),
                     .permissions = {.user = request_param(req, "user"),
                                     .exchange = request_exchange_name(req, "exchange"),
                                     .clears_all_exchanges = !request_has_param(req, "exchange")}});
}

static void delete_permissions(struct request *req) {
    delete_grant(req, append_permissions, CATALOG_CLEAR_PERMISSIONS);
}

static void delete_topic_permissions(struct request *req) {
    delete_grant(req, append_topic_permissions, CATALOG_CLEAR_TOPIC_PERMISSIONS);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/users", RIGHT_ADMINISTRATOR, list_users},
    {HTTP_GET, "/api/users/without-permissions", RIGHT_ADMINISTRATOR,
     list_users_without_permissions},
    {HTTP_POST, "/api/users/bulk-delete", RIGHT_ADMINISTRATOR, delete_users},
    {HTTP_GET, "/api/users/:name", RIGHT_ADMINISTRATOR, get_user},
    {HTTP_PUT, "/api/users/:name", RIGHT_ADMINISTRATOR, put_user},
    {HTTP_DELETE, "/api/users/:name", RIGHT_ADMINISTRATOR, delete_user},
    {HTTP_GET, "/api/auth/hash_password/:password", RIGHT_ADMINISTRATOR, hash_password},

    {HTTP_GET, "/api/user-limits", RIGHT_ADMINISTRATOR, list_all_limits},
    {HTTP_GET, "/api/user-limits/:user", RIGHT_MANAGEMENT, list_limits},
    {HTTP_PUT, "/api/user-limits/:user/:limit", RIGHT_ADMINISTRATOR, put_limit},
    {HTTP_DELETE, "/api/user-limits/:user/:limit", RIGHT_ADMINISTRATOR, delete_limit},

    {HTTP_GET, "/api/permissions", RIGHT_ADMINISTRATOR, list_permissions},
    {HTTP_GET, "/api/users/:user/permissions", RIGHT_ADMINISTRATOR, list_permissions},
    {HTTP_GET, "/api/vhosts/:vhost/permissions", RIGHT_ADMINISTRATOR, list_permissions},
    {HTTP_GET, "/api/permissions/:vhost/:user", RIGHT_ADMINISTRATOR, get_permissions},
    {HTTP_PUT, "/api/permissions/:in/:user", RIGHT_ADMINISTRATOR, put_permissions},
    {HTTP_DELETE, "/api/permissions/:vhost/:user", RIGHT_ADMINISTRATOR, delete_permissions},

    {HTTP_GET, "/api/topic-permissions", RIGHT_ADMINISTRATOR, list_topic_permissions},
    {HTTP_GET, "/api/users/:user/topic-permissions", RIGHT_ADMINISTRATOR, list_topic_permissions},
    {HTTP_GET, "/api/vhosts/:vhost/topic-permissions", RIGHT_ADMINISTRATOR, list_topic_permissions},
    {HTTP_GET, "/api/topic-permissions/:vhost/:user", RIGHT_ADMINISTRATOR, get_topic_permissions},
    {HTTP_GET, "/api/topic-permissions/:vhost/:user/:exchange", RIGHT_ADMINISTRATOR,
     get_topic_permissions},
    {HTTP_PUT, "/api/topic-permissions/:in/:user", RIGHT_ADMINISTRATOR, put_topic_permissions},
    {HTTP_PUT, "/api/topic-permissions/:in/:user/:exchange", RIGHT_ADMINISTRATOR,
     put_topic_permissions},
    {HTTP_DELETE, "/api/topic-permissions/:vhost/:user", RIGHT_ADMINISTRATOR,
     delete_topic_permissions},
    {HTTP_DELETE, "/api/topic-permissions/:vhost/:user/:exchange", RIGHT_ADMINISTRATOR,
     delete_topic_permissions},
    {0},
};

const struct admin_module users_module = {.routes = routes};
