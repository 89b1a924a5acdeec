#pragma once

#include "client/inspect.h"

struct channel;
struct connection;
#define amqp_server_facts client_server_facts
#define connection_facts client_facts
#define client_facts(c) client_facts((const struct client *)(c))
#define connection_after(server, id) ((struct connection *)client_after(server, id))
#define connection_find(server, name) ((struct connection *)client_find(server, name))
#define connection_force_close(c, reason) client_force_close((struct client *)(c), reason)
const struct channel *channel_after(const struct connection *connection, uint16_t after_number);
struct channel_facts channel_facts(const struct channel *channel);
