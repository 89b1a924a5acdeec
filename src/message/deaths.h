/* deaths.h: the history that a dead letter carries in its annotations. */
#pragma once

#include "message/view.h"

enum death_reason {
    DEATH_REJECTED,
    DEATH_EXPIRED,
    DEATH_MAXLEN,
    DEATH_DELIVERY_LIMIT,
    DEATH_REASONS
};

const char *death_reason_name(enum death_reason reason); /* as x-death spells it */

struct death {
    struct bytes queue;
    enum death_reason reason;
    uint64_t wall_ms;
    bool replaces_keys; /* the queue sets a routing key, so CC is dropped */
    uint32_t failures;  /* of its deliveries from that queue */
};

/* Makes the message, of which `view` is a view, a dead letter. Its annotations then lie in `out`,
 * which must be empty. As in RabbitMQ 4, a history that a client published is replaced, not
 * continued. */
void death_record(struct message *message, const struct message_view *view,
                  const struct death *death, struct buffer *out);

/* Takes the times of that record of `x-death` off `rest`, which starts as the data of
 * DEATH_TIMES_ANNOTATION. A record that was stored without them has only its own whole seconds. */
struct death_times {
    int64_t first_ms, last_ms;
};
struct death_times death_take_times(struct bytes *rest, struct bytes record);

/* `failures`, and those of its deliveries from the queues that it has died in. */
uint32_t death_add_failures(const struct message *letter, uint32_t failures);

/* Where the message died, and the address that it had then. False if it never did. */
struct death_place {
    struct bytes queue, exchange, routing_key;
};
bool death_latest(const struct message *message, struct death_place *out);
bool death_first(const struct message *message, struct death_place *out);

/* Drops its deaths, and hides any history that its publisher sent. */
void death_clear_history(struct message *message);

/* Records an operator's move, so that earlier deaths no longer count as a cycle. */
void death_note_move(struct message *message);

/* Whether the dead letter has died in that queue, and no client has rejected it and no operator has
 * moved it since: then sending it there again would go on for ever. */
bool death_is_cycle(const struct message *letter, struct bytes queue);

/* Appends an array of the message's routing key and CC keys. */
void put_routing_keys(struct buffer *table, const char *name, const struct message *message,
                      const struct message_view *view);
