/* login.h: the SASL mechanisms. Each takes one step. */
#pragma once

#include "base/buffer.h"
#include "protocol/amqp091/connection.h"

/* Appends the names of those that this client may use, separated by spaces. */
void login_put_mechanisms(struct buffer *out, struct connection *connection);

/* Sets the connection's mechanism and user. A refusal is ACCESS_REFUSED: it tells the client
 * nothing of the cause, which is logged. */
bool login(struct connection *connection, struct bytes mechanism, struct bytes response,
           struct error *err);
