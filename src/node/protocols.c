/* The only file outside protocol/ that names a protocol's folder. */
#include "node/protocols.h"

#include "node/config.h"
#include "node/settings.h"
#include "protocol/amqp091/protocol.h"

const struct port_kind port_kinds[PORT_KINDS_MAX + 1] = {
    {
        .title = "AMQP",
        .protocols = (const struct protocol *const[]){&amqp091_protocol, NULL},
        .plain = {"amqp",
                  (const char *const[]){"amqp091", "amqp0.9.1", "amqp0-9-1", "amqp0_9_1", NULL}},
        .secure = {"amqp/ssl", (const char *const[]){"amqps", NULL}},
    },
};
