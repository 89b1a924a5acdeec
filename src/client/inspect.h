/* inspect.h: what an operator can see of, and do to, this node's connections, of any protocol.
 *
 * Facts and pointers are borrowed until the caller returns to the loop. A listing that runs in
 * slices keeps the id of the last connection that it saw. */
#pragma once

#include "base/buffer.h"
#include "client/server.h"
#include "client/tally.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct client;
struct listing_size;
struct protocol_listing;
struct session;

enum { STREAM_CODES_COUNTED = 19 };

struct client_server_facts {
    uint64_t connections, channels; /* now */
    uint64_t publishers;            /* channels that have published */
    struct pace connections_opened, connections_closed, channels_opened, channels_closed;
    struct pace queues_declared; /* passive declarations aside */
    uint64_t size_buckets[SIZE_BUCKETS];
    uint64_t received_bytes, sent_bytes;         /* of connections past and present */
    uint64_t stream_codes[STREAM_CODES_COUNTED]; /* how often the stream protocol has sent each */
};

/* Its cost grows with the number of connections. */
struct client_server_facts client_server_facts(const struct client_server *server);

struct client_facts {
    uint64_t id;       /* rises with each connection and is never used again by this process */
    const char *name;  /* "127.0.0.1:50312 -> 127.0.0.1:5672" */
    const char *state; /* "running", "flow", "blocking", "blocked" or "closing" */
    struct bytes user, vhost;
    const char *protocol; /* its name */
    const char *auth_mechanism;
    struct address local, peer;
    const struct tls_session_info *tls; /* NULL without TLS */
    struct socket_traffic traffic;
    uint64_t send_pending_bytes;
    uint64_t connected_at_ms; /* since 1970 */

    /* From its protocol. */
    struct bytes client_properties;  /* a valid field table, as arguments are */
    struct bytes user_provided_name; /* or empty */
    struct bytes container_id;       /* of AMQP 1.0 */
    uint32_t frame_max, channel_max, heartbeat_s, channels;
};

struct channel_facts {
    uint16_t number;   /* its name is "<connection name> (<number>)" */
    const char *state; /* "running", "flow" or "closing" */
    bool confirm, transactional;
    uint16_t prefetch_count, global_prefetch_count;
    uint64_t messages_uncommitted, acks_uncommitted;
    /* Its consumers, and its counts of messages: see broker/session.h. NULL while closing. */
    struct session *session;
};

/* The connection with the lowest id above `after_id`, or NULL; start from 0. Only connections that
 * have opened a virtual host are seen. */
struct client *client_after(struct client_server *server, uint64_t after_id);
struct client *client_find(struct client_server *server, struct bytes name);
struct client_facts client_facts(const struct client *client);

/* Appends, as the fields of a table, what only the connections of its protocol have. */
void client_put_details(const struct client *client, struct buffer *table);

/* Appends the listing's next row as a field table, and moves `key` on; start with it empty. False
 * after the last. The rows are those of the whole cluster. */
bool client_server_next_row(struct client_server *server, const struct protocol_listing *listing,
                            struct buffer *key, struct buffer *row);
/* Adds up the listings of that name in all vhosts. */
struct listing_size client_server_listing_size(struct client_server *server, struct bytes name);
/* Begins to remove the thing of that name. False if there is none. */
bool client_server_remove_row(struct client_server *server, const struct protocol_listing *listing,
                              struct bytes name);

/* Closes it with CONNECTION_FORCED and `reason`. It is safe in the middle of a walk. The server
 * itself closes the connections of a user or a virtual host that is deleted. */
void client_force_close(struct client *client, struct bytes reason);

/* Appends a field table for each session of an AMQP 1.0 connection, with its links, as the elements
 * of an array. False for a connection of another protocol. */
bool client_put_sessions(const struct client *client, struct buffer *array);

/* The channel with the lowest number above `after_number`; start from 0. After the last, the number
 * is 0. */
struct channel_facts client_channel_after(const struct client *client, uint16_t after_number);
