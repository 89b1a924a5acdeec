/* growth.h: quorum queues, streams and delayed exchanges get the replicas that they were
 * meant to have, as soon as there are nodes for them. */
#pragma once

#include "broker/broker.h"
#include "catalog/entities.h"

/* By its arguments, its policy or the configuration, however many nodes there are. */
unsigned growth_intended_size(const struct broker_options *node, const struct queue_def *queue);

/* The queue's replica limit if its members change to `next`. Only an operator removes a replica, so
 * a removal sets the limit. */
struct replica_limit growth_limit_after(const struct broker_options *node,
                                        const struct queue_def *queue, const struct members *next);

/* Proposes more members for some of the queues that this node leads. Returns whether any of its
 * replicas belongs to a queue that can still grow. */
bool growth_advance(const struct broker_options *node);
