/* dial.h: making an outgoing connection: resolving its name, then trying each address in turn. */
#pragma once

#include "os/linux/machine.h"

struct dial;

/* Calls `done` once, in a later task, with a connected descriptor or with -1 and the reason. The
 * dial is gone by then. */
struct dial *dial_start(struct os *os, struct endpoint where,
                        void (*done)(void *ctx, int fd, const char *failure), void *ctx);
void dial_cancel(struct dial *dial);
