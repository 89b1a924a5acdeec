/* The routes that add, remove and drain nodes. */
#include "admin/api/cluster_request.h"

#include "admin/api/app.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "catalog/entities.h"
#include "cluster/peers/peers.h"

struct acting {
    struct request *req;
    struct cluster_action *action;
    void (*answer)(struct request *req, const struct cluster_outcome *outcome);
};

static void on_acted(void *ctx, const struct cluster_outcome *outcome) {
    struct acting *acting = ctx;
    acting->action = NULL;
    if (outcome->error != NULL)
        reply_failure(acting->req, outcome->error);
    else
        acting->answer(acting->req, outcome);
}

static void stop_acting(void *ctx) {
    cluster_action_cancel(&((struct acting *)ctx)->action);
}

void request_act(struct request *req, struct cluster_order order,
                 void (*answer)(struct request *req, const struct cluster_outcome *outcome)) {
    struct acting *acting = request_alloc(req, sizeof *acting);
    *acting = (struct acting){
        req, cluster_act(broker_parts(request_node(req)->broker), order, on_acted, acting), answer};
    request_on_end(req, stop_acting, acting);
    if (order.verb != CLUSTER_SURVEY &&
        order.verb != CLUSTER_SPREAD) /* a rebalancing follows that */
        request_log_action(req);
}

uint32_t request_member(struct request *req, struct bytes name) {
    const struct admin_options *node = request_node(req);
    uint32_t id = bytes_is(name, "self") ? peers_self(node->peers) : peers_find(node->peers, name);
    /* A node that was being forgotten when this one crashed may be known only here. */
    const struct catalog_node *known = catalog_find_node(node->catalog, name);
    if (id == 0 && known != NULL)
        id = known->id;
    if (id == 0)
        reply_error(req, 404, "node '%.*s' is not a member of the cluster", BYTES_ARG(name));
    return id;
}

struct queue_def *request_replicated_queue(struct request *req) {
    struct queue_def *queue = request_queue(req);
    if (queue == NULL || queue_traits(queue)->is_replicated)
        return queue;
    reply_error(req, 400, "'%.*s' is a classic queue, which has no replicas",
                BYTES_ARG(queue->name));
    return NULL;
}

void answer_change(struct request *req, const struct cluster_outcome *outcome) {
    if (outcome->steps[0].problem != NULL)
        reply_error(req, 503, "%s", outcome->steps[0].problem);
    else
        reply_empty(req, 204);
}

void add_outcome_row(json_t *rows, struct request *req, const struct cluster_outcome *outcome,
                     size_t i) {
    const struct queue_def *queue =
        catalog_queue_by_id(request_node(req)->catalog, outcome->queues[i]);
    const char *problem = outcome->steps[i].problem;
    if (queue != NULL)
        json_array_append_new(
            rows, json_pack("{sososiss}", "vhost", json_from_bytes(queue->vhost->name), "name",
                            json_from_bytes(queue->name), "size", (int)queue->members.count,
                            "result", problem != NULL ? problem : "ok"));
}

static void answer_done(struct request *req, const struct cluster_outcome *outcome) {
    if (!outcome->is_refused) {
        reply_empty(req, 204);
        return;
    }
    json_t *rows = json_array();
    for (size_t i = 0; i < outcome->queue_count; i++)
        if (outcome->steps[i].problem != NULL)
            add_outcome_row(rows, req, outcome, i);
    struct buffer *reason = request_buffer(req);
    buffer_printf(reason, "giving up node %.*s may lose confirmed messages of ",
                  BYTES_ARG(request_param(req, "node")));
    cluster_describe_losses(broker_parts(request_node(req)->broker), outcome, reason);
    buffer_printf(reason, ". Start the missing nodes with their data, or accept the loss with "
                          "--force (force=true in the API)");
    reply_json(req, 400,
               json_pack("{sssoso}", "error", "bad_request", "reason",
                         json_from_bytes(buffer_bytes(reason)), "queues", rows));
}

static void answer_drained(struct request *req, const struct cluster_outcome *outcome) {
    (void)outcome;
    struct members drained = {.count = 1,
                              .nodes = {request_member(req, request_param(req, "node"))}};
    if (drained.nodes[0] == 0)
        return;
    json_t *queues = classic_queues_on(req, &drained);
    if (queues != NULL)
        reply_json(req, 200, json_pack("{sO}", "classic_queues", queues));
    else
        reply_empty(req, 204);
}

static void act_on_node(struct request *req, enum cluster_verb verb) {
    uint32_t node = request_member(req, request_param(req, "node"));
    if (node != 0)
        request_act(req,
                    (struct cluster_order){
                        .verb = verb, .node = node, .is_forced = request_flag(req, "force")},
                    verb == CLUSTER_DRAIN ? answer_drained : answer_done);
}

static void forget(struct request *req) {
    act_on_node(req, CLUSTER_FORGET);
}

static void replace(struct request *req) {
    act_on_node(req, CLUSTER_REPLACE);
}

static void drain(struct request *req) {
    act_on_node(req, CLUSTER_DRAIN);
}

static void revive(struct request *req) {
    act_on_node(req, CLUSTER_REVIVE);
}

struct joining {
    struct request *req;
    struct peers *peers; /* NULL once it has ended */
};

static bool require_no_queues(struct request *req) {
    bool has_queues = request_node(req)->catalog->queues_by_id.count > 0;
    if (has_queues)
        reply_error(req, 400,
                    "joining erases this node's data, and it has queues or delayed exchanges: "
                    "delete them, or let the other node join this one");
    return !has_queues;
}

static void on_joined(void *ctx, const struct error *err) {
    struct joining *joining = ctx;
    const struct admin_host *host = &request_node(joining->req)->host;
    joining->peers = NULL;
    if (err != NULL)
        reply_failure(joining->req, err);
    /* A queue was declared while the other node was being asked. */
    else if (!require_no_queues(joining->req))
        peers_undo_join(request_node(joining->req)->peers);
    else
        reply_json_then(joining->req, json_pack("{ss}", "status", "restarting"), host->restart,
                        host->ctx);
}

static void stop_joining(void *ctx) {
    struct joining *joining = ctx;
    if (joining->peers != NULL)
        peers_cancel_join(joining->peers);
}

static void join(struct request *req) {
    const struct admin_options *node = request_node(req);
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes sponsor = json_require_text(&body, "node");
    if (body.failed) {
        reply_failure(req, &err);
        return;
    }
    if (app_reply_if_member(req, (const char *)sponsor.data) || !require_no_queues(req))
        return;
    struct joining *joining = request_alloc(req, sizeof *joining);
    if (!peers_join(node->peers, (const char *)sponsor.data, on_joined, joining, &err)) {
        reply_error(req, 400, "%s", error_detail(&err));
        return;
    }
    *joining = (struct joining){req, node->peers};
    request_on_end(req, stop_joining, joining);
    request_log_action(req);
}

static void check_target_size(struct request *req) {
    struct peers *peers = request_node(req)->peers;
    struct peer_info nodes[CLUSTER_NODES_MAX];
    int online = 0;
    int target = (int)peers_seed_count(peers);
    for (size_t i = 0, count = peers_list(peers, nodes); i < count; i++)
        online += nodes[i].is_up;
    if (online >= target) {
        reply_json(req, 200, json_pack("{ss}", "status", "ok"));
        return;
    }
    json_t *reason =
        json_sprintf("target cluster size not reached: %d of %d nodes are online", online, target);
    reply_json(req, 503,
               json_pack("{sssosisi}", "status", "failed", "reason", reason, "online", online,
                         "target", target));
}

static void list_seeds(struct request *req) {
    json_t *names = json_array();
    for (size_t i = 0; peers_seed_name(request_node(req)->peers, i) != NULL; i++)
        json_array_append_new(names, json_string(peers_seed_name(request_node(req)->peers, i)));
    reply_json(req, 200, names);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/cluster/seeds", RIGHT_MONITORING, list_seeds},
    {HTTP_POST, "/api/cluster/join", RIGHT_ADMINISTRATOR, join},
    {HTTP_DELETE, "/api/cluster/nodes/:node", RIGHT_ADMINISTRATOR, forget},
    {HTTP_POST, "/api/cluster/nodes/:node/replace", RIGHT_ADMINISTRATOR, replace},
    {HTTP_POST, "/api/cluster/nodes/:node/drain", RIGHT_ADMINISTRATOR, drain},
    {HTTP_POST, "/api/cluster/nodes/:node/revive", RIGHT_ADMINISTRATOR, revive},
    {HTTP_GET, "/api/health/checks/reached-target-cluster-size", RIGHT_PUBLIC, check_target_size},
    {0},
};

const struct admin_module cluster_module = {.routes = routes};
