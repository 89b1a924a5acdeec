/* cluster_request.h: what the routes over actions.h share. */
#pragma once

#include "admin/http/route.h"
#include "broker/membership/actions.h"

/* The member with this name, or this node for "self". Otherwise it replies 404 and returns 0. */
uint32_t request_member(struct request *req, struct bytes name);

/* As request_queue, but a classic queue gets 400. */
struct queue_def *request_replicated_queue(struct request *req);

/* Runs the action, and then `answer`, or replies with its failure. It ends with the request. */
void request_act(struct request *req, struct cluster_order order,
                 void (*answer)(struct request *req, const struct cluster_outcome *outcome));
/* An `answer` for one queue: 204, or 503 with its problem. */
void answer_change(struct request *req, const struct cluster_outcome *outcome);
/* Appends a row with the outcome for queue `i`, unless that queue has been deleted. */
void add_outcome_row(json_t *rows, struct request *req, const struct cluster_outcome *outcome,
                     size_t i);

/* placement_routes.c */
struct members cluster_nodes(const struct admin_options *node);
json_t *failing_queue_json(const struct queue_def *queue); /* as health checks list one */
/* A list of those that live on one of the nodes, which lasts as long as the request; or NULL. */
json_t *classic_queues_on(struct request *req, const struct members *nodes);
