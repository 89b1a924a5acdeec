/* request.h: the inside of a request, for the files that handle it: server.c receives it, router.c
 * finds its route and user, request.c keeps it alive and reply.c answers it. */
#pragma once

#include "admin/http/route.h"
#include "base/list.h"
#include "base/loop.h"
#include "os/job.h"

struct MHD_Connection;
struct MHD_PostProcessor;
struct MHD_Response;
struct relay;

enum { PATH_MAX_SEGMENTS = 12 };

struct request {
    struct admin *admin;
    struct list_node in_admin;

    /* Both are NULL once the request has ended, and in one that the node made for itself. */
    struct MHD_Connection *http;
    struct relay *relay;
    bool is_admitted, is_dispatched, is_suspended, has_ended;

    enum admin_surface surface;
    struct address peer;
    bool is_recorded;          /* in the audit trail */
    const struct actor *actor; /* for whom the node made it for itself; or NULL */
    const struct admin_module *module;
    const struct route *route;
    struct bytes segments[PATH_MAX_SEGMENTS]; /* of the path, decoded */
    size_t segment_count;
    struct bytes user;
    unsigned rights;             /* a set of 1 << right */
    struct principal *principal; /* NULL on the local socket, and once the request has ended */
    struct answers answers;
    bool is_undecided; /* it waits for `answers` */

    uint64_t body_limit, body_received;
    struct MHD_PostProcessor *form; /* while a multipart body arrives */
    struct buffer body;
    json_t *json;

    unsigned status; /* 0 until the reply */
    struct MHD_Response *response;
    struct buffer headers; /* of the reply: names and values, each ended by a NUL */
    struct {
        void (*produce)(struct request *req, void *ctx);
        void *ctx;
        struct buffer output;
        size_t sent;
        bool is_finished;
    } stream;

    /* What request_later or request_work will call. */
    struct task task;
    struct job job;
    void (*work)(void *ctx); /* set while the job is under way */
    void (*step)(struct request *req, void *ctx);
    void *step_ctx;

    struct list remote_calls;
    json_t *silent_nodes; /* see remote_silent_nodes */
    struct gathering *spare_gathering;
    struct cleanup *closers, *cleanups;
    struct allocation *allocations;
};

struct request *request_new(struct admin *admin);

/* Runs the cleanups, after which no reply reaches anyone. Harmless if it has ended. */
void request_end(struct request *req);
void request_free(struct request *req); /* ends it first; waits for its job, if any */

/* A percent-decoded copy that lasts as long as the request, followed by a NUL. */
struct bytes request_unescape(struct request *req, struct bytes text);

/* router.c. Each may reply instead. The first comes before the body is read. */
void router_admit(struct request *req, const char *method, const char *path);
void router_dispatch(struct request *req);
/* Resumes an undecided request: admits it again, or reruns its handler. */
void router_answered(struct task *resume);

/* actions.c, for a request that has succeeded. */
void request_record_action(struct request *req);
const char *request_method_name(const struct request *req); /* router.c */

/* remote.c: forgets the calls that the request waits for. */
void remote_cancel_calls(struct request *req);

/* server.c: stops and restarts the HTTP library's work on this request's connection. */
void http_suspend(struct request *req);
void http_resume(struct request *req);
