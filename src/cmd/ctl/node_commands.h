/* node_commands.h: what other commands share with those about one node. */
#pragma once

#include "cmd/ctl/call.h"

#define GET_STATUS "GET /api/status?node=<node>"

/* Asks until the node answers that it serves, or the time is up. */
bool node_await_ready(struct call *call);
