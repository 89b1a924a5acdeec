/* address.h: RabbitMQ's version 2 addresses: /queues/NAME, /exchanges/NAME and /exchanges/NAME/KEY,
 * with each part percent-encoded. */
#pragma once

#include "base/buffer.h"

#define AMQP10_QUEUES "/queues/"
#define AMQP10_EXCHANGES "/exchanges/"

/* A decoded part. Names and keys are no longer than this in any protocol. */
struct amqp10_name {
    uint8_t len;
    uint8_t text[UINT8_MAX];
};

static inline struct bytes amqp10_name_bytes(const struct amqp10_name *name) {
    return (struct bytes){name->text, name->len};
}

/* False if an escape is bad or the result is too long. In a query, a plus is a space. */
bool amqp10_unescape(struct bytes part, bool is_query, struct amqp10_name *out);

struct amqp10_address {
    bool is_queue;
    struct amqp10_name name, key; /* the key of a queue is empty */
};

bool amqp10_parse_address(struct bytes text, struct amqp10_address *out);
