/* What the event exchange and the audit trail are told of clients. */
#include "client/client.h"

#include "base/numbers.h"
#include "broker/events.h"
#include "codec/amqp091/table.h"

struct actor client_actor(const struct client *client) {
    struct actor actor = {.protocol = client->protocol->name};
    actor_set_user(&actor, client->user);
    const char *name = (const char *)client->named.name.data; /* it starts with the address */
    memcpy(actor.address, name, strcspn(name, " "));
    return actor;
}

static void put_ends(struct buffer *headers, const struct client *client) {
    struct address local = socket_local_address(client->socket);
    struct address peer = socket_peer_address(client->socket);
    table_put_text(headers, "host", local.host);
    table_put_i64(headers, "port", local.port);
    table_put_text(headers, "peer_host", peer.host);
    table_put_i64(headers, "peer_port", peer.port);
    table_put_bool(headers, "ssl", socket_tls(client->socket) != NULL);
    table_put_text(headers, "protocol", client->protocol->name);
    if (client->mechanism != NULL)
        table_put_text(headers, "auth_mechanism", client->mechanism);
}

static void put_login(struct buffer *headers, const struct client *client) {
    table_put_string(headers, "vhost", client->vhost_name);
    table_put_string(headers, "user", client->user);
    table_put_string(headers, "user_who_performed_action", client->user);
    table_put_text(headers, "node", client->server->options.node_name);
}

static void raise_and_free(const struct client *client, const char *key, struct buffer *headers) {
    event_raise(client->server->broker, key, buffer_bytes(headers));
    buffer_free(headers);
}

void client_note_login(const struct client *client, struct bytes user,
                       const struct error *refusal) {
    if (!events_are_wanted(client->server->broker))
        return;
    struct buffer headers = {0};
    table_put_string(&headers, "name", (struct bytes){user.data, min_u64(user.len, UINT8_MAX)});
    table_put_text(&headers, "connection_type", "network");
    table_put_string(&headers, "connection_name", client->named.name);
    put_ends(&headers, client);
    if (refusal != NULL)
        table_put_text(&headers, "error", error_detail(refusal));
    raise_and_free(client,
                   refusal != NULL ? "user.authentication.failure" : "user.authentication.success",
                   &headers);
}

void client_note_connection(const struct client *client, bool is_created) {
    if (!events_are_wanted(client->server->broker))
        return;
    struct buffer headers = {0};
    table_put_string(&headers, "name", client->named.name);
    event_put_pid(client->server->broker, &headers, "pid", client->id, 0);
    put_login(&headers, client);
    put_ends(&headers, client);
    if (is_created) {
        struct client_facts facts = client_facts(client);
        table_put_text(&headers, "type", "network");
        table_put_i64(&headers, "connected_at", (int64_t)facts.connected_at_ms);
        table_put_i64(&headers, "timeout", facts.heartbeat_s);
        table_put_i64(&headers, "frame_max", facts.frame_max);
        table_put_i64(&headers, "channel_max", facts.channel_max);
        table_put(&headers, "client_properties",
                  (struct field_value){FIELD_TABLE, facts.client_properties});
        if (facts.user_provided_name.len > 0)
            table_put_string(&headers, "user_provided_name", facts.user_provided_name);
    }
    raise_and_free(client, is_created ? "connection.created" : "connection.closed", &headers);
}

void client_note_channel(const struct client *client, uint16_t number, bool is_created) {
    if (!events_are_wanted(client->server->broker))
        return;
    struct buffer headers = {0};
    char *name = memory_printf("%.*s (%u)", BYTES_ARG(client->named.name), number);
    table_put_text(&headers, "name", name);
    free(name);
    event_put_pid(client->server->broker, &headers, "pid", client->id, number);
    event_put_pid(client->server->broker, &headers, "connection", client->id, 0);
    table_put_i64(&headers, "number", number);
    put_login(&headers, client);
    raise_and_free(client, is_created ? "channel.created" : "channel.closed", &headers);
}
