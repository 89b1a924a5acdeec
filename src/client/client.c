/* A connection's place in the registry, and the limits on connections and channels. */
#include "client/client.h"

#include "base/numbers.h"
#include "broker/session.h"
#include "broker/topology.h"
#include "cluster/peers/peers.h"

#include <inttypes.h>

enum { FLUSH_TIMEOUT_MS = 3000 }; /* for the socket to send what is left */

static size_t received(void *context, struct bytes data) {
    struct client *client = context;
    struct client_server *server = client->server;
    peers_check_isolation(server->peers);
    size_t used = client->websocket != NULL ? websocket_received(client->websocket, data)
                                            : client_present(client, data);
    /* Nearly all of what clients send is messages. */
    alarms_count_published(server->options.alarms, used);
    return used;
}

static void drained(void *context) {
    client_drained(context);
}

static void disconnected(void *context, const char *reason) {
    struct client *client = context;
    if (client->websocket == NULL || !websocket_has_ended(client->websocket))
        client->protocol->disconnected(client, reason);
    client_drained(client);
}

static uint64_t handshake_timeout_ms(const struct client *client) {
    uint64_t own_ms = client->service->login_timeout_ms;
    return own_ms != 0 ? own_ms : client->server->options.handshake_timeout_ms;
}

static void handshake_overdue(struct timer *timer) {
    struct client *client = container_of(timer, struct client, timer);
    client_log(client, LEVEL_WARNING, "closed: no handshake within %" PRIu64 " ms (%s)",
               handshake_timeout_ms(client),
               client->service->login_timeout_ms != 0 ? "login_timeout" : "handshake_timeout");
    client->protocol->free(client);
}

static void put_address(struct buffer *out, struct address address) {
    bool is_ipv6 = strchr(address.host, ':') != NULL;
    buffer_printf(out, "%s%s%s:%u", is_ipv6 ? "[" : "", address.host, is_ipv6 ? "]" : "",
                  address.port);
}

static struct bytes name_after_addresses(const struct socket *socket) {
    struct buffer text = {0};
    put_address(&text, socket_peer_address(socket));
    write_bytes(&text, BYTES(" -> "));
    put_address(&text, socket_local_address(socket));
    struct bytes name = bytes_copy(buffer_bytes(&text));
    buffer_free(&text);
    return name;
}

static void proxied(void *context) {
    struct client *client = context;
    bytes_free(&client->named.name);
    client->named.name = name_after_addresses(client->socket);
}

struct client *client_new(struct client_server *server, struct client_service *service,
                          const struct protocol *protocol, struct socket *socket,
                          uint64_t waited_ms) {
    static const struct socket_events events = {
        .received = received, .drained = drained, .closed = disconnected, .proxied = proxied};
    struct client *client = protocol->create();
    *client = (struct client){
        .protocol = protocol,
        .server = server,
        .service = service,
        .socket = socket,
        .id = ++server->last_id,
        .named.name = name_after_addresses(socket),
        .connected_at_ms = server->loop->wall_ms - waited_ms,
        .timer.run = handshake_overdue,
    };
    if (service->websocket != NULL)
        client->websocket = websocket_new(client);
    if (protocol->label != NULL)
        client_set_label(client, protocol->label);
    list_push_back(&server->clients, &client->in_server);
    id_map_put(&server->by_id, client->id, client);
    timer_start(server->loop, &client->timer,
                subtract_saturating(handshake_timeout_ms(client), waited_ms));
    socket_start(socket, &events, client);
    return client;
}

void client_set_label(struct client *client, const char *label) {
    client->tally = tally_of_protocol(client->server, label);
}

/* Limits go by name, and only the catalog's users can have any. */
static int64_t user_limit(const struct client *client, enum user_limit limit) {
    const struct user *user = catalog_find_user(client->server->catalog, client->user);
    return user != NULL ? user->limits[limit] : UNLIMITED;
}

static bool check_connection_limits(const struct client *client, const struct vhost *vhost,
                                    struct error *err) {
    const struct client_server *server = client->server;
    if (server->facts.connections >= server->options.connection_max)
        return error_set(err, REPLY_NOT_ALLOWED,
                         "connection refused: node connection limit (%" PRIu64 ") is reached",
                         server->options.connection_max);
    if (client->service->connections >= client->service->connection_max)
        return error_set(err, REPLY_NOT_ALLOWED,
                         "connection refused: the protocol's max_connections (%" PRIu64
                         ") is reached",
                         client->service->connection_max);

    int64_t limit = vhost->limits[VHOST_MAX_CONNECTIONS];
    if (quota_has_reached(quota_find(&server->quotas, QUOTA_VHOST, vhost->name), QUOTA_CONNECTIONS,
                          limit))
        return error_set(
            err, REPLY_NOT_ALLOWED,
            "access to vhost '%.*s' refused for user '%.*s': connection limit (%" PRId64
            ") is reached",
            BYTES_ARG(vhost->name), BYTES_ARG(client->user), limit);

    limit = user_limit(client, USER_MAX_CONNECTIONS);
    if (quota_has_reached(quota_find(&server->quotas, QUOTA_USER, client->user), QUOTA_CONNECTIONS,
                          limit))
        return error_set(err, REPLY_NOT_ALLOWED,
                         "connection refused for user '%.*s': user connection limit (%" PRId64
                         ") is reached",
                         BYTES_ARG(client->user), limit);
    return true;
}

bool client_open(struct client *client, struct vhost *vhost, struct error *err) {
    struct client_server *server = client->server;
    assert(client->vhost == NULL);
    if (!check_connection_limits(client, vhost, err))
        return false;
    client->vhost = vhost;
    client->is_running = true;
    client->user_quota = quota_of(&server->quotas, QUOTA_USER, client->user);
    client->vhost_quota = quota_of(&server->quotas, QUOTA_VHOST, vhost->name);
    list_push_back(&client->user_quota->connections, &client->in_user);
    list_push_back(&client->vhost_quota->connections, &client->in_vhost);
    quota_add(&server->quotas, client->user_quota, QUOTA_CONNECTIONS, +1);
    quota_add(&server->quotas, client->vhost_quota, QUOTA_CONNECTIONS, +1);
    server->facts.connections++;
    client->service->connections++;
    pace_add(&server->facts.connections_opened, server->loop->now_ms, 1);
    timer_stop(server->loop, &client->timer);

    /* An address pair can be reused before its previous connection is known to be dead. */
    struct name_node *namesake = name_map_find(&server->by_name, client->named.name);
    if (namesake != NULL)
        name_map_remove(&server->by_name, namesake);
    name_map_insert(&server->by_name, &client->named);

    struct bytes name = client_facts(client).user_provided_name;
    client_log(client, LEVEL_INFO,
               "user '%.*s' authenticated and granted access to vhost '%.*s'%s%.*s",
               BYTES_ARG(client->user), BYTES_ARG(vhost->name), name.len > 0 ? " as " : "",
               BYTES_ARG(name));
    client_note_connection(client, true);
    return true;
}

void client_begin_closing(struct client *client) {
    client->is_running = client->is_undecided = false;
    answers_clear(&client->answers);
    timer_stop(client->server->loop, &client->timer);
    client_set_congested(client, false);
}

void client_withdraw(struct client *client) {
    struct client_server *server = client->server;
    assert(!client->is_running);
    if (client->vhost == NULL)
        return;
    if (name_map_find(&server->by_name, client->named.name) == &client->named)
        name_map_remove(&server->by_name, &client->named);
    tally_withdrawal(client);
    client_note_connection(client, false);
    list_remove(&client->in_user);
    list_remove(&client->in_vhost);
    quota_add(&server->quotas, client->user_quota, QUOTA_CONNECTIONS, -1);
    quota_add(&server->quotas, client->vhost_quota, QUOTA_CONNECTIONS, -1);
    server->facts.connections--;
    client->service->connections--;
    pace_add(&server->facts.connections_closed, server->loop->now_ms, 1);
    client->user_quota = client->vhost_quota = NULL;
    client->vhost = NULL;
}

void client_release(struct client *client) {
    struct client_server *server = client->server;
    assert(client->unrouted_bytes == 0);
    client_begin_closing(client);
    client_withdraw(client);
    task_cancel(&client->yield);
    task_cancel(&client->input.presenter);
    buffer_free(&client->input.kept);
    client_server_forget(server, client);
    websocket_close(&client->websocket);
    if (client->socket != NULL) { /* else listener.c has handed it on */
        struct socket_traffic traffic = socket_traffic(client->socket);
        server->facts.received_bytes += traffic.received.total;
        server->facts.sent_bytes += traffic.sent.total;
        socket_close(&client->socket, FLUSH_TIMEOUT_MS);
    }
    bytes_free(&client->named.name);
    if (client->principal != NULL) /* an operation may keep it for longer */
        client->principal->changed = NULL;
    principal_release(&client->principal);
    bytes_free(&client->vhost_name);
}

static bool check_channel_limits(const struct client *client, struct error *err) {
    const struct client_server *server = client->server;
    int64_t limit = user_limit(client, USER_MAX_CHANNELS);
    if (quota_has_reached(client->user_quota, QUOTA_CHANNELS, limit))
        return error_set(err, REPLY_NOT_ALLOWED,
                         "number of channels opened for user '%.*s' has reached the maximum "
                         "allowed user limit of %" PRId64,
                         BYTES_ARG(client->user), limit);
    if (server->facts.channels >= server->options.channel_max_per_node)
        return error_set(err, REPLY_NOT_ALLOWED,
                         "number of channels opened on node '%s' has reached the maximum allowed "
                         "limit of %" PRIu64,
                         server->options.node_name, server->options.channel_max_per_node);
    return true;
}

struct session *client_open_session(struct client *client, uint16_t number,
                                    const struct session_handler *handler, void *context,
                                    struct error *err) {
    struct client_server *server = client->server;
    if (!check_channel_limits(client, err))
        return NULL;
    struct session *session = session_open(server->broker, client->vhost, handler, context);
    session_set_traffic(session, &client->tally->traffic);
    session_set_origin(
        session, (struct session_origin){client->named.name, client->user, number, client->id});
    client_note_channel(client, number, true);
    quota_add(&server->quotas, client->user_quota, QUOTA_CHANNELS, +1);
    server->facts.channels++;
    pace_add(&server->facts.channels_opened, server->loop->now_ms, 1);
    return session;
}

void client_close_session(struct client *client, struct session **session) {
    struct client_server *server = client->server;
    uint16_t number = session_origin(*session).channel;
    session_close(session);
    client_note_channel(client, number, false);
    quota_add(&server->quotas, client->user_quota, QUOTA_CHANNELS, -1);
    server->facts.channels--;
    pace_add(&server->facts.channels_closed, server->loop->now_ms, 1);
}

struct topology_caller client_caller(const struct client *client,
                                     void (*done)(void *, const struct topology_result *),
                                     void *context) {
    return (struct topology_caller){.broker = client->server->broker,
                                    .vhost = client->vhost_name,
                                    .principal = client->principal,
                                    .connection = client->id,
                                    .done = done,
                                    .context = context,
                                    .actor = client_actor(client)};
}
