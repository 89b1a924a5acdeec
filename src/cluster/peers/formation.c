/* A node belongs to one cluster for life. A blank node joins the cluster of the first member that
 * it meets. If there is none, the configured blank nodes found one: the first of them proposes it,
 * and joins only after another has accepted. Each node accepts only one proposal and the catalog
 * needs a majority of all configured nodes, so at most one cluster can serve. */
#include "cluster/peers/peers_private.h"

#include "base/numbers.h"
#include "os/os.h"

enum {
    STRAGGLER_WAIT_MS = 2000, /* how long a majority waits for the other nodes */
    PROPOSAL_MS = 2000,
    OUTSIDER_MS = 5000, /* a running node of another cluster is met again well within this */
};

static struct roster *roster_of(struct peers *peers) {
    return &peers->identity.roster;
}

static bool is_seed(const struct peers *peers, const char *name) {
    for (size_t i = 0; i < peers->seed_count; i++) {
        if (strcmp(peers->seeds[i].name, name) == 0)
            return true;
    }
    return false;
}

static void add_founder(struct roster *roster, const struct contact *node) {
    if (roster_find_name(roster, bytes_of(node->name)) == NULL && roster_admit(roster, node))
        members_add(&roster->founders, node->id);
}

static void begin_roster(struct peers *peers, struct roster *roster) {
    *roster = (struct roster){.cluster_id = os_random_u64(peers->os) | 1};
    add_founder(roster, &peers->self);
}

void formation_start(struct peers *peers) {
    struct roster *roster = roster_of(peers);
    bool is_alone = peers->discovery == NULL && peers->identity.sponsor.name[0] == '\0' &&
                    peers->seed_count == (is_seed(peers, peers->self.name) ? 1 : 0);
    if (roster_find(roster, peers->self.id) != NULL)
        roster_admit(roster, &peers->self);
    else if (roster->cluster_id == 0 && is_alone)
        begin_roster(peers, roster);
}

void formation_found_alone(struct peers *peers) {
    begin_roster(peers, roster_of(peers));
    peers_save(peers);
    peerings_restart(peers);
}

void peers_reclaim_id(struct peers *peers, uint32_t id, bool is_alone) {
    logger_write(&peers->loop->logger, LEVEL_WARNING,
                 "the file 'identity' was lost or damaged; restoring it from the catalog");
    peers->self.id = peers->identity.id = id;
    *roster_of(peers) = (struct roster){0};
    if (is_alone)
        begin_roster(peers, roster_of(peers));
    peers_save(peers);
}

static void propose(struct peers *peers, struct roster *roster) {
    while (roster->founders.count < peers->seed_count)
        members_add(&roster->founders, (uint32_t)os_random_u64(peers->os) | 1);
    struct buffer head = {0};
    roster_encode(roster, &head);
    struct line_frame frame = {.kind = FRAME_PROPOSE, .head = buffer_bytes(&head)};
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering)) {
        if (peering->state == PEERING_STRANGER)
            line_send(peering->control, frame);
    }
    buffer_free(&head);
    peers->formation.proposal_ends_ms = peers->loop->now_ms + PROPOSAL_MS;
}

void formation_step(struct peers *peers) {
    struct formation *formation = &peers->formation;
    uint64_t now_ms = peers->loop->now_ms;
    if (roster_of(peers)->cluster_id != 0 || !is_seed(peers, peers->self.name) ||
        peers->identity.sponsor.name[0] != '\0' || now_ms < formation->proposal_ends_ms)
        return;
    struct roster roster;
    begin_roster(peers, &roster);
    bool is_first = true;
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering)) {
        if (peering->state == PEERING_STRANGER && is_seed(peers, peering->node.name)) {
            add_founder(&roster, &peering->node);
            is_first &= strcmp(peers->self.name, peering->node.name) < 0;
        }
    }
    if (!is_first || roster.node_count * 2 <= peers->seed_count)
        formation->wait_ends_ms = 0;
    else if (formation->wait_ends_ms == 0 && roster.node_count < peers->seed_count)
        formation->wait_ends_ms = now_ms + STRAGGLER_WAIT_MS;
    else if (roster.node_count == peers->seed_count || now_ms >= formation->wait_ends_ms)
        propose(peers, &roster);
}

/* A node with the name of another member is refused until an operator forgets that member. */
static bool admit(struct peers *peers, const struct contact *node) {
    struct roster *roster = roster_of(peers);
    const struct contact *namesake = roster_find_name(roster, bytes_of(node->name));
    return (namesake == NULL || namesake->id == node->id) && roster_admit(roster, node);
}

static bool forget(struct peers *peers, uint32_t node) {
    if (!roster_forget(roster_of(peers), node))
        return false;
    if (node == peers->self.id)
        logger_write(&peers->loop->logger, LEVEL_ERROR,
                     "this node has been removed from its cluster: stop it, and empty its data "
                     "directory to use it again");
    admit(peers, &peers->self);
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering)) {
        if (peering->state == PEERING_ATTACHING || peering->state == PEERING_UP)
            admit(peers, &peering->node);
    }
    return true;
}

void peers_forget(struct peers *peers, uint32_t node) {
    if (forget(peers, node))
        peers_save(peers);
}

bool peers_has_forgotten(const struct peers *peers, uint32_t node) {
    return roster_has_forgotten(&peers->identity.roster, node);
}

uint32_t peers_heir(const struct peers *peers, uint32_t member) {
    const struct contact *old = roster_find(&peers->identity.roster, member);
    for (struct peering *peering = peerings_first(peers); peering != NULL && old != NULL;
         peering = peerings_next(peering)) {
        if (peering->state == PEERING_UP && peering->node.id != member &&
            strcmp(peering->node.name, old->name) == 0)
            return peering->node.id;
    }
    return 0;
}

static void adopt(struct peers *peers, const struct roster *roster) {
    *roster_of(peers) = *roster;
    peers->identity.sponsor = (struct contact){0};
    admit(peers, &peers->self);
    if (roster->node_count == CLUSTER_NODES_MAX &&
        roster_find_name(roster, bytes_of(peers->self.name)) == NULL)
        logger_write(&peers->loop->logger, LEVEL_ERROR,
                     "cannot join: the cluster has %d nodes, which is the most", CLUSTER_NODES_MAX);
    else if (roster_find(roster_of(peers), peers->self.id) == NULL)
        logger_write(&peers->loop->logger, LEVEL_WARNING,
                     "the cluster knows %s with other data than this node has: it joins when it "
                     "has taken that node's place (see replace_cluster_node)",
                     peers->self.name);
    peers_save(peers);
}

bool formation_consider(struct peers *peers, struct bytes proposal) {
    struct cursor in = cursor_over(proposal);
    struct roster roster;
    roster_decode(&in, &roster);
    if (!cursor_is_done(&in) || roster.cluster_id == 0 ||
        roster_find(&roster, peers->self.id) == NULL ||
        peers->loop->now_ms < peers->formation.proposal_ends_ms)
        return false;
    adopt(peers, &roster);
    return true;
}

static void merge(struct peers *peers, const struct hello *hello) {
    const struct roster *theirs = &hello->roster;
    bool changed = false;
    for (size_t i = 0; i < theirs->forgotten_count; i++)
        changed |= forget(peers, theirs->forgotten[i]);
    changed |= admit(peers, &hello->node);
    /* A known node's address is updated only from that node's own hello. */
    for (size_t i = 0; i < theirs->node_count; i++) {
        if (roster_find(roster_of(peers), theirs->nodes[i].id) == NULL)
            changed |= admit(peers, &theirs->nodes[i]);
    }
    if (changed)
        peers_save(peers);
}

static bool is_joining(const struct peers *peers, const struct contact *dialed) {
    return peers->join.done != NULL && strcmp(peers->join.sponsor.name, dialed->name) == 0;
}

static void end_join(struct peers *peers, const struct error *err) {
    struct join join = peers->join;
    peers_cancel_join(peers);
    join.done(join.ctx, err);
}

void formation_dial_failed(struct peers *peers, const struct contact *node, const char *reason) {
    if (!is_joining(peers, node))
        return;
    struct error err;
    error_set(&err, REPLY_PRECONDITION_FAILED, "cannot join %s: %s", node->name, reason);
    end_join(peers, &err);
}

static bool agrees_on_level(struct peers *peers, const struct hello *hello) {
    struct error err;
    bool agrees = levels_check(peers, hello->speaks,
                               (uint32_t)max_u64(peers->identity.level, hello->level), &err);
    if (!agrees)
        peers_complain(peers, "cannot work with node %s: %s", hello->node.name, err.text);
    return agrees;
}

static void prepare_join(struct peers *peers, const struct hello *sponsor) {
    const char *obstacle = NULL;
    struct error err;
    if (sponsor->roster.cluster_id == 0)
        obstacle = "its own cluster has not formed yet";
    else if (sponsor->roster.cluster_id == roster_of(peers)->cluster_id)
        obstacle = "it is in this node's cluster already";
    else if (sponsor->roster.node_count == CLUSTER_NODES_MAX)
        obstacle = "its cluster is full";
    else if (!levels_check(peers, sponsor->speaks, sponsor->level, &err))
        obstacle = err.text;
    if (obstacle != NULL) {
        formation_dial_failed(peers, &peers->join.sponsor, obstacle);
        return;
    }
    struct identity next = {.incarnation = peers->identity.incarnation,
                            .sponsor = peers->join.sponsor,
                            .must_reset = true};
    end_join(peers, identity_save(peers->os, peers->data_dir, &next, &err) ? NULL : &err);
}

enum verdict formation_meet(struct peers *peers, const struct peering *peering,
                            const struct hello *hello) {
    const struct roster *ours = roster_of(peers);
    const struct roster *theirs = &hello->roster;
    if (is_joining(peers, &peering->dialed)) {
        prepare_join(peers, hello);
        return MEET_REFUSED;
    }
    if (hello->node.id == peers->self.id) {
        peers_complain(peers, "node %s is this node, or runs on a copy of its data directory",
                       hello->node.name);
        return MEET_REFUSED;
    }
    bool is_outsider =
        ours->cluster_id != 0 && theirs->cluster_id != 0 && ours->cluster_id != theirs->cluster_id;
    if (!is_outsider && !agrees_on_level(peers, hello))
        return MEET_REFUSED;
    if (theirs->cluster_id == 0) /* a blank peer adopts our cluster and reconnects */
        return ours->cluster_id == 0 ? MEET_STRANGER : MEET_REFUSED;
    if (ours->cluster_id == 0) {
        adopt(peers, theirs);
        return MEET_ADOPTED;
    }
    if (is_outsider) {
        if (founding_must_yield(peers, hello))
            peers->formation.rightful = hello->node;
        peers->formation.outsider = hello->node;
        peers->formation.outsider_met_ms = peers->loop->now_ms;
        peers_complain(peers,
                       "node %s belongs to another cluster: a node that has run on its own joins "
                       "only by join_cluster, or with an empty data directory",
                       hello->node.name);
        return MEET_REFUSED;
    }
    merge(peers, hello);
    bool is_out =
        roster_has_forgotten(ours, hello->node.id) || roster_has_forgotten(ours, peers->self.id);
    return is_out ? MEET_REFUSED : MEET_MEMBER;
}

bool peers_join(struct peers *peers, const char *node,
                void (*done)(void *ctx, const struct error *err), void *ctx, struct error *err) {
    struct contact sponsor;
    if (!contact_parse(node, &sponsor, err))
        return false;
    if (peers->listener == NULL)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "to join a cluster, start this node with cluster.secret_file");
    if (peers->join.done != NULL)
        return error_set(err, REPLY_PRECONDITION_FAILED, "this node is joining a cluster already");
    if (roster_of(peers)->node_count > 1 || strcmp(sponsor.name, peers->self.name) == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "only a lone node can join a cluster, and only through another node");
    peers->join = (struct join){sponsor, done, ctx};
    peerings_dial(peers, &sponsor);
    return true;
}

void peers_cancel_join(struct peers *peers) {
    peers->join = (struct join){0};
}

void peers_undo_join(struct peers *peers) {
    peers_save(peers);
}

const char *peers_outsider(const struct peers *peers) {
    const struct formation *formation = &peers->formation;
    bool is_recent = peers->loop->now_ms - formation->outsider_met_ms < OUTSIDER_MS;
    return formation->outsider.id != 0 && is_recent ? formation->outsider.name : NULL;
}

void peers_note_catalog(struct peers *peers) {
    if (peers->identity.has_catalog)
        return;
    peers->identity.has_catalog = true;
    peers->identity.must_reset = false;
    peers_save(peers);
}
