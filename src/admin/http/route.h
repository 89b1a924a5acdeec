/* route.h: how a file adds to the HTTP API. It defines a module, whose rows name a method, a path,
 * the right that the caller needs and a handler, and lists it in modules.c.
 *
 * A handler runs only after the router has checked the right. It must answer exactly once, with one
 * of the reply_ functions, at once or in a later turn. The request stays valid until then even if
 * the client has gone, and must not be used afterwards. */
#pragma once

#include "admin/admin.h"
#include "auth/access.h"
#include "base/buffer.h"
#include "base/bytes.h"
#include "catalog/password.h"

#include <jansson.h>

struct actor;
struct request;

enum http_method { HTTP_GET, HTTP_PUT, HTTP_POST, HTTP_DELETE }; /* HEAD is served by GET's row */

/* Every right but the first needs a login with one of the four management tags. If the path has a
 * :vhost, it must exist (or the answer is 404) and, unless the row says otherwise or the user is an
 * administrator, the user must have permissions in it. */
enum right {
    RIGHT_PUBLIC,
    RIGHT_MANAGEMENT,
    RIGHT_OBSERVER, /* as MANAGEMENT, but the monitoring tag opens every vhost: for totals */
    RIGHT_POLICYMAKER,
    RIGHT_MONITORING,
    RIGHT_ADMINISTRATOR,
};

struct route {
    enum http_method method;
    /* Such as "/api/queues/:vhost/:queue". A literal segment wins over a parameter, and a last
     * segment "*" takes the rest of the path as the parameter of that name. */
    const char *path;
    enum right right;
    void (*handle)(struct request *req);
};

struct procedure;

struct admin_module {
    const struct route *routes;         /* ended by a row of zeros */
    const struct procedure *procedures; /* optional, ended by a row of zeros: see remote.h */
    bool on_metrics_port;               /* and on no other */
    bool serves_while_starting;         /* others answer 503 until the node is ready */
    bool while_stopped;                 /* served only after stop_app */
    /* Optional state, found again by admin_module_state. `destroy` is called by admin_close. */
    void *(*create)(struct admin *admin);
    void (*destroy)(void *state);
    bool (*wind_down)(void *state); /* optional: see admin_wind_down */
};

const struct admin_options *admin_node(const struct admin *admin); /* the other layers */
bool admin_is_ready(const struct admin *admin);
void *admin_module_state(struct admin *admin, const struct admin_module *module);

/* Calls `run` in the next turn, outside any request: for the host's shutdown and restart. */
void admin_then(struct admin *admin, void (*run)(void *ctx), void *ctx);

/* Reading the request. What these return is valid until the reply. */
struct admin *request_admin(const struct request *req);
const struct admin_options *request_node(const struct request *req);

/* A parameter of the path, named without its colon and decoded; empty if the row has none such. It
 * is valid UTF-8 of any length, and a NUL follows it. */
struct bytes request_param(const struct request *req, const char *name);
bool request_has_param(const struct request *req, const char *name);

/* Calls `visit` with each value of a parameter that the query may repeat. */
void request_query_each(struct request *req, const char *name,
                        void (*visit)(void *ctx, struct bytes value), void *ctx);

/* The node that the path's :node or else ?node= names; by default this one. */
const char *request_chosen_node(const struct request *req);

const char *request_query(const struct request *req, const char *name);  /* decoded, or NULL */
bool request_flag(const struct request *req, const char *name);          /* ?name=true */
const char *request_header(const struct request *req, const char *name); /* or NULL */

/* The body as a JSON object, empty if there was none. Borrowed. The router has already refused a
 * body that is anything else. */
json_t *request_json(const struct request *req);

/* The user's name. Empty on the local socket, whose caller may do everything. */
struct bytes request_user(const struct request *req);
bool request_has_right(const struct request *req, enum right right); /* by tags alone */

/* Whether the user may know of the vhost: it has permissions there, or the monitoring tag. */
bool request_sees_vhost(const struct request *req, struct bytes vhost);

/* Whether this route's right opens the vhost to the user. */
bool request_covers_vhost(const struct request *req, struct bytes vhost);

/* What the path's :vhost names, or NULL if it has none. In a later turn it may be NULL anyway. */
struct vhost *request_vhost(const struct request *req);

/* The user in a vhost, for the checks of auth/access.h. The name must outlive the result. Given
 * REPLY_UNDECIDED, reply_failure does not reply: the handler runs again when the answer has come.
 */
struct access request_access(struct request *req, struct bytes vhost);

/* The queue or exchange that :vhost and :queue or :exchange name. If there is none, these reply 404
 * and return NULL. */
struct queue_def *request_queue(struct request *req);
struct exchange *request_exchange(struct request *req);

/* The queue, if the user may also take messages from it; otherwise it replies and returns NULL. */
struct queue_def *request_readable_queue(struct request *req);

/* A parameter that names an exchange, in which "amq.default" stands for the empty name. */
struct bytes request_exchange_name(const struct request *req, const char *param);

/* The vhosts that a listing covers: the path's, or else all that are open to it. The first comes
 * after NULL, and NULL after the last. */
struct vhost *request_next_vhost(const struct request *req, const struct vhost *previous);

/* Logs the method, the path and the user, for the record of who changed what. */
void request_log_action(const struct request *req);

/* Who asks, for a command of the catalog or a topology_caller. It lasts as long as the request. */
const struct actor *request_actor(struct request *req);

/* A request other than a GET gets a record in the audit trail when it succeeds (actions.c), unless
 * this says that its effects have their own. */
void request_is_recorded(struct request *req);

/* True once nobody waits for the reply, so that long work can stop early. Reply all the same. */
bool request_abandoned(const struct request *req);

/* The client has closed its side, which looks the same whether it still reads or has left. */
bool request_is_half_closed(const struct request *req);

/* Zeroed memory, and a call to make, that last until the request ends. That can be before the
 * reply only at admin_close, so use request_on_end to cancel whatever could call back later. */
void *request_alloc(struct request *req, size_t size);
void request_on_end(struct request *req, void (*end)(void *ctx), void *ctx);
json_t *request_keep(struct request *req, json_t *value); /* takes the reference; returns it */
struct buffer *request_buffer(struct request *req);       /* an empty one, freed at the end */

/* As request_on_end, but at admin_close it runs at once and does not wait for request_work. Use it
 * for what lower layers hold for a request that also uses a worker. */
void request_on_close(struct request *req, void (*close)(void *ctx), void *ctx);

/* Calls `step` in the next turn, for the next slice of a long job; one at a time. If the client has
 * gone by then, the request is answered and ends instead. */
void request_later(struct request *req, void (*step)(struct request *req, void *ctx), void *ctx);

/* Calls `work` on a worker thread and then `done` on the loop; one at a time. */
void request_work(struct request *req, void (*work)(void *ctx),
                  void (*done)(struct request *req, void *ctx), void *ctx);

/* Answering. A function that takes a json_t takes the caller's reference. */
void reply_header(struct request *req, const char *name, const char *value); /* before the reply */
void reply_empty(struct request *req, unsigned status);
void reply_json(struct request *req, unsigned status, json_t *document); /* obeys ?columns= */
void reply_bytes(struct request *req, unsigned status, const char *content_type, struct bytes body);

/* Filters, sorts and pages an array of objects as the query asks. For long lists see listing.h. */
void reply_list(struct request *req, json_t *rows);

/* {"error": "bad_request", "reason": "..."}, with the first word chosen by the status. */
__attribute__((format(printf, 3, 4))) void reply_error(struct request *req, unsigned status,
                                                       const char *format, ...);
void reply_not_found(struct request *req);
void reply_failure(struct request *req, const struct error *err); /* picks the status by its code */

/* Sends a reply, and calls `then` on the loop once it has left: for stopping the node. */
void reply_json_then(struct request *req, json_t *document, void (*then)(void *ctx), void *ctx);

/* A 200 whose body is made in slices. Whenever the client is ready for more, at most once a turn,
 * `produce` is called: it appends about a millisecond's work to stream_output and then, at once or
 * in a later turn, calls stream_continue or stream_finish. If the client goes, `produce` is not
 * called again and the request ends, though never between `produce` and one of those two calls. */
void reply_stream(struct request *req, const char *content_type,
                  void (*produce)(struct request *req, void *ctx), void *ctx);
struct buffer *stream_output(struct request *req);
void stream_continue(struct request *req);
void stream_finish(struct request *req);
