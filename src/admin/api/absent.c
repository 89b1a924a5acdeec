/* absent.c: RabbitMQ's routes that have no meaning in Coney. Each says why. */
#include "admin/modules.h"

static void no_memory_breakdown(struct request *req) {
    reply_error(req, 501,
                "there is no Erlang here, so memory is not broken down by process or table: "
                "/api/nodes/NAME/memory has the total");
}

static void no_statistics_database(struct request *req) {
    reply_error(req, 501,
                "there is no Erlang here, and no statistics database to reset: counts are taken "
                "when they are asked for");
}

static void no_declarers(struct request *req) {
    reply_error(req, 501, "Coney does not record who declared a queue");
}

/* RabbitMQ 4.3 answers these two likewise. */
static void no_action(struct request *req) {
    if (request_queue(req) != NULL)
        reply_error(req, 400, "a queue has no actions: they were for mirrored queues");
}

/* Monitors written for RabbitMQ 3 still ask. No node holds a mirror, so none is critical to one. */
static void check_mirrors(struct request *req) {
    reply_json(req, 200, json_pack("{ss}", "status", "ok"));
}

/* Monitors take a 404 to mean that the plugin is off. */
static void reply_no_plugin(struct request *req, const char *plugin) {
    reply_error(req, 404, "this route belongs to the plugin %s, which Coney lacks", plugin);
}

static void no_tracing(struct request *req) {
    reply_no_plugin(req, "rabbitmq_tracing");
}

static void no_top(struct request *req) {
    reply_no_plugin(req, "rabbitmq_top");
}

static const struct route routes[] = {
    {HTTP_GET, "/api/nodes/:node/memory/relative", RIGHT_MONITORING, no_memory_breakdown},
    {HTTP_GET, "/api/nodes/:node/memory/ets/*", RIGHT_MONITORING, no_memory_breakdown},
    {HTTP_DELETE, "/api/reset/*", RIGHT_ADMINISTRATOR, no_statistics_database},
    {HTTP_GET, "/api/users/:user/queues", RIGHT_ADMINISTRATOR, no_declarers},
    {HTTP_POST, "/api/queues/:vhost/:queue/actions", RIGHT_ADMINISTRATOR, no_action},
    {HTTP_GET, "/api/health/checks/node-is-mirror-sync-critical", RIGHT_MANAGEMENT, check_mirrors},
    {HTTP_GET, "/api/traces/*", RIGHT_MANAGEMENT, no_tracing},
    {HTTP_PUT, "/api/traces/*", RIGHT_ADMINISTRATOR, no_tracing},
    {HTTP_GET, "/api/trace-files/*", RIGHT_MANAGEMENT, no_tracing},
    {HTTP_GET, "/api/top/*", RIGHT_MANAGEMENT, no_top},
    {0},
};

const struct admin_module absent_module = {.routes = routes};
