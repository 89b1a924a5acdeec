/* The routes that show and move the replicas of quorum queues and streams. */
#include "admin/api/cluster_request.h"

#include "admin/json.h"
#include "admin/modules.h"
#include "base/pattern.h"
#include "broker/membership/zones.h"
#include "catalog/entities.h"
#include "cluster/peers/peers.h"
#include "store/store.h"

/* Growing and shrinking move every kind of replica, a delayed exchange's included, so that one
 * command fills or empties a node. */
enum {
    QUORUM_QUEUES = 1 << QUEUE_QUORUM,
    STREAMS = 1 << QUEUE_STREAM,
    REPLICATED = QUORUM_QUEUES | STREAMS | 1 << QUEUE_DELAY | 1 << QUEUE_KV,
};

static const struct queue_def *queue_of(struct request *req, const struct cluster_outcome *outcome,
                                        size_t i) {
    return catalog_queue_by_id(request_node(req)->catalog, outcome->queues[i]);
}

/* One queue */

static json_t *replica_json(const char *node, bool is_leaving, const struct replica_view *view) {
    static const char *const roles[] = {[REPLICA_LEADER] = "leader",
                                        [REPLICA_FOLLOWER] = "follower",
                                        [REPLICA_CANDIDATE] = "candidate"};
    static const char *const columns[] = {"Last Log Index", "Last Written",   "Last Applied",
                                          "Commit Index",   "Snapshot Index", "Term"};
    struct replica_view seen = view != NULL ? *view : (struct replica_view){0};
    const uint64_t figures[] = {seen.last_index,   seen.synced_index,   seen.applied_index,
                                seen.commit_index, seen.snapshot_index, seen.term};
    const char *state = seen.has_diverged   ? "diverged"
                        : seen.is_repairing ? "repairing"
                                            : roles[seen.role];
    const char *membership = seen.is_voter ? "voter" : "promotable";
    json_t *row = json_pack("{sossss}", "Node Name", json_from_bytes(bytes_of(node)), "Raft State",
                            view != NULL ? state : "noproc", "Membership",
                            is_leaving     ? "leaving"
                            : view != NULL ? membership
                                           : "");
    for (size_t i = 0; i < ARRAY_LEN(columns); i++)
        json_object_set_new(row, columns[i],
                            view != NULL ? json_integer((json_int_t)figures[i]) : json_string(""));
    return row;
}

static void answer_status(struct request *req, const struct cluster_outcome *outcome) {
    const struct queue_def *queue = queue_of(req, outcome, 0);
    if (queue == NULL) {
        reply_not_found(req);
        return;
    }
    json_t *rows = json_array();
    for (unsigned i = 0; i < queue->members.count; i++) {
        uint32_t node = queue->members.nodes[i];
        json_array_append_new(rows, replica_json(peers_name(request_node(req)->peers, node),
                                                 !members_keeps(&queue->members, node),
                                                 survey_view(outcome->survey, 0, node)));
    }
    reply_json(req, 200, rows);
}

static void status(struct request *req) {
    const struct queue_def *queue = request_replicated_queue(req);
    if (queue != NULL)
        request_act(req,
                    (struct cluster_order){CLUSTER_SURVEY, .queues = &queue->id, .queue_count = 1},
                    answer_status);
}

static void answer_catalog_status(struct request *req, const struct cluster_outcome *outcome) {
    json_t *rows = json_array();
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t n = 0, count = peers_list(request_node(req)->peers, nodes); n < count; n++)
        json_array_append_new(
            rows, replica_json(nodes[n].name, false, survey_view(outcome->survey, 0, nodes[n].id)));
    reply_json(req, 200, rows);
}

static void catalog_status(struct request *req) {
    static const uint64_t log = STORE_TWINNED_LOG;
    request_act(req, (struct cluster_order){CLUSTER_SURVEY, .queues = &log, .queue_count = 1},
                answer_catalog_status);
}

/* False, with the reply sent, after a mistake in the body. */
static bool check_body(struct request *req, struct json_reader *body) {
    struct bytes membership = json_read_text(body, "membership", "promotable");
    bool is_supported = bytes_is(membership, "promotable") || bytes_is(membership, "voter");
    if (body->failed)
        reply_failure(req, body->err);
    else if (!is_supported)
        reply_error(req, 400,
                    "a new replica becomes a voter: 'membership' must be promotable or voter");
    return !body->failed && is_supported;
}

static void change_replica(struct request *req, enum cluster_verb verb) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes name = json_require_text(&body, "node");
    const struct queue_def *queue = request_replicated_queue(req);
    uint32_t node = queue != NULL && check_body(req, &body) ? request_member(req, name) : 0;
    if (node != 0 && verb == CLUSTER_REBALANCE && !members_keeps(&queue->members, node))
        reply_error(req, 400, "node %.*s has no replica of this queue", BYTES_ARG(name));
    else if (node != 0)
        request_act(req,
                    (struct cluster_order){verb, node, &queue->id, 1,
                                           .is_forced = request_flag(req, "force")},
                    answer_change);
}

static void add_replica(struct request *req) {
    change_replica(req, CLUSTER_ADD_REPLICA);
}

static void delete_replica(struct request *req) {
    change_replica(req, CLUSTER_DELETE_REPLICA);
}

static void transfer_leadership(struct request *req) {
    change_replica(req, CLUSTER_REBALANCE);
}

/* Many queues */

struct selection {
    unsigned types;
    struct bytes vhost_pattern, queue_pattern; /* empty matches all */
    const struct vhost *vhost;                 /* optional, like the rest */
    uint32_t with_node;
    uint64_t up_to;      /* those with fewer replicas... */
    uint32_t suits;      /* ...for which no node is in an emptier zone than this one */
    uint32_t even_or_on; /* those with an even number of replicas, or with one on this node */
};

static bool is_selected(struct request *req, const struct selection *s,
                        const struct queue_def *queue) {
    return (s->types & 1U << queue->type) != 0 && (s->vhost == NULL || queue->vhost == s->vhost) &&
           (s->with_node == 0 || members_has(&queue->members, s->with_node)) &&
           (s->up_to == 0 || (queue->members.count < s->up_to &&
                              !zone_has_emptier(broker_parts(request_node(req)->broker),
                                                &queue->members, s->suits))) &&
           (s->even_or_on == 0 || queue->members.count % 2 == 0 ||
            members_keeps(&queue->members, s->even_or_on)) &&
           request_sees_vhost(req, queue->vhost->name);
}

static void act_on_selection(struct request *req, struct cluster_order order,
                             const struct selection *selection,
                             void (*answer)(struct request *, const struct cluster_outcome *)) {
    const struct catalog *catalog = request_node(req)->catalog;
    struct error err;
    if (selection->types == 0) {
        reply_error(req, 400, "'type' must be all, quorum or stream");
        return;
    }
    struct pattern *vhosts = pattern_compile(selection->vhost_pattern, &err);
    struct pattern *names = vhosts != NULL ? pattern_compile(selection->queue_pattern, &err) : NULL;
    if (names == NULL) {
        pattern_free(&vhosts);
        reply_failure(req, &err);
        return;
    }
    uint64_t *ids = request_alloc(req, (catalog->queues_by_id.count + 1) * sizeof *ids);
    struct pattern_budget budget = pattern_budget_for_names();
    catalog_for_each_linked (struct queue_def, queue, &catalog->queues, in_catalog)
        if (is_selected(req, selection, queue) &&
            pattern_matches_within(vhosts, queue->vhost->name, &budget) &&
            pattern_matches_within(names, queue->name, &budget))
            ids[order.queue_count++] = queue->id;
    pattern_free(&vhosts);
    pattern_free(&names);
    order.queues = ids;
    if (pattern_budget_check(&budget, &err))
        request_act(req, order, answer);
    else
        reply_failure(req, &err);
}

static struct selection read_patterns(struct json_reader *body) {
    struct selection selection = {.vhost_pattern = json_read_text(body, "vhost_pattern", "")};
    selection.queue_pattern = json_read_text(body, "queue_pattern", "");
    return selection;
}

static void answer_each(struct request *req, const struct cluster_outcome *outcome) {
    json_t *rows = json_array();
    for (size_t i = 0; i < outcome->queue_count; i++)
        add_outcome_row(rows, req, outcome, i);
    reply_json(req, 200, rows);
}

/* A queue may have begun to grow by itself. That is waited for, and one that has grown is left out.
 */
static void answer_growth(struct request *req, const struct cluster_outcome *outcome) {
    json_t *rows = json_array();
    for (size_t i = 0; i < outcome->queue_count; i++)
        if (outcome->steps[i].is_begun || outcome->steps[i].problem != NULL)
            add_outcome_row(rows, req, outcome, i);
    reply_json(req, 200, rows);
}

/* 0 for a type that has no replicas. */
static unsigned types_named(const char *type, unsigned all) {
    if (type == NULL || strcmp(type, "all") == 0)
        return all;
    return strcmp(type, "quorum") == 0 ? QUORUM_QUEUES : strcmp(type, "stream") == 0 ? STREAMS : 0;
}

static void grow(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes strategy = json_read_text(&body, "strategy", "all");
    struct selection selection = read_patterns(&body);
    selection.types = types_named(request_query(req, "type"), REPLICATED);
    selection.up_to = json_count(request_json(req), "up_to");
    bool is_even_only = bytes_is(strategy, "even");
    if (!check_body(req, &body))
        return;
    if (!is_even_only && !bytes_is(strategy, "all")) {
        reply_error(req, 400, "'strategy' must be all or even");
        return;
    }
    struct cluster_order order = {.verb = CLUSTER_ADD_REPLICA,
                                  .node = request_member(req, request_param(req, "node"))};
    selection.suits = order.node;
    selection.even_or_on = is_even_only ? order.node : 0;
    if (order.node != 0)
        act_on_selection(req, order, &selection, answer_growth);
}

static void shrink(struct request *req) {
    uint32_t node = request_member(req, request_param(req, "node"));
    if (node != 0)
        act_on_selection(
            req,
            (struct cluster_order){.verb = CLUSTER_DELETE_REPLICA,
                                   .node = node,
                                   .is_forced = request_flag(req, "force")},
            &(struct selection){.types = types_named(request_query(req, "type"), REPLICATED),
                                .with_node = node},
            answer_each);
}

static void answer_balance(struct request *req, const struct cluster_outcome *outcome) {
    if (json_object_size(request_json(req)) == 0) {
        reply_empty(req, 204);
        return;
    }
    json_t *rows = json_array();
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t n = 0, count = peers_list(request_node(req)->peers, nodes); n < count; n++) {
        int led[ARRAY_LEN(queue_type_traits)] = {0};
        for (size_t i = 0; i < outcome->queue_count; i++) {
            const struct queue_def *queue = queue_of(req, outcome, i);
            const struct replica_view *leader = survey_leader(outcome->survey, i);
            if (queue != NULL && leader != NULL && leader->node == nodes[n].id)
                led[queue->type]++;
        }
        json_array_append_new(rows, json_pack("{sosisi}", "node",
                                              json_from_bytes(bytes_of(nodes[n].name)), "quorum",
                                              led[QUEUE_QUORUM], "stream", led[QUEUE_STREAM]));
    }
    reply_json(req, 200, rows);
}

static void balance_leaders(struct request *req, const struct cluster_outcome *outcome) {
    uint64_t *ids = request_alloc(req, (outcome->queue_count + 1) * sizeof *ids);
    size_t count = 0;
    for (size_t i = 0; i < outcome->queue_count; i++) {
        const struct queue_def *queue = queue_of(req, outcome, i);
        if (queue != NULL && !queue_traits(queue)->is_hidden)
            ids[count++] = queue->id;
    }
    request_act(req, (struct cluster_order){CLUSTER_REBALANCE, .queues = ids, .queue_count = count},
                answer_balance);
}

static void rebalance(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes type = json_read_text(&body, "type", "all");
    struct selection selection = read_patterns(&body);
    selection.types = types_named((const char *)type.data, REPLICATED);
    if (body.failed)
        reply_failure(req, &err);
    else
        act_on_selection(req, (struct cluster_order){.verb = CLUSTER_SPREAD}, &selection,
                         balance_leaders);
}

/* Health checks */

static void reply_check(struct request *req, bool has_passed, const char *reason, json_t *queues) {
    json_t *failure = json_pack("{ssssso}", "status", "failed", "reason", reason, "queues", queues);
    request_keep(req, failure);
    if (has_passed)
        reply_json(req, 200, json_pack("{ss}", "status", "ok"));
    else
        reply_json(req, 503, json_incref(failure));
}

static void answer_leaders(struct request *req, const struct cluster_outcome *outcome) {
    json_t *queues = json_array();
    for (size_t i = 0; i < outcome->queue_count; i++) {
        const struct queue_def *queue = queue_of(req, outcome, i);
        if (queue != NULL && survey_leader(outcome->survey, i) == NULL)
            json_array_append_new(queues, failing_queue_json(queue));
    }
    reply_check(req, json_array_size(queues) == 0,
                "Detected quorum queues without an elected leader", queues);
}

static void check_leaders(struct request *req) {
    struct selection selection = {.types = QUORUM_QUEUES,
                                  .vhost = request_vhost(req),
                                  .queue_pattern = request_param(req, "pattern")};
    act_on_selection(req, (struct cluster_order){.verb = CLUSTER_SURVEY}, &selection,
                     answer_leaders);
}

static void answer_caught_up(struct request *req, const struct cluster_outcome *outcome) {
    json_t *queues = json_array();
    uint32_t self = peers_self(request_node(req)->peers);
    for (size_t i = 0; i < outcome->queue_count; i++) {
        const struct queue_def *queue = queue_of(req, outcome, i);
        const struct replica_view *view = survey_view(outcome->survey, i, self);
        if (queue != NULL && members_keeps(&queue->members, self) &&
            (view == NULL || !view->is_voter || !view->is_trusted))
            json_array_append_new(queues, failing_queue_json(queue));
    }
    reply_check(req, json_array_size(queues) == 0,
                "Replicas on this node have not caught up with their leaders yet", queues);
}

static void check_caught_up(struct request *req) {
    struct selection selection = {.types = REPLICATED,
                                  .with_node = peers_self(request_node(req)->peers)};
    act_on_selection(req, (struct cluster_order){.verb = CLUSTER_SURVEY}, &selection,
                     answer_caught_up);
}

#define QUORUM "/api/queues/quorum"
#define STREAM "/api/queues/stream"
#define LEADERLESS "/api/health/checks/quorum-queues-without-elected-leaders"

static const struct route routes[] = {
    {HTTP_GET, QUORUM "/:vhost/:queue/status", RIGHT_OBSERVER, status},
    {HTTP_GET, STREAM "/:vhost/:queue/status", RIGHT_OBSERVER, status},
    {HTTP_POST, QUORUM "/:vhost/:queue/replicas/add", RIGHT_ADMINISTRATOR, add_replica},
    {HTTP_POST, STREAM "/:vhost/:queue/replicas/add", RIGHT_ADMINISTRATOR, add_replica},
    {HTTP_DELETE, QUORUM "/:vhost/:queue/replicas/delete", RIGHT_ADMINISTRATOR, delete_replica},
    {HTTP_DELETE, STREAM "/:vhost/:queue/replicas/delete", RIGHT_ADMINISTRATOR, delete_replica},
    {HTTP_POST, QUORUM "/replicas/on/:node/grow", RIGHT_ADMINISTRATOR, grow},
    {HTTP_DELETE, QUORUM "/replicas/on/:node/shrink", RIGHT_ADMINISTRATOR, shrink},
    {HTTP_POST, QUORUM "/:vhost/:queue/leader", RIGHT_ADMINISTRATOR, transfer_leadership},
    {HTTP_GET, "/api/cluster/status", RIGHT_MONITORING, catalog_status},
    {HTTP_GET, "/api/health/checks/replicas-have-caught-up", RIGHT_MANAGEMENT, check_caught_up},
    {HTTP_POST, "/api/rebalance/queues", RIGHT_ADMINISTRATOR, rebalance},
    {HTTP_GET, LEADERLESS "/all-vhosts", RIGHT_MANAGEMENT, check_leaders},
    {HTTP_GET, LEADERLESS "/all-vhosts/pattern/:pattern", RIGHT_MANAGEMENT, check_leaders},
    {HTTP_GET, LEADERLESS "/vhost/:vhost", RIGHT_OBSERVER, check_leaders},
    {HTTP_GET, LEADERLESS "/vhost/:vhost/pattern/:pattern", RIGHT_OBSERVER, check_leaders},
    {0},
};

const struct admin_module replicas_module = {.routes = routes};
