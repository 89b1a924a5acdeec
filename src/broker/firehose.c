/* firehose.c: copies of a traced vhost's publishes and deliveries, for amq.rabbitmq.trace. */
#include "broker/session_state.h"

#include "base/numbers.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "message/deaths.h"
#include "message/format.h"

#define TRACE_EXCHANGE "amq.rabbitmq.trace"

static void put_properties(struct buffer *out, const struct message_view *view) {
    size_t table = table_open(out, "properties", FIELD_TABLE);
    for (enum view_field field = 0; field < VIEW_FIELDS; field++) {
        const char *name = view_field_name(field);
        if (!view_has(view, field))
            continue;
        if (view_field_is_text(field))
            table_put_string(out, name, view_bytes(view, field));
        else if (field == VIEW_HEADERS)
            table_put(out, name, (struct field_value){FIELD_TABLE, view_bytes(view, field)});
        else if (field == VIEW_TIMESTAMP)
            table_put_i64(out, name, (int64_t)view_number(view, field));
        else
            table_put_i32(out, name, (int32_t)view_number(view, field));
    }
    table_close(out, table);
}

/* Completes `headers`, which it frees, and publishes the copy. */
static void trace(struct session *session, const struct message *message, struct buffer *headers,
                  const char *event, struct bytes subject) {
    struct broker *broker = session->broker;
    struct exchange *exchange = vhost_find_exchange(session->vhost, BYTES(TRACE_EXCHANGE));
    if (exchange != NULL && !bytes_equal(message->exchange, exchange->name)) {
        struct message_view view = {0};
        view_read(&view, &message_formats, message);
        table_put_string(headers, "exchange_name", message->exchange);
        put_routing_keys(headers, "routing_keys", message, &view);
        put_properties(headers, &view);
        table_put_text(headers, "node", peers_name(broker->parts.peers, broker->self));
        table_put_string(headers, "vhost", session->vhost->name);
        table_put_string(headers, "connection", session->origin.connection_name);
        table_put_i32(headers, "channel", session->origin.channel);
        table_put_string(headers, "user", session->origin.user);

        struct buffer key = {0};
        struct buffer properties = {0};
        buffer_printf(&key, "%s.%.*s", event, BYTES_ARG(subject));
        struct message_view contents = {.body = view.body};
        view_set_bytes(&contents, VIEW_HEADERS, buffer_bytes(headers));
        struct message copy = {.exchange = exchange->name,
                               .routing_key = {key.data, min_u64(key.len, NAME_MAX_BYTES)}};
        message_compose(&copy, &message_formats, FORMAT_AMQP091, &contents, &properties);
        session_publish_own(session, exchange, &copy);
        buffer_free(&key);
        buffer_free(&properties);
        view_free(&view);
    }
    buffer_free(headers);
}

void firehose_publish(struct session *session, const struct message *message) {
    const struct route_result *route = &session->broker->route;
    struct buffer headers = {0};
    size_t queues = table_open(&headers, "routed_queues", FIELD_ARRAY);
    for (size_t i = 0; i < route->count; i++)
        if (!queue_traits(route->queues[i])->is_hidden)
            table_put_string(&headers, NULL, route->queues[i]->name);
    table_close(&headers, queues);
    trace(session, message, &headers, "publish", message->exchange);
}

void firehose_deliver(struct session *session, struct bytes queue, const struct delivery_run *run) {
    struct message message;
    for (struct cursor in = cursor_over(run->records.bytes);
         cursor_has_more(&in) && read_message(&in, &message);) {
        struct buffer headers = {0};
        table_put_i32(&headers, "redelivered", run->redelivered);
        trace(session, &message, &headers, "deliver", queue);
    }
}
