/* stray.h: a node that founded a cluster by discovery, while its deployment already had one that it
 * could not see, stops serving as soon as it meets that. It joins by itself if this loses no
 * message, and nothing from before its start. */
#pragma once

#include "broker/membership/steward.h"

struct stray;

struct stray *stray_new(struct broker *broker, struct steward_host host); /* once the node serves */
void stray_free(struct stray *stray);                                     /* harmless if NULL */
