/* health.c: the health checks that need no word from another node. A failed one answers 503. */
#include "admin/api/node_report.h"
#include "admin/http/text.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/state.h"
#include "client/inspect.h"
#include "client/server.h"
#include "cluster/peers/peers.h"
#include "os/tls.h"
#include "store/store.h"

#include <strings.h>

/* `failure` is NULL if the check passed. It takes `details`, an object or NULL. */
static void reply_verdict(struct request *req, const char *failure, json_t *details) {
    json_t *verdict =
        json_pack("{ss ss*}", "status", failure == NULL ? "ok" : "failed", "reason", failure);
    json_object_update_new(verdict, details);
    reply_json(req, failure == NULL ? 200 : 503, verdict);
}

/* Fails if the array, which it takes, is not empty. */
static void reply_findings(struct request *req, const char *failure, const char *key,
                           json_t *findings) {
    request_keep(req, findings);
    if (json_array_size(findings) == 0)
        reply_verdict(req, NULL, NULL);
    else
        reply_verdict(req, failure, json_pack("{sO}", key, findings));
}

static void check_alarms(struct request *req) {
    json_t *alarms = json_array();
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(request_node(req)->peers, nodes); i < count; i++)
        append_alarms(alarms, request_node(req), nodes[i].id);
    reply_findings(req, "There are alarms in effect in the cluster", "alarms", alarms);
}

static void check_local_alarms(struct request *req) {
    json_t *alarms = json_array();
    append_alarms(alarms, request_node(req), peers_self(request_node(req)->peers));
    reply_findings(req, "There are alarms in effect on the node", "alarms", alarms);
}

static const char *why_not_started(const struct admin *admin) {
    return admin->is_ready ? NULL : "the node is still starting, or waiting for its cluster";
}

const char *node_why_not_in_service(const struct admin *admin) {
    const struct admin_options *node = &admin->node;
    if (node_is_draining(node, peers_self(node->peers)))
        return "the node is drained for maintenance";
    if (why_not_started(admin) != NULL)
        return why_not_started(admin);
    struct peer_info member;
    if (peers_rightful_member(node->peers, &member))
        return "the node runs apart from its deployment's cluster";
    if (!peers_have_majority(node->peers))
        return "the node cannot reach a majority of its cluster";
    return store_is_stalled(node->store) ? "the node's disk has stalled" : NULL;
}

static const char *why_full(const struct request *req) {
    const struct admin_options *node = request_node(req);
    return client_server_facts(node->clients).connections >= node->client_options->connection_max
               ? "the node has reached its limit of connections"
               : NULL;
}

/* Vhosts and the catalog are healthy whenever the node has started. */
static void check_started(struct request *req) {
    reply_verdict(req, why_not_started(request_admin(req)), NULL);
}

static void check_in_service(struct request *req) {
    reply_verdict(req, node_why_not_in_service(request_admin(req)), NULL);
}

static void check_connection_limit(struct request *req) {
    reply_verdict(req, why_full(req), NULL);
}

static void check_ready_for_clients(struct request *req) {
    const char *failure = node_why_not_in_service(request_admin(req));
    reply_verdict(req, failure != NULL ? failure : why_full(req), NULL);
}

static void check_port(struct request *req) {
    const struct admin *admin = request_admin(req);
    uint64_t port;
    if (!bytes_to_u64(request_param(req, "port"), &port) || port > UINT16_MAX) {
        reply_error(req, 400, "a port is a number up to 65535");
        return;
    }
    json_t *ports = request_keep(req, json_array());
    for (size_t i = 0; i < admin->listener_count; i++) {
        if (admin->listeners[i].address.port == port) {
            reply_verdict(req, NULL, json_pack("{si}", "port", (int)port));
            return;
        }
        json_array_append_new(ports, json_integer(admin->listeners[i].address.port));
    }
    reply_verdict(req, "No active listener",
                  json_pack("{si sO}", "missing", (int)port, "ports", ports));
}

static bool is_named(struct bytes name, const char *text) {
    return name.len == strlen(text) && strncasecmp((const char *)name.data, text, name.len) == 0;
}

static bool answers_to(const struct admin_listener *listener, struct bytes protocol) {
    for (const char *const *alias = listener->aliases; alias != NULL && *alias != NULL; alias++)
        if (is_named(protocol, *alias))
            return true;
    return is_named(protocol, listener->protocol);
}

static bool listens_for(const struct admin *admin, struct bytes protocol) {
    static const char *const aliases[][2] = {{"http1", "http"},
                                             {"http1.1", "http"},
                                             {"http_api", "http"},
                                             {"management", "http"},
                                             {"ui", "http"},
                                             {"management_ui", "http"},
                                             {"distribution", "clustering"},
                                             {"cli", "clustering"}};
    for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++)
        if (is_named(protocol, aliases[i][0]))
            protocol = bytes_of(aliases[i][1]);
    for (size_t i = 0; i < admin->listener_count; i++)
        if (answers_to(&admin->listeners[i], protocol))
            return true;
    return false;
}

static void check_protocols(struct request *req) {
    const struct admin *admin = request_admin(req);
    json_t *missing = request_keep(req, json_array()), *active = json_array();
    for (size_t i = 0; i < admin->listener_count; i++)
        json_array_append_new(active, json_string(admin->listeners[i].protocol));
    for (struct bytes rest = request_param(req, "protocols"); rest.len > 0;) {
        struct bytes protocol = text_take_until(&rest, ',');
        if (!listens_for(admin, protocol))
            json_array_append_new(missing, json_from_bytes(protocol));
    }
    bool ok = json_array_size(missing) == 0;
    reply_verdict(req, ok ? NULL : "No active listener",
                  json_pack("{so sO*}", "protocols", active, "missing", ok ? NULL : missing));
}

static uint64_t days_in(struct bytes unit) {
    static const struct {
        const char *name;
        uint64_t days;
    } units[] = {{"days", 1}, {"weeks", 7}, {"months", 30}, {"years", 365}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (is_named(unit, units[i].name))
            return units[i].days;
    return 0;
}

static void check_certificates(struct request *req) {
    const struct admin *admin = request_admin(req);
    uint64_t count, unit_s = days_in(request_param(req, "unit")) * 24 * 60 * 60;
    if (!bytes_to_u64(request_param(req, "within"), &count) || count > UINT32_MAX || unit_s == 0) {
        reply_error(req, 400, "give a number and one of days, weeks, months or years");
        return;
    }
    int64_t horizon_s = (int64_t)(admin->loop->wall_ms / 1000 + count * unit_s);
    json_t *expiring = json_array();
    for (size_t i = 0; i < admin->listener_count; i++) {
        const struct admin_listener *listener = &admin->listeners[i];
        if (listener->tls != NULL && tls_context_expiry_s(listener->tls) <= horizon_s)
            json_array_append_new(
                expiring, json_pack("{ss ss ss si sI}", "node", admin->node.node_name, "protocol",
                                    listener->protocol, "interface", listener->address.host, "port",
                                    (int)listener->address.port, "expires_at",
                                    (json_int_t)tls_context_expiry_s(listener->tls)));
    }
    reply_findings(req, "Certificates expiring", "expired", expiring);
}

/* The public ones are for load balancers, as in RabbitMQ 4.3. */
static const struct route routes[] = {
    {HTTP_GET, "/api/health/checks/alarms", RIGHT_MANAGEMENT, check_alarms},
    {HTTP_GET, "/api/health/checks/local-alarms", RIGHT_MANAGEMENT, check_local_alarms},
    {HTTP_GET, "/api/health/checks/virtual-hosts", RIGHT_MANAGEMENT, check_started},
    {HTTP_GET, "/api/health/checks/metadata-store/initialized", RIGHT_MANAGEMENT, check_started},
    {HTTP_GET, "/api/health/checks/metadata-store/initialized/with-data", RIGHT_MANAGEMENT,
     check_started},
    {HTTP_GET, "/api/healthchecks/node", RIGHT_MANAGEMENT, check_started},
    {HTTP_GET, "/api/health/checks/port-listener/:port", RIGHT_MANAGEMENT, check_port},
    {HTTP_GET, "/api/health/checks/protocol-listener/:protocols", RIGHT_MANAGEMENT,
     check_protocols},
    {HTTP_GET, "/api/health/checks/certificate-expiration/:within/:unit", RIGHT_MANAGEMENT,
     check_certificates},
    {HTTP_GET, "/api/health/checks/is-in-service", RIGHT_PUBLIC, check_in_service},
    {HTTP_GET, "/api/health/checks/below-node-connection-limit", RIGHT_PUBLIC,
     check_connection_limit},
    {HTTP_GET, "/api/health/checks/ready-to-serve-clients", RIGHT_PUBLIC, check_ready_for_clients},
    {0},
};

const struct admin_module health_module = {.routes = routes, .serves_while_starting = true};
