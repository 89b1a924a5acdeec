#include "client/inspect.h"

#include "client/client.h"

struct client_server_facts client_server_facts(const struct client_server *server) {
    struct client_server_facts facts = server->facts;
    catalog_for_each_linked (struct client, client, &server->clients, in_server) {
        struct socket_traffic traffic = socket_traffic(client->socket);
        facts.received_bytes += traffic.received.total;
        facts.sent_bytes += traffic.sent.total;
    }
    for (const struct protocol_tally *t = NULL; (t = tally_next_protocol(server, t)) != NULL;) {
        facts.publishers += t->publishers;
        for (size_t i = 0; i < SIZE_BUCKETS; i++)
            facts.size_buckets[i] += t->size_buckets[i];
    }
    return facts;
}

/* A walk passes the id of the last connection that it saw, or one less to get that connection
 * again. The search starts from the first connection only if that one has gone. */
static struct list_node *start_of_search(struct client_server *server, uint64_t after_id) {
    struct client *near = id_map_get(&server->by_id, after_id + 1);
    if (near == NULL)
        near = id_map_get(&server->by_id, after_id);
    return near != NULL ? &near->in_server : list_first(&server->clients);
}

struct client *client_after(struct client_server *server, uint64_t after_id) {
    for (struct list_node *node = start_of_search(server, after_id); node != NULL;
         node = list_next(&server->clients, node)) {
        struct client *client = container_of(node, struct client, in_server);
        if (client->id > after_id && client->vhost != NULL)
            return client;
    }
    return NULL;
}

struct client *client_find(struct client_server *server, struct bytes name) {
    struct name_node *node = name_map_find(&server->by_name, name);
    return node == NULL ? NULL : container_of(node, struct client, named);
}

static const char *client_state_name(const struct client *client) {
    if (!client->is_running)
        return "closing";
    if (client->is_blocked)
        return "blocked";
    if (alarms_in_cluster(client->server->options.alarms) != 0)
        return "blocking";
    return client->is_paused ? "flow" : "running";
}

struct client_facts client_facts(const struct client *client) {
    struct client_facts facts = {
        .id = client->id,
        .name = (const char *)client->named.name.data,
        .state = client_state_name(client),
        .user = client->user,
        .vhost = client->vhost_name,
        .protocol = client->protocol->name,
        .auth_mechanism = client->mechanism,
        .local = socket_local_address(client->socket),
        .peer = socket_peer_address(client->socket),
        .tls = socket_tls(client->socket),
        .traffic = socket_traffic(client->socket),
        .send_pending_bytes = socket_backlog(client->socket),
        .connected_at_ms = client->connected_at_ms,
    };
    client->protocol->describe(client, &facts);
    return facts;
}

void client_put_details(const struct client *client, struct buffer *table) {
    if (client->protocol->put_details != NULL)
        client->protocol->put_details(client, table);
}

bool client_server_next_row(struct client_server *server, const struct protocol_listing *listing,
                            struct buffer *key, struct buffer *row) {
    for (size_t i = 0; i < server->state_count; i++) {
        const struct protocol_state *own = &server->states[i];
        if (own->protocol->next_row != NULL &&
            own->protocol->next_row(own->state, listing, key, row))
            return true;
    }
    return false;
}

struct listing_size client_server_listing_size(struct client_server *server, struct bytes name) {
    struct listing_size sum = {0};
    for (size_t i = 0; i < server->state_count; i++) {
        const struct protocol_state *own = &server->states[i];
        if (own->protocol->add_size != NULL)
            catalog_for_each (struct vhost, vhost, &server->catalog->vhosts)
                own->protocol->add_size(own->state, &(struct protocol_listing){name, vhost}, &sum);
    }
    return sum;
}

bool client_server_remove_row(struct client_server *server, const struct protocol_listing *listing,
                              struct bytes name) {
    for (size_t i = 0; i < server->state_count; i++) {
        const struct protocol_state *own = &server->states[i];
        if (own->protocol->remove_row != NULL &&
            own->protocol->remove_row(own->state, listing, name))
            return true;
    }
    return false;
}

void client_force_close(struct client *client, struct bytes reason) {
    struct error err;
    error_set(&err, REPLY_CONNECTION_FORCED, "%.*s", BYTES_ARG(reason));
    client->protocol->close(client, &err);
}

bool client_put_sessions(const struct client *client, struct buffer *array) {
    if (client->protocol->put_sessions != NULL)
        client->protocol->put_sessions(client, array);
    return client->protocol->put_sessions != NULL;
}

struct channel_facts client_channel_after(const struct client *client, uint16_t after_number) {
    if (client->vhost == NULL)
        return (struct channel_facts){0};
    return client->protocol->channel_after(client, after_number);
}
