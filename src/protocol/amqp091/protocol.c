#include "protocol/amqp091/protocol.h"

#include "codec/amqp091/table.h"
#include "protocol/amqp091/channel.h"

static void free_client(struct client *client) {
    connection_free(connection_of(client));
}

static void close_client(struct client *client, const struct error *reason) {
    connection_fail(connection_of(client), reason, METHOD_NONE);
}

static bool owes_confirms(struct client *client) {
    struct connection *connection = connection_of(client);
    for (size_t i = 0; i < connection->channel_count; i++)
        if (publish_owes_answer(connection->channels[i]))
            return true;
    return false;
}

static void update_room(struct client *client) {
    struct connection *connection = connection_of(client);
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_set_room(connection->channels[i], connection_has_room(connection));
}

/* Channels hold their frames while the client leaves too many replies unread. */
static void drained(struct client *client) {
    struct connection *connection = connection_of(client);
    update_room(client);
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_wake(connection->channels[i]);
}

static void blocked(struct client *client, const char *reason) {
    struct connection *connection = connection_of(client);
    if (connection->traits & TRAIT_HEARS_BLOCKED)
        connection_send(
            connection, 0,
            &(struct method){.id = METHOD_CONNECTION_BLOCKED, .reason = bytes_of(reason)});
}

static void unblocked(struct client *client) {
    struct connection *connection = connection_of(client);
    if (connection->traits & TRAIT_HEARS_BLOCKED)
        connection_send(connection, 0, &(struct method){.id = METHOD_CONNECTION_UNBLOCKED});
}

static void permissions_changed(struct client *client) {
    struct connection *connection = connection_of(client);
    for (size_t i = 0; i < connection->channel_count; i++)
        channel_recheck_consumers(connection->channels[i]);
}

static void describe(const struct client *client, struct client_facts *facts) {
    const struct connection *connection = container_of(client, struct connection, client);
    facts->client_properties = connection->client_properties;
    field_get_string(table_find(connection->client_properties, "connection_name"),
                     &facts->user_provided_name);
    facts->frame_max = connection->frame_max;
    facts->channel_max = connection->channel_max;
    facts->heartbeat_s = connection->heartbeat_s;
    facts->channels = (uint32_t)connection->channel_count;
}

static struct channel_facts channel_after(const struct client *client, uint16_t after_number) {
    const struct connection *connection = container_of(client, struct connection, client);
    size_t position = channel_position(connection, after_number + 1U);
    if (position == connection->channel_count)
        return (struct channel_facts){0};
    const struct channel *channel = connection->channels[position];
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

const struct protocol amqp091_protocol = {
    .name = "AMQP 0-9-1",
    .label = "amqp091",
    .create = connection_create,
    .free = free_client,
    .received = connection_received,
    .disconnected = connection_disconnected,
    .backed_up = update_room,
    .drained = drained,
    .blocked = blocked,
    .unblocked = unblocked,
    .permissions_changed = permissions_changed,
    .owes_confirms = owes_confirms,
    .close = close_client,
    .describe = describe,
    .channel_after = channel_after,
};
