/* Which node runs a parameter's links. The choice is in the catalog, so all nodes agree on it, and
 * it stays when a lost node returns. Only the catalog's leader chooses, so that two nodes which
 * cannot reach each other do not take the work from each other in turn. */
#include "bridge/state.h"
#include "broker/broker.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"

enum { MOST_AT_ONCE = 256, REPEAT_MS = 500 };

struct candidates {
    size_t count;
    uint32_t nodes[CLUSTER_NODES_MAX];
    size_t loads[CLUSTER_NODES_MAX];
};

bool bridges_runs_here(const struct bridges *bridges, const struct vhost_parameter *parameter) {
    if (!bridges->is_started || bridges->is_stopping)
        return false;
    return catalog_is_alone(bridges->catalog) ||
           (parameter->run.node == peers_self(bridges->peers) &&
            peers_have_majority(bridges->peers));
}

static struct candidates find_candidates(const struct bridges *bridges, bool takes_drained) {
    struct candidates found = {0};
    catalog_for_each (struct catalog_node, node, &bridges->catalog->nodes)
        if (peers_is_up(bridges->peers, node->id) && (takes_drained || !node->draining) &&
            found.count < CLUSTER_NODES_MAX)
            found.nodes[found.count++] = node->id;
    return found;
}

static size_t place_of(const struct candidates *candidates, uint32_t node) {
    size_t place = 0;
    while (place < candidates->count && candidates->nodes[place] != node)
        place++;
    return place;
}

static uint32_t take_least_loaded(struct candidates *candidates) {
    size_t best = 0;
    for (size_t i = 1; i < candidates->count; i++)
        if (candidates->loads[i] < candidates->loads[best])
            best = i;
    candidates->loads[best]++;
    return candidates->nodes[best];
}

static bool leads_catalog(const struct bridges *bridges) {
    struct group_status status;
    group_status(groups_catalog(broker_parts(bridges->options.broker)->groups), &status);
    return status.leader == peers_self(bridges->peers);
}

/* A command with a callback fails without a majority, where one without would wait to be applied
 * at any later time. */
static void ignore_result(void *context, const struct catalog_result *result) {
    (void)context, (void)result;
}

void placement_check(struct bridges *bridges) {
    struct catalog *catalog = bridges->catalog;
    if (catalog_is_alone(catalog) || bridges->loop->now_ms - bridges->placed_ms < REPEAT_MS ||
        !leads_catalog(bridges) || !peers_have_majority(bridges->peers))
        return;
    struct candidates candidates = find_candidates(bridges, false);
    if (candidates.count == 0)
        candidates = find_candidates(bridges, true);
    catalog_for_each (struct vhost, vhost, &catalog->vhosts)
        catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters)
            if (place_of(&candidates, parameter->run.node) < candidates.count)
                candidates.loads[place_of(&candidates, parameter->run.node)]++;
    size_t submitted = 0;
    catalog_for_each (struct vhost, vhost, &catalog->vhosts) {
        catalog_for_each (struct vhost_parameter, parameter, &vhost->parameters) {
            if (place_of(&candidates, parameter->run.node) < candidates.count ||
                submitted++ >= MOST_AT_ONCE)
                continue;
            struct catalog_command command = {
                CATALOG_SET_PARAMETER_RUN, vhost->name,
                .parameter = {parameter->own_name, .component = parameter->component,
                              .id = parameter->id, .run.node = take_least_loaded(&candidates)}};
            catalog_submit(catalog, &command, ignore_result, NULL);
            bridges->placed_ms = bridges->loop->now_ms;
        }
    }
}
