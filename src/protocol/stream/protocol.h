/* protocol.h: RabbitMQ's stream protocol. */
#pragma once

#include "client/protocol.h"

extern const struct protocol stream_protocol;
