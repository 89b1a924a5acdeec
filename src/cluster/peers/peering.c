#include "cluster/peers/peers_private.h"

#include "os/os.h"

#include <errno.h>

#include <strings.h>

/* Silence is counted in this node's own ticks, not read off the clock, so that a node that was
 * itself stalled does not blame its peers. */
enum {
    BULK_SILENCE_TICKS = 100,
    BULK_BEAT_TICKS = 10,
    REDIAL_TICKS = 3,
    SETUP_TICKS = 50,
    /* A node that is forgotten while it runs gets this long to hand over what it leads. */
    FAREWELL_TICKS = 20,
    GREETING_LINKS_MAX = 64,
    /* Nodes start in any order, so for this long a peer that is missing is no news. */
    QUIET_START_TICKS = 30,
    UNLISTED_NOTICE_TICKS = 10,
};

static const struct line_events control_events, bulk_events;

static struct peer_link *link_at(struct list_node *node) {
    return node != NULL ? container_of(node, struct peer_link, in_peers) : NULL;
}

struct peer_link *peer_links_first(const struct peers *peers) {
    return link_at(list_first(&peers->links));
}

struct peer_link *peer_links_next(const struct peer_link *link) {
    return link_at(list_next(&link->peers->links, &link->in_peers));
}

static bool is_dialer(const struct peer_link *link) {
    return link->dialed.name[0] != '\0';
}

static void link_free(struct peer_link *link) {
    list_remove(&link->in_peers);
    line_close(&link->control);
    line_close(&link->bulk);
    free(link);
}

/* Lets the peer read our hello first, from which it learns why. */
static void link_decline(struct peer_link *link) {
    line_close_after_sending(&link->control);
    link_free(link);
}

static void link_drop(struct peer_link *link, const char *reason) {
    struct peers *peers = link->peers;
    struct peer_link was = *link;
    link_free(link);
    if (was.state == LINK_UP) {
        logger_write(&peers->loop->logger, LEVEL_WARNING, "node %s is down: %s", was.node.name,
                     reason);
        peers_raise_down(peers, was.node.id);
    } else if (is_dialer(&was)) {
        formation_dial_failed(peers, &was.dialed, reason);
    }
}

static struct peer_link *link_new(struct peers *peers, struct peer_line *control) {
    struct peer_link *link = memory_zalloc(sizeof *link);
    link->peers = peers;
    link->control = control;
    line_watch(control, &control_events, link);
    list_push_back(&peers->links, &link->in_peers);
    return link;
}

static struct peer_line *dial(struct peers *peers, const struct contact *node) {
    struct endpoint where = {.host = contact_host(node), .port = node->port, .is_essential = true};
    return line_dial(peers->os, where, peers->tls, &peers->secrets);
}

void peer_links_dial(struct peers *peers, const struct contact *node) {
    if (node->name[0] == '\0' || strcmp(node->name, peers->self.name) == 0)
        return;
    for (struct peer_link *link = peer_links_first(peers); link != NULL;
         link = peer_links_next(link)) {
        if (strcmp(link->dialed.name, node->name) == 0 || strcmp(link->node.name, node->name) == 0)
            return;
    }
    struct peer_link *link = link_new(peers, dial(peers, node));
    link->dialed = *node;
    link->token = os_random_u64(peers->os);
}

/* The configuration comes first, since an operator may have moved a node to another port. */
static void dial_everyone(struct peers *peers) {
    const struct roster *roster = &peers->identity.roster;
    if (roster_has_forgotten(roster, peers->self.id))
        return;
    for (size_t i = 0; i < peers->seed_count; i++)
        peer_links_dial(peers, &peers->seeds[i]);
    for (size_t i = 0; i < roster->node_count; i++)
        peer_links_dial(peers, &roster->nodes[i]);
    peer_links_dial(peers, &peers->identity.sponsor);
    peer_links_dial(peers, &peers->join.sponsor);
}

static void on_accepted(void *ctx, struct socket *socket) {
    struct peers *peers = ctx;
    struct peer_link *oldest = NULL;
    size_t greeting = 0;
    for (struct peer_link *link = peer_links_first(peers); link != NULL;
         link = peer_links_next(link)) {
        if (link->state == LINK_GREETING && !is_dialer(link) && greeting++ == 0)
            oldest = link;
    }
    if (greeting >= GREETING_LINKS_MAX)
        link_free(oldest);
    link_new(peers, line_accept(peers->os, socket, &peers->secrets));
}

static void send_bare(struct peer_line *line, enum frame_kind kind) {
    line_send(line, (struct line_frame){.kind = (uint8_t)kind});
}

static void send_hello(struct peer_link *link) {
    struct peers *peers = link->peers;
    struct buffer head = {0};
    contact_encode(&peers->self, &head);
    write_u64(&head, peers->identity.incarnation);
    write_u64(&head, link->token);
    roster_encode(&peers->identity.roster, &head);
    line_send(link->control, (struct line_frame){.kind = FRAME_HELLO, .head = buffer_bytes(&head)});
    buffer_free(&head);
}

static bool decode_hello(struct bytes head, struct hello *out) {
    struct cursor in = cursor_over(head);
    contact_decode(&in, &out->node);
    out->incarnation = read_u64(&in);
    out->token = read_u64(&in);
    roster_decode(&in, &out->roster);
    return cursor_is_done(&in) && out->node.id != 0 && out->node.name[0] != '\0';
}

static bool is_dialed_by_lower_id(const struct peer_link *link) {
    return is_dialer(link) == (link->peers->self.id < link->node.id);
}

/* When both ends dial at once, both keep the link that the lower id opened. In every other case the
 * newer link stands, since the peer would not have dialed if the older one still worked. */
static bool displace_rival(struct peer_link *link) {
    for (struct peer_link *rival = peer_links_first(link->peers); rival != NULL;
         rival = peer_links_next(rival)) {
        if (rival == link || rival->node.id != link->node.id)
            continue;
        if (rival->incarnation == link->incarnation && is_dialed_by_lower_id(rival) &&
            !is_dialed_by_lower_id(link))
            return false;
        link_drop(rival, "it has connected anew");
        break;
    }
    return true;
}

static void meet(struct peer_link *link, const struct hello *hello) {
    struct peers *peers = link->peers;
    link->node = hello->node;
    link->incarnation = hello->incarnation;
    if (!is_dialer(link)) {
        link->token = hello->token;
        send_hello(link);
    }
    enum verdict verdict = formation_meet(peers, link, hello);
    if (verdict == MEET_ADOPTED) {
        link_decline(link);
        peer_links_restart(peers);
    } else if (verdict == MEET_REFUSED || !displace_rival(link)) {
        link_decline(link);
    } else if (verdict == MEET_STRANGER) {
        link->state = LINK_STRANGER;
        formation_step(peers);
    } else {
        link->state = LINK_ATTACHING;
        if (is_dialer(link)) {
            link->bulk = dial(peers, &link->dialed);
            line_watch(link->bulk, &bulk_events, link);
        }
    }
}

static void go_up(struct peer_link *link) {
    link->state = LINK_UP;
    logger_write(&link->peers->loop->logger, LEVEL_INFO, "node %s is up", link->node.name);
    peers_raise_up(link->peers, link);
}

/* What looked like a new link is the bulk connection of one that waits for it. */
static bool attach(struct peer_link *carrier, struct bytes head) {
    struct cursor in = cursor_over(head);
    uint64_t token = read_u64(&in);
    struct peer_link *link = peer_links_first(carrier->peers);
    while (link != NULL &&
           (link->state != LINK_ATTACHING || is_dialer(link) || link->token != token))
        link = peer_links_next(link);
    if (link == NULL || !cursor_is_done(&in))
        return false;
    link->bulk = carrier->control;
    line_watch(link->bulk, &bulk_events, link);
    carrier->control = NULL;
    link_free(carrier);
    /* On both, so that neither connection's first message overtakes the news. */
    send_bare(link->control, FRAME_READY);
    send_bare(link->bulk, FRAME_READY);
    go_up(link);
    return true;
}

static bool receive_greeting(struct peer_link *link, const struct line_frame *frame) {
    if (frame->kind == FRAME_ATTACH && !is_dialer(link))
        return attach(link, frame->head);
    struct hello hello;
    if (frame->kind != FRAME_HELLO || !decode_hello(frame->head, &hello))
        return false;
    meet(link, &hello);
    return true;
}

void peer_link_send(const struct peer_link *link, bool is_bulk, struct line_frame frame) {
    if (link->via != 0)
        bypass_send(link, is_bulk, frame);
    else
        line_send(is_bulk ? link->bulk : link->control, frame);
}

bool peer_link_receive(struct peer_link *link, const struct line_frame *frame) {
    struct peers *peers = link->peers;
    if (frame->kind == FRAME_REPORT)
        return presence_receive(peers, link->node.id, frame->head);
    if (frame->kind == FRAME_RELAY)
        return bypass_receive(link, frame);
    if (frame->kind == FRAME_CALL || frame->kind == FRAME_REPLY || frame->kind == FRAME_NO_SERVICE)
        return calls_receive(peers, link, frame);
    if (frame->kind != FRAME_MESSAGE || frame->service >= PEER_SERVICE_COUNT)
        return frame->kind == FRAME_READY;
    const struct peer_events *events = &peers->services[frame->service].events;
    if (events->received != NULL)
        events->received(peers->services[frame->service].ctx, link->node.id, frame->head,
                         frame->body);
    return true;
}

/* False if the frame has no place here, in which case the link has not been touched. */
static bool receive(struct peer_link *link, const struct line_frame *frame) {
    switch (link->state) {
    case LINK_GREETING:
        return receive_greeting(link, frame);
    case LINK_STRANGER:
        if (frame->kind == FRAME_PROPOSE && formation_consider(link->peers, frame->head))
            peer_links_restart(link->peers);
        return frame->kind == FRAME_PROPOSE;
    case LINK_ATTACHING:
        if (frame->kind != FRAME_READY || !link->has_attached)
            return false;
        go_up(link);
        return true;
    case LINK_UP:
        break;
    }
    return peer_link_receive(link, frame);
}

static void on_frame(void *ctx, const struct line_frame *frame) {
    if (frame->kind != FRAME_BEAT && !receive(ctx, frame))
        link_drop(ctx, "it broke the cluster protocol");
}

/* While we were getting through, as after a partition, the peer may have reached us. */
static void on_control_proven(void *ctx) {
    struct peer_link *link = ctx;
    if (!is_dialer(link))
        return;
    for (struct peer_link *other = peer_links_first(link->peers); other != NULL;
         other = peer_links_next(other)) {
        if (strcmp(other->node.name, link->dialed.name) == 0) {
            link_free(link);
            return;
        }
    }
    send_hello(link);
}

static void on_bulk_proven(void *ctx) {
    struct peer_link *link = ctx;
    uint8_t token[sizeof link->token];
    store_u64(token, link->token);
    line_send(link->bulk, (struct line_frame){.kind = FRAME_ATTACH, .head = {token, sizeof token}});
    link->has_attached = true;
}

/* A dial that gets no hello has not reached a node, or the node would have said why. */
static void report_unreached(struct peer_link *link, const char *reason) {
    if (is_dialer(link) && link->state == LINK_GREETING && link->peers->ticks >= QUIET_START_TICKS)
        peers_complain(link->peers, "cannot reach node %s on port %u: %s", link->dialed.name,
                       link->dialed.port, reason);
}

static void on_failed(void *ctx, const char *reason, bool refused) {
    struct peer_link *link = ctx;
    if (refused && is_dialer(link))
        peers_complain(link->peers, "cannot connect to node %s: %s", link->dialed.name, reason);
    else if (refused)
        peers_complain(link->peers, "refused a cluster connection from %s: %s",
                       socket_peer_address(line_socket(link->control)).host, reason);
    else
        report_unreached(link, reason);
    struct peer_link was = *link;
    link_drop(link, reason);
    if (was.state == LINK_UP) {
        presence_note_closed(was.peers, was.node.id);
        dial_everyone(was.peers); /* which shows whether it still runs */
    } else if (is_dialer(&was) && strcmp(reason, strerror(ECONNREFUSED)) == 0) {
        presence_note_refused(was.peers, &was.dialed);
    }
}

static const struct line_events control_events = {on_control_proven, on_frame, on_failed};
static const struct line_events bulk_events = {on_bulk_proven, on_frame, on_failed};

static bool link_prove_again(struct peer_link *link) {
    return line_prove_again(link->control) && (link->bulk == NULL || line_prove_again(link->bulk));
}

/* Returns why the link must end, or NULL. */
static const char *link_tick(struct peer_link *link) {
    const struct roster *roster = &link->peers->identity.roster;
    link->age_ticks++;
    if (link->peers->secrets_changed && !link_prove_again(link))
        return "its cluster secret differs from this node's";
    if (link->state == LINK_GREETING || link->state == LINK_ATTACHING)
        return link->age_ticks > SETUP_TICKS ? "it did not answer in time" : NULL;
    if (line_tick(link->control) > PEERS_SILENCE_TICKS ||
        (link->bulk != NULL && line_tick(link->bulk) > BULK_SILENCE_TICKS))
        return "it has fallen silent";
    if (roster_has_forgotten(roster, link->node.id) && ++link->ticks_forgotten > FAREWELL_TICKS)
        return "it has been removed from the cluster";
    send_bare(link->control, FRAME_BEAT);
    if (link->bulk != NULL && link->age_ticks % BULK_BEAT_TICKS == 0)
        send_bare(link->bulk, FRAME_BEAT);
    return NULL;
}

/* A blank node that its own list leaves out can join a cluster, but takes no part in founding one.
 */
static bool is_unlisted(const struct peers *peers) {
    for (size_t i = 0; i < peers->seed_count; i++)
        if (strcmp(peers->seeds[i].name, peers->self.name) == 0)
            return false;
    return peers->identity.roster.cluster_id == 0 && peers->identity.sponsor.name[0] == '\0';
}

/* If a listed node has its address, that is this node under another name, and it would wait for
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
    for (struct peer_link *link = peer_links_first(peers), *next; link != NULL; link = next) {
        next = peer_links_next(link);
        const char *reason = link_tick(link);
        if (reason != NULL) {
            report_unreached(link, reason);
            link_drop(link, reason);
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

bool peer_links_start(struct peers *peers, const char *host, struct error *err) {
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

static void free_links(struct peers *peers) {
    for (struct peer_link *link = peer_links_first(peers), *next; link != NULL; link = next) {
        next = peer_links_next(link);
        link_free(link);
    }
}

void peer_links_restart(struct peers *peers) {
    assert(peers->up.count == 0);
    free_links(peers);
    dial_everyone(peers);
}

void peer_links_stop(struct peers *peers) {
    free_links(peers);
    listener_close(&peers->listener);
    timer_stop(peers->loop, &peers->tick);
}
