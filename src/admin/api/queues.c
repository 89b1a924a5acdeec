/* queues.c: the routes of queues. The catalog supplies a queue's definition, and its leader the
 * statistics. */
#include "admin/api/change.h"
#include "admin/api/clients.h"
#include "admin/api/flow_reports.h"
#include "admin/api/listing.h"
#include "admin/api/queue_shortcuts.h"
#include "admin/diagnostics/keys.h"
#include "admin/modules.h"
#include "admin/queue_walk.h"
#include "admin/remote.h"
#include "base/numbers.h"
#include "broker/broker.h"
#include "broker/inquiry.h"
#include "broker/stats.h"
#include "catalog/witness.h"
#include "client/inspect.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "queue/settings/settings.h"

static void add_queue(void *listing, const struct queue_def *queue, size_t vhost) {
    (void)vhost;
    listing_add(listing, queue_listing_key(queue));
}

static void all_added(struct request *req, void *listing) {
    (void)req;
    listing_collected(listing);
}

static void collect_queues(struct request *req, struct listing *listing, void *ctx) {
    (void)ctx;
    queue_walk_run(req, request_vhost_names(req), add_queue, all_added, listing);
}

static json_t *node_name_json(const struct admin_options *node, uint32_t id) {
    return json_from_bytes(bytes_of(peers_name(node->peers, id)));
}

/* Sets the state to show if no node answers for the queue. A leader's answer replaces it. */
static void set_placement(json_t *row, const struct admin_options *node,
                          const struct queue_def *queue) {
    json_object_set_new(row, "node", node_name_json(node, queue->home));
    json_object_set_new(row, "state", json_string(queue_state_unanswered(node, queue)));
    if (queue->relocation.to != 0)
        json_object_set_new(row, "moving_to", node_name_json(node, queue->relocation.to));
    if (queue->last_relocation_end != RELOCATION_DONE)
        json_set_bytes(row, "move_error", bytes_of(relocation_problem(queue->last_relocation_end)));
    if (!queue_traits(queue)->is_replicated)
        return;
    json_t *members = json_array(), *online = json_array();
    for (size_t i = 0; i < queue->members.count; i++) {
        json_array_append_new(members, node_name_json(node, queue->members.nodes[i]));
        if (peers_is_up(node->peers, queue->members.nodes[i]))
            json_array_append(online, json_array_get(members, i));
    }
    json_object_update_new(row,
                           json_pack("{so so sn}", "members", members, "online", online, "leader"));
}

static const struct queue_defaults *defaults_of(const struct admin_options *node) {
    return broker_parts(node->broker)->queue_defaults;
}

static void set_policies(json_t *row, const struct admin_options *node,
                         const struct queue_def *queue) {
    struct buffer merged = {0};
    queue_effective_policy(&merged, queue);
    json_object_set_new(row, "effective_policy_definition", json_from_table(buffer_bytes(&merged)));
    buffer_free(&merged);
    if (queue->policies[POLICY_USER] != NULL)
        json_set_bytes(row, "policy", queue->policies[POLICY_USER]->name);
    if (queue->policies[POLICY_OPERATOR] != NULL)
        json_set_bytes(row, "operator_policy", queue->policies[POLICY_OPERATOR]->name);

    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, defaults_of(node));
    if (settings.delivery_limit != UNLIMITED)
        json_object_set_new(row, "delivery_limit", json_integer(settings.delivery_limit));
    else if (queue_traits(queue)->default_delivery_limit != 0)
        json_object_set_new(row, "delivery_limit", json_string("unlimited"));
}

static json_t *describe_queue(struct request *req, const struct listing_key *key, void *ctx) {
    (void)ctx;
    const struct admin_options *node = request_node(req);
    const struct queue_def *queue = catalog_queue_by_id(node->catalog, key->id);
    if (queue == NULL)
        return NULL;
    json_t *row =
        json_pack("{so so ss sb sb sb sb sb sb so}", "name", json_from_bytes(queue->name), "vhost",
                  json_from_bytes(key->vhost), "type", queue_type_name(queue->type), "durable",
                  queue->durable, "auto_delete", queue->auto_delete, "exclusive", queue->exclusive,
                  "internal", false, "internal_owner", false, "paused", queue->paused, "arguments",
                  json_from_table(queue->arguments));
    set_placement(row, node, queue);
    json_object_set(row, "status", json_object_get(row, "state"));
    set_policies(row, node, queue);
    return row;
}

static void set_account(json_t *row, const struct account *account) {
    json_t *left = json_array();
    for (enum fate fate = 0; fate < FATES; fate++)
        if (account->left[fate] > 0)
            json_array_append_new(left, json_pack("{ss ss sI}", "reason", fate_reason(fate),
                                                  "outcome", fate_outcome_name(fate_outcome(fate)),
                                                  "count", (json_int_t)account->left[fate]));
    json_set_count(row, "messages_entered", account->entered);
    json_object_set_new(row, "messages_left", left);
    json_set_count(row, "messages_dead_lettered", account_left_as(account, FATE_IS_DEAD_LETTERED));
    json_set_count(row, "messages_discarded", account_left_as(account, FATE_IS_DISCARDED));
    json_set_count(row, "messages_refused", account->refused);
}

static void set_counts(json_t *row, const struct queue_def *queue, const struct queue_report *r) {
    set_account(row, &r->account);
    json_set_count(row, "consumers", r->consumers);
    json_object_set_new(row, "consumer_utilisation", json_real(r->consumer_utilisation));
    json_object_set_new(row, "consumer_capacity", json_real(r->consumer_utilisation));
    json_set_count(row, "memory", r->memory_bytes);
    json_set_count(row, "message_bytes", r->ready_bytes + r->unacked_bytes);
    json_set_count(row, "message_bytes_ready", r->ready_bytes);
    json_set_count(row, "message_bytes_unacknowledged", r->unacked_bytes);
    json_set_count(row, "messages_persistent", r->persistent);
    json_set_count(row, "message_bytes_persistent", r->persistent_bytes);
    if (queue_traits(queue)->is_log) {
        json_set_count(row, "first_offset", r->first_offset);
        json_object_set_new(row, "last_offset", json_integer((json_int_t)r->next_offset - 1));
    } else {
        json_set_count(row, "messages_delayed", r->delayed);
        json_set_count(row, "messages_dlx", r->dead_letters);
        json_set_count(row, "message_bytes_dlx", r->dead_letter_bytes);
        struct head_report head = broker_head_report(queue);
        json_set_count(row, "messages_ready_returned", head.returned);
        json_object_set_new(row, "head_message_timestamp",
                            head.timestamp_s > INT64_MAX
                                ? json_null()
                                : json_integer((json_int_t)head.timestamp_s));
    }
}

/* A follower reports the statistics from when it led. A stream's follower also reports its local
 * readers. */
static json_t *report_follower(const struct loop *loop, const struct queue_def *queue,
                               struct history history) {
    const struct meter *meter = broker_queue_meter(queue);
    if (meter == NULL)
        return NULL;
    json_t *row = json_object();
    struct queue_report report;
    if (broker_readers_report(queue, &report))
        json_set_count(row, "consumers", report.consumers);
    traffic_set_stats(row, loop, meter, TRAFFIC_QUEUE, history);
    if (meter->samples != NULL)
        traffic_set_past_depth(row, loop, meter, history);
    return row;
}

static json_t *report_queue(struct admin *admin, const struct listing_key *key,
                            struct history history) {
    const struct admin_options *node = admin_node(admin);
    const struct loop *loop = os_loop(node->os);
    const struct queue_def *queue = catalog_queue_by_id(node->catalog, key->id);
    struct queue_report report;
    if (queue == NULL)
        return NULL;
    if (!broker_queue_report(node->broker, queue, &report))
        return report_follower(loop, queue, history);
    json_t *row =
        json_pack("{ss ss so}", "state", "running", "status", queue->paused ? "paused" : "running",
                  "node", node_name_json(node, peers_self(node->peers)));
    if (queue_traits(queue)->is_replicated)
        json_object_set(row, "leader", json_object_get(row, "node"));
    struct depth depth = {0};
    depth_add_present(&depth, &report);
    depth_add_past(&depth, loop, report.meter);
    traffic_set_depth(row, loop, &depth, history);
    traffic_set_stats(row, loop, report.meter, TRAFFIC_QUEUE, history);
    set_counts(row, queue, &report);
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, defaults_of(node));
    keys_set_figures(row, &settings, &report);
    json_set_count(row, "disk_bytes", broker_disk_bytes(node->broker, queue));
    json_object_set_new(row, "oldest_message_age_ms",
                        report.oldest_enqueued_ms == 0
                            ? json_null()
                            : json_integer((json_int_t)subtract_saturating(
                                  loop->wall_ms, report.oldest_enqueued_ms)));
    const struct client *owner =
        queue->exclusive ? client_by_id(node->clients, queue->owner.connection) : NULL;
    if (owner != NULL)
        json_object_set_new(row, "owner_pid_details", connection_details_json(owner));
    return row;
}

static void report_queues(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_queue));
}

static const struct listing_kind queues = {collect_queues, describe_queue, "queues",
                                           &queue_shortcuts};

static void list_queues(struct request *req) {
    listing_reply(req, &queues, NULL);
}

/* The tag of the first consumer for which `flag` is true and, if given, the status is that. */
static json_t *tag_of_consumer(const json_t *consumers, const char *flag, const char *status) {
    for (size_t i = 0; i < json_array_size(consumers); i++) {
        const json_t *consumer = json_array_get(consumers, i);
        if (json_is_true(json_object_get(consumer, flag)) &&
            (status == NULL ||
             bytes_is(json_bytes(json_object_get(consumer, "activity_status")), status)))
            return json_incref(json_object_get(consumer, "consumer_tag"));
    }
    return json_null();
}

/* Recomputes each reader's lag: its node may have no replica, and so not know the stream's first
 * and last offsets. */
static void correct_lags(const json_t *stream, json_t *readers) {
    uint64_t first = json_count(stream, "first_offset"),
             end = json_count(stream, "last_offset") + 1;
    for (size_t i = 0; i < json_array_size(readers); i++) {
        json_t *reader = json_array_get(readers, i);
        json_set_count(reader, "offset_lag",
                       subtract_saturating(end, max_u64(json_count(reader, "offset"), first)));
    }
}

static void add_consumers(struct request *req, void *row, json_t *consumers) {
    if (json_object_get(row, "last_offset") != NULL)
        correct_lags(row, consumers);
    json_object_update_new(
        row, json_pack("{sO so so}", "consumer_details", consumers, "exclusive_consumer_tag",
                       tag_of_consumer(consumers, "exclusive", NULL), "single_active_consumer_tag",
                       tag_of_consumer(consumers, "active", "single_active")));
    const struct queue_def *queue = request_queue(req);
    if (queue != NULL)
        flow_reports_reply(req, json_incref(row),
                           json_pack("{sI}", "queue", (json_int_t)queue->id));
}

static void finish_queue(struct request *req, json_t *row) {
    request_keep(req, row);
    const struct queue_def *queue = request_queue(req);
    if (queue == NULL)
        return;
    json_object_update_missing_new(row, json_pack("{sn sn}", "policy", "operator_policy"));
    struct buffer *settings = request_buffer(req);
    queue_settings_explain(settings, queue, defaults_of(request_node(req)));
    json_object_set_new(row, "effective_settings", json_from_table(buffer_bytes(settings)));
    if (json_count(row, "consumers") == 0) /* which spares a walk over every connection */
        add_consumers(req, row, request_keep(req, json_array()));
    else
        clients_fetch(req, CLIENT_CONSUMERS, json_pack("{sI}", "queue", (json_int_t)queue->id),
                      add_consumers, row);
}

static void get_queue(struct request *req) {
    const struct queue_def *queue = request_queue(req);
    if (queue != NULL)
        listing_reply_one(req, &queues, queue_listing_key(queue), finish_queue);
}

static void put_queue(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    json_set_bytes(request_json(req), "name", request_param(req, "queue"));
    struct queue_declaration queue = read_queue_declaration(&body, false, request_buffer(req));
    struct bytes node = json_read_text(&body, "node", "");
    if (node.len > 0 && (queue.node = peers_find(request_node(req)->peers, node)) == 0)
        json_refuse(&body, "node", "a member of the cluster");
    struct bytes type = json_read_text(&body, "type", "");
    if (type.len > 0 && !bytes_equal(type, table_find(queue.arguments, "x-queue-type").data))
        json_refuse(&body, "type", "the same as the argument x-queue-type, if both are given");
    if (json_read_bool(&body, "exclusive", false))
        json_refuse(&body, "exclusive", "false: only an AMQP connection can own a queue");
    if (body.failed) {
        reply_failure(req, &err);
        return;
    }
    struct topology_change *change = topology_change_new(req);
    change->op = topology_declare_queue(&change->caller, &queue);
}

static void delete_queue(struct request *req) {
    const struct queue_def *queue = request_queue(req);
    if (queue == NULL)
        return;
    struct topology_change *change = topology_change_new(req);
    change->tells_count = true;
    change->op = topology_delete_queue(&change->caller, queue->name, request_flag(req, "if-unused"),
                                       request_flag(req, "if-empty"));
}

struct purge {
    struct request *req;
    struct inquiry *inquiry;
};

static void purged(void *ctx, const struct inquiry_answer *answer) {
    struct purge *purge = ctx;
    purge->inquiry = NULL;
    if (answer->error != NULL)
        reply_failure(purge->req, answer->error);
    else
        reply_message_count(purge->req, answer->messages);
}

static void cancel_purge(void *ctx) {
    struct purge *purge = ctx;
    inquiry_cancel(&purge->inquiry);
}

static void purge_queue(struct request *req) {
    struct queue_def *queue = request_readable_queue(req);
    if (queue == NULL)
        return;
    struct purge *purge = request_alloc(req, sizeof *purge);
    purge->req = req;
    purge->inquiry =
        inquiry_purge(request_node(req)->broker, queue, *request_actor(req), purged, purge);
    request_on_end(req, cancel_purge, purge);
}

static const struct route routes[] = {
    {HTTP_GET, "/api/queues", RIGHT_MANAGEMENT, list_queues},
    {HTTP_GET, "/api/queues/detailed", RIGHT_MANAGEMENT, list_queues},
    {HTTP_GET, "/api/queues/:vhost", RIGHT_MANAGEMENT, list_queues},
    {HTTP_GET, "/api/queues/:vhost/:queue", RIGHT_MANAGEMENT, get_queue},
    {HTTP_PUT, "/api/queues/:vhost/:queue", RIGHT_MANAGEMENT, put_queue},
    {HTTP_DELETE, "/api/queues/:vhost/:queue", RIGHT_MANAGEMENT, delete_queue},
    {HTTP_DELETE, "/api/queues/:vhost/:queue/contents", RIGHT_MANAGEMENT, purge_queue},
    {0},
};

static const struct procedure procedures[] = {
    {"queues", report_queues}, {"queue_figures", queue_shortcuts_measure}, {0}};

const struct admin_module queues_module = {.routes = routes, .procedures = procedures};
