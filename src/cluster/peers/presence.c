/* Tells a node that is silent from one that is gone, and tells this node when the others may soon
 * take it for gone.
 *
 * With each tick, nodes report to each other for how long they have not heard from every member. A
 * silent node is gone once half of the cluster has not heard from it for its tick time. A report
 * also echoes the time of the last one that was received, so each node knows when it was last
 * heard, and counts itself isolated a quarter of the tick time earlier. */
#include "cluster/peers/peers_private.h"

#include "base/numbers.h"

enum {
    /* A peer that heard us this recently has not closed its peering because of our silence. */
    RECENTLY_MS = 1000,
    RECONNECT_MS = 1000, /* for a node whose connection was merely reset */
    ISOLATED_EVERY_MS = 1000,
};

struct presence *presence_of(struct peers *peers, uint32_t node) {
    struct presence *presence = id_map_get(&peers->presences, node);
    if (presence == NULL) {
        presence = memory_alloc(sizeof *presence);
        *presence = (struct presence){.node = node,
                                      .tick_time_ms = peers->tick_time_ms,
                                      .heard_ms = peers->loop->now_ms,
                                      .confirmed_ms = peers->loop->now_ms};
        id_map_put(&peers->presences, node, presence);
    }
    return presence;
}

size_t presence_list(struct peers *peers, struct presence *out[CLUSTER_NODES_MAX]) {
    const struct roster *roster = &peers->identity.roster;
    size_t count = 0;
    for (size_t i = 0; i < roster->node_count; i++)
        if (roster->nodes[i].id != peers->self.id)
            out[count++] = presence_of(peers, roster->nodes[i].id);
    return count;
}

void presence_admit(struct peers *peers) {
    struct presence *members[CLUSTER_NODES_MAX];
    presence_list(peers, members);
}

const struct sighting *presence_sighting(const struct presence *witness, uint32_t node) {
    for (size_t i = 0; i < witness->sighting_count; i++)
        if (witness->sightings[i].node == node)
            return &witness->sightings[i];
    return NULL;
}

static bool is_half(const struct peers *peers, size_t count) {
    return 2 * count >= peers->identity.roster.node_count;
}

static void send_reports(struct peers *peers) {
    uint64_t now_ms = peers->loop->now_ms;
    struct presence *others[CLUSTER_NODES_MAX];
    size_t count = presence_list(peers, others);
    struct buffer head = {0};
    for (size_t to = 0; to < count; to++) {
        const struct peering *peering = id_map_get(&peers->up, others[to]->node);
        if (peering == NULL)
            continue;
        head.len = 0;
        write_u64(&head, now_ms);
        write_u64(&head, others[to]->stamp);
        write_varint(&head, peers->tick_time_ms);
        for (size_t i = 0; i < count; i++) {
            const struct peering *seen = id_map_get(&peers->up, others[i]->node);
            write_u32(&head, others[i]->node);
            write_u8(&head, (seen != NULL && seen->via == 0 ? SIGHTING_LINKED : 0) |
                                (others[i]->is_given_up ? SIGHTING_GIVEN_UP : 0));
            write_varint(&head, now_ms - others[i]->heard_ms);
        }
        peering_send(peering, false,
                     (struct line_frame){.kind = FRAME_REPORT, .head = buffer_bytes(&head)});
        others[to]->is_given_up = false; /* it has been told */
    }
    buffer_free(&head);
}

static void raise_gone(struct peers *peers, uint32_t node) {
    for (size_t i = 0; i < PEER_SERVICE_COUNT; i++)
        if (peers->services[i].events.gone != NULL)
            peers->services[i].events.gone(peers->services[i].ctx, node);
}

/* What this node and its connected peers know of a node that is down. */
struct evidence {
    size_t witnesses, long_silences;
    bool is_linked, is_given_up;
};

static struct evidence gather_evidence(struct peers *peers, const struct presence *subject) {
    bool is_long = peers->loop->now_ms - subject->heard_ms >= subject->tick_time_ms;
    struct evidence evidence = {.witnesses = 1, .long_silences = is_long};
    struct presence *others[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = presence_list(peers, others); i < count; i++) {
        const struct sighting *sighting = presence_sighting(others[i], subject->node);
        if (sighting == NULL)
            continue;
        evidence.witnesses++;
        evidence.long_silences += sighting->unheard_ms >= subject->tick_time_ms;
        evidence.is_linked |= sighting->flags & SIGHTING_LINKED;
        evidence.is_given_up |= sighting->flags & SIGHTING_GIVEN_UP;
    }
    return evidence;
}

static void judge(struct peers *peers, struct presence *subject) {
    uint64_t now_ms = peers->loop->now_ms;
    struct evidence evidence = gather_evidence(peers, subject);
    bool has_closed = subject->closed_ms != 0 && now_ms - subject->closed_ms >= RECONNECT_MS;
    bool is_member = roster_find(&peers->identity.roster, subject->node) != NULL;
    if (evidence.is_linked && is_member) {
        subject->is_gone = false;
        subject->is_refusing &= subject->closed_ms != 0 && !has_closed;
        subject->closed_ms = has_closed ? 0 : subject->closed_ms;
        return;
    }
    bool has_timed_out = is_half(peers, evidence.long_silences);
    bool went_before_our_start = subject->incarnation == 0 && evidence.is_given_up;
    bool has_ended = has_closed || subject->is_refusing || went_before_our_start || !is_member ||
                     peers_heir(peers, subject->node) != 0;
    if (subject->is_gone || !(has_ended || has_timed_out))
        return;
    subject->is_gone = true;
    subject->is_given_up = is_half(peers, evidence.witnesses);
    if (has_timed_out)
        logger_write(&peers->loop->logger, LEVEL_WARNING,
                     "node %s has been silent for net_ticktime: its clients lose what they held",
                     peers_name(peers, subject->node));
    raise_gone(peers, subject->node);
}

static void judge_all(struct peers *peers) {
    size_t count = peers->presences.count;
    void **all = id_map_values(&peers->presences);
    for (size_t i = 0; i < count; i++) {
        struct presence *presence = all[i];
        if (!peers_is_up(peers, presence->node))
            judge(peers, presence);
    }
    free((void *)all);
}

bool peers_is_gone(const struct peers *peers, uint32_t node) {
    const struct presence *presence = id_map_get(&peers->presences, node);
    return !peers_is_up(peers, node) && (roster_find(&peers->identity.roster, node) == NULL ||
                                         (presence != NULL && presence->is_gone));
}

static void raise_isolated(struct peers *peers, bool is_outnumbered) {
    peers->isolated_ms = peers->loop->now_ms;
    for (size_t i = 0; i < PEER_SERVICE_COUNT; i++)
        if (peers->services[i].events.isolated != NULL)
            peers->services[i].events.isolated(peers->services[i].ctx, is_outnumbered);
}

void peers_check_isolation(struct peers *peers) {
    uint64_t now_ms = peers->loop->now_ms;
    if (now_ms < peers->isolation_check_ms)
        return;
    struct presence *others[CLUSTER_NODES_MAX];
    size_t deaf = 0, count = presence_list(peers, others);
    for (size_t i = 0; i < count; i++)
        deaf += now_ms - others[i]->confirmed_ms >= peers->tick_time_ms / 4 * 3;
    bool is_isolated = deaf > 0 && is_half(peers, deaf);
    peers->isolation_check_ms = now_ms + (is_isolated ? ISOLATED_EVERY_MS : PEERS_TICK_MS / 2);
    if (is_isolated)
        raise_isolated(peers, 2 * deaf > count + 1);
}

bool presence_receive(struct peers *peers, uint32_t from, struct bytes report) {
    peers_check_isolation(peers); /* after a stall, before this report can hide it */
    struct presence *presence = presence_of(peers, from);
    struct cursor in = cursor_over(report);
    presence->stamp = read_u64(&in);
    uint64_t echo_ms = min_u64(read_u64(&in), peers->loop->now_ms);
    presence->tick_time_ms = read_varint(&in);
    presence->heard_ms = peers->loop->now_ms;
    presence->sighting_count = 0;
    while (cursor_has_more(&in) && presence->sighting_count < CLUSTER_NODES_MAX) {
        struct sighting *sighting = &presence->sightings[presence->sighting_count++];
        sighting->node = read_u32(&in);
        sighting->flags = read_u8(&in);
        sighting->unheard_ms = read_varint(&in);
    }
    if (!cursor_is_done(&in))
        return false;
    /* The cluster declared this node gone without its noticing, as behind a firewall that refuses
     * connections or after its clock stood still. */
    const struct sighting *self = presence_sighting(presence, peers->self.id);
    if (self != NULL && (self->flags & SIGHTING_GIVEN_UP) &&
        peers->isolated_ms < presence->confirmed_ms)
        raise_isolated(peers, peers->identity.roster.node_count > 2);
    presence->confirmed_ms = max_u64(presence->confirmed_ms, echo_ms);
    bypasses_review(peers);
    judge_all(peers);
    return true;
}

void presence_meet(struct peers *peers, const struct peering *peering) {
    struct presence *presence = presence_of(peers, peering->node.id);
    if (presence->incarnation != peering->incarnation) {
        if (presence->incarnation != 0 && !presence->is_gone)
            raise_gone(peers, presence->node);
        presence->is_given_up = false;
        presence->stamp = 0;
    }
    presence->incarnation = peering->incarnation;
    presence->heard_ms = peers->loop->now_ms;
    presence->closed_ms = 0;
    presence->is_gone = presence->is_refusing = false;
}

void presence_part(struct peers *peers, uint32_t node) {
    presence_of(peers, node)->sighting_count = 0;
    send_reports(peers); /* the others wait for this before they count it as gone */
}

void presence_note_closed(struct peers *peers, uint32_t node) {
    struct presence *presence = presence_of(peers, node);
    if (peers->loop->now_ms - presence->confirmed_ms < RECENTLY_MS)
        presence->closed_ms = peers->loop->now_ms;
}

void presence_note_refused(struct peers *peers, const struct contact *node) {
    uint32_t id = peers_find(peers, bytes_of(node->name));
    if (id == 0 || peers_is_up(peers, id))
        return;
    presence_of(peers, id)->is_refusing = true;
    judge_all(peers);
}

void presence_tick(struct peers *peers) {
    peers_check_isolation(peers);
    send_reports(peers);
    judge_all(peers);
}

void presence_free(struct peers *peers) {
    struct presence *presence;
    for (size_t at = 0; (presence = id_map_next(&peers->presences, &at)) != NULL;) {
        free(presence->bypass);
        free(presence);
    }
    id_map_free(&peers->presences);
}
