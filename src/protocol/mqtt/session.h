/* session.h: MQTT's sessions and connections, for the files of this folder.
 *
 * A session is this node's hold on a client identifier. It outlives its connection until its state
 * has been stored or discarded, and only then may the next connection have the identifier. A stored
 * session has durable queues and rows in a key-value log (stored.h). Any other has taps for QoS 0,
 * and an exclusive queue for the rest.
 *
 * An idle subscriber should cost little, so a session has a `job` only while it waits for
 * something, and a `flow` only once it publishes or has a queue. */
#pragma once

#include "base/ring.h"
#include "broker/kv.h"
#include "broker/taps.h"
#include "client/client.h"
#include "cluster/clock.h"
#include "codec/mqtt/packet.h"
#include "message/format.h"
#include "message/mqtt.h"
#include "protocol/mqtt/settings.h"

#define SESSIONS_LOG BYTES("mqtt-sessions")
#define RETAINED_LOG BYTES("mqtt-retained")

#define NEVER_EXPIRES UINT32_MAX

/* A message as MQTT shows it. */
struct outgoing {
    struct mqtt_head head;
    struct bytes payload;
    bool has_expiry, is_expired;
    uint32_t expiry_s;
};

/* What a node keeps for the protocol. */
struct mqtt_service {
    struct client_server *server;
    struct name_map sessions; /* those that hold their identifier, by mqtt_session_key */
    struct list jobs;         /* struct job */
    struct catalog_observer observer;
    struct reaper *reaper;

    /* Scratch, which no function keeps across a call to the broker that may publish. */
    struct buffer key, head;

    /* deliver.c */
    struct buffer topic, more;
    struct conversion conversion;
    struct outgoing tapped;
    uint64_t tapped_serial;
    struct mqtt_session *publisher; /* whose message is being routed, or NULL */
    struct list held_publishers;    /* struct flow, while a subscriber may drop nothing */
};

struct connection {
    struct client client;
    struct mqtt_session *session; /* NULL before CONNECT, and once it is closed */
    uint64_t heard_ms;
    uint32_t max_packet_size; /* that the client takes */
    uint16_t window;          /* how many messages it may leave unacknowledged */
    uint16_t keep_alive_s;
    uint8_t version;  /* 0 before CONNECT */
    bool is_accepted; /* it has had its CONNACK */
    bool is_overdue, is_closed;
};

struct subscription_options {
    uint32_t id;  /* or 0 */
    uint8_t bits; /* MQTT_OPTION_... */
};

struct mqtt_subscription {
    struct tap tap; /* its filter is `whole` without any group; added only if it is a tap */
    struct list_node in_session;
    struct mqtt_session *session;
    struct subscription_options options;
    uint16_t whole_len;
    uint8_t whole[];
};

struct mqtt_session {
    struct name_node named; /* the vhost's id, then a field table that holds the client_id */
    struct mqtt_service *service;
    struct vhost *vhost;
    struct connection *connection; /* NULL once that has ended, or if the reaper opened it */
    struct job *job;
    struct flow *flow;
    struct replays *replays;

    struct list subscriptions;
    uint32_t subscription_count;
    uint32_t particular_count; /* of those whose options change a delivery */
    uint64_t claimed_ms;       /* cluster time */
    uint64_t tapped_serial;    /* of the last message that its taps heard */

    struct slice will; /* a record, or empty */
    uint32_t will_delay_s, expiry_s;
    uint32_t overrun; /* messages at QoS 0 since its socket backed up */
    uint64_t dropped;

    bool holds_id, is_stored, has_no_local, owes_check;
    bool was_taken_over; /* the connection that did so decides what becomes of a stored will */
};

enum { SESSION_KEY_ID_OFFSET = 8 + 1 + sizeof "client_id" - 1 + 1 + 4 };

static inline struct bytes session_client_id(const struct mqtt_session *session) {
    return bytes_skip(session->named.name, SESSION_KEY_ID_OFFSET);
}

static inline struct broker *session_broker(const struct mqtt_session *session) {
    return session->service->server->broker;
}

static inline struct loop *session_loop(const struct mqtt_session *session) {
    return session->service->server->loop;
}

uint64_t mqtt_service_now_ms(const struct mqtt_service *service); /* cluster time */

static inline const struct mqtt_settings *settings_of(const struct connection *connection) {
    return connection->client.service->settings;
}

static inline struct connection *connection_of(struct client *client) {
    return container_of(client, struct connection, client);
}

static inline struct bytes subscription_whole(const struct mqtt_subscription *subscription) {
    return (struct bytes){subscription->whole, subscription->whole_len};
}

static inline bool subscription_is_shared(const struct mqtt_subscription *subscription) {
    return subscription->tap.filter.len < subscription->whole_len;
}

#define for_each_subscription(subscription, session)                                               \
    catalog_for_each_linked (struct mqtt_subscription, subscription, &(session)->subscriptions,    \
                             in_session)

/* connection.c */

size_t mqtt_connection_received(struct client *client, struct bytes data);
void mqtt_connection_disconnected(struct client *client, const char *reason);
/* Append whole packets between these two. */
struct output_mark {
    struct buffer *out;
    size_t start;
};
static inline struct output_mark output_begin(struct connection *connection) {
    struct buffer *out = socket_output(connection->client.socket);
    return (struct output_mark){out, out->len};
}
static inline void output_end(struct connection *connection, struct output_mark mark,
                              bool is_reply) {
    size_t size = mark.out->len - mark.start;
    if (size == 0)
        return;
    client_frame_output(&connection->client, mark.start, WEBSOCKET_BINARY);
    client_wrote(&connection->client, is_reply ? size : 0);
}
void mqtt_connection_send_ack(struct connection *connection, enum mqtt_type type, uint16_t id,
                              enum mqtt_reason reason); /* harmless if it is NULL */
void mqtt_connection_accept(struct connection *connection, bool session_present,
                            struct bytes properties);
/* Logs why, tells the client as far as its version allows, and closes. Harmless if it is NULL. The
 * connection is freed later, and its session goes on without it. Always returns false. */
__attribute__((format(printf, 3, 4))) bool mqtt_connection_fail(struct connection *connection,
                                                                enum mqtt_reason reason,
                                                                const char *format, ...);
bool mqtt_connection_fail_with(struct connection *connection, const struct error *err);
void mqtt_connection_close(struct connection *connection); /* with no word to the client */
void mqtt_connection_free(struct client *client);
/* Stops or resumes reading, after the session's job or its flow has changed. */
void mqtt_session_throttle(struct mqtt_session *session);
enum mqtt_reason mqtt_reason_for(const struct error *err);

/* connect.c. False leaves the packet unused. */

bool mqtt_connect_receive(struct connection *connection, const struct mqtt_packet *packet);

/* session.c */

struct mqtt_session *mqtt_session_new(struct mqtt_service *service, struct vhost *vhost,
                                      struct bytes client_id);
void mqtt_session_key(struct buffer *out, const struct vhost *vhost, struct bytes client_id);
/* Its connection has gone: the session ends once its job has. */
void mqtt_session_detach(struct mqtt_session *session);
/* Ends it at once, with its job, and stores nothing. It must have no connection. */
void mqtt_session_drop(struct mqtt_session *session);

struct mqtt_subscription *mqtt_subscription_find(const struct mqtt_session *session,
                                                 struct bytes whole);
struct mqtt_subscription *mqtt_subscription_add(struct mqtt_session *session, struct bytes whole,
                                                struct subscription_options options);
void mqtt_subscription_set_options(struct mqtt_subscription *subscription,
                                   struct subscription_options options);
void mqtt_subscription_remove(struct mqtt_subscription *subscription);
void mqtt_subscriptions_clear(struct mqtt_session *session);

/* begin.c */

struct session_wish {
    bool clean_start;
    uint32_t expiry_s, will_delay_s;
    struct slice will;     /* taken over */
    struct buffer connack; /* its properties; taken over */
};
/* Each may free the session before it returns. */
void mqtt_session_begin(struct mqtt_session *session, struct session_wish wish);
/* For a stored session that no node holds: publishes its will and discards it, if those are due. */
void mqtt_session_tend(struct mqtt_session *session, struct bytes due_key);
/* For an operator: closes the session's connection on any node, and discards it. */
void mqtt_session_remove(struct mqtt_session *session);

/* subscribe.c */

void mqtt_subscribe_receive(struct mqtt_session *session, const struct mqtt_packet *packet);
/* Closes the connection unless its user may still have its subscriptions. */
void mqtt_subscriptions_check(struct mqtt_session *session);

/* identifiers.c */

void identifiers_start(struct mqtt_service *service);
void identifiers_stop(struct mqtt_service *service);

/* reaper.c */

struct reaper *reaper_new(struct mqtt_service *service);
void reaper_free(struct reaper **reaper);
void reaper_look_again(struct reaper *reaper); /* for sessions whose node has gone */

/* reports.c: see struct protocol */

bool mqtt_reports_next_row(void *state, const struct protocol_listing *listing, struct buffer *key,
                           struct buffer *row);
void mqtt_reports_add_size(void *state, const struct protocol_listing *listing,
                           struct listing_size *sum);
bool mqtt_reports_remove_row(void *state, const struct protocol_listing *listing, struct bytes key);
void mqtt_reports_put_details(const struct client *client, struct buffer *table);
