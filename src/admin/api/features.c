/* features.c: RabbitMQ's feature flags and deprecated features, as they stand in Coney. */
#include "admin/api/views.h"
#include "admin/modules.h"
#include "admin/queue_walk.h"
#include "broker/topology.h"
#include "client/server.h"
#include "codec/amqp091/table.h"

#define INTERNAL "Concerns RabbitMQ's internals: in Coney there is nothing to enable"

/* None can be switched off. Roles and upgrade scripts fail on a flag that is not listed. */
static const char *const flags[][2] = {
    {"detailed_queues_endpoint", "GET /api/queues/detailed"},
    {"drop_unroutable_metric", "Counts of unroutable messages that were dropped"},
    {"empty_basic_get_metric", "Counts of gets that found no message"},
    {"implicit_default_bindings", "Every queue is bound to the default exchange"},
    {"maintenance_mode_status", "Draining and reviving a node"},
    {"quorum_queue", "Queues of type quorum"},
    {"stream_filtering", "Filters on the readers of a stream"},
    {"stream_queue", "Queues of type stream"},
    {"stream_single_active_consumer", "Single active consumers of a stream"},
    {"user_limits", "Limits on a user's connections and channels"},
    {"virtual_host_metadata", "A vhost's description, tags and default queue type"},
    {"classic_mirrored_queue_version", INTERNAL},
    {"classic_queue_type_delivery_support", INTERNAL},
    {"direct_exchange_routing_v2", INTERNAL},
    {"feature_flags_v2", INTERNAL},
    {"khepri_db", INTERNAL},
    {"listener_records_in_ets", INTERNAL},
    {"message_containers", INTERNAL},
    {"message_containers_deaths_v2", INTERNAL},
    {"quorum_queue_non_voters", INTERNAL},
    {"rabbitmq_4.0.0", INTERNAL},
    {"rabbitmq_4.1.0", INTERNAL},
    {"rabbitmq_4.2.0", INTERNAL},
    {"rabbitmq_4.3.0", INTERNAL},
    {"restart_streams", INTERNAL},
    {"stream_sac_coordinator_unblock_group", INTERNAL},
    {"stream_update_config_command", INTERNAL},
    {"tie_binding_to_dest_with_keep_while_cond", INTERNAL},
    {"topic_binding_projection_v4", INTERNAL},
    {"topic_binding_projection_v5", INTERNAL},
    {"track_qq_members_uids", INTERNAL},
    {"tracking_records_in_ets", INTERNAL},
};

enum { FLAG_COUNT = sizeof flags / sizeof *flags };

static void list_flags(struct request *req) {
    json_t *rows = json_array();
    for (size_t i = 0; i < FLAG_COUNT; i++)
        json_array_append_new(rows, json_pack("{ss ss ss ss ss ss ss ss s[]}", "name", flags[i][0],
                                              "desc", flags[i][1], "doc_url", "", "state",
                                              "enabled", "stability", "required", "provided_by",
                                              "rabbit", "require_level", "hard", "experiment_level",
                                              "supported", "callbacks"));
    reply_list(req, rows);
}

static void enable_flag(struct request *req) {
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        if (bytes_is(request_param(req, "name"), flags[i][0]) ||
            bytes_is(request_param(req, "name"), "all")) {
            reply_empty(req, 204);
            return;
        }
    }
    reply_error(req, 400, "no feature flag '%.*s'", BYTES_ARG(request_param(req, "name")));
}

static json_t *deprecated_json(const char *name, const char *description, bool exists,
                               bool is_permitted) {
    return json_pack("{ss ss ss ss ss ss}", "name", name, "desc", description, "deprecation_phase",
                     exists ? "permitted_by_default" : "removed", "state",
                     is_permitted ? "permitted" : "denied", "doc_url", "", "provided_by", "rabbit");
}

static json_t *transient_queues_json(const struct admin_options *node) {
    return deprecated_json("transient_nonexcl_queues", "Queues neither durable nor exclusive", true,
                           !node->topology->deny_transient_queues);
}

static json_t *master_locator_json(const struct admin_options *node) {
    return deprecated_json("queue_master_locator", "The argument x-queue-master-locator", true,
                           !node->topology->deny_master_locator);
}

static void list_deprecated(struct request *req) {
    const struct admin_options *node = request_node(req);
    reply_list(
        req, json_pack("[ooooo]", transient_queues_json(node), master_locator_json(node),
                       deprecated_json("global_qos", "One prefetch limit for a channel", true,
                                       node->client_options->permit_global_qos),
                       deprecated_json("classic_queue_mirroring",
                                       "Mirrored classic queues; use quorum queues", false, false),
                       deprecated_json("ram_node_type", "Nodes without a disk", false, false)));
}

struct usage {
    bool transient_queues, master_locator;
};

static void note_usage(void *ctx, const struct queue_def *queue, size_t vhost) {
    (void)vhost;
    struct usage *usage = ctx;
    usage->transient_queues |= !queue->durable && !queue->exclusive;
    usage->master_locator |=
        table_find(queue->arguments, "x-queue-master-locator").type != FIELD_ABSENT;
}

static void reply_with_usage(struct request *req, void *ctx) {
    const struct usage *usage = ctx;
    const struct admin_options *node = request_node(req);
    reply_list(req,
               json_pack("[o*o*]", usage->transient_queues ? transient_queues_json(node) : NULL,
                         usage->master_locator ? master_locator_json(node) : NULL));
}

static void list_deprecated_in_use(struct request *req) {
    queue_walk_run(req, request_vhost_names(req), note_usage, reply_with_usage,
                   request_alloc(req, sizeof(struct usage)));
}

static void list_extensions(struct request *req) {
    reply_json(req, 200, json_array());
}

static void get_version(struct request *req) {
    reply_json(req, 200, json_string(RABBITMQ_VERSION));
}

static const struct route routes[] = {
    {HTTP_GET, "/api/feature-flags", RIGHT_MANAGEMENT, list_flags},
    {HTTP_PUT, "/api/feature-flags/:name/enable", RIGHT_ADMINISTRATOR, enable_flag},
    {HTTP_GET, "/api/deprecated-features", RIGHT_MANAGEMENT, list_deprecated},
    {HTTP_GET, "/api/deprecated-features/used", RIGHT_OBSERVER, list_deprecated_in_use},
    {HTTP_GET, "/api/extensions", RIGHT_MANAGEMENT, list_extensions},
    {HTTP_GET, "/api/version", RIGHT_PUBLIC, get_version},
    {0},
};

const struct admin_module features_module = {.routes = routes};
