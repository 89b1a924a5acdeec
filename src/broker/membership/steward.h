/* steward.h: what each node does by itself to keep the catalog, its peers and its groups in
 * step. It records members in the catalog, drops replicas that a group has let go of, grows
 * queues, takes back a node that lost its disk if that loses nothing, and drains this node when the
 * catalog says so. */
#pragma once

#include "broker/broker.h"
#include "catalog/catalog.h"

struct steward;

/* What the steward asks of its node. */
struct steward_host {
    void (*restart)(void *context);
    void (*set_serving)(void *context, bool serving); /* opens or closes the clients' ports */
    void *context;
};

struct steward *steward_new(struct broker *broker, struct steward_host host);
void steward_set_ready(struct steward *steward); /* the node has started to serve */
void steward_free(struct steward **steward);     /* harmless if NULL */

/* Submits a command about a node, after adding the node to the catalog's table if it is missing
 * there, as a lone node is. */
struct catalog_request *steward_submit(const struct broker_options *node,
                                       struct catalog_command command, catalog_done *done,
                                       void *ctx);

/* Why a member that has come back without its data is not replaced; else NULL. Valid until the
 * return to the loop. */
const char *steward_why_waiting(const struct steward *steward, uint32_t node);

/* Proposes the next version of the members of a queue that exists, and does not wait. */
void steward_set_members(const struct broker_options *node, uint64_t queue, struct members members);
