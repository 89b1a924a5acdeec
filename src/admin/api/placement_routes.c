/* The routes that say what the loss of a node or a zone would stop, and that move a classic queue
 * to another node. */
#include "admin/api/change.h"
#include "admin/api/cluster_request.h"
#include "admin/api/node_report.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "cluster/peers/peers.h"

/* Health checks */

json_t *failing_queue_json(const struct queue_def *queue) {
    struct buffer label = {0};
    buffer_printf(&label, "%s '%.*s' in vhost '%.*s'",
                  queue->delayed_exchange != NULL ? "exchange" : "queue", BYTES_ARG(queue->name),
                  BYTES_ARG(queue->vhost->name));
    json_t *row =
        json_pack("{sosossso}", "name", json_from_bytes(queue->name), "virtual_host",
                  json_from_bytes(queue->vhost->name), "type", queue_type_name(queue->type),
                  "readable_name", json_from_bytes(buffer_bytes(&label)));
    buffer_free(&label);
    return row;
}

json_t *classic_queues_on(struct request *req, const struct members *nodes) {
    json_t *rows = request_keep(req, json_array());
    catalog_for_each_linked (struct queue_def, queue, &request_node(req)->catalog->queues,
                             in_catalog)
        if (!queue_traits(queue)->is_replicated && !queue->exclusive &&
            members_has(nodes, queue->home) && request_sees_vhost(req, queue->vhost->name))
            json_array_append_new(rows, failing_queue_json(queue));
    return json_array_size(rows) > 0 ? rows : NULL;
}

/* A drained node still votes, but is about to be stopped, so it is not counted on. Only a replica
 * knows which members vote yet. */
static bool survives(const struct admin_options *node, const struct group *group,
                     const struct members *members, const struct members *lost) {
    struct members voters = *members;
    if (group != NULL) {
        struct group_status status;
        group_status(group, &status);
        voters = (struct members){0};
        for (size_t i = 0; i < status.member_count; i++)
            if (status.members[i].is_voter)
                members_add(&voters, status.members[i].node);
    }
    const struct members *sets[] = {members, &voters};
    for (size_t set = 0; set < ARRAY_LEN(sets); set++) {
        unsigned staying = 0;
        for (unsigned i = 0; i < sets[set]->count; i++) {
            uint32_t member = sets[set]->nodes[i];
            staying += !members_has(lost, member) && peers_is_up(node->peers, member) &&
                       !node_is_draining(node, member);
        }
        if (staying * 2 <= sets[set]->count)
            return false;
    }
    return true;
}

static bool has_member_among(const struct members *members, const struct members *nodes) {
    for (unsigned i = 0; i < nodes->count; i++)
        if (members_has(members, nodes->nodes[i]))
            return true;
    return false;
}

/* Classic queues are named but fail no check, or no node that has one could ever be stopped. */
static void check_loss(struct request *req, const struct members *lost, const char *reason) {
    const struct admin_options *node = request_node(req);
    struct members all = cluster_nodes(node);
    json_t *queues = request_keep(req, json_array());
    bool is_critical = !survives(node, groups_catalog(node->groups), &all, lost);
    if (is_critical)
        json_array_append_new(queues, json_pack("{ssssssss}", "name", "catalog", "virtual_host",
                                                "(not applicable)", "type", "process",
                                                "readable_name", "the cluster's definitions"));
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        if (!queue_traits(queue)->is_replicated || !has_member_among(&queue->members, lost) ||
            survives(node, groups_find(node->groups, queue->log_id), &queue->members, lost))
            continue;
        is_critical = true;
        if (request_sees_vhost(req, queue->vhost->name))
            json_array_append_new(queues, failing_queue_json(queue));
    }
    reply_json(req, is_critical ? 503 : 200,
               json_pack("{ss ss* sO* sO*}", "status", is_critical ? "failed" : "ok", "reason",
                         is_critical ? reason : NULL, "queues", is_critical ? queues : NULL,
                         "classic_queues", classic_queues_on(req, lost)));
}

static void check_node(struct request *req) {
    struct members self = {0};
    members_add(&self, peers_self(request_node(req)->peers));
    if (cluster_nodes(request_node(req)).count == 1)
        reply_json(req, 200,
                   json_pack("{ss ss sO*}", "status", "ok", "reason", "single node cluster",
                             "classic_queues", classic_queues_on(req, &self)));
    else
        check_loss(
            req, &self,
            "There are quorum queues that would lose their quorum if the target node is shut down");
}

static void check_zone(struct request *req) {
    const struct admin_options *node = request_node(req);
    struct bytes zone = request_param(req, "zone");
    struct members all = cluster_nodes(node), lost = {0};
    for (unsigned i = 0; i < all.count; i++)
        if (zone.len > 0 && bytes_equal(zone, catalog_node_zone(node->catalog, all.nodes[i])))
            members_add(&lost, all.nodes[i]);
    if (lost.count == 0)
        reply_error(req, 404, "no node has node_tags.zone = %.*s", BYTES_ARG(zone));
    else
        check_loss(req, &lost, "There are queues that would lose their quorum if the zone is lost");
}

struct members cluster_nodes(const struct admin_options *node) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    struct members all = {0};
    for (size_t n = 0, count = peers_list(node->peers, nodes); n < count; n++)
        members_add(&all, nodes[n].id);
    return all;
}

/* Moving a classic queue */

static bool check_ends(struct request *req, const struct queue_def *queue, uint32_t to) {
    const struct admin_options *node = request_node(req);
    if (!peers_is_up(node->peers, to))
        reply_error(req, 400, "node %s is not running", peers_name(node->peers, to));
    else if (node_is_draining(node, to) && to != queue->home)
        reply_error(req, 400, "node %s is drained", peers_name(node->peers, to));
    else if (!queue_traits(queue)->is_replicated && !peers_is_up(node->peers, queue->home))
        reply_error(req, 400, "the queue's node %s is not running",
                    peers_name(node->peers, queue->home));
    else
        return true;
    return false;
}

static void move_queue(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes name = json_require_text(&body, "node");
    if (body.failed) {
        reply_failure(req, &err);
        return;
    }
    const struct queue_def *queue = request_queue(req);
    uint32_t to = queue != NULL ? request_member(req, name) : 0;
    if (to != 0 && check_ends(req, queue, to))
        reply_after_command(req, &(struct catalog_command){CATALOG_BEGIN_RELOCATION,
                                                           .begin_relocation = {queue->id, to}});
}

static void cancel_move(struct request *req) {
    const struct queue_def *queue = request_queue(req);
    if (queue == NULL)
        return;
    if (queue->relocation.to == 0)
        reply_error(req, 404, "%s is not being moved", queue_label(queue).text);
    else
        reply_after_command(
            req, &(struct catalog_command){CATALOG_END_RELOCATION,
                                           .end_relocation = {queue->id, queue->relocation.number,
                                                              RELOCATION_CANCELLED}});
}

static const struct route routes[] = {
    {HTTP_GET, "/api/health/checks/node-is-quorum-critical", RIGHT_MANAGEMENT, check_node},
    {HTTP_GET, "/api/health/checks/zone-is-quorum-critical/:zone", RIGHT_MANAGEMENT, check_zone},
    {HTTP_PUT, "/api/queues/:vhost/:queue/node", RIGHT_ADMINISTRATOR, move_queue},
    {HTTP_DELETE, "/api/queues/:vhost/:queue/node", RIGHT_ADMINISTRATOR, cancel_move},
    {0},
};

const struct admin_module placement_module = {.routes = routes};
