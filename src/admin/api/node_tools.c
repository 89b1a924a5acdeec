/* node_tools.c: what RabbitMQ's diagnostic commands read and switch on one node. */
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "admin/state.h"
#include "base/memory.h"
#include "broker/alarms.h"
#include "client/inspect.h"
#include "client/tally.h"
#include "os/tls.h"

#include <stdlib.h>

struct node_tools {
    bool is_disk_unwatched;
    struct threshold disk_free_limit; /* meanwhile, the one to go back to */
};

static struct node_tools *tools_of(struct admin *admin) {
    return admin_module_state(admin, &node_tools_module);
}

static json_t *logins_json(const char *protocol, uint64_t succeeded, uint64_t failed) {
    json_t *row = json_pack("{ss}", "protocol", protocol);
    json_set_count(row, "auth_attempts", succeeded + failed);
    json_set_count(row, "auth_attempts_failed", failed);
    json_set_count(row, "auth_attempts_succeeded", succeeded);
    return row;
}

static void report_logins(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    json_t *rows = json_array();
    tally_of_protocol(admin->node.clients, admin->node.traffic_label); /* it always has a row */
    for (const struct protocol_tally *t = NULL;
         (t = tally_next_protocol(admin->node.clients, t)) != NULL;)
        json_array_append_new(rows, logins_json(t->label, t->logins_since_reset.succeeded,
                                                t->logins_since_reset.failed));
    call_return(call, rows);
}

static void report_login_sources(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    json_t *rows = json_array();
    for (const struct login_source *source = NULL;
         (source = tally_next_source(admin->node.clients, source)) != NULL;) {
        json_t *row = logins_json(source->protocol, source->succeeded, source->failed);
        json_set_bytes(row, "remote_address", bytes_of(source->address));
        json_set_bytes(row, "username", source->user);
        json_array_append_new(rows, row);
    }
    call_return(call, rows);
}

static void track_login_sources(struct admin *admin, struct call *call, json_t *args) {
    tally_track_sources(admin->node.clients, json_is_true(args));
    call_return(call, NULL);
}

static void reset_logins(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    tally_reset_logins(admin->node.clients);
    call_return(call, NULL);
}

static void report_message_sizes(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    struct client_server_facts facts = client_server_facts(admin->node.clients);
    json_t *counts = json_array();
    for (size_t i = 0; i < SIZE_BUCKETS; i++)
        json_array_append_new(counts, json_integer((json_int_t)facts.size_buckets[i]));
    call_return(call, counts);
}

static void sizes_reported(struct request *req, void *ctx, json_t *reports) {
    (void)ctx;
    json_t *rows = json_array(), *counts;
    for (size_t i = 0; i < SIZE_BUCKETS; i++) {
        json_int_t count = 0;
        const char *node;
        json_object_foreach(reports, node, counts) {
            count += json_integer_value(json_array_get(counts, i));
        }
        json_t *row = json_pack("{sI}", "count", count);
        json_set_count(row, "min_bytes", i > 0 ? SIZE_BUCKET_BOUNDS[i - 1] + 1 : 0);
        if (i + 1 < SIZE_BUCKETS)
            json_set_count(row, "max_bytes", SIZE_BUCKET_BOUNDS[i]);
        json_array_append_new(rows, row);
    }
    reply_json(req, 200, rows);
}

static void report_certificates(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    json_t *rows = json_array();
    for (size_t i = 0; i < admin->listener_count; i++) {
        const struct admin_listener *listener = &admin->listeners[i];
        if (listener->tls != NULL && tls_context_expiry_s(listener->tls) <= INT64_MAX / 1000)
            json_array_append_new(
                rows,
                json_pack("{ss ss si sI}", "protocol", listener->protocol, "interface",
                          listener->address.host, "port", (int)listener->address.port,
                          "expires_at_ms", (json_int_t)tls_context_expiry_s(listener->tls) * 1000));
    }
    call_return(call, rows);
}

static void set_listening(struct admin *admin, struct call *call, json_t *args) {
    struct error err;
    if (admin->node.host.set_listening(admin->node.host.ctx, json_is_true(args), &err))
        call_return(call, NULL);
    else
        call_fail(call, &err);
}

/* A full disk still raises the alarm, since nothing could be confirmed then. */
static void watch_disk(struct admin *admin, struct call *call, json_t *args) {
    struct node_tools *tools = tools_of(admin);
    struct threshold now = alarms_status(admin->node.alarms).options.disk_free_limit;
    bool is_off = tools->is_disk_unwatched && !now.is_relative && now.bytes == 0;
    if (!is_off)
        tools->disk_free_limit = now;
    tools->is_disk_unwatched = !json_is_true(args);
    alarms_set_disk_free_limit(admin->node.alarms, tools->is_disk_unwatched
                                                       ? (struct threshold){0}
                                                       : tools->disk_free_limit);
    call_return(call, NULL);
}

static void get_logins(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "logins", NULL);
}

static void change_on_node(struct request *req, const char *procedure, json_t *args) {
    request_log_action(req);
    reply_from_node(req, request_chosen_node(req), procedure, args);
}

static void delete_logins(struct request *req) {
    change_on_node(req, "reset_logins", NULL);
}

static void get_login_sources(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "login_sources", NULL);
}

static void put_source_tracking(struct request *req) {
    change_on_node(req, "track_login_sources", json_true());
}

static void delete_source_tracking(struct request *req) {
    change_on_node(req, "track_login_sources", json_false());
}

static void get_message_sizes(struct request *req) {
    remote_gather(req, "message_sizes", NULL, sizes_reported, NULL);
}

static void get_certificates(struct request *req) {
    reply_from_node(req, request_chosen_node(req), "certificates", NULL);
}

static void suspend_listeners(struct request *req) {
    change_on_node(req, "set_listening", json_false());
}

static void resume_listeners(struct request *req) {
    change_on_node(req, "set_listening", json_true());
}

static void put_disk_monitoring(struct request *req) {
    change_on_node(req, "watch_disk", json_true());
}

static void delete_disk_monitoring(struct request *req) {
    change_on_node(req, "watch_disk", json_false());
}

static void node_checked(struct request *req, void *ctx, json_t *status, const struct error *err) {
    (void)ctx;
    if (status == NULL && err->code == REPLY_NOT_FOUND)
        reply_failure(req, err);
    else if (status == NULL)
        reply_json(req, 503, json_pack("{ss ss}", "status", "failed", "reason", error_detail(err)));
    else
        reply_json(req, 200, json_pack("{ss}", "status", "ok"));
}

static void report_serving(struct admin *admin, struct call *call, json_t *args) {
    (void)admin;
    (void)args;
    call_return(call, json_true());
}

static void check_node(struct request *req) {
    remote_call(req, request_chosen_node(req), "serving", NULL, node_checked, NULL);
}

static void vhost_started(struct request *req, void *ctx, json_t *status, const struct error *err) {
    (void)ctx;
    if (status == NULL)
        reply_error(req, 400, "%s", error_detail(err));
    else
        reply_empty(req, 204);
}

/* A vhost runs wherever its node serves. */
static void start_vhost(struct request *req) {
    remote_call(req, request_chosen_node(req), "serving", NULL, vhost_started, NULL);
}

static void *create(struct admin *admin) {
    (void)admin;
    return memory_zalloc(sizeof(struct node_tools));
}

static const struct route routes[] = {
    {HTTP_GET, "/api/auth/attempts/:node", RIGHT_MONITORING, get_logins},
    {HTTP_DELETE, "/api/auth/attempts/:node", RIGHT_ADMINISTRATOR, delete_logins},
    {HTTP_GET, "/api/auth/attempts/:node/source", RIGHT_MONITORING, get_login_sources},
    {HTTP_DELETE, "/api/auth/attempts/:node/source", RIGHT_ADMINISTRATOR, delete_logins},
    {HTTP_PUT, "/api/auth/attempts/:node/tracking", RIGHT_ADMINISTRATOR, put_source_tracking},
    {HTTP_DELETE, "/api/auth/attempts/:node/tracking", RIGHT_ADMINISTRATOR, delete_source_tracking},
    {HTTP_GET, "/api/certificates", RIGHT_MONITORING, get_certificates},
    {HTTP_GET, "/api/healthchecks/node/:node", RIGHT_MANAGEMENT, check_node},
    {HTTP_PUT, "/api/limits/disk/monitoring", RIGHT_ADMINISTRATOR, put_disk_monitoring},
    {HTTP_DELETE, "/api/limits/disk/monitoring", RIGHT_ADMINISTRATOR, delete_disk_monitoring},
    {HTTP_POST, "/api/listeners/suspend", RIGHT_ADMINISTRATOR, suspend_listeners},
    {HTTP_POST, "/api/listeners/resume", RIGHT_ADMINISTRATOR, resume_listeners},
    {HTTP_GET, "/api/message-sizes", RIGHT_MONITORING, get_message_sizes},
    {HTTP_POST, "/api/vhosts/:vhost/start/:node", RIGHT_ADMINISTRATOR, start_vhost},
    {0},
};

static const struct procedure procedures[] = {
    {"certificates", report_certificates},
    {"login_sources", report_login_sources},
    {"logins", report_logins},
    {"message_sizes", report_message_sizes},
    {"reset_logins", reset_logins},
    {"serving", report_serving},
    {"set_listening", set_listening},
    {"track_login_sources", track_login_sources},
    {"watch_disk", watch_disk},
    {0},
};

const struct admin_module node_tools_module = {
    .routes = routes, .procedures = procedures, .create = create, .destroy = free};
