/* protocol.h: MQTT 3.1, 3.1.1 and 5.0, for node/protocols.c. */
#pragma once

#include "client/protocol.h"

extern const struct protocol mqtt_protocol;
