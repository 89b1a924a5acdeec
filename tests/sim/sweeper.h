/* sweeper.h: a client that asks for a purge or a deletion and does not always wait for the answer.
 * It then has a message confirmed through any node, and fails the run if that message goes missing:
 * to the request that it had left behind, or to a lifetime that has not passed. */
#pragma once

struct run;
struct sweeper;

#define SWEPT_QUEUE "swept"
enum { SWEPT_LIFETIME_MS = 30 * 60 * 1000 };

struct sweeper *sweeper_new(struct run *run);
void sweeper_quit(struct sweeper *sweeper); /* harmless if NULL */
