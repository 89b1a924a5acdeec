/* reply_queues.h: a connection that makes and deletes reply queues, one after the other. */
#pragma once

#include "cmd/bench/load.h"

bool reply_queues_open(struct peer *peer, struct load *load);

/* Declares an exclusive queue, binds it, consumes from it and deletes it, awaiting each answer. */
bool reply_queues_cycle(struct peer *peer, struct load *load);
