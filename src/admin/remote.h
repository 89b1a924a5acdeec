/* remote.h: asking a node, this one or another, to run a named procedure. Arguments and results are
 * JSON, so keep each to a few hundred rows and page through more. The asking node has checked the
 * user's rights; a procedure trusts its caller. */
#pragma once

#include "admin/http/route.h"

struct call;

/* `run` must end the call exactly once, at once or later. `args` is borrowed until then. Names are
 * part of the protocol between nodes. */
struct procedure {
    const char *name;
    void (*run)(struct admin *admin, struct call *call, json_t *args);
};

/* A request that ends with the call, for request_alloc, request_later, request_work, request_on_end
 * and remote_call. It has no path or user, and takes no reply. */
struct request *call_request(struct call *call);

void call_return(struct call *call, json_t *result); /* takes the reference */
void call_fail(struct call *call, const struct error *err);

/* `done` comes in a later turn, with a borrowed result, or with NULL and the reason: the
 * procedure's own, or that the node is down or silent. It does not come if the request has ended.
 * All three take the reference to `args`. */
void remote_call(struct request *req, const char *node, const char *procedure, json_t *args,
                 void (*done)(struct request *req, void *ctx, json_t *result,
                              const struct error *err),
                 void *ctx);

/* Asks every node of the cluster. `results` is a borrowed object with a member for each node's
 * name: its result, or null if it gave none. */
void remote_gather(struct request *req, const char *procedure, json_t *args,
                   void (*done)(struct request *req, void *ctx, json_t *results), void *ctx);

/* Replies with the node's result (204 if that is null), or with its failure. */
void reply_from_node(struct request *req, const char *node, const char *procedure, json_t *args);

/* The names of the nodes that have left a call of this request unanswered, or are still starting:
 * a borrowed array, or NULL if there are none. The reply has them in X-Silent-Nodes. */
json_t *remote_silent_nodes(const struct request *req);

/* If there are such nodes, replies 503 with their names and "so <consequence>", and returns true.
 */
bool reply_if_nodes_silent(struct request *req, const char *consequence);
