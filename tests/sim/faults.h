/* faults.h: what goes wrong in a run. */
#pragma once

struct run;

/* Injects the plan's number of faults, often several at once, and continues until enough messages
 * have been confirmed. Then it undoes them all, though the plan may leave one node dead. */
void faults_rage(struct run *run);
