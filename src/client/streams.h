/* streams.h: what only the stream protocol has: the address at which its clients find each node,
 * and publishers and consumers that are numbered within their connection. */
#pragma once

#include "base/bytes.h"
#include "cluster/members.h"

struct client;
struct client_server;
struct client_service;
struct peer_request;

struct advertised {
    char host[256];
    uint16_t port;
};

/* A publisher or a consumer. It is borrowed until the caller returns to the loop. */
struct stream_party {
    uint64_t stream;   /* its id */
    uint64_t messages; /* published, or consumed */

    struct bytes reference;
    uint64_t confirmed, errored;

    struct bytes properties; /* a field table */
    uint64_t credits, offset, offset_lag;
    bool is_active, is_grouped;
};

enum stream_role { STREAM_PUBLISHER, STREAM_CONSUMER };

/* Part of its `struct protocol`. */
struct stream_functions {
    /* Changes the node's own host name and a port's number as the settings say. */
    void (*advertise)(const struct client_service *service, bool is_tls,
                      struct advertised *address);
    bool (*describe)(const struct client *client, enum stream_role role, uint8_t id,
                     struct stream_party *party);
};

bool client_speaks_streams(const struct client *client);
/* False if it has none of that number. */
bool client_stream_party(const struct client *client, enum stream_role role, uint8_t id,
                         struct stream_party *party);

struct advertised client_advertised(const struct client_server *server,
                                    const struct client_service *service, bool is_tls,
                                    uint16_t port);
/* Of its first such port. False if none is open, as on a node that is being drained. */
bool client_server_advertised(const struct client_server *server, bool is_tls,
                              struct advertised *address);

/* Locating streams: every node that is up says which of them it has, and where clients reach it. */

enum replica_role { REPLICA_NONE, REPLICA_FOLLOWER, REPLICA_LEADER };

struct located_node {
    struct advertised address;
    struct bytes roles; /* an enum replica_role for each stream */
};

struct location;
typedef void location_done(void *context, const struct located_node *nodes, size_t count);

/* `streams` holds a u64 id for each, or 0. While one has no leader, as just after its declaration,
 * it asks again for up to two seconds. `done` is called from the loop, and the handle lasts until
 * then. A node that is silent or has no such port is left out. */
struct location *location_start(struct client_server *server, struct bytes streams, bool is_tls,
                                location_done *done, void *context);
void location_cancel(struct location **location); /* harmless if NULL */
void location_answer(void *server, struct peer_request call, struct bytes request);
