/* Which nodes a new queue goes to. */
#include "broker/topology_op.h"

#include "broker/membership/zones.h"
#include "cluster/peers/peers.h"
#include "os/os.h"

struct candidate {
    uint32_t node;
    enum { AVAILABLE, DRAINING, DOWN } state;
    unsigned zone_share; /* how many of the nodes chosen so far are in its zone */
    bool is_near;
    struct node_load load;
};

static int compare(size_t a, size_t b) {
    return (a > b) - (a < b);
}

static int as_member(const struct candidate *left, const struct candidate *right) {
    if (left->state != right->state)
        return compare(left->state, right->state);
    if (left->zone_share != right->zone_share)
        return compare(left->zone_share, right->zone_share);
    if (left->is_near != right->is_near)
        return left->is_near ? -1 : 1;
    int by_load = compare(left->load.replicas, right->load.replicas);
    return by_load != 0 ? by_load : compare(left->node, right->node);
}

static bool leads_better(const struct candidate *candidate, const struct candidate *best) {
    return candidate->state == best->state && candidate->load.homes < best->load.homes;
}

static size_t list_candidates(const struct broker_options *parts, uint32_t near, bool by_chance,
                              struct candidate out[CLUSTER_NODES_MAX]) {
    struct peer_info peers[CLUSTER_NODES_MAX];
    size_t count = peers_list(parts->peers, peers);
    for (size_t i = 0; i < count; i++) {
        const struct catalog_node *node = catalog_node_by_id(parts->catalog, peers[i].id);
        out[i] =
            (struct candidate){peers[i].id, peers[i].is_up ? AVAILABLE : DOWN, 0,
                               peers[i].id == near, catalog_node_load(parts->catalog, peers[i].id)};
        if (peers[i].is_up && node != NULL && node->draining)
            out[i].state = DRAINING;
        if (by_chance && count > 1)
            os_random(parts->os, &out[i].load, sizeof out[i].load);
    }
    struct members chosen = {0};
    for (size_t next = 0; next < count; next++) {
        size_t best = next;
        for (size_t i = next; i < count; i++) {
            out[i].zone_share = zone_share(parts->catalog, &chosen, out[i].node);
            if (as_member(&out[i], &out[best]) < 0)
                best = i;
        }
        struct candidate candidate = out[best];
        out[best] = out[next];
        out[next] = candidate;
        members_add(&chosen, candidate.node);
    }
    return count;
}

struct members place_queue(const struct broker_options *parts, const struct queue_def *queue,
                           uint32_t near, bool is_import) {
    struct members members = {0};
    if (queue->exclusive) {
        members_add(&members, near);
        return members;
    }
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, parts->queue_defaults);
    struct candidate candidates[CLUSTER_NODES_MAX] = {0};
    size_t count = list_candidates(parts, near, is_import, candidates);
    if (queue_traits(queue)->is_replicated && (uint64_t)settings.group_size < count)
        count = (size_t)settings.group_size;

    size_t leader = 0;
    for (size_t i = 1; settings.leader_locator == LOCATOR_BALANCED && i < count; i++)
        if (leads_better(&candidates[i], &candidates[leader]))
            leader = i;
    members_add(&members, candidates[leader].node);
    for (size_t i = 0; queue_traits(queue)->is_replicated && i < count; i++)
        if (i != leader)
            members_add(&members, candidates[i].node);
    return members;
}
