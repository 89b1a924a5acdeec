/* members.h: faults of whole nodes that must lose no message: an unmounted disk, an operator who
 * forgets nodes that are only down, a data directory restored from an earlier copy. Each first
 * makes one replica lag, so that electing it would lose messages. */
#pragma once

struct run;

/* Plays some of these, if the run's queues can lose a node. Call it while clients publish. */
void members_upset(struct run *run);

/* Names a queue that is short of replicas which it could have, or whose members are changing. */
const char *members_unsettled(struct run *run);
