/* protocol.h: STOMP 1.0 to 1.2, with RabbitMQ's destinations. */
#pragma once

#include "client/protocol.h"

extern const struct protocol stomp_protocol;
