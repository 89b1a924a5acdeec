/* federation.h: what the links of exchanges and of queues share. */
#pragma once

#include "bridge/link.h"

void federation_configure(struct link *link);
/* The exchange or queue that it reads from. */
struct bytes federation_upstream_name(const struct link *link);

/* Starts a rewrite, and leaves in the link's scratch the first fields of its x-received-from.
 * Returns the message's headers. */
struct bytes federation_begin_hop(struct link *link, const struct parcel *parcel,
                                  const struct message *message);
