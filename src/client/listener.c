/* The ports that clients connect to. Where one serves several protocols, a connection's first bytes
 * choose among them. */
#include "client/client.h"
#include "client/streams.h"

struct port {
    struct list_node in_server;
    struct client_server *server;
    struct listener *listener;
    struct client_service *service;
    bool is_tls;
};

/* A connection whose protocol is not known yet. It is a client, so that the handshake's deadline
 * and a stop reach it like any other. */
struct undecided {
    struct client client;
    uint64_t accepted_ms;
    struct task disposal;
};

static struct undecided *undecided_of(struct client *client) {
    return container_of(client, struct undecided, client);
}

static void undecided_free(struct client *client) {
    task_cancel(&undecided_of(client)->disposal);
    client_release(client);
    free(undecided_of(client));
}

static void dispose(struct task *task) {
    undecided_free(&container_of(task, struct undecided, disposal)->client);
}

static void free_released(struct task *task) {
    free(container_of(task, struct undecided, disposal));
}

static struct client *undecided_create(void) {
    struct undecided *undecided = memory_alloc(sizeof *undecided);
    *undecided = (struct undecided){.disposal = {.run = dispose, .phase = PHASE_CLIENT}};
    return &undecided->client;
}

static void discard(struct client *client) {
    client->is_cut_off = true;
    client_begin_closing(client);
    task_schedule(client->server->loop, &undecided_of(client)->disposal);
}

static const struct protocol *choose(const struct protocol *const *protocols,
                                     struct bytes greeting) {
    for (size_t i = 1; protocols[i] != NULL; i++)
        if (protocols[i]->recognises(greeting))
            return protocols[i];
    return protocols[0];
}

static size_t undecided_received(struct client *client, struct bytes data) {
    if (client->is_cut_off)
        return data.len;
    if (data.len < PROTOCOL_GREETING_BYTES)
        return 0;
    struct undecided *undecided = undecided_of(client);
    const struct protocol *protocol =
        choose(client->service->protocols, (struct bytes){data.data, PROTOCOL_GREETING_BYTES});
    struct client *chosen = client_new(client->server, client->service, protocol, client->socket,
                                       client->server->loop->now_ms - undecided->accepted_ms);
    chosen->is_leaving = client->is_leaving;
    client->socket = NULL;
    client_release(client);
    undecided->disposal.run = free_released; /* our caller still looks at it */
    task_schedule(client->server->loop, &undecided->disposal);
    return client_present(chosen, data);
}

static void undecided_disconnected(struct client *client, const char *reason) {
    if (reason != NULL && socket_traffic(client->socket).received.total > 0)
        client_log(client, LEVEL_WARNING, "%s", reason);
    discard(client);
}

static bool undecided_owes_confirms(struct client *client) {
    (void)client;
    return false;
}

static void undecided_close(struct client *client, const struct error *reason) {
    (void)reason;
    discard(client);
}

static void accepted(void *context, struct socket *socket) {
    /* It never writes and never opens, so nothing else is asked of it. */
    static const struct protocol undecided_protocol = {
        .create = undecided_create,
        .free = undecided_free,
        .received = undecided_received,
        .disconnected = undecided_disconnected,
        .owes_confirms = undecided_owes_confirms,
        .close = undecided_close,
    };
    struct port *port = context;
    if (port->service->is_proxied)
        socket_expect_proxy_header(socket);
    if (port->service->protocols[1] == NULL) {
        client_new(port->server, port->service, port->service->protocols[0], socket, 0);
        return;
    }
    struct undecided *undecided =
        undecided_of(client_new(port->server, port->service, &undecided_protocol, socket, 0));
    undecided->accepted_ms = port->server->loop->now_ms;
}

const struct listener *client_server_listen(struct client_server *server, struct endpoint where,
                                            struct tls_context *tls, struct client_service *service,
                                            struct error *err) {
    struct port *port = memory_alloc(sizeof *port);
    *port = (struct port){.server = server, .service = service, .is_tls = tls != NULL};
    port->listener = listener_open(server->os, where, tls, accepted, port, err);
    if (port->listener == NULL) {
        free(port);
        return NULL;
    }
    list_push_back(&server->ports, &port->in_server);
    return port->listener;
}

bool client_server_advertised(const struct client_server *server, bool is_tls,
                              struct advertised *address) {
    catalog_for_each_linked (struct port, port, &server->ports, in_server) {
        if (port->is_tls == is_tls && port->service->protocols[0]->streams != NULL) {
            *address = client_advertised(server, port->service, is_tls,
                                         listener_address(port->listener).port);
            return true;
        }
    }
    return false;
}

void client_server_close_ports(struct client_server *server, const struct client_service *service) {
    for (struct list_node *node = list_first(&server->ports), *next; node != NULL; node = next) {
        next = list_next(&server->ports, node);
        struct port *port = container_of(node, struct port, in_server);
        if (service != NULL && port->service != service)
            continue;
        list_remove(node);
        listener_close(&port->listener);
        free(port);
    }
}
