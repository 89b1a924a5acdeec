/* deaths.h: the history that a dead letter carries in its headers. */
#pragma once

#include "message/message.h"
#include "queue/report.h"

struct death {
    struct bytes queue;
    enum death_reason reason;
    uint64_t wall_ms;
    bool replaces_keys; /* the queue names a routing key, so CC goes */
};

/* Makes the message a dead letter, whose properties are in the buffer, which must be empty. As in
 * RabbitMQ 4, a history that a client published is replaced, not continued. */
void death_record(struct message *message, struct buffer *properties, const struct death *death);

/* An operator has moved the message, so its deaths so far make no cycle. */
void death_note_move(struct message *message);

/* Whether the dead letter has died in that queue, and no client has rejected it and no operator has
 * moved it since: then sending it there again would go on for ever. */
bool death_is_cycle(const struct message *letter, struct bytes queue);

/* Appends an array of the message's routing key and CC keys. */
void put_routing_keys(struct buffer *table, const char *name, const struct message *message);
