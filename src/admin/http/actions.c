/* actions.c: records in the audit trail each request that has done something, so that a new route
 * is recorded without a word of its own. Changes to definitions are left to broker/audit/changes.h,
 * which knows their effects. */
#include "admin/http/request.h"
#include "admin/json.h"
#include "broker/audit/trail.h"
#include "broker/broker.h"
#include "codec/amqp091/table.h"

#include <stdio.h>

#include <fnmatch.h>

/* The first row that matches a route's method and path names its action. Of the others, a GET is
 * not recorded and the rest are named by their method and path. */
static const struct action {
    const char *route;
    const char *name; /* NULL for no record */
    enum audit_kind kind;
} actions[] = {
    {"POST /api/auth/check", .name = NULL},
    {"POST /api/migration/check", .name = NULL},
    {"POST */explain", .name = NULL},
    {"GET /api/definitions*", "definitions.exported", AUDIT_OPERATIONS},
    {"GET /api/all-configuration", "definitions.exported", AUDIT_OPERATIONS},
    {"POST /api/definitions*", "definitions.imported", AUDIT_DEFINITIONS},
    {"POST /api/all-configuration", "definitions.imported", AUDIT_DEFINITIONS},
    {"DELETE /api/queues/*/contents", .name = NULL}, /* inquiry_purge records it */
    {"POST /api/queues/*/get", "messages.got", AUDIT_OPERATIONS},
    {"POST */browse", "messages.browsed", AUDIT_EXPIRING},
    {"POST /api/exchanges/*/publish", "message.published", AUDIT_TEMPORARY},
    {"POST /api/queues/*/move", "messages.moved", AUDIT_OPERATIONS},
    {"POST /api/queues/*/replay", "messages.replayed", AUDIT_OPERATIONS},
    {"DELETE /api/transfers/*", "transfer.cancelled", AUDIT_OPERATIONS},
    {"POST /api/queues/*/dead-letter", "message.dead-lettered", AUDIT_OPERATIONS},
    {"POST /api/queues/*/release", "message.released", AUDIT_OPERATIONS},
    {"DELETE /api/queues/*/messages/*", "message.deleted", AUDIT_OPERATIONS},
    {"DELETE /api/queues/*/consumers/*", "consumer.cancelled", AUDIT_OPERATIONS},
    {"DELETE /api*/connections*", "connection.closed", AUDIT_OPERATIONS},
    {"PUT /api/queues/*/node", "queue.moved", AUDIT_DEFINITIONS},
};

/* The members of a body that say what was asked for. In the routes above they hold no secret. */
static const char *const told_members[] = {"count",   "ackmode", "destination", "to",
                                           "dry_run", "node",    "routing_key", "rate"};

/* The parameters of a path that can name its object, best first. */
static const char *const naming_params[] = {"queue", "exchange", "connection", "name",
                                            "user",  "node",     "id",         "vhost"};

static struct actor actor_of(const struct request *req) {
    if (req->actor != NULL)
        return *req->actor;
    if (req->route == NULL)
        return (struct actor){.reason = "load_definitions"};
    if (req->surface == SURFACE_LOCAL)
        return (struct actor){.user = LOCAL_OPERATOR_USER, .protocol = "coneyctl"};
    struct actor actor = {.protocol = "HTTP"};
    actor_set_user(&actor, req->user);
    bool is_ipv6 = strchr(req->peer.host, ':') != NULL;
    (void)snprintf(actor.address, sizeof actor.address, is_ipv6 ? "[%s]:%u" : "%s:%u",
                   req->peer.host, req->peer.port);
    return actor;
}

const struct actor *request_actor(struct request *req) {
    struct actor *actor = request_alloc(req, sizeof *actor);
    *actor = actor_of(req);
    return actor;
}

void request_is_recorded(struct request *req) {
    req->is_recorded = true;
}

static void put_request(struct buffer *out, const struct request *req) {
    struct buffer text = {0};
    buffer_printf(&text, "%s ", request_method_name(req));
    for (size_t i = 0; i < req->segment_count; i++)
        buffer_printf(&text, "/%.*s", BYTES_ARG(req->segments[i]));
    table_put_string(out, "request", buffer_bytes(&text));
    buffer_free(&text);
}

static void put_told_members(struct buffer *out, const json_t *body) {
    json_t *told = json_object();
    for (size_t i = 0; i < ARRAY_LEN(told_members); i++)
        if (json_object_get(body, told_members[i]) != NULL)
            json_object_set(told, told_members[i], json_object_get(body, told_members[i]));
    struct buffer table = {0};
    struct error unfit;
    if (json_to_table(told, &table, &unfit))
        write_bytes(out, buffer_bytes(&table));
    json_decref(told);
    buffer_free(&table);
}

void request_record_action(struct request *req) {
    struct broker *broker = request_node(req)->broker;
    if (req->is_recorded || broker == NULL || req->route->right == RIGHT_PUBLIC)
        return;
    req->is_recorded = true;
    char route[128];
    (void)snprintf(route, sizeof route, "%s %s", request_method_name(req), req->route->path);
    struct action action = {.name = req->route->method != HTTP_GET ? route : NULL};
    for (size_t i = ARRAY_LEN(actions); i-- > 0;)
        action = fnmatch(actions[i].route, route, 0) == 0 ? actions[i] : action;
    if (action.name == NULL)
        return;
    struct audit_entry entry = {action.kind, action.name, .vhost = request_param(req, "vhost")};
    for (size_t i = 0; i < ARRAY_LEN(naming_params) && entry.name.len == 0; i++)
        entry.name = request_param(req, naming_params[i]);
    struct buffer details = {0};
    put_request(&details, req);
    if (action.route != NULL)
        put_told_members(&details, req->json);
    entry.details = buffer_bytes(&details);
    struct actor actor = actor_of(req);
    audit_add(broker_trail(broker), &actor, &entry);
    buffer_free(&details);
}
