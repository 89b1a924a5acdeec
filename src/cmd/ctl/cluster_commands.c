#include "cmd/ctl/listing.h"
#include "cmd/ctl/node_commands.h"
#include "cmd/ctl/report.h"

#define NODE_LEVEL_TEXT "<name> speaks up to level <max_level>"

/* clang-format off */
static const struct paragraph cluster_paragraphs[] = {
    {"Basics", NULL, "Cluster name: <cluster_name>"},
    {NULL, NULL, "Cluster level: <cluster_level.level>"},
    {"Levels", "cluster_level.nodes", NODE_LEVEL_TEXT},
    {"Disk Nodes", "disk_nodes", "<>"},
    {"Running Nodes", "running_nodes", "<>"},
    {"Versions", "running", "<node>: <product_name> <product_version>, announcing RabbitMQ <rabbitmq_version>"},
    {"Maintenance status", "running", "Node: <node>, status: <maintenance>"},
    {"Zones", "zones", "Node: <name>, zone: <zone>"},
    {"Alarms", "alarms", ALARM_TEXT},
    {"Unreachable Nodes", "unreachable", "<>"},
    {"Nodes Waiting Without Their Data", "waiting_nodes", "<name>: <waiting>"},
    {"Listeners", "all_listeners",
     "Node: <node>, interface: <interface>, port: <port>, protocol: <protocol>, purpose: <purpose>"},
    {0},
};
/* clang-format on */

/* The cluster's status has RabbitMQ's members, and `extra` the lists that only its text needs. */
static void add_running_node(json_t *cluster, json_t *extra, json_t *status) {
    const char *node = value_text(status, "node");
    bool drained = json_is_true(json_object_get(status, "is_under_maintenance"));
    json_t *maintenance = json_string(drained ? "marked for maintenance" : "not under maintenance");
    json_t *listeners = json_object_get(status, "listeners");
    json_array_append_new(json_object_get(cluster, "running_nodes"), json_string(node));
    json_object_set(json_object_get(cluster, "listeners"), node, listeners);
    json_object_set(json_object_get(cluster, "maintenance_status"), node, maintenance);
    json_object_set_new(json_object_get(cluster, "versions"), node,
                        json_pack("{ssssss}", "product_name", value_text(status, "product_name"),
                                  "product_version", value_text(status, "product_version"),
                                  "rabbitmq_version", value_text(status, "rabbitmq_version")));
    json_object_set_new(status, "maintenance", maintenance);
    json_array_append(json_object_get(extra, "running"), status);
    json_array_extend(json_object_get(extra, "all_listeners"), listeners);
}

static void add_node(struct call *call, json_t *cluster, json_t *extra, const json_t *node) {
    json_t *name = json_object_get(node, "name");
    json_array_append(json_object_get(cluster, "disk_nodes"), name);
    if (json_object_get(node, "waiting") != NULL)
        json_array_append_new(json_object_get(cluster, "waiting_nodes"), json_deep_copy(node));
    if (json_object_get(node, "zone") != NULL)
        json_array_append_new(
            json_object_get(cluster, "zones"),
            json_pack("{sOsO}", "name", name, "zone", json_object_get(node, "zone")));
    call_set(call, "member", json_incref(name));
    if (json_is_true(json_object_get(node, "running")) &&
        call_request(call, "GET /api/status?node=<member>", NULL))
        add_running_node(cluster, extra, call_value(call, "reply"));
    else
        json_array_append(json_object_get(extra, "unreachable"), name);
}

/* Keeps part of an answer as the value `name`. */
static bool fetch(struct call *call, const char *request, const char *path, const char *name) {
    if (!call_request(call, request, NULL))
        return false;
    call_set(call, name, json_incref(call_value(call, path)));
    return true;
}

static bool run_cluster_status(struct call *call) {
    if (!fetch(call, "GET /api/cluster-name", "reply.name", "cluster_name") ||
        !fetch(call, GET_STATUS, "reply.alarms", "alarms") ||
        !fetch(call, "GET /api/cluster/level", "reply", "cluster_level") ||
        !fetch(call, "GET /api/feature-flags", "reply", "feature_flags") ||
        !fetch(call, "GET /api/nodes?columns=name,running,waiting,zone", "reply", "nodes"))
        return false;
    json_t *cluster = json_pack(
        "{sO?sO?sO?s[]s[]s[]s[]s{}s{}s{}s{}}", "cluster_name", call_value(call, "cluster_name"),
        "alarms", call_value(call, "alarms"), "feature_flags", call_value(call, "feature_flags"),
        "disk_nodes", "ram_nodes", "running_nodes", "waiting_nodes", "partitions", "listeners",
        "maintenance_status", "versions");
    json_object_set_new(cluster, "zones", json_array());
    json_object_set(cluster, "cluster_level", call_value(call, "cluster_level"));
    json_t *extra = json_pack("{s[]s[]s[]}", "running", "all_listeners", "unreachable");
    const json_t *nodes = call_value(call, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        add_node(call, cluster, extra, json_array_get(nodes, i));
    json_object_update(extra, cluster);
    if (call_formats(call, "json"))
        print_json(cluster);
    else
        report_print(cluster_paragraphs, extra);
    json_decref(cluster);
    json_decref(extra);
    return true;
}

static bool run_level_request(struct call *call) {
    static const struct paragraph paragraphs[] = {
        {NULL, NULL, "Cluster level: <level>"},
        {NULL, NULL, "Available level: <available_level>"},
        {NULL, "nodes", NODE_LEVEL_TEXT},
        {0}};
    if (!call_request(call, call->command->request, NULL))
        return false;
    const json_t *reply = call_value(call, "reply");
    if (call_formats(call, "json")) {
        print_json(reply);
        return true;
    }
    report_print(paragraphs, reply);
    if (json_is_string(json_object_get(reply, "held_by")))
        print_line("It cannot rise now, because <held_by>", reply);
    return true;
}

static json_int_t count_running(const json_t *nodes) {
    json_int_t running = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        running += json_is_true(json_object_get(json_array_get(nodes, i), "running"));
    return running;
}

/* The node that is asked may be starting, or restarting to join, meanwhile. */
static bool await_nodes(struct call *call, json_int_t count, const char *what) {
    for (;;) {
        bool answered = call_request(call, "GET /api/nodes?columns=running", NULL);
        if (answered && count_running(call_value(call, "reply")) >= count)
            return true;
        if ((!answered && call->status != EX_UNAVAILABLE) || !call_pause(call, what))
            return false;
    }
}

static bool run_await_online_nodes(struct call *call) {
    return await_nodes(call, json_integer_value(call_value(call, "count")), "the nodes to start");
}

static bool run_join_cluster(struct call *call) {
    if (strcmp(call_text(call, "member"), call_text(call, "node")) == 0)
        return call_fail(call, EX_SOFTWARE, "cannot cluster node with itself: %s",
                         call_text(call, "node"));
    if (!node_perform_and_settle(call))
        return false;
    const char *status = call_text(call, "result.status");
    if (strcmp(status, "already_member") == 0)
        return call_say(call, "The node is already a member of this cluster");
    return strcmp(status, "restarting") != 0 ||
           (await_nodes(call, 2, "the node to join") && node_await(call, "running"));
}

#define MEMBER "/api/cluster/nodes/<member>"

/* clang-format off */
static const struct command commands[] = {
    {"cluster_status", .summary = "Shows the cluster's nodes, versions, alarms and listeners",
     .banner = "Cluster status of node <node> ...", .run = run_cluster_status},
    {"metadata_store_status", .summary = "Shows each node's replica of the definitions",
     .banner = "Status of metadata store on node <node> ...", .request = "GET /api/cluster/status",
     .columns = REPLICA_COLUMNS, .run = listing_perform_aligned},
    {"coordinator_status", .summary = "The same: they hold the members of streams too",
     .banner = "Status of stream coordinator on node <node> ...", .request = "GET /api/cluster/status",
     .columns = REPLICA_COLUMNS, .run = listing_perform_aligned},
    {"cluster_level", .summary = "Shows the cluster's level, and the newest that each node speaks",
     .request = "GET /api/cluster/level", .run = run_level_request},
    {"raise_cluster_level", .summary = "Ends an upgrade: after it, no node can go back to the previous release",
     .banner = "Raising the cluster's level ...", .request = "POST /api/cluster/level/raise", .run = run_level_request},
    {"set_cluster_name", NULL, "<name>", .summary = "Names the cluster", .banner = "Setting cluster name to <name> ...",
     .request = "PUT /api/cluster-name", .body = "{\"name\":<name>}"},
    {"await_online_nodes", NULL, "<count>", .summary = "Waits until that many nodes are running",
     .banner = "Will wait for at least <count> nodes to join the cluster. Timeout: <timeout> seconds.",
     .run = run_await_online_nodes, .timeout_seconds = 300},
    {"join_cluster", "disc", "<member>",
     .summary = "Adds this lone node, which has no queues and drops its definitions, to the cluster of name@host[:port]",
     .banner = "Clustering node <node> with <member>", .request = "POST /api/cluster/join",
     .body = "{\"node\":<member>}", .run = run_join_cluster, .reached_node_only = true, .timeout_seconds = 300},
    {"forget_cluster_node", "force", "<member>",
     .summary = "Removes a dead node from the cluster, with its replicas, unless that may lose messages",
     .banner = "Removing node <member> from the cluster", .request = "DELETE " MEMBER "?force=<force>",
     .timeout_seconds = 300},
    {"replace_cluster_node", "force", "<member>",
     .summary = "Takes back a node that runs again with an empty disk, unless that may lose messages",
     .banner = "Replacing node <member> ...", .request = "POST " MEMBER "/replace?force=<force>", .timeout_seconds = 300},
    {"drain", .summary = "Moves a node's leaders and clients away, for maintenance",
     .banner = "Will put node <node> into maintenance mode. The node will no longer serve any client traffic!",
     .request = "POST /api/cluster/nodes/<node>/drain", .run = run_naming_queues, .timeout_seconds = 300},
    {"revive", .summary = "Ends a node's maintenance",
     .banner = "Will put node <node> back into regular operating mode.",
     .request = "POST /api/cluster/nodes/<node>/revive"},
    {0},
};
/* clang-format on */

const struct section cluster_section = {"The cluster", commands};
