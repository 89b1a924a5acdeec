/* node_report.h: what this node says of itself. Each json_t returned is a new reference. */
#pragma once

#include "admin/http/route.h"

json_t *node_json(struct admin *admin);      /* a row of /api/nodes */
json_t *status_json(struct admin *admin);    /* as `rabbitmqctl status --formatter json` */
json_t *listeners_json(struct admin *admin); /* as in /api/overview */
json_t *exchange_types_json(void);

/* RabbitMQ's Erlang fields, empty or 0, for clients that require them. */
json_t *erlang_json(void);

/* Adds {"node", "resource"} to an array for each alarm of a node. */
void append_alarms(json_t *rows, const struct admin_options *node, uint32_t id);

bool node_is_draining(const struct admin_options *node, uint32_t id);

/* overview.c: connection_created and its like, with their rates, for this node. */
json_t *churn_json(struct admin *admin);

/* health.c: why the node takes no clients, or NULL if it does. */
const char *node_why_not_in_service(const struct admin *admin);
