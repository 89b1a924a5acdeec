/* vhost_defaults.h: the users, operator policies and limits that a new vhost starts with.
 *
 * They are the node's `vhost_defaults`: an object whose "users", "policies" and "limits" each have
 * an object for every name. That is the body for the drafters, with a "vhost_pattern" unless it is
 * for every vhost. */
#pragma once

#include "admin/definitions/draft.h"

/* Emits what applies to the vhost, which has just been emitted. A user who exists keeps password
 * and tags. Of the limits, only the first that match count. */
bool draft_vhost_defaults(struct draft *draft, struct bytes vhost);
bool draft_check_vhost_defaults(struct draft *draft, struct bytes vhost); /* emits nothing */
