/* detours.h: what is done about messages that no consumer can reach. Those on the shelf are moved:
 * during the faults to a tray that has too little room, and in the end to the parked queue. Dead
 * letters that wait for a closed queue see it deleted, and the parked queue bound in its place. */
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
