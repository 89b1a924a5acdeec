/* policies.c: the routes of policies, operator policies and parameters. */
#include "admin/api/change.h"
#include "admin/api/versions.h"
#include "admin/api/views.h"
#include "admin/json.h"
#include "admin/links/links.h"
#include "admin/modules.h"
#include "bridge/settings.h"
#include "queue/settings/arguments.h"

/* The details include "skips": the queue types that the policy does not apply to, each with the
 * unsupported key. */
static json_t *policy_row(const struct request *req, const struct vhost *vhost,
                          const struct policy *policy, enum policy_kind kind) {
    json_t *row = policy_json(vhost, policy);
    if (!request_flag(req, "details"))
        return row;
    json_t *skips = json_object();
    for (enum queue_type type = QUEUE_CLASSIC; type <= QUEUE_STREAM; type++) {
        const char *key = policy_skip(policy, type).unsupported_key;
        if (key != NULL)
            json_set_bytes(skips, queue_type_name(type), bytes_of(key));
    }
    json_object_set_new(row, "skips", skips);
    return row_with_version(
        req, row, (struct catalog_subject){.op = CATALOG_PUT_POLICY, .policy_kind = kind});
}

static void list_of_kind(struct request *req, enum policy_kind kind) {
    json_t *rows = json_array();
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
        catalog_for_each (struct policy, policy, &vhost->policies[kind])
            json_array_append_new(rows, policy_row(req, vhost, policy, kind));
    reply_list(req, rows);
}

/* NULL once it has replied. */
static const struct policy *require_policy(struct request *req, enum policy_kind kind) {
    struct bytes name = request_param(req, "name");
    const struct policy *policy = vhost_find_policy(request_vhost(req), kind, name);
    if (policy == NULL)
        reply_error(req, 404, "no %s '%.*s' in vhost '%.*s'",
                    kind == POLICY_USER ? "policy" : "operator policy", BYTES_ARG(name),
                    BYTES_ARG(request_param(req, "vhost")));
    return policy;
}

static void get_of_kind(struct request *req, enum policy_kind kind) {
    const struct policy *policy = require_policy(req, kind);
    if (policy != NULL)
        reply_json(req, 200, policy_row(req, request_vhost(req), policy, kind));
}

static void delete_of_kind(struct request *req, enum policy_kind kind) {
    if (require_policy(req, kind) != NULL)
        reply_after_command(req, &(struct catalog_command){
                                     .op = CATALOG_DELETE_POLICY,
                                     .vhost = request_param(req, "vhost"),
                                     .policy = {.name = request_param(req, "name"), .kind = kind}});
}

static void list_policies(struct request *req) {
    list_of_kind(req, POLICY_USER);
}

static void get_policy(struct request *req) {
    get_of_kind(req, POLICY_USER);
}

static void put_policy(struct request *req) {
    reply_after_draft(req, draft_policy);
}

static void delete_policy(struct request *req) {
    delete_of_kind(req, POLICY_USER);
}

static void list_operator_policies(struct request *req) {
    list_of_kind(req, POLICY_OPERATOR);
}

static void get_operator_policy(struct request *req) {
    get_of_kind(req, POLICY_OPERATOR);
}

static void put_operator_policy(struct request *req) {
    reply_after_draft(req, draft_operator_policy);
}

static void delete_operator_policy(struct request *req) {
    delete_of_kind(req, POLICY_OPERATOR);
}

static bool has_as_path_says(const struct request *req, const json_t *row, const char *key) {
    return !request_has_param(req, key) ||
           bytes_equal(request_param(req, key), json_bytes(json_object_get(row, key)));
}

/* Those with the path's :component, :vhost and :name, as far as it has them. */
static json_t *find_parameters(struct request *req) {
    json_t *all = request_keep(req, json_array()), *rows = json_array();
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
        append_parameters(all, vhost);
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *row = json_array_get(all, i);
        if (has_as_path_says(req, row, "component") && has_as_path_says(req, row, "name"))
            json_array_append(rows, row);
    }
    return rows;
}

static void list_parameters(struct request *req) {
    reply_list(req, find_parameters(req));
}

/* Borrowed; NULL once it has replied. */
static json_t *require_parameter(struct request *req) {
    json_t *row = json_array_get(request_keep(req, find_parameters(req)), 0);
    if (row == NULL)
        reply_error(req, 404, "no parameter '%.*s'", BYTES_ARG(request_param(req, "name")));
    return row;
}

static void get_parameter(struct request *req) {
    json_t *row = require_parameter(req);
    if (row != NULL)
        reply_json(req, 200, json_incref(row));
}

/* The other components restrain a vhost's policymakers. False once it has replied. */
static bool may_change_component(struct request *req) {
    if (component_is_links(request_param(req, "component")) ||
        request_has_right(req, RIGHT_ADMINISTRATOR))
        return true;
    reply_error(req, 401, "Not administrator user");
    return false;
}

static void put_parameter(struct request *req) {
    if (may_change_component(req))
        reply_after_draft(req, draft_parameter);
}

static void delete_parameter(struct request *req) {
    struct bytes component = request_param(req, "component");
    if (!may_change_component(req))
        return;
    if (component_is_links(component)) {
        reply_after_parameter_deletion(req, component);
    } else if (bytes_is(component, COMPONENT_OPERATOR_POLICY)) {
        delete_operator_policy(req);
    } else if (require_parameter(req) != NULL) {
        json_object_set_new(request_json(req), "value", json_object());
        put_parameter(req);
    }
}

static const struct catalog_subject any_parameter = {.op = CATALOG_PUT_PARAMETER};

static void list_global_parameters(struct request *req) {
    json_t *rows = json_array();
    catalog_for_each (struct global_parameter, parameter, &request_node(req)->catalog->parameters)
        json_array_append_new(rows, global_parameter_json(parameter));
    reply_list(req, rows_with_versions(req, rows, any_parameter));
}

/* NULL once it has replied. */
static const struct global_parameter *require_global_parameter(struct request *req) {
    struct bytes name = request_param(req, "name");
    const struct global_parameter *parameter =
        catalog_find_parameter(request_node(req)->catalog, name);
    if (parameter == NULL)
        reply_error(req, 404, "no global parameter '%.*s'", BYTES_ARG(name));
    return parameter;
}

static void get_global_parameter(struct request *req) {
    const struct global_parameter *parameter = require_global_parameter(req);
    if (parameter != NULL)
        reply_json(req, 200,
                   row_with_version(req, global_parameter_json(parameter), any_parameter));
}

static void put_global_parameter(struct request *req) {
    reply_after_draft(req, draft_global_parameter);
}

static void delete_global_parameter(struct request *req) {
    const struct global_parameter *parameter = require_global_parameter(req);
    if (parameter != NULL)
        reply_after_command(req, &(struct catalog_command){.op = CATALOG_DELETE_PARAMETER,
                                                           .parameter = {.name = parameter->name}});
}

static void get_cluster_name(struct request *req) {
    reply_json(req, 200, json_pack("{so}", "name", cluster_name_json(request_node(req))));
}

static void put_cluster_name(struct request *req) {
    json_t *body = request_json(req);
    if (!json_is_string(json_object_get(body, "name"))) {
        reply_error(req, 400, "'name' must be a string");
        return;
    }
    json_object_set(body, "value", json_object_get(body, "name"));
    json_object_set_new(body, "name", json_string("cluster_name"));
    reply_after_update(req, draft_global_parameter);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/policies", RIGHT_MANAGEMENT, list_policies},
    {HTTP_GET, "/api/policies/:vhost", RIGHT_MANAGEMENT, list_policies},
    {HTTP_GET, "/api/policies/:vhost/:name", RIGHT_POLICYMAKER, get_policy},
    {HTTP_PUT, "/api/policies/:vhost/:name", RIGHT_POLICYMAKER, put_policy},
    {HTTP_DELETE, "/api/policies/:vhost/:name", RIGHT_POLICYMAKER, delete_policy},

    {HTTP_GET, "/api/operator-policies", RIGHT_MANAGEMENT, list_operator_policies},
    {HTTP_GET, "/api/operator-policies/:vhost", RIGHT_MANAGEMENT, list_operator_policies},
    {HTTP_GET, "/api/operator-policies/:vhost/:name", RIGHT_ADMINISTRATOR, get_operator_policy},
    {HTTP_PUT, "/api/operator-policies/:vhost/:name", RIGHT_ADMINISTRATOR, put_operator_policy},
    {HTTP_DELETE, "/api/operator-policies/:vhost/:name", RIGHT_ADMINISTRATOR,
     delete_operator_policy},

    {HTTP_GET, "/api/parameters", RIGHT_POLICYMAKER, list_parameters},
    {HTTP_GET, "/api/parameters/:component", RIGHT_POLICYMAKER, list_parameters},
    {HTTP_GET, "/api/parameters/:component/:vhost", RIGHT_POLICYMAKER, list_parameters},
    {HTTP_GET, "/api/parameters/:component/:vhost/:name", RIGHT_POLICYMAKER, get_parameter},
    {HTTP_PUT, "/api/parameters/:component/:vhost/:name", RIGHT_POLICYMAKER, put_parameter},
    {HTTP_DELETE, "/api/parameters/:component/:vhost/:name", RIGHT_POLICYMAKER, delete_parameter},

    {HTTP_GET, "/api/global-parameters", RIGHT_POLICYMAKER, list_global_parameters},
    {HTTP_GET, "/api/global-parameters/:name", RIGHT_POLICYMAKER, get_global_parameter},
    {HTTP_PUT, "/api/global-parameters/:name", RIGHT_POLICYMAKER, put_global_parameter},
    {HTTP_DELETE, "/api/global-parameters/:name", RIGHT_POLICYMAKER, delete_global_parameter},
    {HTTP_GET, "/api/cluster-name", RIGHT_MANAGEMENT, get_cluster_name},
    {HTTP_PUT, "/api/cluster-name", RIGHT_ADMINISTRATOR, put_cluster_name},
    {0},
};

const struct admin_module policies_module = {.routes = routes};
