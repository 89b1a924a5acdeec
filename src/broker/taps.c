#include "broker/taps.h"

#include "base/topic.h"
#include "broker/state.h"
#include "cluster/peers/poll.h"
#include "message/format.h"

enum {
    ANNOUNCE_TIMEOUT_MS = 5000,
    PEER_BACKLOG_BYTES = 32 * 1024 * 1024,
    OUTBOX_BYTES = 256 * 1024,
};

/* What one node sends another is a series of these, each followed by the ids of an exchange and its
 * vhost, and then by a filter or a record. */
enum news { NEWS_TAP_ADDED = 1, NEWS_TAP_REMOVED, NEWS_MESSAGE };

/* This node's state for another. */
struct link {
    uint32_t node; /* 0 if the slot is free */
    struct buffer outbox;
    struct name_map taps; /* struct remote_tap */
    uint64_t last_serial; /* of the last message in the outbox, and its exchange */
    const struct exchange *last_exchange;
};

/* All the taps of another node that have one exchange and filter. */
struct remote_tap {
    struct name_node named; /* by the exchange's id and the filter */
    struct tap tap;
    struct link *link;
    size_t count;
};

struct taps {
    struct broker *broker;
    struct list own;
    struct link links[CLUSTER_NODES_MAX];
    size_t link_end; /* no later slot is in use */
    struct task flush;
    struct catalog_observer observer;
    uint64_t serial, dropped;
};

static void send_outbox(struct taps *taps, struct link *link) {
    if (link->outbox.len == 0)
        return;
    struct slice news = buffer_take(&link->outbox);
    peers_send(taps->broker->parts.peers, link->node, PEER_TAPS, (struct bytes){0}, news);
    slice_release(&news);
}

static void flush(struct task *task) {
    struct taps *taps = container_of(task, struct taps, flush);
    for (size_t i = 0; i < taps->link_end; i++)
        send_outbox(taps, &taps->links[i]);
}

static struct buffer *begin_news(struct taps *taps, struct link *link, enum news news,
                                 const struct exchange *exchange) {
    if (link->outbox.len > OUTBOX_BYTES)
        send_outbox(taps, link);
    task_schedule(taps->broker->loop, &taps->flush);
    write_u8(&link->outbox, news);
    write_u64(&link->outbox, exchange->id);
    write_u64(&link->outbox, exchange->vhost->id);
    return &link->outbox;
}

static void tell(struct taps *taps, struct link *link, enum news news, const struct tap *tap) {
    if (link->node == 0 || tap->exchange == NULL)
        return;
    write_long_string(begin_news(taps, link, news, tap->exchange), tap->filter);
}

static void place(struct tap *tap, struct exchange *exchange) {
    tap->exchange = exchange;
    filter_index_add(exchange, tap->filter, &tap->entry);
}

static void displace(struct tap *tap) {
    if (tap->exchange != NULL)
        filter_index_remove(tap->exchange, &tap->entry);
    tap->exchange = NULL;
}

void tap_add(struct broker *broker, struct tap *tap, struct exchange *exchange) {
    struct taps *taps = broker->taps;
    place(tap, exchange);
    list_push_back(&taps->own, &tap->in_broker);
    for (size_t i = 0; i < taps->link_end; i++)
        tell(taps, &taps->links[i], NEWS_TAP_ADDED, tap);
}

static void withdraw(struct taps *taps, struct tap *tap) {
    for (size_t i = 0; i < taps->link_end; i++)
        tell(taps, &taps->links[i], NEWS_TAP_REMOVED, tap);
    displace(tap);
}

void tap_remove(struct broker *broker, struct tap *tap) {
    withdraw(broker->taps, tap);
    list_remove(&tap->in_broker);
}

struct peer_poll *taps_announce(struct broker *broker, void (*done)(void *context, bool unused),
                                void *context) {
    flush(&broker->taps->flush);
    return peers_poll(broker->parts.peers, PEER_TAPS, (struct bytes){0}, ANNOUNCE_TIMEOUT_MS, done,
                      context);
}

uint64_t taps_dropped(const struct broker *broker) {
    return broker->taps->dropped;
}

static void forward(struct taps *taps, const struct remote_tap *remote,
                    const struct message *message) {
    struct link *link = remote->link;
    if (link->last_serial == taps->serial && link->last_exchange == remote->tap.exchange)
        return;
    link->last_serial = taps->serial;
    link->last_exchange = remote->tap.exchange;
    if (peers_backlog(taps->broker->parts.peers, link->node, PEER_TAPS) > PEER_BACKLOG_BYTES) {
        taps->dropped++;
        return;
    }
    write_message(begin_news(taps, link, NEWS_MESSAGE, remote->tap.exchange), message);
}

static void count_deliveries(struct broker *broker, struct vhost *vhost, uint64_t count) {
    if (count > 0)
        meter_add(vhost_meter(broker, vhost), broker->loop, COUNT_DELIVER_NO_ACK, count);
}

void taps_deliver(struct broker *broker, const struct message *message) {
    const struct route_result *route = &broker->route;
    struct taps *taps = broker->taps;
    struct vhost *vhost = NULL;
    uint64_t delivered = 0;
    taps->serial++;
    for (size_t i = 0; i < route->tap_count; i++) {
        struct tap *tap = container_of(route->taps[i], struct tap, entry);
        vhost = tap->exchange->vhost;
        if (tap->hear != NULL)
            delivered += tap->hear(tap, message, taps->serial);
        else
            forward(taps, container_of(tap, struct remote_tap, tap), message);
    }
    count_deliveries(broker, vhost, delivered);
}

/* NULL while this node's catalog lacks it. */
static struct exchange *find_exchange(const struct taps *taps, uint64_t id, uint64_t vhost_id) {
    catalog_for_each (struct vhost, vhost, &taps->broker->parts.catalog->vhosts)
        if (vhost->id == vhost_id)
            catalog_for_each (struct exchange, exchange, &vhost->exchanges)
                if (exchange->id == id)
                    return exchange;
    return NULL;
}

/* The sender has routed it, so here it reaches only this exchange's own taps. */
static void receive_message(struct taps *taps, struct exchange *exchange, struct message *message) {
    struct broker *broker = taps->broker;
    struct message_view view = {0};
    if (message->format != FORMAT_MQTT) /* for its CC header */
        message_complete(message, &message_formats, &view);
    route_message(&broker->route, broker->parts.catalog,
                  &(struct route_request){exchange, message, .released = true});
    uint64_t delivered = 0;
    taps->serial++;
    for (size_t i = 0; i < broker->route.tap_count; i++) {
        struct tap *tap = container_of(broker->route.taps[i], struct tap, entry);
        if (tap->hear != NULL && tap->exchange == exchange)
            delivered += tap->hear(tap, message, taps->serial);
    }
    count_deliveries(broker, exchange->vhost, delivered);
    view_free(&view);
}

static void forget_remote(struct remote_tap *remote) {
    displace(&remote->tap);
    name_map_remove(&remote->link->taps, &remote->named);
    bytes_free(&remote->named.name);
    free(remote);
}

static void receive_tap(struct link *link, enum news news, struct bytes name, struct bytes filter,
                        struct exchange *exchange) {
    struct remote_tap *remote = (void *)name_map_find(&link->taps, name);
    if (remote == NULL && news == NEWS_TAP_ADDED) {
        remote = memory_alloc(sizeof *remote);
        *remote = (struct remote_tap){.named.name = bytes_copy(name), .link = link};
        remote->tap.filter = bytes_skip(remote->named.name, name.len - filter.len);
        name_map_insert(&link->taps, &remote->named);
        if (exchange != NULL)
            place(&remote->tap, exchange);
    }
    if (news == NEWS_TAP_ADDED)
        remote->count++;
    else if (remote != NULL && --remote->count == 0)
        forget_remote(remote);
}

static struct link *find_link(struct taps *taps, uint32_t node) {
    for (size_t i = 0; i < CLUSTER_NODES_MAX; i++)
        if (taps->links[i].node == node)
            return &taps->links[i];
    return NULL;
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    (void)head;
    struct taps *taps = context;
    struct link *link = find_link(taps, from);
    struct exchange *exchange = NULL;
    for (struct cursor in = cursor_over(body.bytes); link != NULL && cursor_has_more(&in);) {
        enum news news = read_u8(&in);
        struct bytes name = in.rest;
        uint64_t id = read_u64(&in), vhost_id = read_u64(&in);
        if (exchange == NULL || exchange->id != id)
            exchange = find_exchange(taps, id, vhost_id);
        if (news == NEWS_MESSAGE) {
            struct message message = {0};
            if (read_message(&in, &message) && exchange != NULL &&
                message.format < message_formats.count)
                receive_message(taps, exchange, &message);
            continue;
        }
        struct bytes filter = read_long_string(&in);
        name.len -= in.rest.len;
        if (topic_filter_is_valid(filter))
            receive_tap(link, news, name, filter, exchange);
    }
}

static void on_called(void *context, struct peer_request call, struct bytes request) {
    (void)request;
    peers_reply(((struct taps *)context)->broker->parts.peers, call, (struct bytes){0});
}

static void on_up(void *context, uint32_t node) {
    struct taps *taps = context;
    struct link *link = find_link(taps, 0);
    assert(link != NULL); /* this node needs no slot */
    *link = (struct link){.node = node, .taps.key = &taps->broker->loop->hash_key};
    if (link >= taps->links + taps->link_end)
        taps->link_end = (size_t)(link - taps->links) + 1;
    catalog_for_each_linked (struct tap, tap, &taps->own, in_broker)
        tell(taps, link, NEWS_TAP_ADDED, tap);
}

static void clear_link(struct link *link) {
    while (link->taps.count > 0)
        forget_remote((void *)name_map_first(&link->taps));
    buffer_free(&link->outbox);
    link->node = 0;
}

static void on_down(void *context, uint32_t node) {
    struct link *link = find_link(context, node);
    if (link != NULL)
        clear_link(link);
}

/* Another node's tap may be announced before this node's catalog has its exchange. */
static void follow_exchange(struct taps *taps, struct exchange *exchange, bool is_added) {
    for (size_t i = 0; i < taps->link_end; i++) {
        catalog_for_each (struct remote_tap, remote, &taps->links[i].taps) {
            if (load_u64(remote->named.name.data) != exchange->id)
                continue;
            displace(&remote->tap);
            if (is_added)
                place(&remote->tap, exchange);
        }
    }
    if (exchange->filters != NULL)
        catalog_for_each_linked (struct tap, tap, &taps->own, in_broker)
            if (tap->exchange == exchange && !is_added)
                withdraw(taps, tap);
}

static void on_catalog_change(struct catalog_observer *observer,
                              const struct catalog_event *event) {
    struct taps *taps = container_of(observer, struct taps, observer);
    if (event->change == CATALOG_EXCHANGE_ADDED && event->exchange->routes_as == EXCHANGE_TOPIC)
        follow_exchange(taps, event->exchange, true);
    else if (event->change == CATALOG_EXCHANGE_REMOVING && event->exchange->filters != NULL)
        follow_exchange(taps, event->exchange, false);
}

struct taps *taps_new(struct broker *broker) {
    static const struct peer_events events = {
        .received = on_received, .called = on_called, .up = on_up, .down = on_down};
    struct taps *taps = memory_alloc(sizeof *taps);
    *taps = (struct taps){.broker = broker,
                          .flush = {.run = flush, .phase = PHASE_MAIL},
                          .observer.changed = on_catalog_change};
    peers_serve(broker->parts.peers, PEER_TAPS, &events, taps);
    catalog_observe(broker->parts.catalog, &taps->observer);
    return taps;
}

void taps_free(struct taps **handle) {
    struct taps *taps = *handle;
    peers_serve(taps->broker->parts.peers, PEER_TAPS, NULL, NULL);
    catalog_unobserve(&taps->observer);
    task_cancel(&taps->flush);
    for (size_t i = 0; i < taps->link_end; i++)
        clear_link(&taps->links[i]);
    free(taps);
    *handle = NULL;
}
