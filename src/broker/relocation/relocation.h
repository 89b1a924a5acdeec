/* relocation.h: moves a classic queue to another node while it is in use.
 *
 * CATALOG_BEGIN_RELOCATION starts it. The old home copies the queue's log to the new one while the
 * queue serves (departure.c), freezes it, and sends the rest with its state. The new home syncs
 * that and submits CATALOG_END_RELOCATION (arrival.c). Either may submit a failure instead. Both
 * keep their data, and a frozen queue stays frozen, until the catalog says which came first. */
#pragma once

#include "base/slice.h"

struct broker;
struct resident;

void relocations_start(struct broker *broker);
void relocations_stop(struct broker *broker);

/* Call it first when a definition changes. Ends this node's part in a move that is over. If the
 * queue has arrived here, it returns the state for queue_continue; otherwise an empty slice. */
struct slice relocation_conclude(struct resident *resident);
/* Call it last. Begins this node's part in a new move, if there is one. */
void relocation_begin(struct broker *broker, struct resident *resident);
/* The queue is deleted, or the node stops. Harmless if there is no move. */
void relocation_drop(struct resident *resident, bool is_deleted);
