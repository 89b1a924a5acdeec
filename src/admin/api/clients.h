/* clients.h: the connections, channels and consumers of the whole cluster.
 *
 * A filter is a JSON object whose members all must match: "vhost", "user", "connection" (its name),
 * "protocol", "channel" (its number) and "queue" (its id). clients_fetch takes the filter's
 * reference. The only right that it checks is that the user can see a consumer's vhost. Clients on
 * remote_silent_nodes are missing from the result. */
#pragma once

#include "admin/remote.h"

enum client_kind {
    CLIENT_CONNECTIONS,
    CLIENT_CHANNELS,
    CLIENT_CONSUMERS,
    CLIENT_STREAM_PUBLISHERS,
    CLIENT_STREAM_CONSUMERS
};

void clients_fetch(struct request *req, enum client_kind kind, json_t *filter,
                   void (*done)(struct request *req, void *ctx, json_t *rows), void *ctx);

/* client_reports.c: this node's side. */
struct client;
struct client *client_by_id(struct client_server *server, uint64_t id); /* or NULL */
/* Its session is NULL if it has gone. `connection` may be NULL. */
struct channel_facts client_find_channel(const struct client *connection, uint64_t number);
/* RabbitMQ's channel_details, or NULL if the session is not a client's. */
struct session_origin;
json_t *origin_details_json(struct admin *admin, const struct session_origin *origin);
json_t *connection_details_json(const struct client *connection);

extern const struct procedure client_procedures[];

/* stream_reports.c */
struct listing_key;
void stream_reports_add_keys(json_t *keys, enum client_kind kind, const json_t *filter,
                             struct listing_key key, const struct client *connection);

extern const struct procedure stream_procedures[];
