/* What operators see of sessions and retained messages, from this node's replicas of the logs. */
#include "base/numbers.h"
#include "broker/broker.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "protocol/mqtt/queues.h"
#include "protocol/mqtt/stored.h"

enum { SHOWN_PAYLOAD_BYTES = 256 };

static void put_subscription(struct buffer *out, struct bytes filter,
                             struct subscription_options options) {
    size_t opened = table_open(out, NULL, FIELD_TABLE);
    table_put_string(out, "filter", filter);
    table_put_i32(out, "qos", options.bits & MQTT_OPTION_QOS);
    table_close(out, opened);
}

static void put_expiry(struct buffer *out, uint32_t expiry_s) {
    if (expiry_s == NEVER_EXPIRES)
        table_put_text(out, "session_expiry_interval", "infinity");
    else
        table_put_i64(out, "session_expiry_interval", expiry_s);
}

void mqtt_reports_put_details(const struct client *client, struct buffer *table) {
    const struct connection *connection = container_of(client, struct connection, client);
    const struct mqtt_session *session = connection->session;
    if (session == NULL)
        return;
    table_put_string(table, "client_id", session_client_id(session));
    table_put_bool(table, "clean_sess", !session->is_stored);
    put_expiry(table, session->expiry_s);
    table_put_bool(table, "will_msg", session->will.bytes.len > 0);
    table_put_i64(table, "prefetch", connection->window);
    table_put_i64(table, "messages_unacknowledged",
                  session->flow != NULL ? session->flow->window_used : 0);
    table_put_i64(table, "messages_dropped", (int64_t)session->dropped);
    size_t opened = table_open(table, "subscriptions", FIELD_ARRAY);
    for_each_subscription (subscription, session)
        put_subscription(table, subscription_whole(subscription), subscription->options);
    table_close(table, opened);
}

static void put_date(struct buffer *out, const char *name, const struct mqtt_service *service,
                     uint64_t cluster_ms) {
    const struct clock *clock = broker_parts(service->server->broker)->clock;
    table_put_i64(out, name, (int64_t)clock_to_date_ms(clock, cluster_ms));
}

static void put_stored_subscriptions(struct buffer *out, const struct vhost *vhost,
                                     const struct kv_row *record, struct bytes client_id) {
    struct buffer name = {0}, room = {0}, queues = {0};
    struct subscription_options options;
    size_t opened = table_open(out, "subscriptions", FIELD_ARRAY);
    for (enum queue_kind kind = QUEUE_OF_QOS_0; kind <= QUEUE_OF_QOS_1; kind++) {
        const struct queue_def *queue =
            vhost_find_queue(vhost, mqtt_queue_name(&name, kind, client_id));
        if (queue == NULL)
            continue;
        table_put_string(&queues, NULL, queue->name);
        catalog_for_each_linked (struct binding, binding, &queue->incoming, in_destination) {
            struct bytes filter = binding_subscription(binding, kind, &room, &options);
            put_subscription(out, filter, options);
        }
    }
    struct bytes whole;
    for (const struct kv_row *row = record; (row = kv_row_next(row, record->key)) != NULL;) {
        if (!stored_read_share(bytes_skip(row->key, record->key.len), row->value, &whole, &options))
            continue;
        put_subscription(out, whole, options);
        table_put_string(&queues, NULL, mqtt_queue_name(&name, QUEUE_OF_GROUP, whole));
    }
    table_close(out, opened);
    table_put(out, "queues", (struct field_value){FIELD_ARRAY, buffer_bytes(&queues)});
    buffer_free(&name);
    buffer_free(&room);
    buffer_free(&queues);
}

static bool put_session(struct buffer *out, const struct mqtt_service *service,
                        const struct vhost *vhost, const struct kv_row *row) {
    struct session_record record;
    struct bytes client_id;
    if (!stored_is_record(row->key, &client_id) || !read_session_record(row->value, &record))
        return false;
    table_put_string(out, "client_id", client_id);
    table_put_bool(out, "connected", record.left_ms == 0);
    table_put_text(out, "node", peers_name(service->server->peers, record.node));
    put_expiry(out, record.expiry_s);
    table_put_bool(out, "will_msg", record.will.len > 0);
    if (record.left_ms != 0)
        put_date(out, "disconnected_at", service, record.left_ms);
    if (record.left_ms != 0 && record.expiry_s != NEVER_EXPIRES)
        put_date(out, "expires_at", service, record.left_ms + record.expiry_s * UINT64_C(1000));
    put_stored_subscriptions(out, vhost, row, client_id);
    return true;
}

static bool put_retained(struct buffer *out, const struct mqtt_service *service,
                         const struct kv_row *row) {
    struct cursor in = cursor_over(row->value);
    struct message message;
    if (row->expires_ms <= mqtt_service_now_ms(service) || !read_message(&in, &message))
        return false;
    struct bytes start = {message.body.data, min_u64(message.body.len, SHOWN_PAYLOAD_BYTES)};
    size_t text_len = bytes_utf8_prefix(start);
    table_put_string(out, "topic", row->key);
    table_put_i32(out, "qos", mqtt_head_read(message.properties).qos);
    table_put_i64(out, "payload_bytes", (int64_t)message.body.len);
    if (text_len == start.len || text_len + 4 > SHOWN_PAYLOAD_BYTES) /* or a character is cut */
        table_put_string(out, "payload", (struct bytes){start.data, text_len});
    if (row->expires_ms != UINT64_MAX)
        put_date(out, "expires_at", service, row->expires_ms);
    return true;
}

static bool is_of_sessions(const struct protocol_listing *listing) {
    return bytes_equal(listing->name, SESSIONS_LOG);
}

static struct queue_def *log_of(const struct protocol_listing *listing) {
    return is_of_sessions(listing) || bytes_equal(listing->name, RETAINED_LOG)
               ? vhost_find_kv(listing->vhost, listing->name)
               : NULL;
}

bool mqtt_reports_next_row(void *state, const struct protocol_listing *listing, struct buffer *key,
                           struct buffer *row) {
    const struct kv_rows *rows = kv_local_rows(log_of(listing));
    struct bytes prefix = is_of_sessions(listing) ? SESSION_ROWS : (struct bytes){0};
    for (const struct kv_row *next = rows != NULL ? kv_rows_first(rows, prefix, buffer_bytes(key))
                                                  : NULL;
         next != NULL; next = kv_row_next(next, prefix)) {
        if (is_of_sessions(listing) ? put_session(row, state, listing->vhost, next)
                                    : put_retained(row, state, next)) {
            key->len = 0;
            write_bytes(key, next->key);
            return true;
        }
    }
    return false;
}

void mqtt_reports_add_size(void *state, const struct protocol_listing *listing,
                           struct listing_size *sum) {
    (void)state;
    const struct kv_rows *rows = kv_local_rows(log_of(listing));
    if (rows == NULL)
        return;
    sum->bytes += rows->bytes;
    if (!is_of_sessions(listing)) {
        sum->rows += rows->count;
        return;
    }
    struct bytes unused;
    for (const struct kv_row *row = kv_rows_first(rows, SESSION_ROWS, (struct bytes){0});
         row != NULL; row = kv_row_next(row, SESSION_ROWS))
        sum->rows += stored_is_record(row->key, &unused);
}

bool mqtt_reports_remove_row(void *state, const struct protocol_listing *listing,
                             struct bytes name) {
    struct mqtt_service *service = state;
    const struct kv_rows *rows = kv_local_rows(log_of(listing));
    service->key.len = 0;
    (is_of_sessions(listing) ? stored_put_prefix : write_bytes)(&service->key, name);
    if (rows == NULL || !mqtt_is_string(name) ||
        kv_rows_find(rows, buffer_bytes(&service->key)) == NULL)
        return false;
    if (is_of_sessions(listing)) {
        mqtt_session_remove(mqtt_session_new(service, listing->vhost, name));
        return true;
    }
    static const struct session_handler unheard = {0};
    struct session *writer = session_open(service->server->broker, listing->vhost, &unheard, NULL);
    kv_write(writer, log_of(listing), &(struct kv_write){KV_DELETE, .key = name}, 0);
    session_close(&writer);
    return true;
}
