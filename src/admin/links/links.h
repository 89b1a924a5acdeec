/* links.h: shovels and federation links, as operators define and see them. */
#pragma once

#include "admin/definitions/draft.h"
#include "admin/remote.h"

struct findings;

/* definition.c */
drafter draft_link_parameter; /* vhost, component, name, value */
json_t *link_parameter_value(const struct vhost_parameter *parameter);
void reply_after_parameter_deletion(struct request *req, struct bytes component);

/* status.c. The procedure "links.list" gives a row for each link that its node knows, in RabbitMQ's
 * form for its "kind". links_merge takes the results of gathering it, and returns one row for each
 * link: that of the node which runs it, if any does. */
void links_report(struct admin *admin, struct call *call, json_t *args);
json_t *links_merge(json_t *results);

struct link;
struct link_id {
    char text[9];
};
struct link_id link_id(const struct link *link);
const char *link_problem(const struct link *link); /* NULL, or why it moves nothing */

/* For the doctor, of the links that run on this node. `vhosts` has their names as its keys. */
void examine_links(struct findings *findings, const struct admin_options *node,
                   const json_t *vhosts, uint64_t waiting_ms);
