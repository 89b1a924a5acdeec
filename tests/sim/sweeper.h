/* sweeper.h: a client that requests a purge or a deletion and does not always wait for the answer.
 * It then has a message confirmed through any node, and fails the run if the abandoned request, or
 * a premature expiry, removes that message. */
#pragma once

struct run;
struct sweeper;

#define SWEPT_QUEUE "swept"
enum { SWEPT_LIFETIME_MS = 30 * 60 * 1000 };

struct sweeper *sweeper_new(struct run *run);
void sweeper_quit(struct sweeper *sweeper); /* harmless if NULL */
