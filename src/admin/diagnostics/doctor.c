/* The doctor: the asked node checks the definitions and the cluster, every node checks its own
 * traffic, and the asked node puts it all together. */
#include "admin/diagnostics/routes.h"

#include "admin/diagnostics/findings.h"
#include "admin/queue_walk.h"
#include "broker/alarms.h"
#include "broker/broker.h"
#include "cluster/clock.h"
#include "cluster/peers/peers.h"

#include <inttypes.h>

enum {
    QUEUES_AT_A_TIME = 500,
    DEFAULT_WAITING_S = 5,
    DEFAULT_UNACKED_S = 300,
    REPORTED_SKEW_MS = 2000
};

struct diagnosis {
    struct findings *findings;
    struct queue_walk walk;
    json_t *displaced;
    json_t *question; /* for the nodes */
    void (*reply)(struct request *req, const struct findings *findings);
};

static void check_date(struct findings *findings, const struct admin_options *node,
                       const struct peer_info *peer) {
    int64_t skew_ms = clock_skew_ms(broker_parts(node->broker)->clock, peer->id);
    if (llabs(skew_ms) >= REPORTED_SKEW_MS)
        json_set_bytes(finding_add(findings, FINDING_CLOCK_SKEW, NULL,
                                   "The date on node %s is %.0f s %s that of the other nodes.",
                                   peer->name, (double)llabs(skew_ms) / 1000,
                                   skew_ms > 0 ? "ahead of" : "behind"),
                       "node", bytes_of(peer->name));
}

static void check_cluster(struct findings *findings, const struct admin_options *node,
                          const json_t *results) {
    struct peer_info peers[CLUSTER_NODES_MAX];
    size_t count = peers_list(node->peers, peers), reached = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = peers[i].name;
        reached += peers[i].is_up;
        unsigned alarms = alarms_on_node(node->alarms, peers[i].id);
        if (!json_is_object(json_object_get(results, name)))
            json_set_bytes(finding_add(findings, FINDING_NODE_DOWN, NULL,
                                       "Node %s is down or cannot be reached.", name),
                           "node", bytes_of(name));
        check_date(findings, node, &peers[i]);
        if (peers[i].via != 0)
            json_set_bytes(finding_add(findings, FINDING_LINK_CUT, NULL,
                                       "Node %s reaches %s only through %s.", node->node_name, name,
                                       peers_name(node->peers, peers[i].via)),
                           "node", bytes_of(name));
        if (alarms != 0)
            json_set_bytes(finding_add(findings, FINDING_ALARM, NULL,
                                       "Node %s is %s, so all publishers are blocked.", name,
                                       alarms_reason(alarms)),
                           "node", bytes_of(name));
    }
    if (reached <= count / 2)
        finding_add(findings, FINDING_MAJORITY_LOST, NULL,
                    "Node %s reaches %zu of the %zu nodes, itself included, which is no majority: "
                    "nothing can be declared, deleted or changed through it.",
                    node->node_name, reached, count);
    if (count == 2)
        finding_add(findings, FINDING_TWO_NODE_CLUSTER, NULL,
                    "A majority of two nodes is both, so this cluster tolerates no failure: if "
                    "either stops, so do its replicated queues and all declarations.");
}

static void check_password(struct findings *findings, const struct admin_options *node) {
    if (password_check(node->catalog, BYTES("guest"), BYTES("guest")) != NULL)
        json_set_bytes(finding_add(findings, FINDING_DEFAULT_PASSWORD, NULL,
                                   "User 'guest' still has the default password."),
                       "user", BYTES("guest"));
}

static uint64_t prefetch_reached(json_t *results, const char *queue_id) {
    const char *node;
    json_t *result;
    json_object_foreach(results, node, result) {
        uint64_t prefetch = json_count(json_object_get(result, "full"), queue_id);
        if (prefetch > 0)
            return prefetch;
    }
    return 0;
}

static void check_starved(struct findings *findings, const struct catalog *catalog, json_t *starved,
                          json_t *results) {
    const char *key;
    json_t *ready;
    json_object_foreach(starved, key, ready) {
        uint64_t id, prefetch = prefetch_reached(results, key);
        const struct queue_def *queue =
            bytes_to_u64(bytes_of(key), &id) ? catalog_queue_by_id(catalog, id) : NULL;
        if (queue != NULL && prefetch > 0)
            finding_add(findings, FINDING_PREFETCH_LIMITED, queue,
                        "Messages wait in queue '%.*s' (%" JSON_INTEGER_FORMAT " ready) while its "
                        "consumers hold all that their prefetch of %" PRIu64 " allows.",
                        BYTES_ARG(queue->name), json_integer_value(ready), prefetch);
    }
}

static void conclude(struct request *req, void *context, json_t *results) {
    const struct diagnosis *diagnosis = context;
    struct findings *findings = diagnosis->findings;
    const struct admin_options *node = request_node(req);
    const char *name;
    json_t *result;
    json_object_foreach(results, name, result) {
        findings_merge(findings, result);
        check_starved(findings, node->catalog, json_object_get(result, "starved"), results);
    }
    check_cluster(findings, node, results);
    examine_unroutable(findings, req, results);
    examine_members(findings, req);
    if (request_has_right(req, RIGHT_ADMINISTRATOR))
        check_password(findings, node);
    diagnosis->reply(req, findings);
}

static void examine_definitions(struct request *req, void *context) {
    struct diagnosis *diagnosis = context;
    const struct admin_options *node = request_node(req);
    for (int i = 0; i < QUEUES_AT_A_TIME; i++) {
        const struct queue_def *queue = queue_walk_next(&diagnosis->walk, node->catalog);
        if (queue == NULL) {
            remote_gather(req, "doctor.examine", json_incref(diagnosis->question), conclude,
                          diagnosis);
            return;
        }
        if (findings_cover(diagnosis->findings, queue))
            examine_definition(diagnosis->findings, node, queue, diagnosis->displaced);
    }
    request_later(req, examine_definitions, diagnosis);
}

static bool read_threshold(struct request *req, json_t *question, const char *parameter,
                           const char *key, uint64_t seconds) {
    const char *text = request_query(req, parameter);
    if (text != NULL && !(bytes_to_u64(bytes_of(text), &seconds) && seconds <= UINT32_MAX)) {
        reply_error(req, 400, "'%s' must be a whole number of seconds", parameter);
        return false;
    }
    json_set_count(question, key, seconds * 1000);
    return true;
}

void diagnose_then(struct request *req,
                   void (*reply)(struct request *req, const struct findings *findings)) {
    json_t *vhosts = request_vhost_names(req);
    json_t *question = request_keep(req, json_pack("{sO}", "vhosts", vhosts));
    if (!read_threshold(req, question, "waiting_seconds", "waiting_ms", DEFAULT_WAITING_S) ||
        !read_threshold(req, question, "unacked_seconds", "unacked_ms", DEFAULT_UNACKED_S))
        return;
    if (!request_has_right(req, RIGHT_MONITORING))
        json_set_bytes(question, "only_user", request_user(req));
    if (request_has_param(req, "queue")) {
        const struct queue_def *queue = request_queue(req);
        if (queue == NULL)
            return;
        json_set_count(question, "only_queue", queue->id);
    }
    struct diagnosis *diagnosis = request_alloc(req, sizeof *diagnosis);
    *diagnosis = (struct diagnosis){
        findings_new(req), {.vhosts = vhosts}, request_keep(req, json_object()), question, reply};
    diagnosis->findings->only_queue = json_count(question, "only_queue");
    if (request_has_right(req, RIGHT_ADMINISTRATOR))
        examine_topic_permissions(diagnosis->findings, request_node(req), vhosts);
    examine_definitions(req, diagnosis);
}

void diagnose(struct request *req) {
    diagnose_then(req, findings_reply_in_detail);
}
