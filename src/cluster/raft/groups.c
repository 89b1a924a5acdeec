#include "cluster/raft/group_private.h"

#include "cluster/peers/peers_private.h"
#include "os/os.h"

/* Followers that are not the successor wait this long before they stand themselves. */
enum { SUCCESSION_TIMEOUT_MS = 300 };
enum { REPLICATION_WINDOW_BYTES = 4 << 20 };

static bool is_from_leader(const struct group_message *msg) {
    return msg->type >= GROUP_APPEND && msg->type <= GROUP_COPY_END;
}

static bool answers_fetch(const struct group_message *msg) {
    return msg->type == GROUP_FETCHED || msg->type == GROUP_FETCH_END;
}

/* Entries take the bulk connection, so that they delay no vote, ack or change to the catalog. */
void groups_send(struct group *group, uint32_t to, struct group_message msg) {
    struct groups *groups = group->groups;
    bool is_bulk = (is_from_leader(&msg) || answers_fetch(&msg)) && group != groups->catalog;
    msg.log_id = group->id;
    groups->scratch.len = 0;
    group_message_encode(&msg, &groups->scratch);
    peers_send(groups->peers, to, is_bulk ? PEER_RAFT_BULK : PEER_RAFT_CONTROL,
               buffer_bytes(&groups->scratch), msg.body);
}

static void take_resignation(struct group *group, const struct group_message *msg) {
    group_set_leader(group, 0);
    if (msg->successor == group->self)
        election_hurry(group);
    else if (msg->successor != 0)
        election_reset(group, SUCCESSION_TIMEOUT_MS);
}

static void receive_from_leader(struct group *group, uint32_t from,
                                const struct group_message *msg) {
    uint64_t term = engine_term(group);
    bool is_ours = from == group->leader && msg->term == term;
    if (msg->term < term) /* tell a deposed leader of the newer term */
        group_send_when_durable(
            group, from, (struct group_message){.type = GROUP_ACK, .term = term, .rejected = 1});
    else if (msg->type == GROUP_APPEND)
        follower_append(group, from, *msg);
    else if (is_ours && msg->type == GROUP_RESIGN)
        take_resignation(group, msg);
    else if (is_ours)
        copy_receive(group, msg);
    else if (msg->type ==
             GROUP_COPY_BEGIN) /* it must probe first, or would wait for acks in vain */
        groups_send(group, from, (struct group_message){.type = GROUP_PRESENT});
}

static void receive_from_follower(struct group *group, uint32_t from,
                                  const struct group_message *msg) {
    if (msg->type == GROUP_ASK_VOTE)
        election_asked(group, from, msg);
    else if (msg->type == GROUP_VOTE)
        election_count(group, from, msg);
    else if (msg->type != GROUP_PRESENT)
        leader_acked(group, from, msg);
    else if (group->leadership != NULL)
        leader_restart_replication(group, from);
    else if (engine_is_in_pre_vote(group) && !group->candidacy.has_yielded)
        election_hurry(group); /* the peer's replica was not open for our earlier request */
}

static void on_received(void *ctx, uint32_t from, struct bytes head, struct slice body) {
    struct groups *groups = ctx;
    struct group_message msg;
    if (!group_message_decode(head, body, &msg)) {
        peers_complain(groups->peers, "node %s sent a malformed Raft message",
                       peers_name(groups->peers, from));
        return;
    }
    bool is_about_node = msg.type == GROUP_SEEN || msg.type == GROUP_PROGRESS;
    struct group *group = is_about_node ? groups->catalog : groups_find(groups, msg.log_id);
    if (group == NULL)
        return;
    if (is_about_node)
        progress_receive(groups, from, &msg);
    else if (is_from_leader(&msg))
        receive_from_leader(group, from, &msg);
    else if (answers_fetch(&msg))
        mend_receive(group, from, &msg);
    else if (msg.type == GROUP_HELD)
        holding_receive(group, from, &msg);
    else if (msg.type == GROUP_FETCH)
        fetch_receive(group, from, &msg);
    else
        receive_from_follower(group, from, &msg);
    group_publish(group);
    group_wake(group);
}

static void on_up_or_down(void *ctx, uint32_t node) {
    struct groups *groups = ctx;
    progress_up_or_down(groups, node);
    struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;) {
        if (group->leadership != NULL)
            leader_restart_replication(group, node);
        else if (group->leader == node)
            group_set_leader(group, 0);
        else if (group->leader == 0 && group->candidacy.attempts > 0)
            election_reset(group, 0);
        group_publish(group);
        group_wake(group);
    }
}

static const struct roster *roster_of(const struct groups *groups) {
    return &groups->peers->identity.roster;
}

/* The catalog lives on every node. This node's roster may lack one that joined while it was away,
 * so only those are removed that are forgotten, or are the made-up ids of absent founders. */
static struct members catalog_members(const struct groups *groups,
                                      const struct membership *membership) {
    const struct roster *roster = roster_of(groups);
    struct members members = {0};
    for (size_t i = 0; i < roster->node_count; i++)
        members_add(&members, roster->nodes[i].id);
    uint32_t nodes[MEMBERSHIP_MAX];
    for (size_t i = 0, count = membership_list(membership, nodes); i < count; i++) {
        if (!roster_has_forgotten(roster, nodes[i]) && !members_has(&roster->founders, nodes[i]))
            members_add(&members, nodes[i]);
    }
    return members;
}

void groups_update_catalog(struct groups *groups) {
    struct group *catalog = groups->catalog;
    group_found(catalog, &roster_of(groups)->founders);
    catalog->wanted = catalog_members(groups, &catalog->membership);
    if (disk_log_stored(catalog->disk) > 0)
        peers_note_catalog(groups->peers);
    progress_run(groups);
}

static void on_members_changed(void *ctx) {
    struct groups *groups = ctx;
    struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;)
        group_wake(group);
}

static void destroy_every_log(struct store *store) {
    size_t count;
    uint64_t *ids = store_list_logs(store, &count);
    for (size_t i = 0; i < count; i++)
        store_destroy_log(store, ids[i]);
    free(ids);
}

struct group *group_open_catalog(struct groups *groups, uint64_t log_id) {
    if (groups->peers->identity.must_reset)
        destroy_every_log(groups->store);
    struct disk_log *disk = disk_log_open(groups->store, log_id);
    struct membership membership = engine_membership_at(disk, disk_log_last(disk));
    amnesia_detect(groups, disk);
    /* After the identity file was lost, take back the old id: every log still lists it as a
     * voter. */
    uint32_t owner = group_origin(disk).owner;
    if (owner != 0 && owner != peers_self(groups->peers))
        peers_reclaim_id(groups->peers, owner,
                         membership_is_sole(&membership, owner) && membership.standbys.count == 0);
    struct members members = catalog_members(groups, &membership);
    groups->catalog = group_new(groups, log_id, &members);
    progress_open(groups);
    groups_update_catalog(groups);
    group_publish(groups->catalog);
    return groups->catalog;
}

struct groups *groups_new(struct os *os, struct store *store, struct peers *peers) {
    static const struct peer_events control = {.received = on_received,
                                               .called = survey_answer,
                                               .up = on_up_or_down,
                                               .down = on_up_or_down,
                                               .members_changed = on_members_changed};
    static const struct peer_events bulk = {.received = on_received};
    struct groups *groups = memory_alloc(sizeof *groups);
    *groups = (struct groups){.os = os,
                              .loop = os_loop(os),
                              .store = store,
                              .peers = peers,
                              .window_bytes = REPLICATION_WINDOW_BYTES};
    peers_serve(peers, PEER_RAFT_CONTROL, &control, groups);
    peers_serve(peers, PEER_RAFT_BULK, &bulk, groups);
    return groups;
}

void groups_free(struct groups **groups) {
    struct groups *g = *groups;
    if (g == NULL)
        return;
    size_t count = g->by_id.count;
    void **open = id_map_values(&g->by_id);
    for (size_t i = 0; i < count; i++)
        group_close(&(struct group *){open[i]});
    free((void *)open);
    timer_stop(g->loop, &g->progress.timer);
    peers_serve(g->peers, PEER_RAFT_CONTROL, NULL, NULL);
    peers_serve(g->peers, PEER_RAFT_BULK, NULL, NULL);
    void *bytes;
    for (size_t at = 0; (bytes = id_map_next(&g->in_flight, &at)) != NULL;)
        free(bytes);
    id_map_free(&g->in_flight);
    id_map_free(&g->by_id);
    buffer_free(&g->scratch);
    free(g);
    *groups = NULL;
}

void groups_set_window_bytes(struct groups *groups, uint64_t bytes) {
    groups->window_bytes = bytes;
}

struct group *groups_find(const struct groups *groups, uint64_t log_id) {
    return id_map_get(&groups->by_id, log_id);
}

struct group *groups_catalog(const struct groups *groups) {
    return groups->catalog;
}

void groups_on_released(struct groups *groups,
                        void (*released)(void *ctx, uint64_t log_id, uint32_t node), void *ctx) {
    groups->released = released;
    groups->released_ctx = ctx;
}

void groups_on_divergence(struct groups *groups, struct divergence_hooks hooks) {
    groups->divergence = hooks;
}

void groups_set_draining(struct groups *groups, bool draining) {
    if (draining == groups->is_draining)
        return;
    groups->is_draining = draining;
    struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;) {
        group_announce(group); /* so that its leader learns whether to hand over to us */
        group_wake(group);
    }
}

size_t groups_to_hand_over(const struct groups *groups) {
    size_t count = 0;
    const struct group *group;
    for (size_t at = 0; (group = id_map_next(&groups->by_id, &at)) != NULL;)
        count += group->leadership != NULL &&
                 (group->leadership->successor != 0 || leader_pick_successor(group) != 0);
    return count;
}
