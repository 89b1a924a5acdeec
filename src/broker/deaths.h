/* deaths.h: the history that a dead letter carries in its headers. */
#pragma once

#include "amqp/message.h"
#include "queue/report.h"

struct death {
    struct bytes queue;
    enum death_reason reason;
    uint64_t wall_ms;
    bool replaces_keys; /* the queue names a routing key, so CC goes */
};

/* Appends the properties that the message has after this death. As in RabbitMQ 4, a history that a
 * client published is replaced, not continued. */
void death_record(struct buffer *properties, const struct message *message,
                  const struct death *death);

/* Whether these headers say that the message died in that queue, and no client has rejected it
 * since: then sending it there again would go on for ever. */
bool death_is_cycle(struct bytes headers, struct bytes queue);

/* Appends an array of the message's routing key and CC keys. */
void put_routing_keys(struct buffer *table, const char *name, const struct message *message);
