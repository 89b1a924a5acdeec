/* connection.h: one client's connection, and the server that it belongs to. Private to this folder.
 *
 * Nothing here frees a connection or its channels while their code is on the stack: closing only
 * changes their state, and the connection's own task frees them. */
#pragma once

#include "base/id_map.h"
#include "base/loop.h"
#include "broker/alarms.h"
#include "catalog/access.h"
#include "catalog/catalog.h"
#include "client/quota.h"
#include "codec/amqp091/method.h"
#include "protocol/amqp091/inspect.h"
#include "protocol/amqp091/server.h"

struct amqp_server {
    struct os *os;
    struct loop *loop;
    struct broker *broker;
    struct catalog *catalog;
    struct peers *peers;
    struct amqp_options options;

    struct list connections; /* by in_server, in the order of their ids */
    struct id_map by_id;
    struct name_map by_name; /* the open ones */
    struct quotas quotas;
    uint64_t last_id;
    struct amqp_server_facts facts; /* its bytes are those of past connections */
    uint64_t unrouted_bytes;        /* of all connections and orphans */
    struct list orphans;            /* commits that have outlived their channels */

    struct catalog_observer observer;
    struct alarm_watcher alarm_watcher;

    /* While amqp_server_close_all is under way. */
    struct error closing_reason;
    struct timer pausing;
    struct timer closing_deadline;
    uint64_t closing_since_ms;
    void (*all_closed)(void *context);
    void *all_closed_context;
};

/* A connection only moves down this list. */
enum connection_state {
    CONNECTION_AWAITING_HEADER,
    CONNECTION_STARTING,
    CONNECTION_TUNING,
    CONNECTION_OPENING,
    CONNECTION_RUNNING,
    CONNECTION_DRAINING,  /* the client has left; channels finish what it sent before */
    CONNECTION_RELEASING, /* its exclusive queues are being deleted */
    CONNECTION_CLOSED,    /* all is said; the client is given time to answer and hang up */
    CONNECTION_GONE,      /* about to be freed */
};

/* What a client says of itself that changes how it is served. */
enum client_trait {
    TRAIT_HEARS_REFUSAL = 1 << 0,
    TRAIT_HEARS_BLOCKED = 1 << 1,
    TRAIT_HEARS_CANCEL = 1 << 2,
    TRAIT_ADJUSTS_PREFETCH = 1 << 3, /* expects basic.qos to reach its running consumers */
};

struct connection {
    struct amqp_server *server;
    struct socket *socket;
    enum connection_state state;
    uint64_t id;
    struct name_node named; /* owns the name, which a NUL follows */
    struct list_node in_server;

    /* Settled by the handshake. The bytes are owned. */
    struct bytes client_properties, user, vhost_name;
    const char *mechanism;
    unsigned traits;
    uint32_t frame_max;
    uint16_t channel_max, heartbeat_s;
    uint64_t connected_at_ms;
    struct access access;
    struct quota *user_quota, *vhost_quota; /* set while it counts as open */
    struct list_node in_user, in_vhost;
    struct vhost *vhost; /* likewise */

    struct channel **channels; /* in the order of their numbers */
    size_t channel_count, channel_capacity;
    struct channel *last_channel; /* of the latest frame, or NULL */

    /* The rest of a body frame that is being taken piece by piece. */
    uint32_t piece_left;
    uint16_t piece_channel;
    uint32_t bodies_arriving;
    uint64_t unrouted_bytes; /* of messages that are unfinished, or wait for a tx.commit */

    /* Reasons to stop reading: see flow.c. */
    bool is_paused;
    bool is_blocked;   /* it has tried to publish during an alarm */
    bool is_leaving;   /* it is about to be closed with all others... */
    bool is_held_back; /* ...and has tried to publish since */
    bool is_backed_up; /* the socket has too much to send */
    uint32_t congested_channels;
    size_t held_bytes;
    size_t unread_reply_bytes; /* written since it backed up */

    /* The handshake's deadline, then heartbeats, then the deadlines of closing. */
    struct timer timer;
    uint64_t received_mark, sent_mark, written_mark;
    unsigned silent_ticks;

    struct buffer deferred; /* a method's frame, or empty: see connection_defer */
    struct timer deferred_deadline;

    uint64_t published_in_turn;
    struct task yield; /* scheduled while its input waits for the next turn */
    struct task closer;
    struct buffer farewell; /* what to say once the exclusive queues are gone */
    struct topology_op *release;
    bool has_exclusive_queues;
    bool has_sent_close; /* the client has */
    bool is_cut_off;     /* no more frames can be read from it */
};

#define connection_log(connection, level, format, ...)                                             \
    logger_write(&(connection)->server->loop->logger, level, "connection %s: " format,             \
                 (const char *)(connection)->named.name.data, __VA_ARGS__)

/* connection.c: its life */

void connection_new(struct amqp_server *server, struct socket *socket);
void connection_free(struct connection *connection);
/* Called by the handshake, when the client may use the vhost. */
void connection_open(struct connection *connection, struct vhost *vhost);
/* Closes it with an error. `cause` is the method to blame, or METHOD_NONE. */
void connection_fail(struct connection *connection, const struct error *err, enum method_id cause);
/* Closes it without waiting for an answer, after `last_words`, which may be empty. */
void connection_hang_up(struct connection *connection, struct bytes last_words);
void connection_client_closed(struct connection *connection);
void connection_client_closed_ok(struct connection *connection);
/* A channel has finished an operation that it was waiting for. */
void connection_channel_progressed(struct connection *connection);
/* A connection.close or channel.close for an error. Its text points into `err`. */
struct method close_method(enum method_id id, const struct error *err, enum method_id cause);

/* input.c */

size_t connection_received(void *context, struct bytes data);

/* handshake.c */

void handshake_header(struct connection *connection, struct bytes header);
bool handshake_method(struct connection *connection, const struct method *method,
                      struct error *err);

/* flow.c: output, back-pressure and heartbeats */

void connection_send(struct connection *connection, uint16_t channel, const struct method *method);
/* Sends it a moment later, or at connection_send_deferred if that is sooner. */
void connection_defer(struct connection *connection, uint16_t channel, const struct method *method);
void connection_send_deferred(struct connection *connection);
/* Call it after appending to the socket. `reply_bytes` is how much of that answers the client. */
void connection_wrote(struct connection *connection, size_t reply_bytes);
void connection_drained(void *context);
/* True while the client leaves so many replies unread that no more should be made. */
bool connection_is_swamped(const struct connection *connection);
/* Pauses or resumes the socket, after one of the reasons to pause has changed. */
void connection_throttle(struct connection *connection);
/* Counts bytes that only more input from the client can free. False if they are too many. */
bool connection_add_unrouted(struct connection *connection, size_t bytes, struct error *err);
void connection_drop_unrouted(struct connection *connection, size_t bytes);
void connection_yield(struct connection *connection); /* stops reading until the next turn */
void connection_block(struct connection *connection);
void connection_unblock(struct connection *connection);
void heartbeat_start(struct connection *connection);

/* server.c */

void server_forget(struct amqp_server *server, struct connection *connection);
