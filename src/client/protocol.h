/* protocol.h: the table of functions through which client/ drives a protocol. node/protocols.c says
 * which protocols each kind of port serves.
 *
 * A protocol's state for one connection embeds a `struct client`: see client.h. Only `free` may
 * free it, or the protocol itself from a task or a timer of its own. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct buffer;
struct buffer;
struct channel_facts;
struct client;
struct client_facts;
struct client_server;
struct vhost;
struct stream_functions;

enum { PROTOCOL_GREETING_BYTES = 8 };

/* Things that a protocol keeps in a vhost, such as "mqtt-sessions". */
struct protocol_listing {
    struct bytes name;
    struct vhost *vhost;
};

struct listing_size {
    uint64_t rows, bytes;
};

struct protocol {
    const char *name;  /* in reports: "AMQP 0-9-1" */
    const char *label; /* in metrics: "amqp091" */

    /* Whether a connection that starts with these PROTOCOL_GREETING_BYTES is its own. The first
     * protocol of a port is not asked: it gets the connections that no other recognises. */
    bool (*recognises)(struct bytes greeting);

    /* On a WebSocket: the subprotocols that it answers to, best first and ended by NULL, and
     * whether the client must offer one. */
    const char *const *subprotocols;
    bool needs_subprotocol;

    /* Optional: its state for the whole node (client_protocol_state), whether or not a port of its
     * own is open. It is stopped after its connections and orphans have gone. */
    void *(*start)(struct client_server *server);
    void (*stop)(void *state);
    /* Optional, with that state: see client_server_next_row and those after it. */
    void (*add_size)(void *state, const struct protocol_listing *listing, struct listing_size *sum);
    bool (*next_row)(void *state, const struct protocol_listing *listing, struct buffer *key,
                     struct buffer *row);
    bool (*remove_row)(void *state, const struct protocol_listing *listing, struct bytes name);

    /* Allocates a connection's state. The caller fills in the `struct client` that is returned. */
    struct client *(*create)(void);
    /* Ends it at once, and calls client_release. */
    void (*free)(struct client *client);

    /* Returns how much it used, as socket_events.received does. It stops once client->is_paused. */
    size_t (*received)(struct client *client, struct bytes data);
    /* The peer has gone. `reason` is NULL if it ended its stream in good order. */
    void (*disconnected)(struct client *client, const char *reason);

    /* Called when client->is_backed_up is set and cleared: deliveries must stop, or may resume. */
    void (*backed_up)(struct client *client);
    void (*drained)(struct client *client);

    /* Called when a publish during an alarm stops the reading, and when reading resumes. */
    void (*blocked)(struct client *client, const char *reason);
    void (*unblocked)(struct client *client);
    /* Optional. An alarm has begun or ended somewhere in the cluster. */
    void (*alarms_changed)(struct client *client);

    /* Its user's rights in its vhost have changed: consumers that they no longer allow must end. */
    void (*permissions_changed)(struct client *client);
    /* Whether a confirm is still pending or unsent. A stop or a drain waits for it, up to a
     * timeout. */
    bool (*owes_confirms)(struct client *client);
    /* The broker closes it: tell the peer why, and free it later. It may be closing already. */
    void (*close)(struct client *client, const struct error *reason);

    /* Fills in the facts that only the protocol knows. */
    void (*describe)(const struct client *client, struct client_facts *facts);
    /* Optional: see client_put_details. */
    void (*put_details)(const struct client *client, struct buffer *table);
    /* See client_channel_after. Each session of the client must be in one of its channels. */
    struct channel_facts (*channel_after)(const struct client *client, uint16_t after_number);
    /* Only of AMQP 1.0: see client_put_sessions. */
    void (*put_sessions)(const struct client *client, struct buffer *array);

    const struct stream_functions *streams; /* only the stream protocol's: see streams.h */
};
