/* Connects two nodes that cannot reach each other through a third that reaches both.
 *
 * The node with the lower id offers a bypass, and the other accepts it. The third node relays
 * frames and keeps no state. A frame is lost only when one of the two peerings ends, and the node
 * at the far end of that peering then ends the bypass and ignores its token. So each end receives a
 * prefix of what the other sent, as on a direct peering. */
#include "cluster/peers/peers_private.h"

#include "os/os.h"

/* Nodes that have just started, or come back, get this long to connect directly. */
enum { RELAY_STEADY_TICKS = 10 };

struct envelope {
    uint32_t from, to;
    uint64_t token;
    bool is_bulk;
};

static struct peering *direct_peering(const struct peers *peers, uint32_t node) {
    struct peering *peering = id_map_get(&peers->up, node);
    return peering != NULL && peering->via == 0 ? peering : NULL;
}

void bypass_send(const struct peering *bypass, bool is_bulk, struct line_frame frame) {
    const struct peering *relay = direct_peering(bypass->peers, bypass->via);
    if (relay == NULL) /* the bypass is about to end */
        return;
    struct buffer head = {0};
    write_u32(&head, bypass->peers->self.id);
    write_u32(&head, bypass->node.id);
    write_u64(&head, bypass->token);
    write_u8(&head, is_bulk);
    write_u8(&head, frame.kind);
    write_bytes(&head, frame.head);
    peering_send(relay, is_bulk,
                 (struct line_frame){FRAME_RELAY, frame.service, buffer_bytes(&head), frame.body});
    buffer_free(&head);
}

void bypass_end(struct peers *peers, struct presence *presence, const char *reason) {
    struct peering *bypass = presence->bypass;
    if (bypass == NULL)
        return;
    bool was_up = bypass->state == PEERING_UP;
    presence->spent_token = bypass->token;
    presence->bypass = NULL;
    if (was_up) {
        id_map_remove(&peers->up, presence->node);
        logger_write(&peers->loop->logger, LEVEL_INFO, "the bypass to node %s has ended: %s",
                     bypass->node.name, reason);
    }
    free(bypass);
    if (was_up)
        peers_raise_down(peers, presence->node);
}

static void begin(struct peers *peers, struct presence *presence, uint32_t via, uint64_t token) {
    presence->bypass = memory_alloc(sizeof *presence->bypass);
    *presence->bypass =
        (struct peering){.peers = peers,
                         .state = PEERING_ATTACHING,
                         .node = *roster_find(&peers->identity.roster, presence->node),
                         .via = via,
                         .token = token};
}

static void greet(const struct peering *bypass, enum frame_kind kind, bool is_bulk) {
    uint8_t head[sizeof(uint64_t)];
    store_u64(head, peers_incarnation(bypass->peers));
    bypass_send(bypass, is_bulk,
                (struct line_frame){.kind = (uint8_t)kind, .head = {head, sizeof head}});
}

static void go_up(struct peering *bypass, struct bytes greeting) {
    struct peers *peers = bypass->peers;
    struct cursor in = cursor_over(greeting);
    bypass->incarnation = read_u64(&in);
    bypass->state = PEERING_UP;
    logger_write(&peers->loop->logger, LEVEL_WARNING,
                 "node %s cannot be reached directly, so its traffic goes through %s",
                 bypass->node.name, peers_name(peers, bypass->via));
    peers_raise_up(peers, bypass);
}

static void accept_offer(struct peering *relay, struct envelope envelope, struct bytes greeting) {
    struct peers *peers = relay->peers;
    struct presence *presence = presence_of(peers, envelope.from);
    if (direct_peering(peers, envelope.from) != NULL || envelope.token == presence->spent_token)
        return;
    bypass_end(peers, presence, "it has connected anew");
    begin(peers, presence, relay->node.id, envelope.token);
    /* Sent on both connections, so that no message arrives before FRAME_READY. */
    greet(presence->bypass, FRAME_READY, false);
    greet(presence->bypass, FRAME_READY, true);
    go_up(presence->bypass, greeting);
}

static void arrive(struct peering *relay, struct envelope envelope,
                   const struct line_frame *frame) {
    struct peers *peers = relay->peers;
    if (envelope.from == peers->self.id ||
        roster_find(&peers->identity.roster, envelope.from) == NULL)
        return;
    struct presence *presence = presence_of(peers, envelope.from);
    struct peering *bypass = presence->bypass;
    if (bypass == NULL || bypass->token != envelope.token) {
        if (frame->kind == FRAME_ATTACH)
            accept_offer(relay, envelope, frame->head);
        return;
    }
    bypass->age_ticks = 0;
    if (bypass->state != PEERING_UP && frame->kind == FRAME_READY)
        go_up(bypass, frame->head);
    else if (bypass->state == PEERING_UP && frame->kind != FRAME_ATTACH &&
             (frame->kind == FRAME_RELAY || !peering_receive(bypass, frame)))
        bypass_end(peers, presence, "it broke the cluster protocol");
}

bool bypass_receive(struct peering *peering, const struct line_frame *frame) {
    struct cursor in = cursor_over(frame->head);
    struct envelope envelope = {.from = read_u32(&in)};
    envelope.to = read_u32(&in);
    envelope.token = read_u64(&in);
    envelope.is_bulk = read_u8(&in);
    uint8_t kind = read_u8(&in);
    if (in.failed)
        return false;
    const struct peering *onward = direct_peering(peering->peers, envelope.to);
    if (envelope.to == peering->peers->self.id)
        arrive(peering, envelope, &(struct line_frame){kind, frame->service, in.rest, frame->body});
    else if (onward != NULL)
        peering_send(onward, envelope.is_bulk, *frame);
    return true;
}

static bool can_relay(struct peers *peers, uint32_t via, uint32_t to) {
    const struct sighting *sighting = presence_sighting(presence_of(peers, via), to);
    return direct_peering(peers, via) != NULL && sighting != NULL &&
           (sighting->flags & SIGHTING_LINKED);
}

void bypasses_review(struct peers *peers) {
    struct presence *others[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = presence_list(peers, others); i < count; i++) {
        const struct peering *bypass = others[i]->bypass;
        if (bypass != NULL && !can_relay(peers, bypass->via, bypass->node.id))
            bypass_end(peers, others[i], "one of its two links is down");
    }
}

static uint32_t find_relay(struct peers *peers, uint32_t to) {
    struct presence *others[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = presence_list(peers, others); i < count; i++)
        if (can_relay(peers, others[i]->node, to))
            return others[i]->node;
    return 0;
}

static void tick(struct peers *peers, struct presence *presence) {
    uint32_t via = find_relay(peers, presence->node);
    presence->relay_ticks = via == 0 ? 0 : presence->relay_ticks + 1;
    if (presence->bypass != NULL && ++presence->bypass->age_ticks > PEERS_SILENCE_TICKS)
        bypass_end(peers, presence, "it has fallen silent");
    if (presence->bypass == NULL && peers->self.id < presence->node &&
        !peers_is_up(peers, presence->node) && presence->relay_ticks > RELAY_STEADY_TICKS)
        begin(peers, presence, via, os_random_u64(peers->os));
    /* The other end ignores the offer until it has found that the direct peering is down. */
    if (presence->bypass != NULL && presence->bypass->state != PEERING_UP)
        greet(presence->bypass, FRAME_ATTACH, false);
}

void bypasses_tick(struct peers *peers) {
    size_t count = peers->presences.count;
    void **all = id_map_values(&peers->presences);
    for (size_t i = 0; i < count; i++) {
        struct presence *presence = all[i];
        if (roster_find(&peers->identity.roster, presence->node) == NULL)
            bypass_end(peers, presence, "it has been removed from the cluster");
        else if (peers->takes_bypasses)
            tick(peers, presence);
    }
    free((void *)all);
}
