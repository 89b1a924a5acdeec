/* transfers.h: the messages that a queue hands to its node's forwarder: dead letters, and delayed
 * messages that are due. The queue keeps each until the forwarder says that its targets have it. */
#pragma once

#include "queue/core/core.h"

/* A zeroed struct is empty. It exists only on the leader, which rebuilds it from the state. */
struct transfers {
    struct ring waiting, unrouted; /* uint64_t ids */
    struct ring recalled;          /* struct recall: these go before those that wait */
    struct id_map stuck; /* uint64_t, by itself: the ids that are unrouted or held for a target */
    uint64_t sent_count, bytes_under_way;
    uint64_t retry_ms; /* when the unrouted messages are tried again */
};

void transfers_add(struct transfers *transfers, uint64_t id);
void transfers_free(struct transfers *transfers);

/* The id that should go now, if any. Follow it with transfers_send or transfers_skip. */
bool transfers_next(struct transfers *transfers, struct queue *queue, uint64_t *id);
/* Starts reading the entries of the next few, while the first is loading. */
void transfers_read_ahead(const struct transfers *transfers, struct queue *queue);
/* Takes the reference to `record`. */
void transfers_send(struct transfers *transfers, struct queue *queue, struct slice record,
                    enum death_reason reason, uint32_t failures);
void transfers_skip(struct transfers *transfers, struct queue *queue);

/* Abandons a message that is stuck. */
void transfers_drop(struct transfers *transfers, struct queue *queue, uint64_t id);

/* Takes a MAIL_TRANSFERRED. True if the message has arrived, so that the queue can let it go. */
bool transfers_hear(struct transfers *transfers, struct queue *queue,
                    const struct mail_transferred *news);
