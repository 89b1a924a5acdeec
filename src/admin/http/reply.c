#include "admin/api/columns.h"
#include "admin/http/cors.h"
#include "admin/http/request.h"
#include "admin/json.h"
#include "admin/state.h"
#include "base/numbers.h"

#include <assert.h>
#include <stdarg.h>

enum { STREAM_BLOCK_BYTES = 32 * 1024 };

void reply_header(struct request *req, const char *name, const char *value) {
    buffer_printf(&req->headers, "%s%c%s%c", name, 0, value, 0);
}

static void add_default_header(const struct request *req, struct MHD_Response *response,
                               const char *name, const char *value) {
    if (req->admin->mhd.get_response_header(response, name) == NULL)
        req->admin->mhd.add_response_header(response, name, value);
}

static void add_configured_headers(const struct request *req, struct MHD_Response *response) {
    const struct admin_headers *configured = &request_node(req)->headers;
    const char *const headers[][2] = {
        {"Strict-Transport-Security", configured->hsts},
        {"X-Content-Type-Options", configured->content_type_options},
        {"Content-Security-Policy", configured->content_security_policy},
        {"X-Frame-Options", configured->frame_options},
        {"Referrer-Policy", configured->referrer_policy},
        {"X-XSS-Protection", configured->xss_protection}};
    for (size_t i = 0; i < ARRAY_LEN(headers); i++) {
        if (headers[i][1] == NULL)
            continue;
        const char *usual = req->admin->mhd.get_response_header(response, headers[i][0]);
        if (usual != NULL)
            req->admin->mhd.del_response_header(response, headers[i][0], usual);
        req->admin->mhd.add_response_header(response, headers[i][0], headers[i][1]);
    }
}

static void send_response(struct request *req, unsigned status, const char *content_type,
                          struct MHD_Response *response) {
    assert(req->status == 0 && response != NULL);
    cors_add_headers(req);
    for (size_t at = 0; at < req->headers.len;) {
        const char *name = (const char *)req->headers.data + at;
        const char *value = name + strlen(name) + 1;
        req->admin->mhd.add_response_header(response, name, value);
        at += strlen(name) + strlen(value) + 2;
    }
    if (content_type != NULL)
        add_default_header(req, response, "Content-Type", content_type);
    add_default_header(req, response, "Cache-Control", "no-store");
    add_default_header(req, response, "X-Content-Type-Options", "nosniff");
    add_default_header(req, response, "Content-Security-Policy",
                       "default-src 'none'; frame-ancestors 'none'");
    if (req->surface == SURFACE_MANAGEMENT)
        add_configured_headers(req, response);
    if (status / 100 == 2 && req->route != NULL)
        request_record_action(req);
    req->status = status;
    req->response = response;
    http_resume(req);
}

void reply_bytes(struct request *req, unsigned status, const char *content_type,
                 struct bytes body) {
    send_response(req, status, content_type,
                  req->admin->mhd.create_response_from_buffer(body.len, (void *)body.data,
                                                              MHD_RESPMEM_MUST_COPY));
}

void reply_empty(struct request *req, unsigned status) {
    reply_bytes(req, status, NULL, (struct bytes){0});
}

void reply_json(struct request *req, unsigned status, json_t *document) {
    if (status == 200)
        document = columns_select(request_query(req, "columns"), document);
    struct buffer text = {0};
    json_append_rounded(&text, document);
    json_decref(document);
    reply_bytes(req, status, "application/json", buffer_bytes(&text));
    buffer_free(&text);
}

struct sequel {
    struct admin *admin;
    void (*run)(void *ctx);
    void *ctx;
};

/* The reply is then in the socket pair, and reaches the client's socket in the next turn. */
static void schedule_sequel(void *ctx) {
    struct sequel *sequel = ctx;
    admin_then(sequel->admin, sequel->run, sequel->ctx);
}

void reply_json_then(struct request *req, json_t *document, void (*then)(void *ctx), void *ctx) {
    struct sequel *sequel = request_alloc(req, sizeof *sequel);
    *sequel = (struct sequel){req->admin, then, ctx};
    request_on_end(req, schedule_sequel, sequel);
    reply_json(req, 200, document);
}

/* RabbitMQ has one word for a path that names nothing, and another for a change that needs
 * something missing. */
static const char *error_word(const struct request *req, unsigned status) {
    bool is_change =
        req->route != NULL && (req->route->method == HTTP_PUT || req->route->method == HTTP_POST);
    switch (status) {
    case 401:
        return "not_authorised";
    case 403:
        return "forbidden";
    case 404:
        return is_change ? "not_found" : "Object Not Found";
    case 405:
        return "method_not_allowed";
    case 409:
        return "conflict";
    case 412:
        return "precondition_failed";
    case 413:
        return "payload_too_large";
    case 500:
        return "internal_server_error";
    case 501:
        return "not_implemented";
    case 503:
        return "unavailable";
    default:
        return "bad_request";
    }
}

void reply_error(struct request *req, unsigned status, const char *format, ...) {
    struct buffer reason = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&reason, format, arguments);
    va_end(arguments);
    reply_json(req, status,
               json_pack("{ss so}", "error", error_word(req, status), "reason",
                         json_from_bytes(buffer_bytes(&reason))));
    buffer_free(&reason);
}

void reply_not_found(struct request *req) {
    reply_error(req, 404, "Not Found");
}

static unsigned status_of(enum reply_code code) {
    switch (code) {
    case REPLY_NOT_FOUND:
        return 404;
    case REPLY_ACCESS_REFUSED:
        return 401;
    case REPLY_RESOURCE_ERROR:
    case REPLY_INTERNAL_ERROR:
    case REPLY_CONNECTION_FORCED:
        return 503;
    default:
        return 400;
    }
}

void reply_failure(struct request *req, const struct error *err) {
    if (err->code == REPLY_UNDECIDED)
        req->is_undecided = true;
    else
        reply_error(req, status_of(err->code), "%s", error_detail(err));
}

static ssize_t read_stream(void *ctx, uint64_t position, char *out, size_t room) {
    (void)position;
    struct request *req = ctx;
    struct bytes rest = bytes_skip(buffer_bytes(&req->stream.output), req->stream.sent);
    if (rest.len > 0) {
        rest.len = min_u64(rest.len, room);
        bytes_put((uint8_t *)out, rest);
        req->stream.sent += rest.len;
        return (ssize_t)rest.len;
    }
    if (req->stream.is_finished)
        return MHD_CONTENT_READER_END_OF_STREAM;
    req->stream.output.len = req->stream.sent = 0;
    http_suspend(req);
    request_later(req, req->stream.produce, req->stream.ctx);
    return 0;
}

void reply_stream(struct request *req, const char *content_type,
                  void (*produce)(struct request *req, void *ctx), void *ctx) {
    req->stream.produce = produce;
    req->stream.ctx = ctx;
    send_response(req, 200, content_type,
                  req->admin->mhd.create_response_from_callback(
                      MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, req, NULL));
}

struct buffer *stream_output(struct request *req) {
    return &req->stream.output;
}

void stream_continue(struct request *req) {
    http_resume(req);
}

void stream_finish(struct request *req) {
    req->stream.is_finished = true;
    http_resume(req);
}
