/* connection.h: what AMQP 0-9-1 adds to a `struct client`. Private to this folder.
 *
 * Nothing here frees a connection or its channels while their code is on the stack: closing only
 * changes their state, and the connection's own task frees them. */
#pragma once

#include "client/client.h"
#include "codec/amqp091/method.h"

/* A connection only moves down this list. */
enum connection_state {
    CONNECTION_AWAITING_HEADER,
    CONNECTION_STARTING,
    CONNECTION_TUNING,
    CONNECTION_OPENING,
    CONNECTION_RUNNING,
    CONNECTION_DRAINING,  /* the client has left; channels finish what it sent before */
    CONNECTION_RELEASING, /* its exclusive queues are being deleted */
    CONNECTION_CLOSED,    /* the close was sent; waiting for the client to answer and disconnect */
    CONNECTION_GONE,      /* about to be freed */
};

/* Client properties that change how the client is served. */
enum client_trait {
    TRAIT_HEARS_REFUSAL = 1 << 0,
    TRAIT_HEARS_BLOCKED = 1 << 1,
    TRAIT_HEARS_CANCEL = 1 << 2,
    TRAIT_ADJUSTS_PREFETCH = 1 << 3, /* expects basic.qos to reach its running consumers */
};

struct connection {
    struct client client; /* its timer is for heartbeats, and then the deadlines of closing */
    enum connection_state state;

    /* Settled by the handshake. */
    unsigned traits;
    struct bytes client_properties; /* owned */
    uint32_t frame_max;
    uint16_t channel_max, heartbeat_s;

    struct channel **channels; /* in the order of their numbers */
    size_t channel_count, channel_capacity;
    struct channel *last_channel; /* of the latest frame, or NULL */

    /* The rest of a body frame that is being taken piece by piece. */
    uint32_t piece_left;
    uint16_t piece_channel;
    uint32_t bodies_arriving;

    /* Reasons to stop reading: see connection_throttle. */
    uint32_t congested_channels;
    size_t held_bytes;

    /* The socket's traffic at the last heartbeat. */
    uint64_t received_mark, sent_mark, written_mark;

    struct buffer deferred; /* a method's frame, or empty: see connection_defer */
    struct timer deferred_deadline;

    struct task closer;
    struct buffer farewell; /* the frames to send once the exclusive queues are gone */
    struct topology_op *release;
    unsigned silent_ticks; /* of heartbeats */
    bool has_sent_close;   /* by the client */
};

static inline struct connection *connection_of(struct client *client) {
    return container_of(client, struct connection, client);
}

#define connection_log(connection, ...) client_log(&(connection)->client, __VA_ARGS__)

/* connection.c: its life */

struct client *connection_create(void);
void connection_free(struct connection *connection);
void connection_disconnected(struct client *client, const char *reason);
/* Closes the connection with an error. `cause` is the method that failed, or METHOD_NONE. */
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

size_t connection_received(struct client *client, struct bytes data);

/* handshake.c */

void handshake_header(struct connection *connection, struct bytes header);
bool handshake_method(struct connection *connection, const struct method *method,
                      struct error *err);

/* flow.c: output, back-pressure and heartbeats */

void connection_send(struct connection *connection, uint16_t channel, const struct method *method);
/* Sends it a moment later, or at connection_send_deferred if that is sooner. */
void connection_defer(struct connection *connection, uint16_t channel, const struct method *method);
void connection_send_deferred(struct connection *connection);
/* Call it after `congested_channels` or `held_bytes` has changed. */
void connection_throttle(struct connection *connection);
void heartbeat_start(struct connection *connection);
