/* protocol.h: AMQP 1.0, for the table in node/protocols.c. */
#pragma once

#include "client/protocol.h"

extern const struct protocol amqp10_protocol;
