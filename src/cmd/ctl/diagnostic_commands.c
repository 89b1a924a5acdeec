/* The commands that report on one part of a node or of its definitions. */
#include "base/pattern.h"
#include "cmd/ctl/listing.h"
#include "cmd/ctl/node_commands.h"

static bool run_report(struct call *call) {
    static const char *const of_node[] = {"status",
                                          "cluster_status",
                                          "environment",
                                          "list_connections",
                                          "list_channels",
                                          "list_users",
                                          "list_global_parameters",
                                          "list_feature_flags"};
    /* No parameters: they hold the passwords of links, and a report is sent to others. */
    static const char *const of_vhost[] = {"list_queues",    "list_exchanges",   "list_bindings",
                                           "list_consumers", "list_permissions", "list_policies"};
    if (!call_request(call, "GET /api/vhosts?columns=name", NULL))
        return false;
    call_set(call, "vhosts", json_incref(call_value(call, "reply")));
    const json_t *vhosts = call_value(call, "vhosts");
    bool ok = true;
    for (size_t i = 0; ok && i < ARRAY_LEN(of_node); i++)
        ok = call_run_other(call, of_node[i]);
    for (size_t v = 0; v < json_array_size(vhosts); v++) {
        call_set(call, "vhost", json_incref(json_object_get(json_array_get(vhosts, v), "name")));
        for (size_t i = 0; ok && i < ARRAY_LEN(of_vhost); i++)
            ok = call_run_other(call, of_vhost[i]);
    }
    return ok;
}

static bool applies_to(const char *scope, const char *kind, const char *type) {
    if (strcmp(scope, "all") == 0 || strcmp(scope, kind) == 0)
        return true;
    return strcmp(kind, "queues") == 0 && strncmp(scope, type, strlen(type)) == 0;
}

/* The one that applies comes first: of equal priorities, the first name wins. */
static void insert_by_priority(json_t *rows, json_t *policy) {
    json_int_t priority = json_integer_value(json_object_get(policy, "priority"));
    size_t at = 0;
    while (at < json_array_size(rows) &&
           json_integer_value(json_object_get(json_array_get(rows, at), "priority")) >= priority)
        at++;
    json_array_insert(rows, at, policy);
}

static bool run_list_matching_policies(struct call *call) {
    bool is_queue = strcmp(call_text(call, "object-type"), "queue") == 0;
    call_set(call, "kind", json_string(is_queue ? "queues" : "exchanges"));
    if (!call_request(call, "GET /api/<kind>/<vhost>/<name>?columns=type", NULL))
        return false;
    call_set(call, "type", json_incref(call_value(call, "reply.type")));
    if (!call_request(call, call->command->request, NULL))
        return false;
    json_t *rows = json_array(), *policy;
    size_t i;
    json_array_foreach(call_value(call, "reply"), i, policy) {
        struct pattern *pattern = pattern_load(value_bytes(json_object_get(policy, "pattern")));
        if (applies_to(value_text(policy, "apply-to"), call_text(call, "kind"),
                       call_text(call, "type")) &&
            pattern_matches(pattern, value_bytes(call_value(call, "name"))))
            insert_by_priority(rows, policy);
        pattern_free(&pattern);
    }
    call_set(call, "rows", rows);
    return listing_print(call, rows);
}

static bool run_discover_peers(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    if (call_formats(call, "json"))
        print_json(call_value(call, "reply"));
    else
        print_line("<reply>", call->values);
    return true;
}

#define LOGIN_COLUMNS "protocol auth_attempts auth_attempts_failed auth_attempts_succeeded"

static bool run_list_logins(struct call *call) {
    static const struct command by_source = {"list_node_auth_attempt_stats",
                                             .request = "GET /api/auth/attempts/<node>/source",
                                             .columns = "remote_address username " LOGIN_COLUMNS};
    if (call_flag(call, "by-source"))
        call->command = &by_source;
    return call_perform(call);
}

/* clang-format off */
static const struct command commands[] = {
    {"report", .summary = "Prints the status, the settings and every listing, for a report of a problem",
     .banner = "Reporting server status of node <node> ...", .run = run_report, .timeout_seconds = LONG_JOB_SECONDS},
    {"certificates", .summary = "Lists the ports with TLS, and when their certificates expire",
     .banner = "Certificates of node <node> ...", .request = "GET /api/certificates?node=<node>",
     .columns = "protocol interface port expires_at=expires_at_ms:time"},
    {"discover_peers", .summary = "Lists the nodes that the configuration or discovery has named",
     .banner = "Discovering peers nodes ...", .request = "GET /api/cluster/seeds", .run = run_discover_peers,
     .reached_node_only = true},
    {"list_node_auth_attempt_stats", "by-source", .summary = "Counts the node's AMQP logins",
     .banner = "Listing authentication attempts for node \"<node>\" ...", .request = "GET /api/auth/attempts/<node>",
     .columns = LOGIN_COLUMNS, .run = run_list_logins},
    {"enable_auth_attempt_source_tracking", .summary = "Counts them by address and user too, for the latest 1000 of those, until a restart",
     .banner = "Enabling authentication attempt source tracking on node <node> ...", .request = "PUT /api/auth/attempts/<node>/tracking"},
    {"disable_auth_attempt_source_tracking", .summary = "Stops that, and keeps the counts so far",
     .banner = "Disabling authentication attempt source tracking on node <node> ...", .request = "DELETE /api/auth/attempts/<node>/tracking"},
    {"reset_node_auth_attempt_metrics", .summary = "Starts those counts anew",
     .banner = "Resetting auth attempt metrics of node <node> ...", .request = "DELETE /api/auth/attempts/<node>"},
    {"message_size_stats", .summary = "Counts the messages published in the cluster, by the size of their bodies",
     .banner = "Gathering message size statistics across the cluster using node <node> ...",
     .request = "GET /api/message-sizes", .columns = "min_bytes max_bytes count"},
    {"list_policies_that_match", "vhost object-type", "<name>",
     .summary = "Lists the policies that match a queue or an exchange, the highest priority first",
     .banner = "Listing policies that match <object-type> '<name>' in vhost '<vhost>' ...",
     .request = "GET /api/policies/<vhost>", .columns = "vhost name pattern apply-to definition:json priority",
     .run = run_list_matching_policies},
    {0},
};
/* clang-format on */

const struct section diagnostic_section = {"Reports", commands};
