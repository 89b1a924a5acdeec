/* clients.c: the routes of connections, channels and consumers. */
#include "admin/api/clients.h"

#include "admin/api/flow_reports.h"
#include "admin/api/listing.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "cluster/peers/peers.h"

/* A reply text has 255 bytes, which begin with the name of its code. */
enum { REASON_MAX_BYTES = 255 - (sizeof "CONNECTION_FORCED - " - 1) };

/* Asks one node after the other for its keys, a page at a time. */
struct search {
    enum client_kind kind;
    json_t *filter, *nodes;
    size_t node_index;
    struct listing *listing;
    void (*done)(struct request *req, void *ctx, json_t *rows);
    void *ctx;
};

static void ask_for_keys(struct request *req, struct search *search, uint64_t after);

static void keys_arrived(struct request *req, void *ctx, json_t *page, const struct error *err) {
    (void)err;
    struct search *search = ctx;
    const json_t *keys = json_object_get(page, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        struct listing_key key = listing_key_read(json_array_get(keys, i));
        if (search->kind != CLIENT_CONSUMERS || request_covers_vhost(req, key.vhost))
            listing_add(search->listing, key);
    }
    uint64_t after = json_count(page, "after");
    search->node_index += after == 0;
    ask_for_keys(req, search, after);
}

static void ask_for_keys(struct request *req, struct search *search, uint64_t after) {
    const char *node = json_string_value(json_array_get(search->nodes, search->node_index));
    if (node == NULL)
        listing_collected(search->listing);
    else
        remote_call(req, node, "client_keys",
                    json_pack("{si sO sI}", "kind", (int)search->kind, "filter", search->filter,
                              "after", (json_int_t)after),
                    keys_arrived, search);
}

static void collect_clients(struct request *req, struct listing *listing, void *ctx) {
    struct search *search = ctx;
    search->listing = listing;
    search->nodes = request_keep(req, json_array());
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = 0, count = peers_list(request_node(req)->peers, nodes); i < count; i++)
        json_array_append_new(search->nodes, json_string(nodes[i].name));
    ask_for_keys(req, search, 0);
}

static const struct listing_kind kinds[] = {
    [CLIENT_CONNECTIONS] = {.collect = collect_clients, .procedure = "connections"},
    [CLIENT_CHANNELS] = {.collect = collect_clients, .procedure = "channels"},
    [CLIENT_CONSUMERS] = {.collect = collect_clients, .procedure = "consumers"},
    [CLIENT_STREAM_PUBLISHERS] = {.collect = collect_clients, .procedure = "stream_publishers"},
    [CLIENT_STREAM_CONSUMERS] = {.collect = collect_clients, .procedure = "stream_consumers"},
};

static struct search *search_new(struct request *req, enum client_kind kind, json_t *filter) {
    struct search *search = request_alloc(req, sizeof *search);
    *search = (struct search){.kind = kind, .filter = request_keep(req, filter)};
    return search;
}

static void clients_reply(struct request *req, enum client_kind kind, json_t *filter) {
    listing_reply(req, &kinds[kind], search_new(req, kind, filter));
}

static void fetched(struct request *req, void *ctx, json_t *rows) {
    const struct search *search = ctx;
    search->done(req, search->ctx, rows);
}

void clients_fetch(struct request *req, enum client_kind kind, json_t *filter,
                   void (*done)(struct request *req, void *ctx, json_t *rows), void *ctx) {
    struct search *search = search_new(req, kind, filter);
    search->done = done;
    search->ctx = ctx;
    listing_fetch(req, &kinds[kind], search, fetched);
}

static json_t *path_filter(const struct request *req) {
    static const char *const names[] = {"vhost", "user", "connection", NULL};
    json_t *filter = json_object();
    for (const char *const *name = names; *name != NULL; name++)
        if (request_has_param(req, *name))
            json_set_bytes(filter, *name, request_param(req, *name));
    return filter;
}

/* Users see their own connections and channels; it takes the monitoring tag to see the rest. */
static json_t *visible_filter(const struct request *req) {
    json_t *filter = path_filter(req);
    if (!request_has_right(req, RIGHT_MONITORING))
        json_set_bytes(filter, "user", request_user(req));
    return filter;
}

/* False once it has replied. */
static bool check_own_or(struct request *req, struct bytes user, enum right right) {
    if (request_has_right(req, right) || bytes_equal(user, request_user(req)))
        return true;
    reply_error(req, 401, "User not authorised to access object");
    return false;
}

/* The first row, borrowed, if the user has the right or it is the user's own. Otherwise NULL, with
 * the reply sent. */
static json_t *require_first(struct request *req, json_t *rows, const char *what,
                             enum right right) {
    json_t *row = json_array_get(rows, 0);
    if (row != NULL)
        return check_own_or(req, json_bytes(json_object_get(row, "user")), right) ? row : NULL;
    if (!reply_if_nodes_silent(req, "this may still be open there"))
        reply_error(req, 404, "no %s '%.*s'", what, BYTES_ARG(request_param(req, what)));
    return NULL;
}

static void list_connections(struct request *req) {
    if (!request_has_param(req, "user") ||
        check_own_or(req, request_param(req, "user"), RIGHT_MONITORING))
        clients_reply(req, CLIENT_CONNECTIONS, visible_filter(req));
}

static void list_channels(struct request *req) {
    clients_reply(req, CLIENT_CHANNELS, visible_filter(req));
}

static void list_consumers(struct request *req) {
    clients_reply(req, CLIENT_CONSUMERS, path_filter(req));
}

static void show_connection(struct request *req, void *ctx, json_t *rows) {
    (void)ctx;
    json_t *row = require_first(req, rows, "connection", RIGHT_MONITORING);
    if (row != NULL)
        reply_json(req, 200, json_incref(row));
}

static void get_connection(struct request *req) {
    clients_fetch(req, CLIENT_CONNECTIONS, path_filter(req), show_connection, NULL);
}

static void show_channels(struct request *req, void *ctx, json_t *rows) {
    (void)ctx;
    if (require_first(req, rows, "connection", RIGHT_MONITORING) != NULL)
        list_channels(req);
}

static void list_channels_of_connection(struct request *req) {
    clients_fetch(req, CLIENT_CONNECTIONS, path_filter(req), show_channels, NULL);
}

static void show_sessions(struct request *req, void *ctx, json_t *rows) {
    (void)ctx;
    const json_t *row = require_first(req, rows, "connection", RIGHT_MONITORING);
    if (row != NULL && json_object_get(row, "container_id") == NULL)
        reply_error(req, 400, "connection does not use AMQP 1.0");
    else if (row != NULL)
        reply_from_node(req, json_string_value(json_object_get(row, "node")), "sessions",
                        visible_filter(req));
}

static void list_sessions(struct request *req) {
    clients_fetch(req, CLIENT_CONNECTIONS, path_filter(req), show_sessions, NULL);
}

/* The arguments of "close_connections", or NULL once it has replied. */
static json_t *closing_args(struct request *req) {
    const char *given = request_header(req, "X-Reason");
    struct bytes reason = bytes_of(given != NULL ? given : "Closed via management plugin");
    if (reason.len > REASON_MAX_BYTES) {
        reply_error(req, 400, "the reason has %zu bytes, but a client can be told at most %d",
                    reason.len, REASON_MAX_BYTES);
        return NULL;
    }
    json_t *filter = path_filter(req);
    if (!request_has_right(req, RIGHT_ADMINISTRATOR))
        json_set_bytes(filter, "user", request_user(req));
    request_log_action(req);
    return json_pack("{so so}", "filter", filter, "reason", json_from_bytes(reason));
}

static void closed(struct request *req, void *ctx, json_t *results) {
    (void)ctx, (void)results;
    if (!reply_if_nodes_silent(req, "connections there may still be open; the rest are closed"))
        reply_empty(req, 204);
}

static void close_matching(struct request *req) {
    json_t *args = closing_args(req);
    if (args != NULL)
        remote_gather(req, "close_connections", args, closed, NULL);
}

static void close_found(struct request *req, void *ctx, json_t *rows) {
    (void)ctx;
    const json_t *row = require_first(req, rows, "connection", RIGHT_ADMINISTRATOR);
    json_t *args = row != NULL ? closing_args(req) : NULL;
    if (args != NULL)
        reply_from_node(req, json_string_value(json_object_get(row, "node")), "close_connections",
                        args);
}

static void close_connection(struct request *req) {
    clients_fetch(req, CLIENT_CONNECTIONS, path_filter(req), close_found, NULL);
}

static void close_connections_of_user(struct request *req) {
    if (check_own_or(req, request_param(req, "user"), RIGHT_ADMINISTRATOR))
        close_matching(req);
}

/* A channel's name is "<its connection's name> (<number>)". Any other matches no connection. */
static json_t *channel_filter(const struct request *req) {
    const char *name = (const char *)request_param(req, "channel").data;
    const char *open = strrchr(name, '('), *close = strrchr(name, ')');
    uint64_t number;
    if (open == NULL || open == name || close == NULL || close < open || close[1] != '\0' ||
        !bytes_to_u64((struct bytes){(const uint8_t *)open + 1, (size_t)(close - open - 1)},
                      &number) ||
        number == 0 || number > UINT16_MAX)
        return json_pack("{ss}", "connection", "");
    return json_pack(
        "{so si}", "connection",
        json_from_bytes((struct bytes){(const uint8_t *)name, (size_t)(open - name - 1)}),
        "channel", (int)number);
}

static void add_consumers(struct request *req, void *row, json_t *consumers) {
    json_object_set(row, "consumer_details", consumers);
    flow_reports_reply(req, json_incref(row), channel_filter(req));
}

static void show_channel(struct request *req, void *ctx, json_t *rows) {
    (void)ctx;
    json_t *row = require_first(req, rows, "channel", RIGHT_MONITORING);
    if (row != NULL)
        clients_fetch(req, CLIENT_CONSUMERS, channel_filter(req), add_consumers, row);
}

static void get_channel(struct request *req) {
    clients_fetch(req, CLIENT_CHANNELS, channel_filter(req), show_channel, NULL);
}

static void list_stream_connections(struct request *req) {
    json_t *filter = visible_filter(req);
    json_set_bytes(filter, "protocol", BYTES("stream"));
    clients_reply(req, CLIENT_CONNECTIONS, filter);
}

static void list_stream_parties(struct request *req, enum client_kind kind) {
    const struct queue_def *stream = NULL;
    if (request_has_param(req, "queue") && (stream = request_queue(req)) == NULL)
        return;
    json_t *filter = visible_filter(req);
    if (stream != NULL)
        json_set_count(filter, "queue", stream->id);
    clients_reply(req, kind, filter);
}

static void list_stream_publishers(struct request *req) {
    list_stream_parties(req, CLIENT_STREAM_PUBLISHERS);
}

static void list_stream_consumers(struct request *req) {
    list_stream_parties(req, CLIENT_STREAM_CONSUMERS);
}

#define STREAM_CONNECTION "/api/stream/connections/:vhost/:connection"

static const struct route routes[] = {
    {HTTP_GET, "/api/connections", RIGHT_OBSERVER, list_connections},
    {HTTP_GET, "/api/connections/:connection", RIGHT_OBSERVER, get_connection},
    {HTTP_DELETE, "/api/connections/:connection", RIGHT_MANAGEMENT, close_connection},
    {HTTP_GET, "/api/connections/:connection/channels", RIGHT_OBSERVER,
     list_channels_of_connection},
    {HTTP_GET, "/api/connections/:connection/sessions", RIGHT_OBSERVER, list_sessions},
    {HTTP_GET, "/api/connections/username/:user", RIGHT_OBSERVER, list_connections},
    {HTTP_DELETE, "/api/connections/username/:user", RIGHT_MANAGEMENT, close_connections_of_user},
    {HTTP_GET, "/api/vhosts/:vhost/connections", RIGHT_OBSERVER, list_connections},
    {HTTP_DELETE, "/api/vhosts/:vhost/connections", RIGHT_ADMINISTRATOR, close_matching},
    {HTTP_GET, "/api/channels", RIGHT_OBSERVER, list_channels},
    {HTTP_GET, "/api/channels/:channel", RIGHT_OBSERVER, get_channel},
    {HTTP_GET, "/api/vhosts/:vhost/channels", RIGHT_OBSERVER, list_channels},
    {HTTP_GET, "/api/consumers", RIGHT_MANAGEMENT, list_consumers},
    {HTTP_GET, "/api/consumers/:vhost", RIGHT_MANAGEMENT, list_consumers},
    {HTTP_GET, "/api/stream/connections", RIGHT_OBSERVER, list_stream_connections},
    {HTTP_GET, "/api/stream/connections/:vhost", RIGHT_OBSERVER, list_stream_connections},
    {HTTP_GET, STREAM_CONNECTION, RIGHT_OBSERVER, get_connection},
    {HTTP_DELETE, STREAM_CONNECTION, RIGHT_MANAGEMENT, close_connection},
    {HTTP_GET, STREAM_CONNECTION "/publishers", RIGHT_OBSERVER, list_stream_publishers},
    {HTTP_GET, STREAM_CONNECTION "/consumers", RIGHT_OBSERVER, list_stream_consumers},
    {HTTP_GET, "/api/stream/publishers", RIGHT_OBSERVER, list_stream_publishers},
    {HTTP_GET, "/api/stream/publishers/:vhost", RIGHT_OBSERVER, list_stream_publishers},
    {HTTP_GET, "/api/stream/publishers/:vhost/:queue", RIGHT_OBSERVER, list_stream_publishers},
    {HTTP_GET, "/api/stream/consumers", RIGHT_OBSERVER, list_stream_consumers},
    {HTTP_GET, "/api/stream/consumers/:vhost", RIGHT_OBSERVER, list_stream_consumers},
    {HTTP_GET, "/api/stream/consumers/:vhost/:queue", RIGHT_OBSERVER, list_stream_consumers},
    {0},
};

const struct admin_module clients_module = {.routes = routes, .procedures = client_procedures};
