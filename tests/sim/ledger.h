/* ledger.h: every message that was published and what became of it, as the clients saw it. No
 * message is ever published twice, so the ledger can tell each loss, repeat and change of order. */
#pragma once

#include "base/buffer.h"
#include "base/id_map.h"
#include "sim/plan.h"

struct delivery;
struct run;

enum answer { UNANSWERED, CONFIRMED, NACKED, ROLLED_BACK };

/* A message's id is its place in the ledger, so ids rise in the order of publishing. */
struct ledger_entry {
    uint32_t channel; /* numbers the channel that published it */
    uint32_t size;
    queue_set routed, queues; /* where it was published to, and where it is to be consumed */
    uint8_t priority;
    bool is_persistent;

    enum answer answer;
    bool may_be_deleted; /* from the orders: an operator has asked for that */
    queue_set delivered_unmarked;
    queue_set delivered, settled; /* a stream's message is settled once it has been read */
};

/* The ids of a stream's messages by offset; UINT64_MAX where none has been read. */
struct stream_record {
    uint64_t *ids;
    size_t count, capacity;
};

struct ledger {
    struct run *run;
    struct ledger_entry *entries;
    size_t count, capacity;
    uint32_t channel_count;
    uint64_t confirmed_count;
    struct stream_record streams[QUEUE_COUNT];
    /* How many more first deliveries of a quorum queue may be marked as redelivered. */
    uint64_t needless_marks_left[QUEUE_COUNT];
    bool is_closed;
};

/* What one consumer has seen since it subscribed. Zeroed at first. */
struct witness {
    const char *name;
    enum queue_id queue;
    struct id_map latest; /* by channel and priority: the highest id seen, plus one */
    uint64_t next_offset; /* of a stream */
};

uint64_t ledger_add(struct ledger *ledger, struct ledger_entry entry);
void ledger_write_body(const struct ledger *ledger, uint64_t id, struct buffer *out);
void ledger_answer(struct ledger *ledger, uint64_t id, enum answer answer);

/* Checks a delivery against all that is known, and returns the message's id. */
uint64_t ledger_witness(struct ledger *ledger, struct witness *witness,
                        const struct delivery *delivery);
void ledger_settle(struct ledger *ledger, enum queue_id queue, uint64_t id);

static inline bool ledger_is_to_be_rejected(enum queue_id queue, uint64_t id) {
    return queue == Q_ORDERS && id % 5 == 0;
}

/* Names a confirmed message that no consumer has settled yet; NULL if there is none. */
const char *ledger_unsettled(struct run *run);

/* The queues are empty: from now on only streams may deliver. */
void ledger_close(struct ledger *ledger);

/* Checks that retention has left enough of a stream that now starts at this offset. */
void ledger_check_retained(const struct ledger *ledger, enum queue_id queue, uint64_t first_offset);
