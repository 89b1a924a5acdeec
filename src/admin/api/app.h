/* app.h: what a running node and one stopped by stop_app answer alike. */
#pragma once

#include "admin/http/route.h"

/* `state` is starting, running, stopping or stopped. */
json_t *app_json(const struct admin_options *node, const char *state);

/* For a join through `member`, "name@host[:port]": if that is another node of this one's cluster,
 * there is nothing to do, and this replies so. */
bool app_reply_if_member(struct request *req, const char *member);
