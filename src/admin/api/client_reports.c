/* client_reports.c: what a node answers about its own connections, channels and consumers. A key
 * has the connection's id, the channel's number and the consumer's tag in base64. */
#include "admin/api/clients.h"
#include "admin/api/listing.h"
#include "admin/api/traffic.h"
#include "admin/json.h"
#include "base/base64.h"
#include "base/numbers.h"
#include "broker/broker.h"
#include "broker/session.h"
#include "client/inspect.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"
#include "os/os.h"
#include "os/tls.h"
#include "queue/settings/settings.h"

enum { VISITS_PER_PAGE = 500 };

struct client *client_by_id(struct client_server *server, uint64_t id) {
    struct client *connection = id > 0 ? client_after(server, id - 1) : NULL;
    return connection != NULL && client_facts(connection).id == id ? connection : NULL;
}

static bool text_matches(const json_t *filter, const char *key, struct bytes text) {
    const json_t *wanted = json_object_get(filter, key);
    return wanted == NULL || bytes_equal(json_bytes(wanted), text);
}

static bool number_matches(const json_t *filter, const char *key, uint64_t number) {
    return json_object_get(filter, key) == NULL || json_count(filter, key) == number;
}

/* The next connection to consider: only the one with the filter's name, if it has one. */
static struct client *next_candidate(struct client_server *server, const json_t *filter,
                                     uint64_t after) {
    const json_t *name = json_object_get(filter, "connection");
    if (name == NULL)
        return client_after(server, after);
    struct client *named = client_find(server, json_bytes(name));
    return named != NULL && client_facts(named).id > after ? named : NULL;
}

static bool connection_matches(const json_t *filter, const struct client_facts *facts) {
    return text_matches(filter, "vhost", facts->vhost) &&
           text_matches(filter, "user", facts->user) &&
           text_matches(filter, "protocol", bytes_of(facts->protocol));
}

struct key_page {
    enum client_kind kind;
    const json_t *filter;
    json_t *keys;
    size_t visits;
    struct buffer text;
};

static void put_channel_name(struct buffer *out, const char *connection, uint16_t number) {
    out->len = 0;
    buffer_printf(out, "%s (%u)", connection, number);
}

static struct bytes queue_name_of(const struct subscription_facts *facts) {
    return facts->queue != NULL ? facts->queue->name : BYTES(DIRECT_REPLY_QUEUE);
}

static void add_consumer_keys(struct key_page *page, struct listing_key key,
                              const struct session *session) {
    for (const struct subscription *s = NULL; (s = session_next_subscription(session, s)) != NULL;
         page->visits++) {
        struct subscription_facts facts = subscription_facts(s);
        if (!number_matches(page->filter, "queue", facts.queue != NULL ? facts.queue->id : 0))
            continue;
        page->text.len = 0;
        base64_encode(&page->text, facts.consume.tag);
        key.name = queue_name_of(&facts);
        key.data = buffer_bytes(&page->text);
        json_array_append_new(page->keys, listing_key_json(&key));
    }
}

static void add_keys(struct key_page *page, struct listing_key key,
                     const struct client *connection) {
    if (page->kind == CLIENT_CONNECTIONS) {
        json_array_append_new(page->keys, listing_key_json(&key));
        return;
    }
    if (page->kind == CLIENT_STREAM_PUBLISHERS || page->kind == CLIENT_STREAM_CONSUMERS) {
        size_t before = json_array_size(page->keys);
        stream_reports_add_keys(page->keys, page->kind, page->filter, key, connection);
        page->visits += json_array_size(page->keys) - before;
        return;
    }
    const char *name = client_facts(connection).name;
    for (struct channel_facts channel = client_channel_after(connection, 0); channel.number != 0;
         channel = client_channel_after(connection, channel.number), page->visits++) {
        key.number = channel.number;
        if (channel.session == NULL || !number_matches(page->filter, "channel", key.number))
            continue;
        if (page->kind == CLIENT_CONSUMERS) {
            add_consumer_keys(page, key, channel.session);
        } else {
            put_channel_name(&page->text, name, channel.number);
            key.name = buffer_bytes(&page->text);
            json_array_append_new(page->keys, listing_key_json(&key));
        }
    }
}

/* The result's "after" is where the next page starts, or 0 at the end. */
static void list_keys(struct admin *admin, struct call *call, json_t *args) {
    const struct admin_options *node = admin_node(admin);
    struct key_page page = {.kind = (enum client_kind)json_count(args, "kind"),
                            .filter = json_object_get(args, "filter"),
                            .keys = json_array()};
    uint64_t after = json_count(args, "after");
    const struct client *connection;
    while ((connection = next_candidate(node->clients, page.filter, after)) != NULL &&
           page.visits++ < VISITS_PER_PAGE) {
        struct client_facts facts = client_facts(connection);
        after = facts.id;
        if (connection_matches(page.filter, &facts))
            add_keys(&page,
                     (struct listing_key){.vhost = facts.vhost,
                                          .name = bytes_of(facts.name),
                                          .id = facts.id,
                                          .node = peers_self(node->peers)},
                     connection);
    }
    buffer_free(&page.text);
    call_return(call, json_pack("{so sI}", "keys", page.keys, "after",
                                (json_int_t)(connection != NULL ? after : 0)));
}

static void close_connections(struct admin *admin, struct call *call, json_t *args) {
    const json_t *filter = json_object_get(args, "filter");
    uint64_t after = 0;
    for (struct client *c; (c = next_candidate(admin_node(admin)->clients, filter, after));) {
        struct client_facts facts = client_facts(c);
        after = facts.id;
        if (connection_matches(filter, &facts))
            client_force_close(c, json_bytes(json_object_get(args, "reason")));
    }
    call_return(call, NULL);
}

static void set_byte_counts(json_t *row, struct admin *admin, const struct client_facts *f) {
    traffic_set_pace(row, "recv_oct", f->traffic.received, os_loop(admin_node(admin)->os));
    traffic_set_pace(row, "send_oct", f->traffic.sent, os_loop(admin_node(admin)->os));
    json_set_count(row, "recv_cnt", f->traffic.reads);
    json_set_count(row, "send_cnt", f->traffic.writes);
    json_set_count(row, "send_pend", f->send_pending_bytes);
}

static json_t *text_or_null(const char *text) {
    return text != NULL ? json_from_bytes(bytes_of(text)) : json_null();
}

static json_t *tls_json(const struct tls_session_info *tls) {
    static const struct tls_certificate none;
    const struct tls_certificate *peer = tls != NULL && tls->peer != NULL ? tls->peer : &none;
    return json_pack("{sb so so sn sn so so so}", "ssl", tls != NULL, "ssl_protocol",
                     text_or_null(tls != NULL ? tls->protocol : NULL), "ssl_cipher",
                     text_or_null(tls != NULL ? tls->cipher : NULL), "ssl_hash", "ssl_key_exchange",
                     "peer_cert_subject", text_or_null(peer->subject), "peer_cert_issuer",
                     text_or_null(peer->issuer), "peer_cert_validity",
                     text_or_null(peer->validity));
}

json_t *connection_details_json(const struct client *connection) {
    struct client_facts f = client_facts(connection);
    return json_pack("{ss ss si}", "name", f.name, "peer_host", f.peer.host, "peer_port",
                     (int)f.peer.port);
}

static void set_whose(json_t *row, struct admin *admin, const struct client_facts *f) {
    json_set_bytes(row, "node", bytes_of(admin_node(admin)->node_name));
    json_set_bytes(row, "vhost", f->vhost);
    json_set_bytes(row, "user", f->user);
    json_set_bytes(row, "user_who_performed_action", f->user);
}

static const struct client *find_connection(struct admin *admin, const struct listing_key *key) {
    const struct admin_options *node = admin_node(admin);
    return key->node == peers_self(node->peers) ? client_by_id(node->clients, key->id) : NULL;
}

static json_t *report_connection(struct admin *admin, const struct listing_key *key,
                                 struct history history) {
    (void)history;
    const struct client *connection = find_connection(admin, key);
    if (connection == NULL)
        return NULL;
    struct client_facts f = client_facts(connection);
    json_t *row = connection_details_json(connection);
    json_object_update_new(row,
                           json_pack("{ss si ss ss ss ss so}", "host", f.local.host, "port",
                                     (int)f.local.port, "state", f.state, "type", "network",
                                     "protocol", f.protocol, "auth_mechanism", f.auth_mechanism,
                                     "client_properties", json_from_table(f.client_properties)));
    struct buffer details = {0};
    client_put_details(connection, &details);
    json_object_update_new(row, json_from_table(buffer_bytes(&details)));
    buffer_free(&details);
    set_whose(row, admin, &f);
    if (f.user_provided_name.len > 0)
        json_set_bytes(row, "user_provided_name", f.user_provided_name);
    if (f.container_id.data != NULL)
        json_set_bytes(row, "container_id", f.container_id);
    json_set_count(row, "channels", f.channels);
    json_set_count(row, "channel_max", f.channel_max);
    json_set_count(row, "frame_max", f.frame_max);
    json_set_count(row, "timeout", f.heartbeat_s);
    json_set_count(row, "connected_at", f.connected_at_ms);
    set_byte_counts(row, admin, &f);
    json_object_update_new(row, tls_json(f.tls));
    return row;
}

struct channel_facts client_find_channel(const struct client *connection, uint64_t number) {
    struct channel_facts facts = connection != NULL
                                     ? client_channel_after(connection, (uint16_t)(number - 1))
                                     : (struct channel_facts){0};
    return facts.number == number ? facts : (struct channel_facts){0};
}

static json_t *report_channel(struct admin *admin, const struct listing_key *key,
                              struct history history) {
    const struct client *connection = find_connection(admin, key);
    struct channel_facts channel = client_find_channel(connection, key->number);
    if (channel.session == NULL)
        return NULL;
    struct client_facts whose = client_facts(connection);
    struct session_facts session = session_facts((struct session *)channel.session);
    json_t *row = json_pack("{so si ss sb sb so}", "name", json_from_bytes(key->name), "number",
                            (int)channel.number, "state", channel.state, "confirm", channel.confirm,
                            "transactional", channel.transactional, "connection_details",
                            connection_details_json(connection));
    set_whose(row, admin, &whose);
    json_set_count(row, "consumer_count", session.consumers);
    json_set_count(row, "prefetch_count", channel.prefetch_count);
    json_set_count(row, "global_prefetch_count", channel.global_prefetch_count);
    json_set_count(row, "messages_unacknowledged", session.unacked);
    json_set_count(row, "messages_unconfirmed", session.unconfirmed);
    json_set_count(row, "messages_uncommitted", channel.messages_uncommitted);
    json_set_count(row, "acks_uncommitted", channel.acks_uncommitted);
    traffic_set_stats(row, os_loop(admin_node(admin)->os), session.meter, TRAFFIC_SESSIONS,
                      history);
    return row;
}

static json_t *channel_details_json(struct admin *admin, const struct client *connection,
                                    uint16_t number) {
    struct client_facts f = client_facts(connection);
    struct buffer name = {0};
    put_channel_name(&name, f.name, number);
    json_t *details = connection_details_json(connection);
    json_object_update_new(
        details, json_pack("{so ss si so ss}", "name", json_from_bytes(buffer_bytes(&name)),
                           "connection_name", f.name, "number", (int)number, "user",
                           json_from_bytes(f.user), "node", admin_node(admin)->node_name));
    if (f.user_provided_name.len > 0)
        json_set_bytes(details, "user_provided_name", f.user_provided_name);
    buffer_free(&name);
    return details;
}

json_t *origin_details_json(struct admin *admin, const struct session_origin *origin) {
    const struct client *client = client_find(admin_node(admin)->clients, origin->connection_name);
    return client != NULL ? channel_details_json(admin, client, origin->channel) : NULL;
}

static const char *activity_of(struct admin *admin, const struct subscription_facts *f) {
    if (!f->active)
        return "waiting";
    struct queue_settings settings = {0};
    if (f->queue != NULL)
        queue_settings_resolve(&settings, f->queue,
                               broker_parts(admin_node(admin)->broker)->queue_defaults);
    return settings.single_active_consumer ? "single_active" : "up";
}

static json_t *report_consumer(struct admin *admin, const struct listing_key *key,
                               struct history history) {
    (void)history;
    const struct client *connection = find_connection(admin, key);
    struct channel_facts channel = client_find_channel(connection, key->number);
    struct buffer tag = {0};
    const struct subscription *subscription =
        channel.session != NULL && base64_decode(&tag, key->data)
            ? session_find_subscription(channel.session, buffer_bytes(&tag))
            : NULL;
    buffer_free(&tag);
    if (subscription == NULL)
        return NULL;
    struct subscription_facts f = subscription_facts(subscription);
    json_t *row = json_pack(
        "{so s{so so} so sb sb sb ss so}", "consumer_tag", json_from_bytes(f.consume.tag), "queue",
        "name", json_from_bytes(queue_name_of(&f)), "vhost", json_from_bytes(key->vhost),
        "channel_details", channel_details_json(admin, connection, channel.number), "ack_required",
        !f.consume.no_ack, "exclusive", f.consume.exclusive, "active", f.active, "activity_status",
        activity_of(admin, &f), "arguments", json_from_table(f.consume.arguments));
    json_set_count(row, "prefetch_count", f.consume.prefetch);
    json_set_count(row, "consumer_timeout", f.timeout_ms);
    json_set_count(row, "messages_unacknowledged", f.unacked);
    if (channel.global_prefetch_count > 0 && !f.consume.no_ack) {
        json_set_count(row, "global_prefetch_count", channel.global_prefetch_count);
        json_set_count(row, "channel_messages_unacknowledged",
                       session_facts((struct session *)channel.session).unacked);
    }
    if (f.queue != NULL && queue_traits(f.queue)->is_log) {
        json_set_count(row, "offset", f.next_offset);
        json_set_count(row, "offset_lag", f.offset_lag);
    }
    return row;
}

static void report_connections(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_connection));
}

static void report_channels(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_channel));
}

static void report_consumers(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_consumer));
}

static void report_sessions(struct admin *admin, struct call *call, json_t *filter) {
    const struct client *connection = next_candidate(admin_node(admin)->clients, filter, 0);
    struct client_facts facts =
        connection != NULL ? client_facts(connection) : (struct client_facts){0};
    struct buffer table = {0};
    size_t array = table_open(&table, "sessions", FIELD_ARRAY);
    if (connection != NULL && connection_matches(filter, &facts))
        client_put_sessions(connection, &table);
    table_close(&table, array);
    json_t *report = json_from_table(buffer_bytes(&table));
    call_return(call, json_incref(json_object_get(report, "sessions")));
    json_decref(report);
    buffer_free(&table);
}

const struct procedure client_procedures[] = {
    {"sessions", report_sessions},
    {"client_keys", list_keys},
    {"close_connections", close_connections},
    {"connections", report_connections},
    {"channels", report_channels},
    {"consumers", report_consumers},
    {0},
};
