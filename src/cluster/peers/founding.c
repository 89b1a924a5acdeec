/* With discovery there is no list to count a majority of, and the first node must serve alone. So
 * it founds a cluster only when every other node that has a name has said that it has none. One
 * that does not answer may hold the cluster's data, and is waited for however long that takes.
 *
 * Nodes that do not exist at the time cannot be asked. If they return with their cluster, the node
 * that founded another meanwhile is a stray, and gives way: see peers_rightful_member. */
#include "cluster/peers/discovery.h"
#include "cluster/peers/peers_private.h"

#include "base/numbers.h"

enum {
    ROUND_MS = 500,
    SLOWEST_ROUND_MS = 60000,
    /* Two nodes that start together meet within this, as do members that dial a restarted node. */
    SETTLE_MS = 2000,
};

static bool is_alone(const struct roster *roster) {
    return roster->node_count <= 1 && roster->forgotten_count == 0;
}

static bool has_met_blank(const struct peers *peers, const char *name) {
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering))
        if (peering->state == PEERING_STRANGER && strcmp(peering->node.name, name) == 0)
            return true;
    return false;
}

static bool ranks_before_self(const struct peers *peers, const char *name) {
    const char *founder = discovery_founder(peers->discovery);
    return founder != NULL ? strcmp(name, founder) == 0 : strcmp(name, peers->self.name) < 0;
}

static bool may_found(const struct peers *peers, struct error *why) {
    const struct discovered *found = discovery_latest(peers->discovery);
    const char *founder = discovery_founder(peers->discovery);
    if (founder != NULL && strcmp(founder, peers->self.name) != 0)
        return error_set(why, REPLY_PLAIN, "only %s founds one", founder);
    if (found->gap.text[0] != '\0')
        return error_set(why, REPLY_PLAIN, "%s", found->gap.text);
    if (!found->has_self)
        return error_set(why, REPLY_PLAIN, "DNS does not list this node, %s", peers->self.name);
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering))
        if (peering->state == PEERING_STRANGER && ranks_before_self(peers, peering->node.name))
            return error_set(why, REPLY_PLAIN, "%s comes first to found one", peering->node.name);
    for (size_t i = 0; i < found->count; i++)
        if (!has_met_blank(peers, found->nodes[i].name))
            return error_set(why, REPLY_PLAIN, "%s does not answer, and may belong to one",
                             found->nodes[i].name);
    return founder != NULL || 2 * (found->count + 1) > peers->target_size ||
           error_set(why, REPLY_PLAIN, "DNS lists no majority of the %zu nodes that are expected",
                     peers->target_size);
}

static void consider_founding(struct peers *peers) {
    struct formation *formation = &peers->formation;
    uint64_t now_ms = peers->loop->now_ms;
    struct error why;
    if (!may_found(peers, &why)) {
        formation->wait_ends_ms = 0;
        if (peers->ticks * PEERS_TICK_MS >= SETTLE_MS)
            peers_complain(peers, "waiting to join a cluster: %s", why.text);
    } else if (formation->wait_ends_ms == 0) {
        formation->wait_ends_ms = now_ms + SETTLE_MS;
    } else if (now_ms >= formation->wait_ends_ms) {
        logger_write(&peers->loop->logger, LEVEL_INFO, "no other node has a cluster; founding one");
        formation->has_founded = true;
        formation_found_alone(peers);
    }
}

/* A member finds the others in its roster. A lone node goes on looking, ever more rarely. */
static uint64_t on_found(void *ctx) {
    struct peers *peers = ctx;
    const struct identity *identity = &peers->identity;
    if (identity->roster.cluster_id == 0 && identity->sponsor.name[0] == '\0')
        consider_founding(peers);
    if (identity->roster.cluster_id == 0)
        return ROUND_MS;
    peers->formation.round_ms = min_u64(2 * peers->formation.round_ms + ROUND_MS, SLOWEST_ROUND_MS);
    return identity->roster.node_count > 1 ? 0 : peers->formation.round_ms;
}

bool founding_start(struct peers *peers, const struct discovery_options *options,
                    struct error *err) {
    if (peers->secrets.count == 0)
        return error_set(err, REPLY_PLAIN, PEERS_NO_SECRET);
    peers->discovery = discovery_new(peers->os, options, &peers->self, on_found, peers, err);
    return peers->discovery != NULL;
}

void founding_dial(struct peers *peers) {
    if (peers->discovery == NULL || peers->identity.roster.node_count > 1)
        return;
    const struct discovered *found = discovery_latest(peers->discovery);
    for (size_t i = 0; i < found->count; i++)
        peerings_dial(peers, &found->nodes[i]);
}

bool founding_must_yield(const struct peers *peers, const struct hello *outsider) {
    if (peers->discovery == NULL || !is_alone(&peers->identity.roster))
        return false;
    const struct discovered *found = discovery_latest(peers->discovery);
    bool is_of_deployment = roster_find_name(&outsider->roster, bytes_of(peers->self.name)) != NULL;
    for (size_t i = 0; i < found->count; i++)
        is_of_deployment |= strcmp(found->nodes[i].name, outsider->node.name) == 0;
    return is_of_deployment &&
           (!is_alone(&outsider->roster) || ranks_before_self(peers, outsider->node.name));
}

bool peers_may_be_stray(const struct peers *peers) {
    return peers->discovery != NULL && is_alone(&peers->identity.roster);
}

bool peers_rightful_member(const struct peers *peers, struct peer_info *out) {
    const struct contact *member = &peers->formation.rightful;
    *out = (struct peer_info){.id = member->id, .name = member->name, .port = member->port};
    return member->id != 0;
}

bool peers_founded_since_start(const struct peers *peers) {
    return peers->formation.has_founded;
}
