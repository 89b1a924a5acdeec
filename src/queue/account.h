/* account.h: how many messages have entered a queue, and how many have left it in each way. The
 * first less the others is its depth. It is part of the queue's state, so every replica has it and
 * a restart keeps it. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/numbers.h"
#include "message/deaths.h"

/* Why a message died: an enum death_reason, or this. The numbers are written to disk. */
enum { DEATH_BY_OPERATOR = DEATH_REASONS, DEATH_CAUSES };
_Static_assert(DEATH_BY_OPERATOR == 4, "a new reason needs a number of its own");

/* How a message left. The numbers are written to disk. */
enum fate {
    FATE_UNRECORDED, /* in a log from before queues kept an account */
    FATE_ACKED,
    FATE_AUTO_ACKED,
    FATE_MOVED,
    FATE_PURGED,
    FATE_TRIMMED, /* by a stream's retention */
    FATE_RESTART, /* it was transient */
    FATE_DAMAGED,
    FATE_DIED, /* two for each cause: see fate_of_death */
    FATES = FATE_DIED + 2 * DEATH_CAUSES
};

/* A dead letter that no queue has taken counts as not dead-lettered. */
static inline enum fate fate_of_death(unsigned cause, bool is_dead_lettered) {
    return (enum fate)(FATE_DIED + 2 * cause + is_dead_lettered);
}

enum fate_outcome { FATE_IS_CONSUMED, FATE_IS_MOVED, FATE_IS_DEAD_LETTERED, FATE_IS_DISCARDED };

/* The names are those of the API and the metrics. */
const char *fate_reason(enum fate fate);
enum fate_outcome fate_outcome(enum fate fate);
const char *fate_outcome_name(enum fate_outcome outcome);

struct account {
    uint64_t entered;
    uint64_t refused; /* these did not enter, unless reject-publish-dlx dead-lettered them */
    uint64_t left[FATES];
};

static inline void account_leave(struct account *account, enum fate fate, uint64_t count) {
    if (fate != FATE_UNRECORDED)
        account->left[fate] += count;
    else /* the account begins with the messages that outlived the old log */
        account->entered = subtract_saturating(account->entered, count);
}

uint64_t account_left(const struct account *account); /* in all ways */
uint64_t account_left_as(const struct account *account, enum fate_outcome outcome);

void write_account(struct buffer *out, const struct account *account);
struct account read_account(struct cursor *in);

/* Appends "100 expired, 1 over the delivery limit" or the like, of the messages that were
 * discarded. */
void account_describe_discards(struct buffer *out, const struct account *account);
