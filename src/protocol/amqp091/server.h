#pragma once

#include "client/server.h"

#define amqp_server_new client_server_new
#define amqp_server_close_all client_server_close_all
#define amqp_server_free client_server_free
void amqp_server_accept(void *server, struct socket *socket);
