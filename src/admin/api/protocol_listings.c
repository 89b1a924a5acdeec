/* What protocols keep in a vhost: MQTT's stored sessions and retained messages. Each node knows all
 * the rows, so no other is asked. */
#include "admin/api/listing.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "client/inspect.h"
#include "client/protocol.h"
#include "codec/amqp091/table.h"

enum { ROWS_PER_TURN = 1024 };

struct collection {
    struct bytes name;
    struct listing *listing;
    uint64_t vhost_id; /* that is being walked; vhosts come in the order of their ids */
    struct buffer *key, *row;
};

/* False if the turn's rows ran out first. A row's first field is its name. */
static bool collect_in(struct request *req, struct collection *collection, struct vhost *vhost,
                       size_t *room) {
    struct protocol_listing listing = {collection->name, vhost};
    if (vhost->id != collection->vhost_id)
        collection->key->len = 0;
    collection->vhost_id = vhost->id;
    for (; *room > 0; --*room) {
        collection->row->len = 0;
        if (!client_server_next_row(request_node(req)->clients, &listing, collection->key,
                                    collection->row))
            return true;
        struct bytes row = buffer_bytes(collection->row), rest = row;
        struct field first;
        table_next(&rest, &first);
        listing_add(collection->listing,
                    (struct listing_key){vhost->name, first.value.data, .data = row});
    }
    return false;
}

static void collect_more(struct request *req, void *ctx) {
    struct collection *collection = ctx;
    size_t room = ROWS_PER_TURN;
    for (struct vhost *vhost = NULL; (vhost = request_next_vhost(req, vhost)) != NULL;) {
        if (vhost->id >= collection->vhost_id && !collect_in(req, collection, vhost, &room)) {
            request_later(req, collect_more, collection);
            return;
        }
    }
    listing_collected(collection->listing);
}

static void collect(struct request *req, struct listing *listing, void *ctx) {
    ((struct collection *)ctx)->listing = listing;
    collect_more(req, ctx);
}

static json_t *describe(struct request *req, const struct listing_key *key, void *ctx) {
    (void)req, (void)ctx;
    json_t *row = json_from_table(key->data);
    json_set_bytes(row, "name", key->name);
    json_set_bytes(row, "vhost", key->vhost);
    return row;
}

static void list(struct request *req, struct bytes name) {
    static const struct listing_kind kind = {.collect = collect, .describe = describe};
    struct collection *collection = request_alloc(req, sizeof *collection);
    *collection = (struct collection){name, .key = request_buffer(req), request_buffer(req)};
    listing_reply(req, &kind, collection);
}

static void remove_row(struct request *req, struct bytes name) {
    struct protocol_listing listing = {name, request_vhost(req)};
    if (!client_server_remove_row(request_node(req)->clients, &listing,
                                  request_param(req, "name"))) {
        reply_not_found(req);
        return;
    }
    request_log_action(req);
    reply_empty(req, 202);
}

static void list_sessions(struct request *req) {
    list(req, BYTES("mqtt-sessions"));
}

static void delete_session(struct request *req) {
    remove_row(req, BYTES("mqtt-sessions"));
}

static void list_retained(struct request *req) {
    list(req, BYTES("mqtt-retained"));
}

static void delete_retained(struct request *req) {
    remove_row(req, BYTES("mqtt-retained"));
}

/* Retained messages show their payloads, whatever the topic permissions. */
static const struct route routes[] = {
    {HTTP_GET, "/api/mqtt/sessions", RIGHT_MONITORING, list_sessions},
    {HTTP_GET, "/api/mqtt/sessions/:vhost", RIGHT_MONITORING, list_sessions},
    {HTTP_DELETE, "/api/mqtt/sessions/:vhost/:name", RIGHT_ADMINISTRATOR, delete_session},
    {HTTP_GET, "/api/mqtt/retained", RIGHT_ADMINISTRATOR, list_retained},
    {HTTP_GET, "/api/mqtt/retained/:vhost", RIGHT_ADMINISTRATOR, list_retained},
    {HTTP_DELETE, "/api/mqtt/retained/:vhost/:name", RIGHT_ADMINISTRATOR, delete_retained},
    {0},
};

const struct admin_module protocol_listings_module = {.routes = routes};
