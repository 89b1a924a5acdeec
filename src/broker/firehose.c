/* firehose.c: copies of a traced vhost's publishes and deliveries, for amq.rabbitmq.trace. */
#include "broker/session_state.h"

#include "base/numbers.h"
#include "broker/deaths.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/properties.h"
#include "codec/amqp091/table.h"

#define TRACE_EXCHANGE "amq.rabbitmq.trace"

static void put_properties(struct buffer *out, struct bytes encoded) {
    struct properties p;
    properties_scan(encoded, &p);
    const struct {
        enum property_flag flag;
        const char *name;
        struct bytes value;
    } texts[] = {
        {PROPERTY_CONTENT_TYPE, "content_type", p.content_type},
        {PROPERTY_CONTENT_ENCODING, "content_encoding", p.content_encoding},
        {PROPERTY_CORRELATION_ID, "correlation_id", p.correlation_id},
        {PROPERTY_REPLY_TO, "reply_to", p.reply_to},
        {PROPERTY_EXPIRATION, "expiration", p.expiration},
        {PROPERTY_MESSAGE_ID, "message_id", p.message_id},
        {PROPERTY_TYPE, "type", p.type},
        {PROPERTY_USER_ID, "user_id", p.user_id},
        {PROPERTY_APP_ID, "app_id", p.app_id},
        {PROPERTY_CLUSTER_ID, "cluster_id", p.cluster_id},
    };
    size_t table = table_open(out, "properties", FIELD_TABLE);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        if (p.present & texts[i].flag)
            table_put_string(out, texts[i].name, texts[i].value);
    if (p.present & PROPERTY_HEADERS)
        table_put(out, "headers", (struct field_value){FIELD_TABLE, p.headers});
    if (p.present & PROPERTY_DELIVERY_MODE)
        table_put_i32(out, "delivery_mode", p.delivery_mode);
    if (p.present & PROPERTY_PRIORITY)
        table_put_i32(out, "priority", p.priority);
    if (p.present & PROPERTY_TIMESTAMP)
        table_put_i64(out, "timestamp", (int64_t)p.timestamp);
    table_close(out, table);
}

/* Completes `headers`, which it frees, and publishes the copy. */
static void trace(struct session *session, const struct message *message, struct buffer *headers,
                  const char *event, struct bytes subject) {
    struct broker *broker = session->broker;
    struct exchange *exchange = vhost_find_exchange(session->vhost, BYTES(TRACE_EXCHANGE));
    if (exchange != NULL && !bytes_equal(message->exchange, exchange->name)) {
        table_put_string(headers, "exchange_name", message->exchange);
        put_routing_keys(headers, "routing_keys", message);
        put_properties(headers, message->properties);
        table_put_text(headers, "node", peers_name(broker->parts.peers, broker->self));
        table_put_string(headers, "vhost", session->vhost->name);
        table_put_string(headers, "connection", session->origin.connection_name);
        table_put_i32(headers, "channel", session->origin.channel);
        table_put_string(headers, "user", session->origin.user);

        struct buffer key = {0};
        struct buffer properties = {0};
        buffer_printf(&key, "%s.%.*s", event, BYTES_ARG(subject));
        properties_put(&properties, &(struct properties){.present = PROPERTY_HEADERS,
                                                         .headers = buffer_bytes(headers)});
        struct message copy = {.exchange = exchange->name,
                               .routing_key = {key.data, min_u64(key.len, NAME_MAX_BYTES)},
                               .properties = buffer_bytes(&properties),
                               .body = message->body};
        route_published(broker, exchange, &copy, false);
        history_record(broker, exchange, &copy, false);
        session_enqueue(session, broker->route.queues, broker->route.count, &copy, 0);
        buffer_free(&key);
        buffer_free(&properties);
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
