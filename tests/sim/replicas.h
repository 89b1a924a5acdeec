/* replicas.h: checks on the inside of the nodes. libraft's own assertions are compiled out, so
 * Raft's invariants are checked here. */
#pragma once

struct replicas;
struct run;

struct replicas *replicas_new(struct run *run);

/* Fails the run if a term has had two leaders, if a restart makes a node forget that it led, if a
 * leader lacks an entry that was committed in an earlier term, or if two replicas have committed
 * different entries at one index. */
void replicas_check(struct replicas *replicas);

/* Names a queue that has no leader or is not empty, or a replica that lags; NULL if none does. */
const char *replicas_unfinished(struct run *run);

void replicas_describe(const struct replicas *replicas); /* to the trace */
