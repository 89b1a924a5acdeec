/* detours.h: recovers the messages that no consumer can reach. Those in Q_SHELF are moved: during
 * the faults to Q_TRAY, which has too little room, and at the end to Q_PARKED. For dead letters
 * that wait for CLOSED_QUEUE, that queue is deleted and Q_PARKED is bound in its place. */
#pragma once

#include <stdbool.h>

struct detours;
struct run;

struct detours *detours_new(struct run *run);
/* Call it often, between the simulation's steps. */
void detours_tend(struct detours *detours);
void detours_hurry(struct detours *detours);                   /* the faults are over */
const char *detours_unfinished(const struct detours *detours); /* or NULL */
void detours_quit(struct detours *detours);
