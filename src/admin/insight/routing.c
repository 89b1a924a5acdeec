/* Where a message would go, what sends to an exchange, and which messages went nowhere. */
#include "admin/insight/insight.h"

#include "admin/insight/explain.h"
#include "admin/queue_walk.h"
#include "amqp/properties.h"
#include "amqp/table.h"
#include "base/numbers.h"
#include "broker/broker.h"
#include "broker/stats.h"
#include "queue/settings.h"

static bool read_message_of(struct request *req, struct message *message, struct error *err) {
    struct json_reader body = {request_json(req), err, false};
    struct buffer *properties = request_buffer(req), *headers = request_buffer(req);
    message->routing_key = json_read_name(&body, "routing_key", "");
    json_read_table(&body, "headers", headers);
    if (body.failed ||
        !json_to_properties(json_object_get(body.object, "properties"), properties, err))
        return false;
    message->properties = buffer_bytes(properties);
    message->headers =
        headers->len > 0 ? buffer_bytes(headers) : properties_headers(message->properties);
    struct field_value bcc = table_find(message->headers, "BCC");
    if (bcc.type == FIELD_ARRAY)
        message->hidden_keys = bcc.data;
    return true;
}

void explain_route(struct request *req) {
    struct exchange *exchange = request_exchange(req);
    if (exchange == NULL)
        return;
    struct message message = {0};
    struct error err;
    if (read_message_of(req, &message, &err))
        reply_json(req, 200, explain_json(request_node(req)->catalog, exchange, &message));
    else
        reply_failure(req, &err);
}

/* What sends to an exchange by a setting, and so has no binding to it. */
struct feeders {
    struct bytes exchange;
    const struct queue_defaults *defaults;
    json_t *rows;
};

static void add_feeder(struct feeders *feeders, const char *kind, const struct vhost *vhost,
                       struct bytes name) {
    json_array_append_new(feeders->rows,
                          json_pack("{ss so so}", "kind", kind, "vhost",
                                    json_from_bytes(vhost->name), "name", json_from_bytes(name)));
}

static void add_if_dead_lettering(void *context, const struct queue_def *queue, size_t vhost) {
    (void)vhost;
    struct feeders *feeders = context;
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, feeders->defaults);
    if (settings.dead_letter_exchange.data != NULL &&
        bytes_equal(settings.dead_letter_exchange, feeders->exchange))
        add_feeder(feeders, "dead_letter", queue->vhost, queue->name);
}

static void reply_feeders(struct request *req, void *context) {
    const struct feeders *feeders = context;
    reply_list(req, json_incref(feeders->rows));
}

void list_feeders(struct request *req) {
    const struct exchange *exchange = request_exchange(req);
    if (exchange == NULL)
        return;
    struct feeders *feeders = request_alloc(req, sizeof *feeders);
    *feeders = (struct feeders){request_exchange_name(req, "exchange"),
                                broker_parts(request_node(req)->broker)->queue_defaults,
                                request_keep(req, json_array())};
    catalog_for_each (struct exchange, other, &exchange->vhost->exchanges)
        if (other->has_alternate && bytes_equal(other->alternate, exchange->name))
            add_feeder(feeders, "alternate", other->vhost, other->name);
    queue_walk_run(req, request_vhost_names(req), add_if_dead_lettering, reply_feeders, feeders);
}

void report_unroutable(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    const struct broker *broker = admin_node(admin)->broker;
    json_t *rows = json_array();
    for (const struct unroutable *u = NULL; (u = broker_next_unroutable(broker, u)) != NULL;) {
        json_t *row = json_object();
        json_set_bytes(row, "vhost", u->vhost);
        json_set_bytes(row, "exchange", u->exchange);
        json_set_bytes(row, "routing_key", u->routing_key);
        json_set_count(row, "count", u->count);
        json_set_count(row, "last_at", u->last_ms);
        json_array_append_new(rows, row);
    }
    call_return(call, rows);
}

static void add_unroutable(json_t *rows, json_t *by_identity, json_t *row) {
    struct buffer identity = {0};
    json_append(&identity, json_object_get(row, "vhost"));
    json_append(&identity, json_object_get(row, "exchange"));
    json_append(&identity, json_object_get(row, "routing_key"));
    json_t *known = json_object_getn(by_identity, (const char *)identity.data, identity.len);
    if (known == NULL) {
        json_object_setn(by_identity, (const char *)identity.data, identity.len, row);
        json_array_append(rows, row);
    } else {
        json_set_count(known, "count", json_count(known, "count") + json_count(row, "count"));
        json_set_count(known, "last_at",
                       max_u64(json_count(known, "last_at"), json_count(row, "last_at")));
    }
    buffer_free(&identity);
}

static void merge_unroutable(struct request *req, void *context, json_t *results) {
    (void)context;
    json_t *rows = json_array(), *by_identity = request_keep(req, json_object());
    const char *node;
    json_t *of_node;
    json_object_foreach(results, node, of_node) {
        for (size_t i = 0; i < json_array_size(of_node); i++)
            add_unroutable(rows, by_identity, json_array_get(of_node, i));
    }
    reply_newest_first(req, rows, "last_at");
}

void list_unroutable(struct request *req) {
    remote_gather(req, "unroutable.list", NULL, merge_unroutable, NULL);
}
