/* steward.h: what each node does by itself to keep the catalog, its peers and its groups in
 * step. It records members in the catalog, drops replicas that a group has let go of, grows
 * queues, takes back a node that lost its disk if that loses nothing, and drains this node when the
 * catalog says so. */
#pragma once

#include "admin/http/route.h"
#include "catalog/catalog.h"

/* Submits a command about a node, after adding the node to the catalog's table if it is missing
 * there, as a lone node is. */
struct catalog_request *steward_submit(const struct admin_options *node,
                                       struct catalog_command command, catalog_done *done,
                                       void *ctx);

/* Why a member that has come back without its data is not replaced; else NULL. Valid until the
 * return to the loop. */
const char *steward_why_waiting(struct admin *admin, uint32_t node);

/* Proposes the next version of the members of a queue that exists, and does not wait. */
void steward_set_members(const struct admin_options *node, uint64_t queue, struct members members);
