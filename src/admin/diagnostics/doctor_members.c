/* What the doctor finds in the cluster's nodes, and in where queues have their replicas. */
#include "admin/diagnostics/findings.h"

#include "admin/api/cluster_request.h"
#include "admin/http/route.h"
#include "base/numbers.h"
#include "broker/membership/growth.h"
#include "broker/membership/steward.h"
#include "broker/membership/zones.h"
#include "catalog/upgrade.h"
#include "cluster/peers/peers.h"

static void examine_nodes(struct findings *findings, struct admin *admin) {
    const struct peers *peers = admin_node(admin)->peers;
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(peers, nodes); i < count; i++) {
        const char *reason = steward_why_waiting(admin_node(admin)->steward, nodes[i].id);
        if (reason != NULL)
            json_set_bytes(finding_add(findings, FINDING_NODE_WITHOUT_DATA, NULL,
                                       "Node %s has come back without its data, and waits: %s.",
                                       nodes[i].name, reason),
                           "node", bytes_of(nodes[i].name));
    }
    const char *outsider = peers_outsider(peers);
    if (outsider != NULL)
        json_set_bytes(finding_add(findings, FINDING_OTHER_CLUSTER, NULL,
                                   "Node %s has this cluster's secret, but belongs to another "
                                   "cluster and keeps that one's data.",
                                   outsider),
                       "node", bytes_of(outsider));
}

static void examine_level(struct findings *findings, const struct admin_options *node) {
    struct upgrade upgrade = upgrade_assess(node->catalog);
    struct peer_info nodes[CLUSTER_NODES_MAX];
    bool has_begun = false;
    for (size_t i = 0, count = peers_list(node->peers, nodes); i < count; i++)
        has_begun |= catalog_node_level(node->catalog, nodes[i].id) > upgrade.level;
    if (!has_begun || node->catalog->level == 0) /* the first level is set automatically */
        return;
    if (upgrade.is_possible)
        finding_add(findings, FINDING_UPGRADE_UNFINISHED, NULL,
                    "The cluster is at level %u, and every node speaks level %u.", upgrade.level,
                    upgrade.target);
    else if (upgrade.target > upgrade.level)
        finding_add(findings, FINDING_UPGRADE_UNFINISHED, NULL,
                    "The cluster is held at level %u, because %s.", upgrade.level,
                    error_detail(&upgrade.obstacle));
}

/* Reports nothing if the queue already has a replica on every node that the cluster is meant to
 * have. */
static void examine_size(struct findings *findings, const struct admin_options *node,
                         const struct queue_def *queue) {
    size_t room = max_u64(node->catalog->nodes.count, peers_seed_count(node->peers));
    unsigned kept = members_kept(&queue->members);
    if (kept >= room)
        return;
    unsigned intended = growth_intended_size(broker_parts(node->broker), queue);
    if (kept < intended)
        finding_add(findings, FINDING_TOO_FEW_REPLICAS, queue,
                    "%s '%.*s' has %u of its %u replicas%s.",
                    queue->delayed_exchange != NULL ? "Delayed exchange" : "Queue",
                    BYTES_ARG(queue->name), kept, intended,
                    queue->replica_limit.count != 0 ? ", because an operator removed one" : "");
}

/* `queue` is NULL for the cluster's own members. */
static void examine_zones(struct findings *findings, const struct catalog *catalog,
                          const struct members *members, const struct queue_def *queue) {
    struct bytes zone = zone_with_half(catalog, members);
    if (zone.len == 0)
        return;
    json_t *row =
        queue == NULL
            ? finding_add(findings, FINDING_ZONE_CRITICAL, NULL,
                          "Zone '%.*s' has half or more of the nodes: without it nothing can be "
                          "declared, and no node can start.",
                          BYTES_ARG(zone))
            : finding_add(
                  findings, FINDING_ZONE_CRITICAL, queue,
                  "%s '%.*s' would stop with zone '%.*s', which has half or more of its replicas.",
                  queue->delayed_exchange != NULL ? "Delayed exchange" : "Queue",
                  BYTES_ARG(queue->name), BYTES_ARG(zone));
    json_set_bytes(row, "zone", zone);
}

void examine_members(struct findings *findings, struct request *req) {
    const struct admin_options *node = request_node(req);
    examine_nodes(findings, request_admin(req));
    examine_level(findings, node);
    struct members all = cluster_nodes(node);
    /* A cluster within one zone is not meant to survive it. */
    bool spans_zones = zone_share(node->catalog, &all, peers_self(node->peers)) < all.count;
    if (spans_zones)
        examine_zones(findings, node->catalog, &all, NULL);
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        if (!queue_traits(queue)->is_replicated || !request_covers_vhost(req, queue->vhost->name))
            continue;
        examine_size(findings, node, queue);
        if (spans_zones && !queue_traits(queue)->is_everywhere) /* as the nodes are */
            examine_zones(findings, node->catalog, &queue->members, queue);
    }
}
