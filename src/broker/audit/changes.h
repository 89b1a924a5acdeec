/* changes.h: turns the changes to definitions that this node has submitted into records of the
 * audit trail and into events, whichever protocol, route or command asked for them. */
#pragma once

#include "broker/audit/trail.h"

struct broker;
struct change_recorder;

struct change_recorder *change_recorder_new(struct broker *broker);
void change_recorder_free(struct change_recorder **recorder);

bool change_is_recorded(enum catalog_op op);

/* Records nothing if the queue has gone since. */
void audit_add_purge(struct broker *broker, const struct actor *actor, uint64_t queue_id,
                     uint64_t messages);
