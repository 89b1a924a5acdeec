#include "protocol/amqp091/inspect.h"

#include "codec/amqp091/table.h"
#include "protocol/amqp091/channel.h"

struct amqp_server_facts amqp_server_facts(const struct amqp_server *server) {
    struct amqp_server_facts facts = server->facts;
    catalog_for_each_linked (struct connection, connection, &server->connections, in_server) {
        struct socket_traffic traffic = socket_traffic(connection->socket);
        facts.received_bytes += traffic.received.total;
        facts.sent_bytes += traffic.sent.total;
    }
    return facts;
}

/* A walk names either the last connection that it saw, or the id before the one that it wants
 * again. Only if that connection has gone meanwhile does the search start from the first. */
static struct list_node *start_of_search(struct amqp_server *server, uint64_t after_id) {
    struct connection *near = id_map_get(&server->by_id, after_id + 1);
    if (near == NULL)
        near = id_map_get(&server->by_id, after_id);
    return near != NULL ? &near->in_server : list_first(&server->connections);
}

struct connection *connection_after(struct amqp_server *server, uint64_t after_id) {
    for (struct list_node *node = start_of_search(server, after_id); node != NULL;
         node = list_next(&server->connections, node)) {
        struct connection *connection = container_of(node, struct connection, in_server);
        if (connection->id > after_id && connection->vhost != NULL)
            return connection;
    }
    return NULL;
}

struct connection *connection_find(struct amqp_server *server, struct bytes name) {
    struct name_node *node = name_map_find(&server->by_name, name);
    return node == NULL ? NULL : container_of(node, struct connection, named);
}

static const char *connection_state_name(const struct connection *connection) {
    if (connection->state != CONNECTION_RUNNING)
        return "closing";
    if (connection->is_blocked)
        return "blocked";
    if (alarms_in_cluster(connection->server->options.alarms) != 0)
        return "blocking";
    return connection->is_paused ? "flow" : "running";
}

struct connection_facts connection_facts(const struct connection *connection) {
    struct connection_facts facts = {
        .id = connection->id,
        .name = (const char *)connection->named.name.data,
        .state = connection_state_name(connection),
        .user = connection->user,
        .vhost = connection->vhost_name,
        .client_properties = connection->client_properties,
        .auth_mechanism = connection->mechanism,
        .local = socket_local_address(connection->socket),
        .peer = socket_peer_address(connection->socket),
        .tls = socket_tls(connection->socket),
        .traffic = socket_traffic(connection->socket),
        .send_pending_bytes = socket_backlog(connection->socket),
        .connected_at_ms = connection->connected_at_ms,
        .frame_max = connection->frame_max,
        .channel_max = connection->channel_max,
        .heartbeat_s = connection->heartbeat_s,
        .channels = (uint32_t)connection->channel_count,
    };
    field_get_string(table_find(connection->client_properties, "connection_name"),
                     &facts.user_provided_name);
    return facts;
}

void connection_force_close(struct connection *connection, struct bytes reason) {
    struct error err;
    error_set(&err, REPLY_CONNECTION_FORCED, "%.*s", BYTES_ARG(reason));
    connection_fail(connection, &err, METHOD_NONE);
}

const struct channel *channel_after(const struct connection *connection, uint16_t after_number) {
    size_t position = channel_position(connection, after_number + 1U);
    return position < connection->channel_count ? connection->channels[position] : NULL;
}

struct channel_facts channel_facts(const struct channel *channel) {
    if (channel->state != CHANNEL_OPEN)
        return (struct channel_facts){.number = channel->number, .state = "closing"};
    struct session_facts session = session_facts(channel->session);
    return (struct channel_facts){
        .number = channel->number,
        .state = channel->settings.is_congested ? "flow" : "running",
        .confirm = channel->settings.mode == PUBLISH_CONFIRMED,
        .transactional = channel->settings.mode == PUBLISH_TRANSACTED,
        .prefetch_count = channel->settings.prefetch,
        .global_prefetch_count = (uint16_t)session.shared_prefetch,
        .messages_uncommitted = channel->transaction.count,
        .acks_uncommitted = session.staged,
        .session = channel->session,
    };
}
