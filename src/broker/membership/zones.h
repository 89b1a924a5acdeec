/* zones.h: which nodes fail together. A node's zone is its node_tags.zone, and a node without one
 * shares a zone with no other. */
#pragma once

#include "broker/broker.h"
#include "catalog/entities.h"

/* How many of the members that are not leaving are in the zone of `node`. */
unsigned zone_share(const struct catalog *catalog, const struct members *members, uint32_t node);

/* The zone that holds half or more of those members, so that the rest are no majority; or an empty
 * name. */
struct bytes zone_with_half(const struct catalog *catalog, const struct members *members);

/* Whether a node that can take a replica is in a zone with fewer of them than that of `node`. */
bool zone_has_emptier(const struct broker_options *parts, const struct members *members,
                      uint32_t node);

/* Replaces one of the queue's members with a node of an emptier zone. False if there is none. */
bool zone_plan_spread(const struct broker_options *parts, const struct queue_def *queue,
                      struct members *next);
