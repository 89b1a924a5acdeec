/* stream_reports.c: what a node answers about the stream protocol's publishers and consumers. A key
 * has the connection's id, and the number within it. */
#include "admin/api/clients.h"
#include "admin/api/listing.h"
#include "admin/api/traffic.h"
#include "admin/json.h"
#include "client/inspect.h"
#include "client/streams.h"
#include "cluster/peers/peers.h"

void stream_reports_add_keys(json_t *keys, enum client_kind kind, const json_t *filter,
                             struct listing_key key, const struct client *connection) {
    enum stream_role role = kind == CLIENT_STREAM_PUBLISHERS ? STREAM_PUBLISHER : STREAM_CONSUMER;
    uint64_t stream = json_count(filter, "queue");
    struct stream_party party;
    for (key.number = 0; key.number <= UINT8_MAX && client_speaks_streams(connection); key.number++)
        if (client_stream_party(connection, role, (uint8_t)key.number, &party) &&
            (stream == 0 || party.stream == stream))
            json_array_append_new(keys, listing_key_json(&key));
}

/* The members that both have, or NULL if it has gone. */
static json_t *start_row(struct admin *admin, const struct listing_key *key, enum stream_role role,
                         struct stream_party *party) {
    const struct admin_options *node = admin_node(admin);
    const struct client *connection =
        key->node == peers_self(node->peers) ? client_by_id(node->clients, key->id) : NULL;
    if (connection == NULL || !client_stream_party(connection, role, (uint8_t)key->number, party))
        return NULL;
    json_t *details = connection_details_json(connection);
    json_set_bytes(details, "user", client_facts(connection).user);
    json_set_bytes(details, "node", bytes_of(node->node_name));
    const struct queue_def *stream = catalog_queue_by_id(node->catalog, party->stream);
    return json_pack("{s{so so} so si}", "queue", "name", json_from_bytes(stream->name), "vhost",
                     json_from_bytes(key->vhost), "connection_details", details,
                     role == STREAM_PUBLISHER ? "publisher_id" : "subscription_id",
                     (int)key->number);
}

static json_t *report_publisher(struct admin *admin, const struct listing_key *key,
                                struct history history) {
    (void)history;
    struct stream_party party;
    json_t *row = start_row(admin, key, STREAM_PUBLISHER, &party);
    if (row == NULL)
        return NULL;
    json_set_bytes(row, "reference", party.reference);
    json_set_count(row, "published", party.messages);
    json_set_count(row, "confirmed", party.confirmed);
    json_set_count(row, "errored", party.errored);
    return row;
}

static json_t *report_consumer(struct admin *admin, const struct listing_key *key,
                               struct history history) {
    (void)history;
    struct stream_party party;
    json_t *row = start_row(admin, key, STREAM_CONSUMER, &party);
    if (row == NULL)
        return NULL;
    const char *status = !party.is_active ? "waiting" : party.is_grouped ? "single_active" : "up";
    json_object_update_new(row,
                           json_pack("{sb ss so}", "active", party.is_active, "activity_status",
                                     status, "properties", json_from_table(party.properties)));
    json_set_count(row, "credits", party.credits);
    json_set_count(row, "consumed", party.messages);
    json_set_count(row, "offset", party.offset);
    json_set_count(row, "offset_lag", party.offset_lag);
    return row;
}

static void report_publishers(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_publisher));
}

static void report_consumers(struct admin *admin, struct call *call, json_t *args) {
    call_return(call, listing_answer(admin, args, report_consumer));
}

const struct procedure stream_procedures[] = {
    {"stream_publishers", report_publishers}, {"stream_consumers", report_consumers}, {0}};
