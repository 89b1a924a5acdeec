/* Where a message would go, and what sends to an exchange. */
#include "admin/diagnostics/routes.h"

#include "admin/diagnostics/explain.h"
#include "admin/queue_walk.h"
#include "broker/broker.h"
#include "codec/amqp091/table.h"
#include "message/format.h"
#include "queue/settings/settings.h"

static bool read_message_of(struct request *req, struct message *message, struct error *err) {
    struct json_reader body = {request_json(req), err, false};
    struct buffer *properties = request_buffer(req), *headers = request_buffer(req);
    message->routing_key = json_read_name(&body, "routing_key", "");
    json_read_table(&body, "headers", headers);
    if (body.failed ||
        !json_to_properties(json_object_get(body.object, "properties"), properties, err))
        return false;
    message->properties = buffer_bytes(properties);
    struct message_view view = {0};
    if (headers->len == 0)
        write_bytes(headers, view_read_headers(&view, &message_formats, message));
    view_free(&view);
    message->headers = buffer_bytes(headers);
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
