/* stray.h: handles a node that founded a cluster by discovery while an existing one was
 * unreachable. It stops serving as soon as it meets that cluster, and joins it automatically if
 * that loses no message and no data from before this start. */
#pragma once

#include "broker/membership/steward.h"

struct stray;

struct stray *stray_new(struct broker *broker, struct steward_host host); /* once the node serves */
void stray_free(struct stray *stray);                                     /* harmless if NULL */
