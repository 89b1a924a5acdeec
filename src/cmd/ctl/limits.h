/* limits.h: the limits of users and of virtual hosts, which their commands treat alike. */
#pragma once

#include "cmd/ctl/call.h"

/* Sends the command's request for each member of <definition>, as <limit_type> and <value>. */
bool limits_set(struct call *call);

/* Sends `removal` for each limit that the request `listing` finds, but for those that
 * `kept` has. */
bool limits_clear(struct call *call, const char *listing, const char *removal, const json_t *kept);

/* Prints one owner's limits as JSON, or with --global a table of everyone's. */
bool limits_list(struct call *call, const char *owner);
