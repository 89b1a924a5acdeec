#include "admin/http/request.h"

#include "admin/http/relay.h"
#include "admin/state.h"
#include "base/memory.h"

#include <stdlib.h>

struct allocation {
    struct allocation *next;
    max_align_t memory[];
};

struct cleanup {
    struct cleanup *next;
    void (*run)(void *ctx);
    void *ctx;
};

struct request *request_new(struct admin *admin) {
    struct request *req = memory_zalloc(sizeof *req);
    req->admin = admin;
    req->answers.resume.run = router_answered;
    list_push_back(&admin->requests, &req->in_admin);
    return req;
}

static void run_cleanups(struct cleanup **list) {
    while (*list != NULL) {
        struct cleanup *cleanup = *list;
        *list = cleanup->next;
        cleanup->run(cleanup->ctx);
    }
}

void request_end(struct request *req) {
    if (req->has_ended)
        return;
    req->has_ended = true;
    http_resume(req); /* the library refuses to stop while a connection is suspended */
    task_cancel(&req->task);
    remote_cancel_calls(req);
    answers_clear(&req->answers);
    principal_release(&req->principal);
    if (req->form != NULL)
        req->admin->mhd.destroy_post_processor(req->form);
    req->http = NULL;
    req->relay = NULL;
    run_cleanups(&req->closers);
    if (req->work == NULL) /* a worker may be using what they free */
        run_cleanups(&req->cleanups);
}

void request_free(struct request *req) {
    request_end(req);
    list_remove(&req->in_admin);
    if (req->response != NULL)
        req->admin->mhd.destroy_response(req->response);
    req->response = NULL;
    if (req->work != NULL)
        return;
    run_cleanups(&req->cleanups);
    for (struct allocation *a = req->allocations, *next; a != NULL; a = next) {
        next = a->next;
        free(a);
    }
    json_decref(req->json);
    buffer_free(&req->body);
    buffer_free(&req->headers);
    buffer_free(&req->stream.output);
    free(req);
}

void *request_alloc(struct request *req, size_t size) {
    struct allocation *allocation = memory_zalloc(sizeof *allocation + size);
    allocation->next = req->allocations;
    req->allocations = allocation;
    return allocation->memory;
}

void request_on_end(struct request *req, void (*end)(void *ctx), void *ctx) {
    struct cleanup *cleanup = request_alloc(req, sizeof *cleanup);
    *cleanup = (struct cleanup){req->cleanups, end, ctx};
    req->cleanups = cleanup;
}

void request_on_close(struct request *req, void (*close)(void *ctx), void *ctx) {
    struct cleanup *closer = request_alloc(req, sizeof *closer);
    *closer = (struct cleanup){req->closers, close, ctx};
    req->closers = closer;
}

bool request_abandoned(const struct request *req) {
    return req->has_ended || (req->relay != NULL && relay_has_ended(req->relay));
}

bool request_is_half_closed(const struct request *req) {
    return req->relay != NULL && req->relay->client_ended;
}

/* Closing first keeps a session from answering a second time. */
static void request_give_up(struct request *req) {
    run_cleanups(&req->closers);
    reply_empty(req, 503);
}

static void run_step(struct task *task) {
    struct request *req = container_of(task, struct request, task);
    if (req->status != 0 && req->stream.produce == NULL) /* it has failed meanwhile */
        return;
    if (!request_abandoned(req))
        req->step(req, req->step_ctx);
    else if (req->status == 0)
        request_give_up(req);
    else
        stream_finish(req);
}

void request_later(struct request *req, void (*step)(struct request *req, void *ctx), void *ctx) {
    if (req->has_ended)
        return;
    req->step = step;
    req->step_ctx = ctx;
    req->task.run = run_step;
    task_postpone(req->admin->loop, &req->task);
}

static void run_work(struct job *job) {
    struct request *req = container_of(job, struct request, job);
    req->work(req->step_ctx);
}

static void finish_work(struct job *job) {
    struct request *req = container_of(job, struct request, job);
    req->work = NULL;
    if (!req->has_ended)
        req->step(req, req->step_ctx);
    else if (!list_is_linked(&req->in_admin))
        request_free(req);
}

void request_work(struct request *req, void (*work)(void *ctx),
                  void (*done)(struct request *req, void *ctx), void *ctx) {
    if (req->has_ended)
        return;
    req->work = work;
    req->step = done;
    req->step_ctx = ctx;
    req->job = (struct job){.run = run_work, .done = finish_work};
    job_submit(req->admin->node.os, JOB_CPU, &req->job);
}

struct admin *request_admin(const struct request *req) {
    return req->admin;
}

const struct admin_options *request_node(const struct request *req) {
    return &req->admin->node;
}

struct bytes request_unescape(struct request *req, struct bytes text) {
    uint8_t *copy = request_alloc(req, text.len + 1);
    bytes_put(copy, text);
    return (struct bytes){copy, req->admin->mhd.http_unescape((char *)copy)};
}

static const char *look_up(const struct request *req, enum MHD_ValueKind kind, const char *name) {
    return req->http != NULL ? req->admin->mhd.lookup_connection_value(req->http, kind, name)
                             : NULL;
}

const char *request_header(const struct request *req, const char *name) {
    return look_up(req, MHD_HEADER_KIND, name);
}

const char *request_query(const struct request *req, const char *name) {
    const char *value = look_up(req, MHD_GET_ARGUMENT_KIND, name);
    if (value == NULL)
        return NULL;
    return (const char *)request_unescape((struct request *)req, bytes_of(value)).data;
}

const char *request_chosen_node(const struct request *req) {
    if (request_has_param(req, "node"))
        return (const char *)request_param(req, "node").data;
    const char *name = request_query(req, "node");
    return name != NULL ? name : request_node(req)->node_name;
}

struct query_visit {
    struct request *req;
    const char *name;
    void (*visit)(void *ctx, struct bytes value);
    void *ctx;
};

static enum MHD_Result visit_pair(void *ctx, enum MHD_ValueKind kind, const char *name,
                                  const char *value) {
    (void)kind;
    const struct query_visit *query = ctx;
    if (value != NULL && strcmp(name, query->name) == 0)
        query->visit(query->ctx, request_unescape(query->req, bytes_of(value)));
    return MHD_YES;
}

void request_query_each(struct request *req, const char *name,
                        void (*visit)(void *ctx, struct bytes value), void *ctx) {
    if (req->http != NULL)
        req->admin->mhd.get_connection_values(req->http, MHD_GET_ARGUMENT_KIND, visit_pair,
                                              &(struct query_visit){req, name, visit, ctx});
}

bool request_flag(const struct request *req, const char *name) {
    const char *value = look_up(req, MHD_GET_ARGUMENT_KIND, name);
    return value != NULL && strcmp(value, "true") == 0;
}

json_t *request_json(const struct request *req) {
    return req->json;
}

struct bytes request_user(const struct request *req) {
    return req->user;
}

bool request_has_right(const struct request *req, enum right right) {
    return right == RIGHT_PUBLIC || (req->rights & (1U << right)) != 0;
}

static void release_json(void *value) {
    json_decref(value);
}

json_t *request_keep(struct request *req, json_t *value) {
    request_on_end(req, release_json, value);
    return value;
}

static void release_buffer(void *buffer) {
    buffer_free(buffer);
}

struct buffer *request_buffer(struct request *req) {
    struct buffer *buffer = request_alloc(req, sizeof *buffer);
    request_on_end(req, release_buffer, buffer);
    return buffer;
}
