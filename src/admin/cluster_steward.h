/* cluster_steward.h: what each node does by itself to keep the catalog, its peers and its groups in
 * step. It records members in the catalog, drops replicas that a group has let go of, takes back a
 * node that lost its disk, and drains this node when the catalog says so. */
#pragma once

#include "admin/route.h"
#include "catalog/catalog.h"

/* Submits a command about a node, after adding the node to the catalog's table if it is missing
 * there, as a lone node is. */
struct catalog_request *steward_submit(const struct admin_options *node,
                                       struct catalog_command command, catalog_done *done,
                                       void *ctx);

/* Proposes the next version of a queue's members, and does not wait. */
void steward_set_members(const struct admin_options *node, uint64_t queue, struct members members);
