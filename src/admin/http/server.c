#include "admin/http/server.h"

#include "admin/http/relay.h"
#include "admin/http/request.h"
#include "admin/state.h"
#include "base/id_map.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "os/process.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum {
    PORT_CONNECTION_LIMIT = 512,
    /* A connection takes three descriptors, and a port may use at most a quarter of the clients'
     * budget. */
    BUDGET_PER_CONNECTION = 12,
    HEADER_MEMORY_BYTES = 64 * 1024,
    FORM_BUFFER_BYTES = 16 * 1024,
    SMALL_BODY_BYTES = 64 * 1024,
    LARGEST_BODIES_HELD = 4,
};

struct port {
    struct http_server *server;
    struct listener *listener;
    enum admin_surface surface;
    bool is_tls;
    struct list relays;
    struct port *next;
};

struct http_server {
    struct admin *admin;
    struct port *ports;
    struct MHD_Daemon *daemon;
    struct watch *watch;
    struct task run;
    /* Relays by the descriptor that the library was given, until it says that it has taken it up.
     * 0.9.75 does so inside MHD_add_connection, and 1.0 in a later MHD_run. */
    struct id_map offered;
};

static void run_library(struct task *task) {
    struct http_server *server = container_of(task, struct http_server, run);
    server->admin->mhd.run(server->daemon);
    MHD_UNSIGNED_LONG_LONG timeout_ms; /* it keeps no timers, so this only says that work is left */
    if (server->admin->mhd.get_timeout(server->daemon, &timeout_ms) == MHD_YES)
        task_postpone(server->admin->loop, task);
}

static void schedule_library(void *ctx) {
    struct http_server *server = ctx;
    task_schedule(server->admin->loop, &server->run);
}

void http_suspend(struct request *req) {
    req->admin->mhd.suspend_connection(req->http);
    req->is_suspended = req->relay->is_busy = true;
}

void http_resume(struct request *req) {
    if (!req->is_suspended)
        return;
    req->is_suspended = req->relay->is_busy = false;
    relay_note_progress(req->relay);
    req->admin->mhd.resume_connection(req->http);
    schedule_library(req->admin->http);
}

/* A form carries the document in its field "file", as `curl -F file=@definitions.json` sends it. */
static enum MHD_Result receive_form_field(void *ctx, enum MHD_ValueKind kind, const char *key,
                                          const char *file_name, const char *content_type,
                                          const char *encoding, const char *data, uint64_t offset,
                                          size_t size) {
    (void)kind, (void)file_name, (void)content_type, (void)encoding, (void)offset;
    struct request *req = ctx;
    if (key != NULL && strcmp(key, "file") == 0)
        write_bytes(&req->body, (struct bytes){(const uint8_t *)data, size});
    return MHD_YES;
}

static void refuse_large_body(struct request *req) {
    if (req->status == 0)
        reply_error(req, 413, "the body of this request may be at most %" PRIu64 " bytes",
                    req->body_limit);
}

static bool has_bad_escape(const char *text) {
    for (; text != NULL && (text = strchr(text, '%')) != NULL; text++)
        if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
            return true;
    return false;
}

static enum MHD_Result check_argument(void *is_bad, enum MHD_ValueKind kind, const char *key,
                                      const char *value) {
    (void)kind;
    *(bool *)is_bad |= has_bad_escape(key) || has_bad_escape(value);
    return MHD_YES;
}

static void admit(struct request *req, const char *method, const char *path) {
    bool is_bad = has_bad_escape(path);
    req->admin->mhd.get_connection_values(req->http, MHD_GET_ARGUMENT_KIND, check_argument,
                                          &is_bad);
    req->body_limit = req->admin->node.max_body_bytes;
    if (is_bad)
        reply_error(req, 400, "a '%%' in the URL must be followed by two hexadecimal digits");
    else
        router_admit(req, method, path);
}

/* A body within the limit is read even if the request was refused, to keep the connection. */
static enum MHD_Result start_request(struct request *req, const char *method, const char *path) {
    admit(req, method, path);
    if (req->is_undecided) { /* the library repeats this call once it is resumed */
        http_suspend(req);
        return MHD_YES;
    }
    req->is_admitted = true;
    const char *length = request_header(req, "Content-Length");
    uint64_t size = 0;
    if (length != NULL && (!bytes_to_u64(bytes_of(length), &size) || size > req->body_limit)) {
        refuse_large_body(req);
        return req->admin->mhd.queue_response(req->http, req->status, req->response);
    }
    const char *type = request_header(req, "Content-Type");
    if (type != NULL && strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        req->form = req->admin->mhd.create_post_processor(req->http, FORM_BUFFER_BYTES,
                                                          receive_form_field, req);
    return MHD_YES;
}

static uint64_t held_body_bytes(const struct admin *admin) {
    uint64_t held = 0;
    for (struct list_node *n = list_first(&admin->requests); n != NULL;
         n = list_next(&admin->requests, n))
        held += container_of(n, struct request, in_admin)->body.len;
    return held;
}

/* Limits the memory of unfinished bodies, or clients that stop just short of the end could each pin
 * one of the largest size. A small body is always accepted, so that they cannot lock others out. */
static void refuse_if_crowded(struct request *req) {
    if (req->status != 0 || req->body_received <= SMALL_BODY_BYTES ||
        held_body_bytes(req->admin) / LARGEST_BODIES_HELD < req->body_limit)
        return;
    reply_error(req, 503, "too many large bodies are arriving at once: try again");
    buffer_free(&req->body);
}

/* The library cannot reply in the middle of a body, so a chunked one that passes the limit is read
 * and dropped for as much again, in the hope that it ends. */
static enum MHD_Result receive_body(struct request *req, const char *data, size_t size) {
    if (relay_is_too_large(req->relay))
        return MHD_NO;
    req->body_received += size;
    if (req->body_received > req->body_limit)
        refuse_large_body(req);
    refuse_if_crowded(req);
    if (req->status != 0)
        return req->body_received / 2 <= req->body_limit ? MHD_YES : MHD_NO;
    relay_note_progress(req->relay);
    if (req->form == NULL)
        write_bytes(&req->body, (struct bytes){(const uint8_t *)data, size});
    else if (req->admin->mhd.post_process(req->form, data, size) == MHD_NO)
        reply_error(req, 400, "the multipart form is malformed");
    return MHD_YES;
}

static void dispatch(struct task *task) {
    router_dispatch(container_of(task, struct request, task));
}

static enum MHD_Result finish_request(struct request *req) {
    if (req->status != 0)
        return req->admin->mhd.queue_response(req->http, req->status, req->response);
    /* The handler runs outside the library, which calls here again once it has replied. */
    http_suspend(req);
    if (!req->is_dispatched) {
        req->is_dispatched = true;
        req->task.run = dispatch;
        task_schedule(req->admin->loop, &req->task);
    }
    return MHD_YES;
}

static enum MHD_Result on_request(void *ctx, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **state) {
    (void)version;
    struct http_server *server = ctx;
    struct request *req = *state;
    if (req == NULL) {
        req = *state = request_new(server->admin);
        req->http = http;
        req->relay =
            server->admin->mhd.get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
                ->socket_context;
        req->relay->requests++;
        const struct port *port = container_of(req->relay->all, struct port, relays);
        req->surface = port->surface;
        req->peer = req->relay->peer;
        return port->listener != NULL ? start_request(req, method, path) : MHD_NO;
    }
    if (!req->is_admitted)
        return start_request(req, method, path);
    if (*size == 0)
        return finish_request(req);
    enum MHD_Result result = receive_body(req, data, *size);
    *size = 0;
    return result;
}

static void on_request_ended(void *ctx, struct MHD_Connection *http, void **state,
                             enum MHD_RequestTerminationCode why) {
    (void)ctx, (void)http, (void)why;
    struct request *req = *state;
    *state = NULL;
    if (req != NULL && !req->has_ended) /* admin_free has those that admin_close ended */
        request_free(req);
}

static void on_connection(void *ctx, struct MHD_Connection *http, void **relay,
                          enum MHD_ConnectionNotificationCode event) {
    struct http_server *server = ctx;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = server->admin->mhd.get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)
                     ->connect_fd;
        *relay = id_map_remove(&server->offered, (uint64_t)fd);
    } else {
        relay_release(*relay);
    }
}

/* The router decodes each segment by itself, or %2F would split one. */
static size_t leave_escaped(void *ctx, struct MHD_Connection *http, char *text) {
    (void)ctx, (void)http;
    return strlen(text);
}

static bool start_library(struct http_server *server, struct error *err) {
    if (!http_library_load(&server->admin->mhd, err))
        return false;
    server->daemon = server->admin->mhd.start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
        on_request, server, MHD_OPTION_NOTIFY_COMPLETED, on_request_ended, server,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_UNESCAPE_CALLBACK,
        leave_escaped, NULL, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_MEMORY_BYTES,
        MHD_OPTION_CONNECTION_LIMIT, 8U * PORT_CONNECTION_LIMIT, MHD_OPTION_SIGPIPE_HANDLED_BY_APP,
        1, MHD_OPTION_END);
    if (server->daemon == NULL)
        return error_set(err, REPLY_PLAIN, "too many files are open");
    int fd = server->admin->mhd.get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->watch = watch_descriptor(server->admin->node.os, fd, schedule_library, server);
    return true;
}

/* A full port drops its quietest connection, so that silent clients cannot lock others out. */
static bool make_room(struct port *port) {
    struct relay *quietest = NULL;
    size_t count = 0;
    for (struct list_node *n = list_first(&port->relays); n != NULL;
         n = list_next(&port->relays, n), count++) {
        struct relay *relay = container_of(n, struct relay, in_all);
        if (quietest == NULL && !relay->is_busy)
            quietest = relay;
    }
    uint64_t budget = process_socket_limit(port->server->admin->node.os);
    size_t most = min_u64(PORT_CONNECTION_LIMIT, budget / BUDGET_PER_CONNECTION + 1);
    if (count >= most && quietest != NULL)
        relay_end(quietest);
    return count < most || quietest != NULL;
}

/* The library may silently close a descriptor that it fails to accept. */
static void withdraw_offer(struct http_server *server, int fd) {
    struct relay *relay = id_map_remove(&server->offered, (uint64_t)fd);
    if (relay != NULL)
        relay_release(relay);
}

static void offer(struct http_server *server, struct relay *relay, int fd) {
    withdraw_offer(server, fd);
    id_map_put(&server->offered, (uint64_t)fd, relay);
    struct sockaddr address = {.sa_family = AF_UNIX};
    if (server->admin->mhd.add_connection(server->daemon, fd, &address, sizeof address) == MHD_NO)
        withdraw_offer(server, fd);
    schedule_library(server);
}

static void on_accepted(void *ctx, struct socket *socket) {
    struct port *port = ctx;
    struct http_server *server = port->server;
    struct error err;
    if (!(make_room(port) || error_set(&err, REPLY_PLAIN, "too many are open")) ||
        (server->daemon == NULL && !start_library(server, &err))) {
        logger_write(&server->admin->loop->logger, LEVEL_WARNING, "refused an HTTP connection: %s",
                     err.text);
        socket_abort(&socket);
        return;
    }
    int fd;
    struct relay *relay = relay_new(server->admin->node.os, &port->relays, socket,
                                    server->admin->node.max_body_bytes, &fd);
    if (relay == NULL)
        return;
    relay->is_tls = port->is_tls;
    offer(server, relay, fd);
}

struct http_server *http_server_new(struct admin *admin) {
    struct http_server *server = memory_alloc(sizeof *server);
    *server = (struct http_server){.admin = admin, .run.run = run_library};
    return server;
}

struct listener *http_server_listen(struct http_server *server, enum admin_surface surface,
                                    struct endpoint where, struct tls_context *tls,
                                    struct error *err) {
    struct port *port = memory_alloc(sizeof *port);
    *port = (struct port){
        .server = server, .surface = surface, .is_tls = tls != NULL, .next = server->ports};
    port->listener = listener_open(server->admin->node.os, where, tls, on_accepted, port, err);
    if (port->listener == NULL) {
        free(port);
        return NULL;
    }
    server->ports = port;
    return port->listener;
}

void http_server_stop_listening(struct http_server *server, enum admin_surface surface) {
    for (struct port *port = server->ports; port != NULL; port = port->next)
        if (port->surface == surface)
            listener_close(&port->listener);
}

void http_server_free(struct http_server **handle) {
    struct http_server *server = *handle;
    *handle = NULL;
    task_cancel(&server->run);
    watch_close(&server->watch);
    if (server->daemon != NULL)
        server->admin->mhd.stop_daemon(server->daemon);
    struct relay *untaken;
    for (size_t at = 0; (untaken = id_map_next(&server->offered, &at)) != NULL;)
        relay_release(untaken);
    id_map_free(&server->offered);
    for (struct port *port = server->ports, *next; port != NULL; port = next) {
        next = port->next;
        listener_close(&port->listener);
        for (struct list_node *n; (n = list_pop_front(&port->relays)) != NULL;)
            relay_end(container_of(n, struct relay, in_all));
        free(port);
    }
    free(server);
}
