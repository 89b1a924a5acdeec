/* change.h: handlers that change the catalog. Each function replies once the change holds on every
 * live node, with 201 if it made something and otherwise 204, or with the failure. The first
 * command of a request is subject to its If-Match or If-None-Match: see versions.h. */
#pragma once

#include "admin/definitions/draft.h"
#include "admin/http/route.h"
#include "broker/topology.h"

void reply_after_command(struct request *req, const struct catalog_command *command);

/* Drafts the body, to which the path's :vhost, :user, :component and :name have been added. */
void reply_after_draft(struct request *req, drafter *draft);
void reply_after_update(struct request *req, drafter *draft); /* the same, but never a 201 */

/* Drafts {"limits": {<the path's :limit>: value}}. It takes the reference to `value`. */
void reply_after_limit(struct request *req, json_t *value, drafter *draft);

/* For broker/topology.h: pass on `caller`, and keep the operation in `op`. */
struct topology_change {
    struct request *req;
    struct topology_caller caller;
    struct topology_op *op;
    const char *location; /* optional: the reply is 201 with this Location */
    bool is_logged;       /* log it as an operator's action; implied by tells_count */
    bool tells_count;     /* the reply has an X-Message-Count */
};
struct topology_change *topology_change_new(struct request *req);

void reply_message_count(struct request *req, uint64_t count); /* a 204 with X-Message-Count */
