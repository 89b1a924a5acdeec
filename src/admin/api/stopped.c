/* stopped.c: all that a node serves between stop_app and start_app, on its control socket.
 *
 * It has no layers then, so its cluster sees it as down. A reset or a join opens the peerings for
 * as long as it takes, and ends in a restart that leaves the node stopped again. */
#include "admin/api/app.h"

#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "admin/state.h"
#include "cluster/peers/peers.h"

enum {
    POLL_MS = 20,
    MEET_TIMEOUT_MS = 5000,   /* to reach another member */
    NOTICE_TIMEOUT_MS = 10000 /* to learn that it was forgotten, once the member stops answering */
};

static bool is_busy(const struct request *req) {
    return request_node(req)->peers != NULL || request_node(req)->app->must_reset;
}

static json_t *stopped_app_json(const struct request *req) {
    const struct admin_options *node = request_node(req);
    return app_json(node, !node->app->is_stopped ? "starting"
                          : is_busy(req)         ? "stopping"
                                                 : "stopped");
}

static void get_app(struct request *req) {
    reply_json(req, 200, stopped_app_json(req));
}

static bool require_idle(struct request *req) {
    if (!is_busy(req) && request_node(req)->app->is_stopped)
        return true;
    reply_error(req, 503, "the node is being reset, joined to a cluster or started");
    return false;
}

static void start_app(struct request *req) {
    const struct admin_options *node = request_node(req);
    if (!require_idle(req))
        return;
    request_log_action(req);
    node->app->is_stopped = false;
    reply_json_then(req, stopped_app_json(req), node->host.restart, node->host.ctx);
}

static void shut_down(struct request *req) {
    const struct admin_host *host = &request_node(req)->host;
    request_log_action(req);
    reply_json_then(req, stopped_app_json(req), host->shutdown, host->ctx);
}

static void restart(void *ctx) {
    struct admin *admin = ctx;
    admin_then(admin, admin->node.host.restart, admin->node.host.ctx);
}

/* False once it has replied. */
static bool open_peers(struct request *req) {
    struct admin *admin = request_admin(req);
    struct error err;
    admin->node.peers = admin->node.host.open_peers(admin->node.host.ctx, &err);
    if (admin->node.peers == NULL) {
        reply_failure(req, &err);
        return false;
    }
    request_on_end(req, restart, admin);
    request_log_action(req);
    return true;
}

/* Resetting */

struct reset {
    struct request *req;
    struct timer timer;
    uint64_t deadline_ms;
    bool has_asked;
};

static void erase(struct request *req) {
    const struct admin_options *node = request_node(req);
    node->app->must_reset = true;
    node->app->may_have_queues = false;
    reply_json_then(req, stopped_app_json(req), node->host.restart, node->host.ctx);
}

static void stop_waiting(void *ctx) {
    struct reset *reset = ctx;
    timer_stop(request_admin(reset->req)->loop, &reset->timer);
}

static void refuse_reset(struct request *req, const char *why) {
    reply_error(req, 503,
                "nothing was reset, because this node cannot leave its cluster: %s. Start the "
                "other nodes, give such queues more replicas, or use force_reset",
                why);
}

/* A forgotten node loses its peerings, and often the answer with them. It then learns the result
 * when it next connects. */
static void on_answered(struct request *req, void *ctx, json_t *result, const struct error *err) {
    struct reset *reset = ctx;
    struct loop *loop = request_admin(req)->loop;
    if (result != NULL) {
        erase(req);
    } else if (remote_silent_nodes(req) == NULL) {
        refuse_reset(req, error_detail(err));
    } else {
        reset->deadline_ms = loop->now_ms + NOTICE_TIMEOUT_MS;
        timer_start(loop, &reset->timer, POLL_MS);
    }
}

static const char *running_member(const struct peer_info *nodes, size_t count, uint32_t self) {
    for (size_t i = 0; i < count; i++)
        if (nodes[i].is_up && nodes[i].id != self)
            return nodes[i].name;
    return NULL;
}

static void leave(struct timer *timer) {
    struct reset *reset = container_of(timer, struct reset, timer);
    struct admin *admin = request_admin(reset->req);
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(admin->node.peers, nodes);
    uint32_t self = peers_self(admin->node.peers);
    const char *member = running_member(nodes, count, self);
    if (count <= 1 || peers_has_forgotten(admin->node.peers, self)) {
        erase(reset->req);
    } else if (member != NULL && !reset->has_asked) {
        reset->has_asked = true;
        remote_call(reset->req, member, "leave", json_pack("{sI}", "id", (json_int_t)self),
                    on_answered, reset);
    } else if (admin->loop->now_ms >= reset->deadline_ms) {
        refuse_reset(reset->req, "no other member answers");
    } else {
        timer_start(admin->loop, timer, POLL_MS);
    }
}

static void reset_node(struct request *req) {
    if (!require_idle(req))
        return;
    if (request_flag(req, "force")) {
        request_log_action(req);
        erase(req);
    } else if (open_peers(req)) {
        struct loop *loop = request_admin(req)->loop;
        struct reset *reset = request_alloc(req, sizeof *reset);
        *reset = (struct reset){
            .req = req, .timer.run = leave, .deadline_ms = loop->now_ms + MEET_TIMEOUT_MS};
        request_on_end(req, stop_waiting, reset);
        timer_start(loop, &reset->timer, 0);
    }
}

/* Joining */

static const char *sponsor_of(const struct request *req) {
    return json_string_value(json_object_get(request_json(req), "node"));
}

/* A node that was reset may have met the cluster of its configuration meanwhile. */
static void on_joined(void *ctx, const struct error *err) {
    struct request *req = ctx;
    if (err == NULL)
        reply_json(req, 200, json_pack("{ss}", "status", "joins_at_start"));
    else if (!app_reply_if_member(req, sponsor_of(req)))
        reply_failure(req, err);
}

static void cancel_join(void *peers) {
    peers_cancel_join(peers);
}

static void join(struct request *req) {
    const struct admin_options *node = request_node(req);
    struct error err;
    if (sponsor_of(req) == NULL) {
        reply_error(req, 400, "'node' must name a member of the cluster");
        return;
    }
    if (!require_idle(req) || !open_peers(req) || app_reply_if_member(req, sponsor_of(req)))
        return;
    if (node->app->may_have_queues)
        reply_error(req, 400,
                    "joining erases this node's data, and it may have queues: run reset first, or "
                    "let the other node join this one");
    else if (peers_join(node->peers, sponsor_of(req), on_joined, req, &err))
        request_on_end(req, cancel_join, node->peers);
    else
        reply_error(req, 400, "%s", error_detail(&err));
}

static const struct route routes[] = {
    {HTTP_GET, "/api/app", RIGHT_MANAGEMENT, get_app},
    {HTTP_POST, "/api/app/stop", RIGHT_ADMINISTRATOR, get_app},
    {HTTP_POST, "/api/app/start", RIGHT_ADMINISTRATOR, start_app},
    {HTTP_POST, "/api/app/reset", RIGHT_ADMINISTRATOR, reset_node},
    {HTTP_POST, "/api/cluster/join", RIGHT_ADMINISTRATOR, join},
    {HTTP_POST, "/api/shutdown", RIGHT_ADMINISTRATOR, shut_down},
    {0},
};

const struct admin_module stopped_module = {
    .routes = routes, .serves_while_starting = true, .while_stopped = true};
