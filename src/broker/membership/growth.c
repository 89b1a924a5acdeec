#include "broker/membership/growth.h"

#include "base/numbers.h"
#include "broker/broker.h"
#include "broker/membership/steward.h"
#include "broker/membership/zones.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "queue/settings/settings.h"
#include "store/log.h"

/* Limits growth, since each new replica receives a full copy of its queue. */
enum { GROWING_AT_ONCE = 64 };

unsigned growth_intended_size(const struct broker_options *node, const struct queue_def *queue) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, node->queue_defaults);
    return (unsigned)min_u64((uint64_t)settings.group_size, CLUSTER_NODES_MAX);
}

struct replica_limit growth_limit_after(const struct broker_options *node,
                                        const struct queue_def *queue, const struct members *next) {
    struct replica_limit limit = queue->replica_limit;
    unsigned kept = members_kept(next);
    for (unsigned i = 0; i < next->count; i++) {
        uint32_t member = next->nodes[i];
        if (!members_keeps(next, member) && members_keeps(&queue->members, member))
            limit = (struct replica_limit){kept, member};
    }
    if (limit.count == 0 || kept >= growth_intended_size(node, queue))
        return (struct replica_limit){0};
    return (struct replica_limit){max_u64(limit.count, kept), limit.node};
}

/* The nodes that can take a replica, and how many each has. */
struct hosts {
    size_t count;
    struct host {
        uint32_t node;
        size_t replicas;
    } items[CLUSTER_NODES_MAX];
};

static struct hosts list_hosts(const struct broker_options *node) {
    struct hosts hosts = {0};
    struct peer_info peers[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(node->peers, peers); i < count; i++) {
        const struct catalog_node *known = catalog_node_by_id(node->catalog, peers[i].id);
        if (peers[i].is_up && known != NULL && !known->draining)
            hosts.items[hosts.count++] =
                (struct host){known->id, catalog_node_load(node->catalog, known->id).replicas};
    }
    return hosts;
}

/* The least loaded node of the zones that have the fewest of the members. */
static struct host *choose_host(const struct catalog *catalog, struct hosts *hosts,
                                const struct members *members) {
    struct host *best = NULL;
    unsigned least_share = 0;
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (members_has(members, host->node))
            continue;
        unsigned share = zone_share(catalog, members, host->node);
        if (best == NULL || share < least_share ||
            (share == least_share && host->replicas < best->replicas)) {
            best = host;
            least_share = share;
        }
    }
    return best;
}

/* False if the queue needs no other members, or can have none. */
static bool plan(const struct broker_options *node, const struct queue_def *queue,
                 struct hosts *hosts, struct members *next) {
    *next = queue->members;
    if (members_kept(next) == 0) { /* the replicas that were to stay have been forgotten */
        next->leaving = 0;
        return true;
    }
    if (next->leaving != 0 || choose_host(node->catalog, hosts, next) == NULL)
        return false;
    unsigned size = growth_intended_size(node, queue);
    if (queue->replica_limit.count != 0)
        size = min_u64(size, queue->replica_limit.count);
    for (struct host *host;
         next->count < size && (host = choose_host(node->catalog, hosts, next)) != NULL;) {
        members_add(next, host->node);
        host->replicas++;
    }
    return next->count > queue->members.count;
}

static bool is_sending_to_standby(const struct group *group) {
    struct group_status status;
    group_status(group, &status);
    for (size_t i = 0; status.role == REPLICA_LEADER && i < status.member_count; i++) {
        if (!status.members[i].is_voter && status.members[i].is_up)
            return true;
    }
    return false;
}

bool growth_advance(const struct broker_options *node) {
    struct hosts hosts = list_hosts(node);
    unsigned growing = 0;
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        const struct group *group = groups_find(node->groups, queue->log_id);
        growing += group != NULL && queue->members.version > 0 && is_sending_to_standby(group);
    }
    bool can_grow = false;
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        struct group *group = groups_find(node->groups, queue->log_id);
        struct members next;
        if (group == NULL || !plan(node, queue, &hosts, &next))
            continue;
        can_grow = true;
        if (growing >= GROWING_AT_ONCE)
            break;
        if (log_can_append(group_log(group))) {
            steward_set_members(node, queue->id, next);
            growing++;
        }
    }
    return can_grow;
}
