#include "cluster/peers/peers_private.h"

#include "os/os.h"

#include <errno.h>

#include <strings.h>

/* Silence is counted in this node's own ticks, not by the clock, so that a node that was stalled
 * itself does not mark its peers down. */
enum {
    BULK_SILENCE_TICKS = 100,
    BULK_BEAT_TICKS = 10,
    REDIAL_TICKS = 3,
    SETUP_TICKS = 50,
    /* A node that is forgotten while it runs gets this long to hand over what it leads. */
    FAREWELL_TICKS = 20,
    GREETING_PEERINGS_MAX = 64,
    /* Nodes start in any order, so an unreachable peer is not logged during this time. */
    QUIET_START_TICKS = 30,
    UNLISTED_NOTICE_TICKS = 10,
};

static const struct line_events control_events, bulk_events;

static struct peering *peering_at(struct list_node *node) {
    return node != NULL ? container_of(node, struct peering, in_peers) : NULL;
}

struct peering *peerings_first(const struct peers *peers) {
    return peering_at(list_first(&peers->peerings));
}

struct peering *peerings_next(const struct peering *peering) {
    return peering_at(list_next(&peering->peers->peerings, &peering->in_peers));
}

static bool is_dialer(const struct peering *peering) {
    return peering->dialed.name[0] != '\0';
}

static void peering_free(struct peering *peering) {
    list_remove(&peering->in_peers);
    line_close(&peering->control);
    line_close(&peering->bulk);
    free(peering);
}

/* Closes after our hello has been sent, so that the peer can see why it was declined. */
static void peering_decline(struct peering *peering) {
    line_close_after_sending(&peering->control);
    peering_free(peering);
}

static void peering_drop(struct peering *peering, const char *reason) {
    struct peers *peers = peering->peers;
    struct peering was = *peering;
    peering_free(peering);
    if (was.state == PEERING_UP) {
        logger_write(&peers->loop->logger, LEVEL_WARNING, "node %s is down: %s", was.node.name,
                     reason);
        peers_raise_down(peers, was.node.id);
    } else if (is_dialer(&was)) {
        formation_dial_failed(peers, &was.dialed, reason);
    }
}

static struct peering *peering_new(struct peers *peers, struct peer_line *control) {
    struct peering *peering = memory_zalloc(sizeof *peering);
    peering->peers = peers;
    peering->control = control;
    line_watch(control, &control_events, peering);
    list_push_back(&peers->peerings, &peering->in_peers);
    return peering;
}

static struct peer_line *dial(struct peers *peers, const struct contact *node) {
    struct endpoint where = {.host = contact_host(node), .port = node->port, .is_essential = true};
    return line_dial(peers->os, where, peers->tls, &peers->secrets);
}

void peerings_dial(struct peers *peers, const struct contact *node) {
    if (node->name[0] == '\0' || strcmp(node->name, peers->self.name) == 0)
        return;
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering)) {
        if (strcmp(peering->dialed.name, node->name) == 0 ||
            strcmp(peering->node.name, node->name) == 0)
            return;
    }
    struct peering *peering = peering_new(peers, dial(peers, node));
    peering->dialed = *node;
    peering->token = os_random_u64(peers->os);
}

/* The configuration comes first, since an operator may have moved a node to another port. */
static void dial_everyone(struct peers *peers) {
    const struct roster *roster = &peers->identity.roster;
    if (roster_has_forgotten(roster, peers->self.id))
        return;
    for (size_t i = 0; i < peers->seed_count; i++)
        peerings_dial(peers, &peers->seeds[i]);
    for (size_t i = 0; i < roster->node_count; i++)
        peerings_dial(peers, &roster->nodes[i]);
    peerings_dial(peers, &peers->identity.sponsor);
    peerings_dial(peers, &peers->join.sponsor);
    founding_dial(peers);
}

static void on_accepted(void *ctx, struct socket *socket) {
    struct peers *peers = ctx;
    struct peering *oldest = NULL;
    size_t greeting = 0;
    for (struct peering *peering = peerings_first(peers); peering != NULL;
         peering = peerings_next(peering)) {
        if (peering->state == PEERING_GREETING && !is_dialer(peering) && greeting++ == 0)
            oldest = peering;
    }
    if (greeting >= GREETING_PEERINGS_MAX)
        peering_free(oldest);
    peering_new(peers, line_accept(peers->os, socket, &peers->secrets));
}

static void send_bare(struct peer_line *line, enum frame_kind kind) {
    line_send(line, (struct line_frame){.kind = (uint8_t)kind});
}

static void send_hello(struct peering *peering) {
    struct peers *peers = peering->peers;
    struct buffer head = {0};
    contact_encode(&peers->self, &head);
    write_u32(&head, levels_spoken(peers).oldest);
    write_u32(&head, levels_spoken(peers).newest);
    write_u32(&head, peers->identity.level);
    write_u64(&head, peers->identity.incarnation);
    write_u64(&head, peering->token);
    roster_encode(&peers->identity.roster, &head);
    line_send(peering->control,
              (struct line_frame){.kind = FRAME_HELLO, .head = buffer_bytes(&head)});
    buffer_free(&head);
}

/* A later release may add to the end, and must still be told apart by its levels. */
static bool decode_hello(struct bytes head, struct hello *out) {
    struct cursor in = cursor_over(head);
    contact_decode(&in, &out->node);
    out->speaks.oldest = read_u32(&in);
    out->speaks.newest = read_u32(&in);
    out->level = read_u32(&in);
    out->incarnation = read_u64(&in);
    out->token = read_u64(&in);
    roster_decode(&in, &out->roster);
    return !in.failed && out->node.id != 0 && out->node.name[0] != '\0';
}

static bool is_dialed_by_lower_id(const struct peering *peering) {
    return is_dialer(peering) == (peering->peers->self.id < peering->node.id);
}

/* When both ends dial at once, both keep the peering that the lower id opened. In every other case
 * the newer peering stands, since the peer would not have dialed if the older one still worked. */
static bool displace_rival(struct peering *peering) {
    for (struct peering *rival = peerings_first(peering->peers); rival != NULL;
         rival = peerings_next(rival)) {
        if (rival == peering || rival->node.id != peering->node.id)
            continue;
        if (rival->incarnation == peering->incarnation && is_dialed_by_lower_id(rival) &&
            !is_dialed_by_lower_id(peering))
            return false;
        peering_drop(rival, "it has connected anew");
        break;
    }
    return true;
}

static void meet(struct peering *peering, const struct hello *hello) {
    struct peers *peers = peering->peers;
    peering->node = hello->node;
    peering->incarnation = hello->incarnation;
    if (!is_dialer(peering)) {
        peering->token = hello->token;
        send_hello(peering);
    }
    enum verdict verdict = formation_meet(peers, peering, hello);
    if (verdict == MEET_ADOPTED) {
        peering_decline(peering);
        peerings_restart(peers);
    } else if (verdict == MEET_REFUSED || !displace_rival(peering)) {
        peering_decline(peering);
    } else if (verdict == MEET_STRANGER) {
        peering->state = PEERING_STRANGER;
        formation_step(peers);
    } else {
        peering->state = PEERING_ATTACHING;
        if (is_dialer(peering)) {
            peering->bulk = dial(peers, &peering->dialed);
            line_watch(peering->bulk, &bulk_events, peering);
        }
    }
}

static void go_up(struct peering *peering) {
    peering->state = PEERING_UP;
    logger_write(&peering->peers->loop->logger, LEVEL_INFO, "node %s is up", peering->node.name);
    peers_raise_up(peering->peers, peering);
}

/* Makes a newly accepted connection the bulk connection of the peering that has its token. */
static bool attach(struct peering *carrier, struct bytes head) {
    struct cursor in = cursor_over(head);
    uint64_t token = read_u64(&in);
    struct peering *peering = peerings_first(carrier->peers);
    while (peering != NULL &&
           (peering->state != PEERING_ATTACHING || is_dialer(peering) || peering->token != token))
        peering = peerings_next(peering);
    if (peering == NULL || !cursor_is_done(&in))
        return false;
    peering->bulk = carrier->control;
    line_watch(peering->bulk, &bulk_events, peering);
    carrier->control = NULL;
    peering_free(carrier);
    /* Sent on both connections, so that no message arrives before FRAME_READY. */
    send_bare(peering->control, FRAME_READY);
    send_bare(peering->bulk, FRAME_READY);
    go_up(peering);
    return true;
}

static bool receive_greeting(struct peering *peering, const struct line_frame *frame) {
    if (frame->kind == FRAME_ATTACH && !is_dialer(peering))
        return attach(peering, frame->head);
    struct hello hello;
    if (frame->kind != FRAME_HELLO || !decode_hello(frame->head, &hello))
        return false;
    meet(peering, &hello);
    return true;
}

void peering_send(const struct peering *peering, bool is_bulk, struct line_frame frame) {
    if (peering->via != 0)
        bypass_send(peering, is_bulk, frame);
    else
        line_send(is_bulk ? peering->bulk : peering->control, frame);
}

bool peering_receive(struct peering *peering, const struct line_frame *frame) {
    struct peers *peers = peering->peers;
    if (frame->kind == FRAME_REPORT)
        return presence_receive(peers, peering->node.id, frame->head);
    if (frame->kind == FRAME_RELAY)
        return bypass_receive(peering, frame);
    if (frame->kind == FRAME_CALL || frame->kind == FRAME_REPLY || frame->kind == FRAME_NO_SERVICE)
        return calls_receive(peers, peering, frame);
    if (frame->kind != FRAME_MESSAGE || frame->service >= PEER_SERVICE_COUNT)
        return frame->kind == FRAME_READY;
    const struct peer_events *events = &peers->services[frame->service].events;
    if (events->received != NULL)
        events->received(peers->services[frame->service].ctx, peering->node.id, frame->head,
                         frame->body);
    return true;
}

/* False for an unexpected frame, which leaves the peering unchanged. */
static bool receive(struct peering *peering, const struct line_frame *frame) {
    switch (peering->state) {
    case PEERING_GREETING:
        return receive_greeting(peering, frame);
    case PEERING_STRANGER:
        if (frame->kind == FRAME_PROPOSE && formation_consider(peering->peers, frame->head))
            peerings_restart(peering->peers);
        return frame->kind == FRAME_PROPOSE;
    case PEERING_ATTACHING:
        if (frame->kind != FRAME_READY || !peering->has_attached)
            return false;
        go_up(peering);
        return true;
    case PEERING_UP:
        break;
    }
    return peering_receive(peering, frame);
}

static void on_frame(void *ctx, const struct line_frame *frame) {
    if (frame->kind != FRAME_BEAT && !receive(ctx, frame))
        peering_drop(ctx, "it broke the cluster protocol");
}

/* The peer may have dialed us while our own dial was under way, as after a partition. */
static void on_control_proven(void *ctx) {
    struct peering *peering = ctx;
    if (!is_dialer(peering))
        return;
    for (struct peering *other = peerings_first(peering->peers); other != NULL;
         other = peerings_next(other)) {
        if (strcmp(other->node.name, peering->dialed.name) == 0) {
            peering_free(peering);
            return;
        }
    }
    send_hello(peering);
}

static void on_bulk_proven(void *ctx) {
    struct peering *peering = ctx;
    uint8_t token[sizeof peering->token];
    store_u64(token, peering->token);
    line_send(peering->bulk,
              (struct line_frame){.kind = FRAME_ATTACH, .head = {token, sizeof token}});
    peering->has_attached = true;
}

/* Logs a dial that got no hello. A node that refuses us sends its hello first. */
static void report_unreached(struct peering *peering, const char *reason) {
    if (is_dialer(peering) && peering->state == PEERING_GREETING &&
        peering->peers->ticks >= QUIET_START_TICKS)
        peers_complain(peering->peers, "cannot reach node %s on port %u: %s", peering->dialed.name,
                       peering->dialed.port, reason);
}

static void on_failed(void *ctx, const char *reason, bool refused) {
    struct peering *peering = ctx;
    if (refused && is_dialer(peering))
        peers_complain(peering->peers, "cannot connect to node %s: %s", peering->dialed.name,
                       reason);
    else if (refused)
        peers_complain(peering->peers, "refused a cluster connection from %s: %s",
                       socket_peer_address(line_socket(peering->control)).host, reason);
    else
        report_unreached(peering, reason);
    struct peering was = *peering;
    peering_drop(peering, reason);
    if (was.state == PEERING_UP) {
        presence_note_closed(was.peers, was.node.id);
        dial_everyone(was.peers); /* a refused dial shows that the process has ended */
    } else if (is_dialer(&was) && strcmp(reason, strerror(ECONNREFUSED)) == 0) {
        presence_note_refused(was.peers, &was.dialed);
    }
}

static const struct line_events control_events = {on_control_proven, on_frame, on_failed};
static const struct line_events bulk_events = {on_bulk_proven, on_frame, on_failed};

static bool peering_prove_again(struct peering *peering) {
    return line_prove_again(peering->control) &&
           (peering->bulk == NULL || line_prove_again(peering->bulk));
}

/* Returns why the peering must end, or NULL. */
static const char *peering_tick(struct peering *peering) {
    const struct roster *roster = &peering->peers->identity.roster;
    peering->age_ticks++;
    if (peering->peers->secrets_changed && !peering_prove_again(peering))
        return "its cluster secret differs from this node's";
    if (peering->state == PEERING_GREETING || peering->state == PEERING_ATTACHING)
        return peering->age_ticks > SETUP_TICKS ? "it did not answer in time" : NULL;
    if (line_tick(peering->control) > PEERS_SILENCE_TICKS ||
        (peering->bulk != NULL && line_tick(peering->bulk) > BULK_SILENCE_TICKS))
        return "it has fallen silent";
    if (roster_has_forgotten(roster, peering->node.id) &&
        ++peering->ticks_forgotten > FAREWELL_TICKS)
        return "it has been removed from the cluster";
    send_bare(peering->control, FRAME_BEAT);
    if (peering->bulk != NULL && peering->age_ticks % BULK_BEAT_TICKS == 0)
        send_bare(peering->bulk, FRAME_BEAT);
    return NULL;
}

/* A blank node that its own list leaves out can join a cluster, but takes no part in founding one.
 */
static bool is_unlisted(const struct peers *peers) {
    for (size_t i = 0; i < peers->seed_count; i++)
        if (strcmp(peers->seeds[i].name, peers->self.name) == 0)
            return false;
    return peers->discovery == NULL && peers->identity.roster.cluster_id == 0 &&
           peers->identity.sponsor.name[0] == '\0';
}

/* Refuses to start if the list has this node's address under another name: the node would wait for
 * itself. */
static bool check_name(const struct peers *peers, struct error *err) {
    for (size_t i = 0; i < peers->seed_count && is_unlisted(peers); i++) {
        const struct contact *seed = &peers->seeds[i];
        if (seed->port == peers->self.port &&
            strcasecmp(contact_host(seed), contact_host(&peers->self)) == 0)
            return error_set(err, REPLY_PLAIN,
                             "this node is called %s, but cluster_formation.classic_config.nodes "
                             "lists %s at its address: start it with --node %s, or change the list",
                             peers->self.name, seed->name, seed->name);
    }
    return true;
}

static void tick(struct timer *timer) {
    struct peers *peers = container_of(timer, struct peers, tick);
    for (struct peering *peering = peerings_first(peers), *next; peering != NULL; peering = next) {
        next = peerings_next(peering);
        const char *reason = peering_tick(peering);
        if (reason != NULL) {
            report_unreached(peering, reason);
            peering_drop(peering, reason);
        }
    }
    peers->secrets_changed = false;
    if (peers->ticks % UNLISTED_NOTICE_TICKS == UNLISTED_NOTICE_TICKS - 1 && is_unlisted(peers))
        peers_complain(peers,
                       "this node, %s, is not listed in cluster_formation.classic_config.nodes, so "
                       "it waits to join a cluster that the listed nodes form without it: if it is "
                       "meant to be one of them, start it with that name as --node",
                       peers->self.name);
    if (++peers->ticks % REDIAL_TICKS == 0)
        dial_everyone(peers);
    formation_step(peers);
    presence_tick(peers);
    bypasses_tick(peers);
    timer_start(peers->loop, timer, PEERS_TICK_MS);
}

bool peerings_start(struct peers *peers, const char *host, struct error *err) {
    if (!check_name(peers, err))
        return false;
    struct endpoint where = {.host = host, .port = peers->self.port, .is_essential = true};
    peers->listener = listener_open(peers->os, where, peers->tls, on_accepted, peers, err);
    if (peers->listener == NULL)
        return false;
    peers->tick.run = tick;
    timer_start(peers->loop, &peers->tick, PEERS_TICK_MS);
    dial_everyone(peers);
    return true;
}

static void free_peerings(struct peers *peers) {
    for (struct peering *peering = peerings_first(peers), *next; peering != NULL; peering = next) {
        next = peerings_next(peering);
        peering_free(peering);
    }
}

void peerings_restart(struct peers *peers) {
    assert(peers->up.count == 0);
    free_peerings(peers);
    dial_everyone(peers);
}

void peerings_stop(struct peers *peers) {
    free_peerings(peers);
    listener_close(&peers->listener);
    timer_stop(peers->loop, &peers->tick);
}
