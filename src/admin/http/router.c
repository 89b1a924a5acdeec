/* router.c: finds a request's route, has its user checked, parses its body and runs its handler. */
#include "admin/http/auth.h"
#include "admin/http/cors.h"
#include "admin/http/request.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/state.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "broker/alarms.h"

#include <fnmatch.h>
#include <stdlib.h>

enum {
    PUBLIC_BODY_BYTES = 16 * 1024,
    BODY_BYTES_PARSED_ON_LOOP = 32 * 1024,
    BODY_VALUE_LIMIT = 100000,
    DEFINITIONS_BYTES_PER_VALUE = 6, /* the tersest real entries have more */
};

static const char *const method_names[] = {
    [HTTP_GET] = "GET", [HTTP_PUT] = "PUT", [HTTP_POST] = "POST", [HTTP_DELETE] = "DELETE"};

/* Takes the next "/segment" off a path. */
static struct bytes take_segment(const char **path) {
    struct bytes segment = {(const uint8_t *)*path + 1, strcspn(*path + 1, "/")};
    *path += segment.len + 1;
    return segment;
}

static bool is_last_segment(const char *rest) {
    return rest[strspn(rest, "/")] == '\0';
}

static bool split_path(struct request *req, const char *path) {
    while (!is_last_segment(path)) {
        if (*path != '/' || req->segment_count == PATH_MAX_SEGMENTS)
            return false;
        req->segments[req->segment_count++] = request_unescape(req, take_segment(&path));
    }
    return true;
}

/* 0 if the route is for another path. Otherwise, higher the earlier its literal segments come. */
static unsigned match(const struct request *req, const char *pattern) {
    unsigned score = 0;
    size_t i = 0;
    for (; !is_last_segment(pattern); i++) {
        struct bytes wanted = take_segment(&pattern);
        if (bytes_is(wanted, "*"))
            return score + 1;
        if (i == req->segment_count)
            return 0;
        if (bytes_equal(wanted, req->segments[i]) && wanted.data[0] != ':')
            score += 4U << (PATH_MAX_SEGMENTS - i);
        else if (wanted.data[0] != ':')
            return 0;
    }
    return i == req->segment_count ? score + 2 : 0;
}

/* Returns the methods that the path has, as a set of 1 << method. */
static unsigned find_route(struct request *req, const char *method) {
    bool is_api = req->segment_count > 0 && bytes_is(req->segments[0], "api");
    unsigned methods = 0, best = 0;
    for (const struct admin_module *const *module = admin_modules; *module != NULL; module++) {
        if ((*module)->on_metrics_port != (req->surface == SURFACE_METRICS) ||
            (*module)->while_stopped != req->admin->is_stopped)
            continue;
        for (const struct route *route = (*module)->routes; route->path != NULL; route++) {
            unsigned score = match(req, route->path);
            if (score == 0 || (is_api && strcmp(route->path, "/*") == 0))
                continue;
            methods |= 1U << route->method;
            if (score > best && strcmp(method, method_names[route->method]) == 0) {
                best = score;
                req->module = *module;
                req->route = route;
            }
        }
    }
    return methods;
}

static void refuse_method(struct request *req, const char *method, unsigned methods) {
    struct buffer allowed = {0};
    buffer_printf(&allowed, "OPTIONS%s", methods & (1U << HTTP_GET) ? ", HEAD" : "");
    for (unsigned i = HTTP_GET; i <= HTTP_DELETE; i++)
        if (methods & (1U << i))
            buffer_printf(&allowed, ", %s", method_names[i]);
    reply_header(req, "Allow", (const char *)allowed.data);
    if (strcmp(method, "OPTIONS") == 0) {
        cors_add_preflight_headers(req, (const char *)allowed.data);
        reply_empty(req, 200);
    } else {
        reply_error(req, 405, "this path takes %s", (const char *)allowed.data);
    }
    buffer_free(&allowed);
}

static bool is_restricted(const struct request *req) {
    const struct admin_restrictions *denied = &req->admin->node.restrictions;
    const char *path = req->route->path;
    if (req->surface != SURFACE_MANAGEMENT || req->route->method == HTTP_GET)
        return false;
    return (denied->operator_policies && fnmatch("/api/operator-policies/*", path, 0) == 0) ||
           (denied->quorum_replicas && fnmatch("/api/queues/quorum*/replicas/*", path, 0) == 0);
}

static bool path_is_utf8(const struct request *req) {
    for (size_t i = 0; i < req->segment_count; i++)
        if (!bytes_is_utf8(req->segments[i]))
            return false;
    return true;
}

static const char *path_prefix(const struct request *req) {
    const char *prefix = req->admin->node.path_prefix;
    return prefix != NULL && req->surface == SURFACE_MANAGEMENT ? prefix : "";
}

static void redirect_to_console(struct request *req) {
    char *location = memory_printf("%s/", path_prefix(req));
    reply_header(req, "Location", location);
    free(location);
    reply_empty(req, 301);
}

void router_admit(struct request *req, const char *method, const char *path) {
    req->body_limit = req->admin->node.max_body_bytes;
    req->segment_count = 0;
    const char *prefix = path_prefix(req);
    if (*prefix != '\0' && (strcmp(path, prefix) == 0 || strcmp(path, "/") == 0)) {
        redirect_to_console(req);
        return;
    }
    unsigned methods = 0;
    if (strncmp(path, prefix, strlen(prefix)) == 0 && split_path(req, path + strlen(prefix)))
        methods = find_route(req, strcmp(method, "HEAD") == 0 ? "GET" : method);

    if (req->route == NULL && req->admin->is_stopped)
        reply_error(req, 409,
                    "this command requires the 'rabbit' app to be running on the target node. "
                    "Start it with 'rabbitmqctl start_app'.");
    else if (methods == 0)
        reply_not_found(req);
    else if (req->route == NULL)
        refuse_method(req, method, methods);
    else if (is_restricted(req))
        reply_error(req, 405, "management.restrictions disallows this: use coneyctl on the node");
    else if (!path_is_utf8(req))
        reply_error(req, 400, "the path is not UTF-8");
    else if (!req->admin->is_ready && !req->module->serves_while_starting)
        reply_error(req, 503, "the node is still starting, or waiting for its cluster");
    else if (auth_admit(req) && req->route->right == RIGHT_PUBLIC)
        req->body_limit = min_u64(req->body_limit, PUBLIC_BODY_BYTES);
}

/* The index of the segment that has this name in the route, or -1. */
static int find_param(const struct request *req, const char *name) {
    const char *pattern = req->route->path;
    for (int i = 0; !is_last_segment(pattern); i++) {
        struct bytes segment = take_segment(&pattern);
        if (bytes_is(segment.data[0] == ':' ? bytes_skip(segment, 1) : segment, name) &&
            (segment.data[0] == ':' || segment.data[0] == '*'))
            return i;
    }
    return -1;
}

bool request_has_param(const struct request *req, const char *name) {
    return find_param(req, name) >= 0;
}

static struct bytes join_segments(const struct request *req, size_t first) {
    size_t size = 1;
    for (size_t i = first; i < req->segment_count; i++)
        size += req->segments[i].len + 1;
    uint8_t *start = request_alloc((struct request *)req, size), *end = start;
    for (size_t i = first; i < req->segment_count; i++)
        end = bytes_put(bytes_put(end, bytes_of(i > first ? "/" : "")), req->segments[i]);
    return (struct bytes){start, (size_t)(end - start)};
}

struct bytes request_param(const struct request *req, const char *name) {
    int index = find_param(req, name);
    if (index < 0)
        return bytes_of("");
    return *name == '*' ? join_segments(req, (size_t)index) : req->segments[index];
}

struct parsing {
    struct request *req;
    size_t affordable_values;
    struct error err;
};

/* A value takes some 70 bytes once parsed, however short its text. Definitions may hold millions.
 */
static size_t value_limit(const struct request *req) {
    if (req->module != &definitions_module)
        return BODY_VALUE_LIMIT;
    return max_u64(BODY_VALUE_LIMIT, req->body.len / DEFINITIONS_BYTES_PER_VALUE);
}

/* Until an import is over, each value takes far more than its text: parsed, drafted and applied. */
static size_t affordable_values(const struct request *req) {
    enum { IMPORT_BYTES_PER_VALUE = 768 };
    if (req->module != &definitions_module || req->body.len <= BODY_BYTES_PARSED_ON_LOOP)
        return SIZE_MAX;
    struct alarm_status memory = alarms_status(req->admin->node.alarms);
    return subtract_saturating(memory.memory_total_bytes, memory.memory_used_bytes) /
           IMPORT_BYTES_PER_VALUE;
}

static void parse_body(void *ctx) {
    struct parsing *parsing = ctx;
    struct request *req = parsing->req;
    if (parsing->affordable_values < req->body.len &&
        json_has_more_values(buffer_bytes(&req->body), parsing->affordable_values)) {
        error_set(&parsing->err, REPLY_RESOURCE_ERROR,
                  "this node has too little memory for so many definitions at once: import them in "
                  "parts");
        return;
    }
    req->json = req->body.len == 0 ? json_object()
                                   : json_parse_document(buffer_bytes(&req->body), value_limit(req),
                                                         &parsing->err);
}

/* It is admitted again, as rights and vhosts may have gone while the body or an answer came. */
static void admit_and_handle(struct request *req, void *ctx) {
    (void)ctx;
    if (auth_admit(req))
        req->route->handle(req);
}

void router_answered(struct task *resume) {
    struct request *req = container_of(resume, struct request, answers.resume);
    if (!req->is_undecided)
        return;
    req->is_undecided = false;
    if (req->is_dispatched)
        request_later(req, admit_and_handle, NULL);
    else
        http_resume(req);
}

static void run_handler(struct request *req, void *ctx) {
    struct parsing *parsing = ctx;
    buffer_free(&req->body);
    if (req->json == NULL)
        reply_failure(req, &parsing->err);
    else
        admit_and_handle(req, NULL);
}

void router_dispatch(struct request *req) {
    struct parsing *parsing = request_alloc(req, sizeof *parsing);
    parsing->req = req;
    parsing->affordable_values = affordable_values(req);
    if (req->body.len > BODY_BYTES_PARSED_ON_LOOP) {
        request_work(req, parse_body, run_handler, parsing);
    } else {
        parse_body(parsing);
        run_handler(req, parsing);
    }
}

const char *request_method_name(const struct request *req) {
    return method_names[req->route->method];
}

void request_log_action(const struct request *req) {
    struct bytes path = join_segments(req, 0);
    logger_write(&req->admin->loop->logger, LEVEL_INFO, "%s /%.*s by %s%.*s%s",
                 method_names[req->route->method], BYTES_ARG(path),
                 req->user.len > 0 ? "user '" : "the local operator", BYTES_ARG(req->user),
                 req->user.len > 0 ? "'" : "");
}
