/* shortage.h: work that costs many times its size, on a node that is short of something. */
#pragma once

#include "sim/site.h"

/* Publishes one message to many queues at once, with too little space, too few inodes or few
 * descriptors for them all. The run fails if the node takes on a write that it cannot finish. */
void shortage_fan_out(struct site *site);
