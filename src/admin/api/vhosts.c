/* vhosts.c: the routes of virtual hosts and their limits. */
#include "admin/api/change.h"
#include "admin/api/listing.h"
#include "admin/api/versions.h"
#include "admin/api/views.h"
#include "admin/modules.h"
#include "admin/queue_walk.h"
#include "admin/remote.h"
#include "broker/stats.h"
#include "client/tally.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

static void collect_vhosts(struct request *req, struct listing *listing, void *ctx) {
    (void)ctx;
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;)
        listing_add(listing, (struct listing_key){.name = vhost->name});
    listing_collected(listing);
}

static json_t *describe_vhost(struct request *req, const struct listing_key *key, void *ctx) {
    (void)ctx;
    const struct admin_options *node = request_node(req);
    const struct vhost *vhost = catalog_find_vhost(node->catalog, key->name);
    if (vhost == NULL)
        return NULL;
    json_t *row = vhost_json(vhost, queue_type_name(node->topology->default_queue_type)),
           *states = json_object();
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(node->peers, nodes); i < count; i++)
        json_object_set_new(states, nodes[i].name,
                            json_string(nodes[i].is_up ? "running" : "nodedown"));
    json_object_update_new(row, json_pack("{sb sb so}", "tracing", vhost->tracing,
                                          "protected_from_deletion", vhost->protected_from_deletion,
                                          "cluster_state", states));
    if (request_flag(req, "details"))
        json_object_set_new(row, "inherits_queue_type",
                            json_boolean(vhost->default_queue_type.len == 0));
    return row_with_version(req, row, (struct catalog_subject){.op = CATALOG_PUT_VHOST});
}

struct vhost_report {
    struct call *call;
    json_t *names;
    struct history history;
};

static void vhosts_counted(struct request *req, void *ctx, const struct queue_totals *totals) {
    const struct vhost_report *report = ctx;
    const struct admin_options *node = request_node(req);
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(report->names); i++) {
        const struct vhost *vhost =
            catalog_find_vhost(node->catalog, json_bytes(json_array_get(report->names, i)));
        json_t *row = json_object();
        const struct meter *meter = vhost != NULL ? broker_vhost_meter(node->broker, vhost) : NULL;
        struct depth depth = totals[i].depth;
        depth_add_past(&depth, os_loop(node->os), meter);
        traffic_set_depth(row, os_loop(node->os), &depth, report->history);
        traffic_set_stats(row, os_loop(node->os), meter, TRAFFIC_SESSIONS, report->history);
        struct vhost_traffic bytes =
            vhost != NULL ? tally_vhost(node->clients, vhost) : (struct vhost_traffic){0};
        traffic_set_pace(row, "recv_oct", bytes.received, os_loop(node->os));
        traffic_set_pace(row, "send_oct", bytes.sent, os_loop(node->os));
        json_array_append_new(rows, row);
    }
    call_return(report->call, rows);
}

static void report_vhosts(struct admin *admin, struct call *call, json_t *args) {
    (void)admin;
    struct request *req = call_request(call);
    struct vhost_report *report = request_alloc(req, sizeof *report);
    *report = (struct vhost_report){call, request_keep(req, json_array()), history_from_args(args)};
    const json_t *keys = json_object_get(args, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++)
        json_array_append_new(report->names,
                              json_from_bytes(listing_key_read(json_array_get(keys, i)).name));
    queue_totals_count(req, report->names, true, vhosts_counted, report);
}

static const struct listing_kind vhosts = {collect_vhosts, describe_vhost, .procedure = "vhosts"};

static void list_vhosts(struct request *req) {
    listing_reply(req, &vhosts, NULL);
}

static void get_vhost(struct request *req) {
    listing_reply_one(req, &vhosts, (struct listing_key){.name = request_param(req, "vhost")},
                      NULL);
}

static void put_vhost(struct request *req) {
    reply_after_draft(req, draft_vhost);
}

static void delete_vhost(struct request *req) {
    const struct vhost *vhost = request_vhost(req);
    if (vhost->protected_from_deletion) {
        reply_error(req, 412, "vhost '%.*s' is protected from deletion", BYTES_ARG(vhost->name));
        return;
    }
    if (!request_check_condition(req,
                                 &(struct catalog_command){.op = CATALOG_DELETE_VHOST,
                                                           .delete_vhost = {.name = vhost->name}}))
        return;
    struct topology_change *change = topology_change_new(req);
    change->is_logged = true;
    change->op = topology_delete_vhost(&change->caller);
}

static void set_protected(struct request *req, bool enabled) {
    reply_after_command(req, &(struct catalog_command){.op = CATALOG_SET_PROTECTED,
                                                       .vhost = request_param(req, "vhost"),
                                                       .vhost_flag = {.is_set = enabled}});
}

static void protect(struct request *req) {
    set_protected(req, true);
}

static void unprotect(struct request *req) {
    set_protected(req, false);
}

static void list_limits(struct request *req) {
    json_t *rows = json_array();
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;) {
        json_t *limits = vhost_limits_json(vhost);
        if (json_object_size(limits) > 0)
            json_array_append_new(
                rows, json_pack("{so sO}", "vhost", json_from_bytes(vhost->name), "value", limits));
        json_decref(limits);
    }
    reply_list(req,
               rows_with_limit_versions(req, rows, CATALOG_SET_VHOST_LIMIT, vhost_limit_names));
}

static void put_limit(struct request *req) {
    reply_after_limit(req, json_incref(json_object_get(request_json(req), "value")),
                      draft_vhost_limits);
}

static void delete_limit(struct request *req) {
    reply_after_limit(req, json_integer(UNLIMITED), draft_vhost_limit_removal);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/vhosts", RIGHT_OBSERVER, list_vhosts},
    {HTTP_GET, "/api/vhosts/:vhost", RIGHT_ADMINISTRATOR, get_vhost},
    {HTTP_PUT, "/api/vhosts/:name", RIGHT_ADMINISTRATOR, put_vhost},
    {HTTP_DELETE, "/api/vhosts/:vhost", RIGHT_ADMINISTRATOR, delete_vhost},
    {HTTP_POST, "/api/vhosts/:vhost/deletion/protection", RIGHT_ADMINISTRATOR, protect},
    {HTTP_DELETE, "/api/vhosts/:vhost/deletion/protection", RIGHT_ADMINISTRATOR, unprotect},
    {HTTP_GET, "/api/vhost-limits", RIGHT_OBSERVER, list_limits},
    {HTTP_GET, "/api/vhost-limits/:vhost", RIGHT_OBSERVER, list_limits},
    {HTTP_PUT, "/api/vhost-limits/:vhost/:limit", RIGHT_ADMINISTRATOR, put_limit},
    {HTTP_DELETE, "/api/vhost-limits/:vhost/:limit", RIGHT_ADMINISTRATOR, delete_limit},
    {0},
};

static const struct procedure procedures[] = {{"vhosts", report_vhosts}, {0}};

const struct admin_module vhosts_module = {.routes = routes, .procedures = procedures};
