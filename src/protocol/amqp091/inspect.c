#include "protocol/amqp091/inspect.h"

#include "protocol/amqp091/channel.h"
#include "protocol/amqp091/protocol.h"
#include "protocol/amqp091/server.h"

void amqp_server_accept(void *server, struct socket *socket) {
    client_new(server, &amqp091_protocol, socket, 0);
}

const struct channel *channel_after(const struct connection *connection, uint16_t after_number) {
    size_t position = channel_position(connection, after_number + 1U);
    return position < connection->channel_count ? connection->channels[position] : NULL;
}

struct channel_facts channel_facts(const struct channel *channel) {
    return client_channel_after(&channel->connection->client, channel->number - 1);
}
