/* os/wire.h and listeners on a simulated network that behaves like TCP. */
#include "os/wire.h"
#include "sim/os/world.h"

#include <errno.h>
#include <stdio.h>

enum { RETRANSMIT_US = 200 * US_PER_MS, FIRST_FREE_PORT = 32768, FREE_PORTS = 28000 };

enum wire_state {
    WIRE_DIALLING, /* waiting for an answer, or at the other end, not yet reached */
    WIRE_OPEN,
    WIRE_CLOSED, /* its kernel answers whatever comes with a reset */
};

/* One end of a connection, and all that is on its way there. */
struct wire {
    struct connection *connection;
    struct sim_host *host;
    uint16_t port;
    enum wire_state state;
    int failure; /* an errno, once it is broken */

    struct os *os; /* that holds it, if any */
    struct socket *socket;
    struct list_node in_holder; /* a process's wires or a listener's backlog */
    unsigned watched;
    bool has_reported_failure;

    struct buffer incoming;
    size_t arrived;  /* the start of `incoming` that can be read */
    size_t arriving; /* how much more was on its way when the timer was started */
    bool end_is_coming, end_has_arrived;
    int coming_failure;
    struct timer arrival;
};

struct connection {
    struct wire ends[2]; /* the one that connected, and the one that accepted */
    size_t window_bytes;
    struct list_node in_world;
};

struct listener {
    struct os *os;
    uint16_t port;
    struct tls_context *tls;
    void (*accepted)(void *ctx, struct socket *socket);
    void *ctx;
    struct list backlog;
    struct list_node in_os;
};

static struct wire *wire_of(struct list_node *node) {
    return container_of(node, struct wire, in_holder);
}

static struct wire *other_end(const struct wire *wire) {
    struct wire *ends = wire->connection->ends;
    return wire == &ends[0] ? &ends[1] : &ends[0];
}

struct sim_link *sim_link(struct sim_host *from, struct sim_host *to) {
    return &from->links[to->number];
}

void sim_partition(struct sim_host *a, struct sim_host *b, bool is_cut) {
    sim_link(a, b)->is_cut = sim_link(b, a)->is_cut = is_cut;
}

static void wake(const struct wire *wire) {
    if (wire->os != NULL)
        wire->os->has_network_news = true;
}

static void break_wire(struct wire *wire, int failure) {
    if (wire->failure == 0)
        wire->failure = failure;
    wire->incoming.len = wire->arrived;
    timer_stop(&wire->host->sim->agenda, &wire->arrival);
    wake(wire);
}

static void send_to(struct wire *wire) {
    if (timer_is_running(&wire->arrival) || wire->failure != 0)
        return;
    struct sim *sim = wire->host->sim;
    uint64_t delay_us = sim_link(other_end(wire)->host, wire->host)->delay_us;
    wire->arriving = wire->incoming.len - wire->arrived;
    timer_start(&sim->agenda, &wire->arrival, delay_us / 4 + sim_random(sim, delay_us * 3 / 4 + 1));
}

static void send_failure_to(struct wire *wire, int failure) {
    if (wire->state == WIRE_CLOSED)
        return;
    wire->coming_failure = failure;
    send_to(wire);
}

static struct listener *find_listener(const struct os *os, uint16_t port) {
    for (struct list_node *n = list_first(&os->listeners); n; n = list_next(&os->listeners, n))
        if (container_of(n, struct listener, in_os)->port == port)
            return container_of(n, struct listener, in_os);
    return NULL;
}

static void answer_call(struct wire *wire) {
    struct os *os = wire->host->process;
    struct listener *listener = os != NULL ? find_listener(os, wire->port) : NULL;
    if (listener == NULL) {
        wire->state = WIRE_CLOSED;
        send_failure_to(other_end(wire), ECONNREFUSED);
        return;
    }
    wire->state = WIRE_OPEN;
    list_push_back(&listener->backlog, &wire->in_holder);
    os->has_network_news = true;
    send_to(other_end(wire));
}

static void take_delivery(struct wire *wire) {
    struct sim *sim = wire->host->sim;
    wire->state = WIRE_OPEN;
    bool is_split = wire->arriving > 1 && sim_chance(sim, 10);
    wire->arrived += is_split ? 1 + sim_random(sim, wire->arriving - 1) : wire->arriving;
    if (wire->arrived < wire->incoming.len)
        send_to(wire);
    else if (wire->coming_failure != 0)
        break_wire(wire, wire->coming_failure);
    else
        wire->end_has_arrived = wire->end_is_coming;
    wake(wire);
}

static void on_arrival(struct timer *timer) {
    struct wire *wire = container_of(timer, struct wire, arrival);
    struct wire *sender = other_end(wire);
    if (sim_link(sender->host, wire->host)->is_cut || wire->host->is_off)
        timer_start(&wire->host->sim->agenda, timer, RETRANSMIT_US);
    else if (wire->state == WIRE_CLOSED)
        send_failure_to(sender, ECONNRESET);
    else if (wire->state == WIRE_DIALLING && wire == &wire->connection->ends[1])
        answer_call(wire);
    else
        take_delivery(wire);
}

static struct sim_host *resolve(const struct os *os, const char *name) {
    if (name == NULL || strcmp(name, "localhost") == 0 || strcmp(name, "127.0.0.1") == 0)
        return os->host;
    for (size_t i = 0; i < os->sim->host_count; i++)
        if (strcmp(os->sim->hosts[i]->name, name) == 0)
            return os->sim->hosts[i];
    return NULL;
}

static uint16_t free_port(struct sim_host *host) {
    host->last_port = (host->last_port + 1) % FREE_PORTS;
    return FIRST_FREE_PORT + host->last_port;
}

/* A Unix socket is a port that its path stands for. */
static uint16_t port_of(struct endpoint where) {
    if (where.path == NULL)
        return where.port;
    return 1 + hash_bytes(&(struct hash_key){0}, bytes_of(where.path)) % 1023;
}

static void hold(struct os *os, struct wire *wire) {
    wire->os = os;
    list_push_back(&os->wires, &wire->in_holder);
}

struct wire *wire_connect(struct os *os, struct endpoint where) {
    struct sim_host *target = os_has_crashed(os) ? NULL : resolve(os, where.host);
    struct connection *connection = memory_zalloc(sizeof *connection);
    connection->window_bytes = (16 * KIB) << sim_random(os->sim, 6);
    list_push_back(&os->sim->connections, &connection->in_world);
    struct wire *ends = connection->ends;
    ends[0] = (struct wire){.connection = connection, .arrival = {.run = on_arrival}};
    ends[1] = ends[0];
    ends[0].host = os->host;
    ends[0].port = free_port(os->host);
    ends[1].host = target != NULL ? target : os->host;
    ends[1].port = port_of(where);
    hold(os, &ends[0]);
    if (target != NULL)
        send_to(&ends[1]);
    else
        break_wire(&ends[0], EHOSTUNREACH);
    return &ends[0];
}

struct socket *socket_pair(struct os *os, int *other_fd, struct error *err) {
    (void)os;
    *other_fd = -1;
    error_set(err, REPLY_PLAIN, "a simulated process has no descriptors");
    return NULL;
}

void wire_attach(struct wire *wire, struct socket *socket) {
    wire->socket = socket;
}

static size_t room_for(const struct wire *wire) {
    return subtract_saturating(wire->connection->window_bytes, other_end(wire)->incoming.len);
}

static unsigned ready_events(const struct wire *wire) {
    if (wire->failure != 0)
        return wire->has_reported_failure ? 0 : WIRE_BROKEN;
    if (wire->state != WIRE_OPEN)
        return 0;
    return wire->watched &
           ((wire->arrived > 0 || wire->end_has_arrived ? WIRE_READABLE : 0) |
            (wire->end_has_arrived ? WIRE_ENDED : 0) | (room_for(wire) > 0 ? WIRE_WRITABLE : 0));
}

static void wake_if_ready(const struct wire *wire) {
    if (ready_events(wire) != 0)
        wake(wire);
}

void wire_watch(struct wire *wire, unsigned events) {
    wire->watched = events;
    wake_if_ready(wire);
}

ssize_t wire_read(struct wire *wire, void *out, size_t len) {
    len = min_u64(len, wire->arrived);
    if (len == 0 && wire->failure != 0)
        return -wire->failure;
    if (len == 0)
        return wire->end_has_arrived ? 0 : -EAGAIN;
    memcpy(out, wire->incoming.data, len);
    buffer_drop_front(&wire->incoming, len);
    wire->arrived -= len;
    wake_if_ready(wire);
    wake_if_ready(other_end(wire));
    return (ssize_t)len;
}

ssize_t wire_write(struct wire *wire, const struct bytes *parts, size_t count) {
    if (wire->failure != 0 || wire->state != WIRE_OPEN)
        return -EPIPE;
    struct wire *receiver = other_end(wire);
    size_t before = receiver->incoming.len;
    for (size_t i = 0; i < count; i++)
        write_bytes(&receiver->incoming,
                    (struct bytes){parts[i].data, min_u64(parts[i].len, room_for(wire))});
    send_to(receiver);
    return receiver->incoming.len > before ? (ssize_t)(receiver->incoming.len - before) : -EAGAIN;
}

void wire_acknowledge(struct wire *wire) {
    (void)wire;
}

void wire_end(struct wire *wire) {
    if (wire->state != WIRE_OPEN || wire->failure != 0)
        return;
    other_end(wire)->end_is_coming = true;
    send_to(other_end(wire));
}

const char *wire_failure(struct wire *wire) {
    return strerror(wire->failure);
}

static void connection_free(struct connection *connection) {
    for (struct wire *end = connection->ends; end < connection->ends + 2; end++) {
        timer_stop(&end->host->sim->agenda, &end->arrival);
        buffer_free(&end->incoming);
    }
    list_remove(&connection->in_world);
    free(connection);
}

static void hang_up(struct wire *wire) {
    if (wire->state == WIRE_CLOSED)
        return;
    if (wire->arrived > 0 || wire->state == WIRE_DIALLING) /* as TCP does */
        send_failure_to(other_end(wire), ECONNRESET);
    else
        wire_end(wire);
    wire->state = WIRE_CLOSED;
}

void wire_close(struct wire *wire) {
    list_remove(&wire->in_holder);
    wire->os = NULL;
    if (list_is_linked(&other_end(wire)->in_holder))
        hang_up(wire);
    else
        connection_free(wire->connection);
}

static struct address address_of(const struct sim_host *host, uint16_t port, bool is_loopback) {
    struct address address = {.host = "127.0.0.1", .port = port, .is_loopback = is_loopback};
    if (!is_loopback)
        (void)snprintf(address.host, sizeof address.host, "192.0.2.%zu", host->number + 1);
    return address;
}

struct address wire_local_address(const struct wire *wire) {
    return address_of(wire->host, wire->port, wire->host == other_end(wire)->host);
}

struct address wire_peer_address(const struct wire *wire) {
    return wire_local_address(other_end(wire));
}

struct listener *listener_open(struct os *os, struct endpoint where, struct tls_context *tls,
                               void (*accepted)(void *ctx, struct socket *socket), void *ctx,
                               struct error *err) {
    uint16_t port = port_of(where) != 0 ? port_of(where) : free_port(os->host);
    if (find_listener(os, port) != NULL) {
        error_set(err, REPLY_PLAIN, "cannot listen on port %u: %s", port, strerror(EADDRINUSE));
        return NULL;
    }
    struct listener *listener = memory_alloc(sizeof *listener);
    *listener =
        (struct listener){.os = os, .port = port, .tls = tls, .accepted = accepted, .ctx = ctx};
    list_push_back(&os->listeners, &listener->in_os);
    return listener;
}

void listener_close(struct listener **listener) {
    if (*listener == NULL)
        return;
    while (!list_is_empty(&(*listener)->backlog))
        wire_close(wire_of(list_first(&(*listener)->backlog)));
    list_remove(&(*listener)->in_os);
    free(*listener);
    *listener = NULL;
}

struct address listener_address(const struct listener *listener) {
    return address_of(listener->os->host, listener->port, true);
}

static bool accept_one(struct os *os) {
    for (struct list_node *n = list_first(&os->listeners); n; n = list_next(&os->listeners, n)) {
        struct listener *listener = container_of(n, struct listener, in_os);
        if (list_is_empty(&listener->backlog))
            continue;
        struct wire *wire = wire_of(list_pop_front(&listener->backlog));
        hold(os, wire);
        listener->accepted(listener->ctx, socket_accept(os, wire, listener->tls));
        return true;
    }
    return false;
}

static struct wire *take_due_wire(struct os *os) {
    struct list_node *node = list_pop_front(&os->due_wires);
    if (node == NULL)
        return NULL;
    list_push_back(&os->wires, node);
    return wire_of(node);
}

void network_raise_events(struct os *os) {
    if (!os->has_network_news)
        return;
    os->has_network_news = false;
    while (accept_one(os))
        continue;
    /* An event may close any wire, so they wait in a list that they can be taken out of. */
    for (struct list_node *n = list_first(&os->wires), *next; n != NULL; n = next) {
        next = list_next(&os->wires, n);
        if (ready_events(wire_of(n)) != 0) {
            list_remove(n);
            list_push_back(&os->due_wires, n);
        }
    }
    for (struct wire *wire; (wire = take_due_wire(os)) != NULL;) {
        unsigned events = ready_events(wire);
        wire->has_reported_failure |= events == WIRE_BROKEN;
        if (events != 0)
            socket_wire_ready(wire->socket, events);
    }
}

static void drop_wire(struct wire *wire, enum sim_crash kind) {
    struct wire *peer = other_end(wire);
    if (kind == SIM_KILL) {
        hang_up(wire);
    } else {
        wire->state = WIRE_CLOSED;
        peer->incoming.len = peer->arrived;
        timer_stop(&peer->host->sim->agenda, &peer->arrival);
    }
}

void network_drop_process(struct os *os, enum sim_crash kind) {
    struct list *all = &os->sim->connections;
    for (struct list_node *n = list_first(all); n != NULL; n = list_next(all, n)) {
        struct wire *ends = container_of(n, struct connection, in_world)->ends;
        for (struct wire *end = ends; end < ends + 2; end++)
            if (end->host == os->host && list_is_linked(&end->in_holder) &&
                end->state != WIRE_CLOSED)
                drop_wire(end, kind);
    }
}

void sim_reset_connections(struct sim_host *a, struct sim_host *b) {
    struct list *all = &a->sim->connections;
    for (struct list_node *n = list_first(all); n != NULL; n = list_next(all, n)) {
        struct wire *ends = container_of(n, struct connection, in_world)->ends;
        if ((ends[0].host == a && ends[1].host == b) || (ends[0].host == b && ends[1].host == a)) {
            break_wire(&ends[0], ECONNRESET);
            break_wire(&ends[1], ECONNRESET);
        }
    }
}

void network_free(struct sim *sim) {
    while (!list_is_empty(&sim->connections))
        connection_free(container_of(list_first(&sim->connections), struct connection, in_world));
}
