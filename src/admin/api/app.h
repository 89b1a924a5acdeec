/* app.h: replies shared by a running node and one stopped by stop_app. */
#pragma once

#include "admin/http/route.h"

/* `state` is starting, running, stopping or stopped. */
json_t *app_json(const struct admin_options *node, const char *state);

/* For a join through `member`, "name@host[:port]": returns true if this node lists it as a member,
 * and then replies once it has met that node, or failed to. */
bool app_reply_if_member(struct request *req, const char *member);
