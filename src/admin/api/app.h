/* app.h: replies shared by a running node and one stopped by stop_app. */
#pragma once

#include "admin/http/route.h"

/* `state` is starting, running, stopping or stopped. */
json_t *app_json(const struct admin_options *node, const char *state);

/* For a join through `member`, "name@host[:port]": replies and returns true if that node is in this
 * cluster already. */
bool app_reply_if_member(struct request *req, const char *member);
