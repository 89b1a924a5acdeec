/* members.h: what goes wrong with whole nodes, and must cost no message: disks that are not
 * mounted, an operator who forgets nodes that are only down, a data directory put back to an
 * earlier copy. Each first leaves a replica behind, which would lead if the cluster were careless.
 */
#pragma once

struct run;

/* Plays some of these, if the run's queues can lose a node. Call it while clients publish. */
void members_upset(struct run *run);

/* Names a queue that is short of replicas which it could have, or whose members are changing. */
const char *members_unsettled(struct run *run);
