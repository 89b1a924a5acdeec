/* traffic.h: the producers and consumers of a run, from their first message to their last. */
#pragma once

#include "cmd/bench/meter.h"

/* Publishes until the duration, the count or a signal says stop, waits for what is still on its
 * way, and closes, but with --hold not the consumers. False if the driver failed; what did not
 * arrive shows in the results. */
bool traffic_run(struct load *load, struct meter *meter);
void traffic_free(struct load *load); /* harmless if none has run */
