/* nodes.c: the routes that report on nodes, or act on one: this one, or that of ?node=. */
#include "admin/api/node_report.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "base/loop.h"
#include "broker/alarms.h"
#include "broker/membership/steward.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "os/process.h"

static json_t *node_row(struct admin *admin, const char *name, json_t *report) {
    const struct admin_options *node = admin_node(admin);
    uint32_t id = peers_find(node->peers, bytes_of(name));
    json_t *row = json_pack("{ss ss sb sb s[]}", "name", name, "type", "disc", "running",
                            json_is_object(report), "being_drained", node_is_draining(node, id),
                            "partitions");
    json_object_update(row, report);
    struct bytes zone = catalog_node_zone(node->catalog, id);
    if (zone.len > 0)
        json_set_bytes(row, "zone", zone);
    const char *waiting = steward_why_waiting(admin_node(admin)->steward, id);
    if (waiting != NULL)
        json_set_bytes(row, "waiting", bytes_of(waiting));
    return row;
}

static void nodes_reported(struct request *req, void *ctx, json_t *reports) {
    (void)ctx;
    json_t *rows = json_array(), *report;
    const char *name;
    json_object_foreach(reports, name, report) {
        json_array_append_new(rows, node_row(request_admin(req), name, report));
    }
    reply_list(req, rows);
}

static void list_nodes(struct request *req) {
    remote_gather(req, "node", NULL, nodes_reported, NULL);
}

static void node_reported(struct request *req, void *name, json_t *report,
                          const struct error *err) {
    if (report == NULL && err->code == REPLY_NOT_FOUND)
        reply_failure(req, err);
    else
        reply_json(req, 200, node_row(request_admin(req), name, report));
}

static void get_node(struct request *req) {
    char *name = (char *)request_param(req, "node").data;
    remote_call(req, name, "node", NULL, node_reported, name);
}

static void memory_reported(struct request *req, void *ctx, json_t *status,
                            const struct error *err) {
    (void)ctx;
    if (status == NULL)
        reply_failure(req, err);
    else
        reply_json(req, 200, json_pack("{sO?}", "memory", json_object_get(status, "memory")));
}

static void get_memory(struct request *req) {
    remote_call(req, (const char *)request_param(req, "node").data, "status", NULL, memory_reported,
                NULL);
}

static void report_node(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    call_return(call, node_json(admin));
}

static void get_status(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "status", NULL);
}

static void report_status(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    call_return(call, status_json(admin));
}

static void get_environment(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "environment",
                    json_pack("{sb}", "sources", request_flag(req, "sources")));
}

static void report_environment(struct admin *admin, struct call *call, json_t *args) {
    const struct admin_host *host = &admin_node(admin)->host;
    json_t *settings = host->environment(host->ctx);
    if (!json_is_true(json_object_get(args, "sources")))
        for (void *at = json_object_iter(settings); at != NULL;
             at = json_object_iter_next(settings, at))
            json_object_iter_set(settings, at,
                                 json_object_get(json_object_iter_value(at), "value"));
    call_return(call, settings);
}

static json_t *pid_json(const struct admin_options *node) {
    return json_pack("{si}", "pid", process_id(node->os));
}

static void post_shutdown(struct request *req) {
    const struct admin_options *node = request_node(req);
    request_log_action(req);
    if (strcmp(request_chosen_node(req), node->node_name) == 0)
        reply_json_then(req, pid_json(node), node->host.shutdown, node->host.ctx);
    else
        reply_from_node(req, request_chosen_node(req), "shutdown", NULL);
}

/* Peerings outlast the first steps of a stop, so the answer still reaches the caller. */
static void shut_down(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    const struct admin_options *node = admin_node(admin);
    call_return(call, pid_json(node));
    admin_then(admin, node->host.shutdown, node->host.ctx);
}

static bool read_threshold(const json_t *object, double most, struct threshold *out,
                           struct error *err) {
    const json_t *relative = json_object_get(object, "relative");
    const json_t *absolute = json_object_get(object, "absolute");
    *out = (struct threshold){.is_relative = relative != NULL,
                              .fraction = json_number_value(relative),
                              .bytes = (uint64_t)json_integer_value(absolute)};
    if (absolute == NULL ? json_is_number(relative) && out->fraction >= 0 && out->fraction <= most
                         : relative == NULL && json_is_integer(absolute) && out->bytes <= INT64_MAX)
        return true;
    return error_set(err, REPLY_PLAIN,
                     "give either 'absolute', a number of bytes, or 'relative', from 0 to %g",
                     most);
}

static void set_threshold(struct admin *admin, struct call *call, const json_t *args, double most,
                          void (*set)(struct alarms *alarms, struct threshold threshold)) {
    struct threshold threshold;
    struct error err;
    if (!read_threshold(args, most, &threshold, &err)) {
        call_fail(call, &err);
        return;
    }
    set(admin_node(admin)->alarms, threshold);
    call_return(call, NULL);
}

static void set_memory_limit(struct admin *admin, struct call *call, json_t *args) {
    set_threshold(admin, call, args, 1, alarms_set_memory_watermark);
}

static void set_disk_limit(struct admin *admin, struct call *call, json_t *args) {
    set_threshold(admin, call, args, 1000, alarms_set_disk_free_limit);
}

static void set_log_level(struct admin *admin, struct call *call, json_t *args) {
    for (enum logger_level level = LEVEL_DEBUG; level <= LEVEL_NONE; level++) {
        if (bytes_is(json_bytes(json_object_get(args, "level")), logger_level_name(level))) {
            struct logger *logger = &os_loop(admin_node(admin)->os)->logger;
            logger->level = logger->file.level = level;
            call_return(call, NULL);
            return;
        }
    }
    struct error err;
    error_set(&err, REPLY_PLAIN, "'level' must be debug, info, warning, error or none");
    call_fail(call, &err);
}

static void change_on_node(struct request *req, const char *procedure) {
    request_log_action(req);
    reply_from_node(req, request_chosen_node(req), procedure, json_incref(request_json(req)));
}

static void put_memory_limit(struct request *req) {
    change_on_node(req, "set_memory_limit");
}

static void put_disk_limit(struct request *req) {
    change_on_node(req, "set_disk_limit");
}

static void put_log_level(struct request *req) {
    change_on_node(req, "set_log_level");
}

static const struct route routes[] = {
    {HTTP_GET, "/api/nodes", RIGHT_MONITORING, list_nodes},
    {HTTP_GET, "/api/nodes/:node", RIGHT_MONITORING, get_node},
    {HTTP_GET, "/api/nodes/:node/memory", RIGHT_MONITORING, get_memory},
    {HTTP_GET, "/api/status", RIGHT_MONITORING, get_status},
    {HTTP_GET, "/api/environment", RIGHT_ADMINISTRATOR, get_environment},
    {HTTP_GET, "/api/config/effective", RIGHT_ADMINISTRATOR, get_environment},
    {HTTP_POST, "/api/shutdown", RIGHT_ADMINISTRATOR, post_shutdown},
    {HTTP_PUT, "/api/limits/memory", RIGHT_ADMINISTRATOR, put_memory_limit},
    {HTTP_PUT, "/api/limits/disk", RIGHT_ADMINISTRATOR, put_disk_limit},
    {HTTP_PUT, "/api/log-level", RIGHT_ADMINISTRATOR, put_log_level},
    {0},
};

static const struct procedure procedures[] = {
    {"node", report_node},
    {"status", report_status},
    {"environment", report_environment},
    {"shutdown", shut_down},
    {"set_memory_limit", set_memory_limit},
    {"set_disk_limit", set_disk_limit},
    {"set_log_level", set_log_level},
    {0},
};

const struct admin_module nodes_module = {
    .routes = routes, .procedures = procedures, .serves_while_starting = true};
