/* keeper.h: a client that consumes from an exclusive queue, and from an auto-delete queue that may
 * be on another node. Both must last for as long as its connection does. */
#pragma once

#include "sim/client.h"

struct keeper {
    struct client client;
    unsigned generation; /* of the auto-delete queue, which it declares on one connection... */
    bool has_declared;   /* ...and consumes from on the next */
    uint64_t home_boots;
};

struct keeper *keeper_new(struct run *run);
