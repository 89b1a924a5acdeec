/* faults.h: what goes wrong in a run. */
#pragma once

struct run;

/* Strikes the plan's number of faults, often several at once, and goes on until enough messages
 * have been confirmed. Then it mends them all, though the plan may leave one node dead. */
void faults_rage(struct run *run);
