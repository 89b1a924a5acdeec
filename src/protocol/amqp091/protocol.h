/* protocol.h: AMQP 0-9-1, as client/ drives it. The rest of this folder is private. */
#pragma once

#include "client/protocol.h"

extern const struct protocol amqp091_protocol;
