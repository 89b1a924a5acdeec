/* cluster_name.h: the name by which clients and other brokers know this cluster. Every node gives
 * the same one: the global parameter, else the setting, else the name of the first node. */
#pragma once

#include "base/bytes.h"

struct broker;

struct bytes broker_cluster_name(const struct broker *broker); /* for bytes_free */

/* Stores a name that is only the first node's, which would change with the nodes. Federation names
 * its queues after it, and finds circles by it. */
void broker_fix_cluster_name(struct broker *broker);
