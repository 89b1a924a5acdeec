/* triage.h: an operator who browses the orders through any node, and deletes, dead-letters or
 * releases one of them, whoever holds it. */
#pragma once

#include <stdint.h>

struct run;

struct triage { /* zeroed at first */
    uint64_t next_ms;
};

void triage_tend(struct triage *triage, struct run *run);
void triage_stop(struct triage *triage);
