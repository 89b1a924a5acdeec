/* confirms.h: which of a session's numbered publishes still wait for queues. A publish is answered
 * once, when all its queues have: with a nack if any of them refused. A zeroed tracker is empty. */
#pragma once

#include "base/ring.h"

#include <stdbool.h>

struct confirms {
    struct ring publishes; /* uint32_t: how many queues it waits for, and flags */
    uint64_t answered;     /* the first publish in the ring has the next number */
    uint64_t unanswered;
    struct ring decided; /* struct number_run: since the last confirms_next returned false */
};

struct confirm {
    uint64_t number;
    bool multiple, stored;
};

void confirms_expect(struct confirms *confirms, uint64_t number, uint32_t queues);
/* Records one queue's answer for `count` consecutive publishes. */
void confirms_note(struct confirms *confirms, uint64_t first, uint32_t count, bool stored);
/* Marks every waiting publish as refused. Do not call confirms_note afterwards. */
void confirms_give_up(struct confirms *confirms);
/* The next confirm to send. Confirms are merged where possible, but none waits for an earlier
 * publish. */
bool confirms_next(struct confirms *confirms, struct confirm *confirm);
void confirms_free(struct confirms *confirms);
