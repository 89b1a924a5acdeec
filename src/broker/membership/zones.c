#include "broker/membership/zones.h"

#include "base/hash.h"
#include "cluster/peers/peers.h"

unsigned zone_share(const struct catalog *catalog, const struct members *members, uint32_t node) {
    struct bytes zone = catalog_node_zone(catalog, node);
    if (zone.len == 0)
        return members_keeps(members, node);
    unsigned share = 0;
    for (unsigned i = 0; i < members->count; i++)
        share += members_keeps(members, members->nodes[i]) &&
                 bytes_equal(zone, catalog_node_zone(catalog, members->nodes[i]));
    return share;
}

struct bytes zone_with_half(const struct catalog *catalog, const struct members *members) {
    for (unsigned i = 0; i < members->count; i++) {
        struct bytes zone = catalog_node_zone(catalog, members->nodes[i]);
        if (zone.len > 0 &&
            2 * zone_share(catalog, members, members->nodes[i]) >= members_kept(members))
            return zone;
    }
    return (struct bytes){0};
}

struct choice {
    uint32_t node; /* 0 if there is none */
    unsigned share;
    uint64_t rank;
};

/* Many queues are planned before the catalog shows the load of any, so a hash of the queue and the
 * node breaks ties. */
static uint64_t rank_of(uint64_t queue, uint32_t node) {
    return hash_bytes(&(struct hash_key){.k0 = queue},
                      (struct bytes){(const uint8_t *)&node, sizeof node});
}

static struct choice emptiest_host(const struct broker_options *parts,
                                   const struct members *members, uint64_t queue) {
    struct choice best = {0};
    struct peer_info peers[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(parts->peers, peers); i < count; i++) {
        uint32_t node = peers[i].id;
        const struct catalog_node *known = catalog_node_by_id(parts->catalog, node);
        if (!peers[i].is_up || (known != NULL && known->draining) || members_has(members, node))
            continue;
        struct choice host = {node, zone_share(parts->catalog, members, node),
                              rank_of(queue, node)};
        if (best.node == 0 || host.share < best.share ||
            (host.share == best.share && host.rank < best.rank))
            best = host;
    }
    return best;
}

bool zone_has_emptier(const struct broker_options *parts, const struct members *members,
                      uint32_t node) {
    struct choice host = emptiest_host(parts, members, 0);
    return host.node != 0 && host.share < zone_share(parts->catalog, members, node);
}

bool zone_plan_spread(const struct broker_options *parts, const struct queue_def *queue,
                      struct members *next) {
    *next = queue->members;
    struct choice host = emptiest_host(parts, next, queue->id), leaver = {0};
    for (unsigned i = 0; i < next->count; i++) {
        uint32_t node = next->nodes[i];
        if (!peers_is_up(parts->peers, node)) /* its replica may be the one that holds the most */
            return false;
        struct choice member = {node, zone_share(parts->catalog, next, node),
                                rank_of(queue->id, node)};
        if (member.share > leaver.share ||
            (member.share == leaver.share && member.rank < leaver.rank))
            leaver = member;
    }
    if (host.node == 0 || host.share + 1 >= leaver.share || !members_add(next, host.node))
        return false;
    members_mark_leaving(next, leaver.node);
    return true;
}
