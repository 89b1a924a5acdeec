/* overview.c: the totals of the cluster, over what the user may see. */
#include "admin/api/node_report.h"
#include "admin/api/views.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/queue_walk.h"
#include "admin/remote.h"
#include "base/memory.h"
#include "broker/stats.h"
#include "broker/topology.h"
#include "catalog/catalog.h"
#include "client/inspect.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

#include <stdlib.h>

struct churn {
    struct catalog_observer observer;
    struct admin *admin;
    struct pace queues_created, queues_deleted; /* of those whose home is this node */
};

static void count_queues(struct catalog_observer *observer, const struct catalog_event *event) {
    struct churn *churn = container_of(observer, struct churn, observer);
    if (!admin_is_ready(churn->admin) || event->queue == NULL ||
        queue_traits(event->queue)->is_hidden ||
        event->queue->home != peers_self(admin_node(churn->admin)->peers))
        return;
    uint64_t now_ms = os_loop(admin_node(churn->admin)->os)->now_ms;
    pace_add(&churn->queues_created, now_ms, event->change == CATALOG_QUEUE_ADDED);
    pace_add(&churn->queues_deleted, now_ms, event->change == CATALOG_QUEUE_REMOVING);
}

static void *create(struct admin *admin) {
    struct churn *churn = memory_alloc(sizeof *churn);
    *churn = (struct churn){.observer.changed = count_queues, .admin = admin};
    catalog_observe(admin_node(admin)->catalog, &churn->observer);
    return churn;
}

static void destroy(void *state) {
    struct churn *churn = state;
    catalog_unobserve(&churn->observer);
    free(churn);
}

json_t *churn_json(struct admin *admin) {
    struct churn *churn = admin_module_state(admin, &overview_module);
    struct client_server_facts clients = client_server_facts(admin_node(admin)->clients);
    const struct {
        const char *name;
        struct pace pace;
    } counters[] = {
        {"connection_created", clients.connections_opened},
        {"connection_closed", clients.connections_closed},
        {"channel_created", clients.channels_opened},
        {"channel_closed", clients.channels_closed},
        {"queue_declared", clients.queues_declared},
        {"queue_created", churn->queues_created},
        {"queue_deleted", churn->queues_deleted},
    };
    json_t *rates = json_object();
    for (size_t i = 0; i < ARRAY_LEN(counters); i++)
        traffic_set_pace(rates, counters[i].name, counters[i].pace, os_loop(admin_node(admin)->os));
    return rates;
}

/* One node's share. The arguments have "vhosts", and "user" unless the user may see everything. */
struct share {
    struct call *call;
    json_t *args;
};

static json_t *client_totals(const struct admin_options *node, const json_t *user) {
    uint64_t connections = 0, channels = 0, after = 0;
    for (const struct client *c; (c = client_after(node->clients, after)) != NULL;) {
        struct client_facts facts = client_facts(c);
        bool counts = user == NULL || bytes_equal(facts.user, json_bytes(user));
        connections += counts;
        channels += counts ? facts.channels : 0;
        after = facts.id;
    }
    return json_pack("{sI sI}", "connections", (json_int_t)connections, "channels",
                     (json_int_t)channels);
}

static json_t *add_meter(json_t *sum, struct depth *depth, const struct admin_options *node,
                         const struct meter *meter, struct history history) {
    depth_add_past(depth, os_loop(node->os), meter);
    json_t *part = json_object();
    traffic_set_stats(part, os_loop(node->os), meter, TRAFFIC_SESSIONS, history);
    sum = traffic_add(sum, part);
    json_decref(part);
    return sum;
}

static void share_counted(struct request *req, void *ctx, const struct queue_totals *queues) {
    const struct share *share = ctx;
    const struct admin_options *node = request_node(req);
    const json_t *user = json_object_get(share->args, "user");
    const json_t *vhosts = json_object_get(share->args, "vhosts");
    struct history history = history_from_args(share->args);

    struct depth all = queues->depth;
    json_t *sums =
        add_meter(NULL, &all, node, user == NULL ? broker_meter(node->broker) : NULL, history);
    for (size_t i = 0; user != NULL && i < json_array_size(vhosts); i++) {
        const struct vhost *vhost =
            catalog_find_vhost(node->catalog, json_bytes(json_array_get(vhosts, i)));
        if (vhost != NULL)
            sums = add_meter(sums, &all, node, broker_vhost_meter(node->broker, vhost), history);
    }
    json_t *depth = json_object(), *objects = client_totals(node, user);
    traffic_set_depth(depth, os_loop(node->os), &all, history);
    json_set_count(objects, "consumers", queues->consumers);
    json_object_update_new(sums, json_pack("{so so so}", "queue_totals", depth, "object_totals",
                                           objects, "churn_rates", churn_json(request_admin(req))));
    call_return(share->call, json_pack("{so so}", "sums", sums, "listeners",
                                       listeners_json(request_admin(req))));
}

static void report_share(struct admin *admin, struct call *call, json_t *args) {
    (void)admin;
    struct share *share = request_alloc(call_request(call), sizeof *share);
    *share = (struct share){call, args};
    queue_totals_count(call_request(call), json_object_get(args, "vhosts"), false, share_counted,
                       share);
}

static json_t *constants_json(const struct admin_options *node) {
    json_t *overview = json_pack(
        "{ss ss ss so so so so ss sb sb sb si s[] s{s[i] s[i] s[i]}}", "management_version",
        RABBITMQ_VERSION, "rates_mode", "basic", "node", node->node_name, "cluster_name",
        cluster_name_json(node), "cluster_tags",
        global_value_json(node->catalog, "cluster_tags", json_object()), "node_tags",
        json_deep_copy(node->node_tags), "exchange_types", exchange_types_json(),
        "default_queue_type", queue_type_name(node->topology->default_queue_type), "disable_stats",
        false, "enable_queue_totals", false, "is_op_policy_updating_enabled",
        !node->restrictions.operator_policies, "statistics_db_event_queue", 0, "contexts",
        "sample_retention_policies", "global", 60, "basic", 60, "detailed", 60);
    json_object_update_new(overview, product_json());
    json_object_update_new(overview, erlang_json());
    return overview;
}

static void shares_reported(struct request *req, void *ctx, json_t *shares) {
    (void)ctx;
    json_t *sums = NULL, *listeners = json_array(), *share;
    const char *name;
    json_object_foreach(shares, name, share) {
        sums = traffic_add(sums, json_object_get(share, "sums"));
        if (request_has_right(req, RIGHT_MONITORING))
            json_array_extend(listeners, json_object_get(share, "listeners"));
    }
    uint64_t queues = 0, exchanges = 0;
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;) {
        queues += vhost->queues.count;
        exchanges += vhost->exchanges.count;
    }
    json_set_count(json_object_get(sums, "object_totals"), "queues", queues);
    json_set_count(json_object_get(sums, "object_totals"), "exchanges", exchanges);
    json_t *overview = constants_json(request_node(req));
    json_object_update_new(overview, sums);
    json_object_set_new(overview, "listeners", listeners);
    if (remote_silent_nodes(req) != NULL)
        json_object_set(overview, "silent_nodes", remote_silent_nodes(req));
    reply_json(req, 200, overview);
}

static void get_overview(struct request *req) {
    json_t *args = history_args(req);
    json_object_set(args, "vhosts", request_vhost_names(req));
    if (!request_has_right(req, RIGHT_MONITORING))
        json_set_bytes(args, "user", request_user(req));
    remote_gather(req, "overview", args, shares_reported, NULL);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/overview", RIGHT_OBSERVER, get_overview},
    {0},
};

static const struct procedure procedures[] = {{"overview", report_share}, {0}};

const struct admin_module overview_module = {
    .routes = routes, .procedures = procedures, .create = create, .destroy = destroy};
