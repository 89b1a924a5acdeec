/* app.c: the routes of stop_app and related commands on a running node. stopped.c serves them on a
 * stopped one. */
#include "admin/api/app.h"

#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "broker/broker.h"
#include "broker/membership/actions.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "os/process.h"

json_t *app_json(const struct admin_options *node, const char *state) {
    return json_pack("{ss si ss}", "node", node->node_name, "pid", process_id(node->os), "state",
                     state);
}

static json_t *running_app_json(const struct admin *admin) {
    const struct admin_options *node = admin_node(admin);
    return app_json(node, node->app->is_stopped   ? "stopping"
                          : admin_is_ready(admin) ? "running"
                                                  : "starting");
}

static void report_app(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    call_return(call, running_app_json(admin));
}

static void get_app(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "app", NULL);
}

static void stop_app(struct request *req) {
    const struct admin_options *node = request_node(req);
    if (request_user(req).len > 0) {
        reply_error(req, 403,
                    "a stopped node closes this port and could not be started through it: run "
                    "stop_app on the node's own machine, without --url");
        return;
    }
    request_log_action(req);
    node->app->is_stopped = true;
    node->app->may_have_queues =
        !admin_is_ready(request_admin(req)) || node->catalog->queues_by_id.count > 0;
    reply_json_then(req, running_app_json(request_admin(req)), node->host.restart, node->host.ctx);
}

static void start_app(struct request *req) {
    request_node(req)->app->is_stopped = false;
    reply_json(req, 200, running_app_json(request_admin(req)));
}

static void refuse_reset(struct request *req) {
    reply_error(req, 409,
                "this command requires the 'rabbit' app to be stopped on the target node. Stop it "
                "with 'rabbitmqctl stop_app'.");
}

/* This node's list of members is not enough to go by: the other may have been erased since, and
 * have founded a cluster of its own, or may have forgotten this node. */

enum { POLL_MS = 20, MEET_TIMEOUT_MS = 5000 };

struct meeting {
    struct request *req;
    struct timer timer;
    struct bytes name;
    uint64_t deadline_ms;
};

static void await_member(struct timer *timer) {
    struct meeting *meeting = container_of(timer, struct meeting, timer);
    struct request *req = meeting->req;
    struct peers *peers = request_node(req)->peers;
    struct loop *loop = os_loop(request_node(req)->os);
    const char *outsider = peers_outsider(peers);
    if (peers_has_forgotten(peers, peers_self(peers)))
        reply_error(req, 400, "this node was removed from its cluster: run reset first");
    else if (peers_is_up(peers, peers_find(peers, meeting->name)))
        reply_json(req, 200, json_pack("{ss}", "status", "already_member"));
    else if (outsider != NULL && bytes_is(meeting->name, outsider))
        reply_error(req, 400,
                    "%s was in this node's cluster, but now belongs to another. To bring it back, "
                    "run reset and join_cluster on that node",
                    outsider);
    else if (loop->now_ms >= meeting->deadline_ms)
        reply_error(req, 503, "%.*s was in this node's cluster, but does not answer as a member",
                    BYTES_ARG(meeting->name));
    else
        timer_start(loop, timer, POLL_MS);
}

static void end_meeting(void *ctx) {
    struct meeting *meeting = ctx;
    timer_stop(os_loop(request_node(meeting->req)->os), &meeting->timer);
}

bool app_reply_if_member(struct request *req, const char *member) {
    const struct admin_options *node = request_node(req);
    struct bytes name = {(const uint8_t *)member, strcspn(member, ":")};
    if (bytes_is(name, node->node_name) || peers_find(node->peers, name) == 0)
        return false;
    struct meeting *meeting = request_alloc(req, sizeof *meeting);
    *meeting = (struct meeting){.req = req,
                                .timer.run = await_member,
                                .name = name,
                                .deadline_ms = os_loop(node->os)->now_ms + MEET_TIMEOUT_MS};
    request_on_end(req, end_meeting, meeting);
    timer_start(os_loop(node->os), &meeting->timer, 0);
    return true;
}

/* Another node leaves the cluster, as it is reset. */

struct leaving {
    struct call *call;
    struct cluster_action *action;
};

static void on_left(void *ctx, const struct cluster_outcome *outcome) {
    struct leaving *leaving = ctx;
    struct request *req = call_request(leaving->call);
    leaving->action = NULL;
    if (outcome->error != NULL) {
        call_fail(leaving->call, outcome->error);
    } else if (outcome->is_refused) {
        struct buffer *losses = request_buffer(req);
        struct error err;
        cluster_describe_losses(broker_parts(request_node(req)->broker), outcome, losses);
        error_set(&err, REPLY_PRECONDITION_FAILED, "that may lose confirmed messages of %.*s",
                  BYTES_ARG(buffer_bytes(losses)));
        call_fail(leaving->call, &err);
    } else {
        call_return(leaving->call, NULL);
    }
}

static void stop_leaving(void *ctx) {
    cluster_action_cancel(&((struct leaving *)ctx)->action);
}

static void let_leave(struct admin *admin, struct call *call, json_t *args) {
    struct cluster_order order = {
        .verb = CLUSTER_FORGET, .node = (uint32_t)json_count(args, "id"), .is_leaving = true};
    struct leaving *leaving = request_alloc(call_request(call), sizeof *leaving);
    *leaving = (struct leaving){
        call, cluster_act(broker_parts(admin_node(admin)->broker), order, on_left, leaving)};
    request_on_end(call_request(call), stop_leaving, leaving);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/app", RIGHT_MANAGEMENT, get_app},
    {HTTP_POST, "/api/app/stop", RIGHT_ADMINISTRATOR, stop_app},
    {HTTP_POST, "/api/app/start", RIGHT_ADMINISTRATOR, start_app},
    {HTTP_POST, "/api/app/reset", RIGHT_ADMINISTRATOR, refuse_reset},
    {0},
};

static const struct procedure procedures[] = {{"app", report_app}, {"leave", let_leave}, {0}};

const struct admin_module app_module = {
    .routes = routes, .procedures = procedures, .serves_while_starting = true};
