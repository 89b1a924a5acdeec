/* node_commands.h: what other commands share with those about one node. */
#pragma once

#include "cmd/ctl/call.h"

#define GET_STATUS "GET /api/status?node=<node>"
#define GET_APP "GET /api/app?node=<node>"
#define REPLICA_COLUMNS                                                                            \
    "Node+Name Raft+State Membership Last+Log+Index Last+Written Last+Applied Commit+Index "       \
    "Snapshot+Index Term"

/* Whether the answer to GET_APP has this state. */
bool node_is(const struct call *call, const char *state);

/* Asks until the node is in one of the states, which spaces separate, or the time is up. */
bool node_await(struct call *call, const char *states);

/* Sends the command's request, keeps the answer as the value "result", and waits out the restart
 * that follows on a stopped node whether or not it succeeded. */
bool node_perform_and_settle(struct call *call);

/* As call_perform, and lists the queues that the answer says would stop. */
bool run_naming_queues(struct call *call);
