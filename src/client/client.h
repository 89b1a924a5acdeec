/* client.h: the part of a client's connection that is the same in every protocol, and what a
 * protocol calls on it. The protocol reads these fields, and sets only those that say so. */
#pragma once

#include "auth/access.h"
#include "base/id_map.h"
#include "base/loop.h"
#include "broker/alarms.h"
#include "catalog/witness.h"
#include "client/inspect.h"
#include "client/protocol.h"
#include "client/quota.h"
#include "client/server.h"
#include "client/tally.h"
#include "client/websocket.h"

struct session_handler;
struct topology_caller;
struct topology_result;

struct client_server {
    struct os *os;
    struct loop *loop;
    struct broker *broker;
    struct catalog *catalog;
    struct peers *peers;
    struct client_options options;

    struct protocol_state {
        const struct protocol *protocol;
        void *state;
    } * states;
    size_t state_count;

    struct list ports;
    struct list clients; /* by in_server, in the order of their ids */
    struct id_map by_id;
    struct name_map by_name; /* the open ones */
    struct quotas quotas;
    struct tallies tallies;
    uint64_t last_id;
    struct client_server_facts facts; /* its byte counts cover only closed connections */
    uint64_t unrouted_bytes;          /* of all connections and orphans */
    struct list orphans;              /* of struct client_orphan */

    struct catalog_observer observer;
    struct alarm_watcher alarm_watcher;

    /* While client_server_close_all is under way. */
    struct error closing_reason;
    struct timer pausing;
    struct timer closing_deadline;
    uint64_t closing_since_ms;
    void (*all_closed)(void *context);
    void *all_closed_context;
};

/* Work that has outlived its connection, such as the rest of a commit. A clean stop waits for it to
 * leave the server's `orphans`. `drop` ends it at once, and takes it off that list. */
struct client_orphan {
    struct list_node in_server;
    void (*drop)(struct client_orphan *orphan);
};

struct client {
    const struct protocol *protocol;
    struct client_server *server;
    struct client_service *service;
    struct protocol_tally *tally; /* see client_set_label */
    struct socket *socket;
    struct websocket *websocket; /* or NULL */
    uint64_t id;
    struct name_node named; /* owns the name, which a NUL follows */
    struct list_node in_server;
    uint64_t connected_at_ms;

    /* Who it is, from client_log_in and client_choose_vhost. */
    struct principal *principal;
    struct bytes user;       /* the principal's name, or empty */
    struct bytes vhost_name; /* owned */
    const char *mechanism;   /* set by the protocol */
    struct answers answers;

    /* Set from client_open to client_withdraw. */
    struct vhost *vhost;
    struct quota *user_quota, *vhost_quota;
    struct list_node in_user, in_vhost;

    /* It starts as the handshake's deadline. The protocol may use it for its own from then on. */
    struct timer timer;

    struct { /* see input.c */
        struct buffer kept;
        struct task presenter;
        bool is_held;
    } input;

    /* Back-pressure: see flow.c. */
    struct task yield; /* scheduled while its input waits for the next turn */
    uint64_t published_in_turn;
    uint64_t unrouted_bytes;   /* of messages that are unfinished, or wait for a commit */
    size_t unread_reply_bytes; /* written since the socket backed up */
    bool is_paused;
    bool is_blocked;   /* it has tried to publish during an alarm */
    bool is_held_back; /* it has tried to publish while leaving */
    bool is_backed_up; /* the socket has too much to send */
    bool is_congested; /* the protocol has its own reason to stop reading */
    bool is_undecided; /* its input waits for an authentication back end */

    bool is_running;           /* from client_open to client_begin_closing */
    bool is_leaving;           /* it is about to be closed with all others */
    bool is_cut_off;           /* set by the protocol: nothing more can be read from it */
    bool has_exclusive_queues; /* set by the protocol */
};

#define client_log(client, level, format, ...)                                                     \
    logger_write(&(client)->server->loop->logger, level, "connection %s: " format,                 \
                 (const char *)(client)->named.name.data, __VA_ARGS__)

/* client.c: its life, in this order */

/* Takes over a socket that was accepted `waited_ms` ago. */
struct client *client_new(struct client_server *server, struct client_service *service,
                          const struct protocol *protocol, struct socket *socket,
                          uint64_t waited_ms);
/* Counts its traffic under another label than its protocol's, which must be a constant: that of its
 * version. Call it after the login and before any session is opened. */
void client_set_label(struct client *client, const char *label);
/* For a user who may use the vhost. Unless a limit refuses it, it counts and is listed from now. */
bool client_open(struct client *client, struct vhost *vhost, struct error *err);
/* From now on the socket is read regardless of back-pressure, so that the peer's close arrives. */
void client_begin_closing(struct client *client);
/* Undoes client_open, if that was called. Close its sessions first. */
void client_withdraw(struct client *client);
/* Closes the socket, which still sends what is left, and frees what the `struct client` owns. */
void client_release(struct client *client);

/* A session for the channel of that number, or NULL if a limit on channels refuses it. */
struct session *client_open_session(struct client *client, uint16_t number,
                                    const struct session_handler *handler, void *context,
                                    struct error *err);
void client_close_session(struct client *client, struct session **session);

struct topology_caller client_caller(const struct client *client,
                                     void (*done)(void *, const struct topology_result *),
                                     void *context);

static inline void client_count_size(struct client *client, size_t body_size) {
    size_t bucket = 0;
    while (bucket < SIZE_BUCKETS - 1 && body_size > SIZE_BUCKET_BOUNDS[bucket])
        bucket++;
    client->tally->size_buckets[bucket]++;
    client->tally->size_total_bytes += body_size;
}

/* On a WebSocket, makes one message of what has been appended to the socket's output since that was
 * `start` bytes long. Use no socket_send_slice there. */
static inline void client_frame_output(struct client *client, size_t start,
                                       enum websocket_kind kind) {
    if (client->websocket != NULL)
        websocket_frame_output(client->websocket, start, kind);
}

/* identity.c. After REPLY_UNDECIDED from one of these the client is paused. Leave the input unused:
 * it comes again when the back end has answered. */

/* It fills in `is_local`. The error is that of auth_log_in. */
bool client_log_in(struct client *client, struct credentials credentials, struct error *err);
/* As anonymous_login_user, to whom loopback_users applies as in any login. */
bool client_log_in_anonymously(struct client *client, struct login_origin origin,
                               struct error *err);
/* Fills in the user whom its TLS certificate names, by ssl_cert_login_from. False if it has shown
 * none, or is a page that may not use it. One without such a name gives an empty user, who does not
 * exist. */
bool client_certificate_credentials(const struct client *client, struct credentials *out);
/* The vhost, if the client may use it. */
struct vhost *client_choose_vhost(struct client *client, struct bytes name, struct error *err);
/* Renews a login that expires. For any other a new secret changes nothing, as in RabbitMQ. */
bool client_update_secret(struct client *client, struct bytes secret, struct error *err);

/* Checks new credentials, and renews the login if it expires. The error is that of auth_log_in,
 * PRECONDITION_FAILED if they are another user's, or NOT_ALLOWED if they do not open its vhost. */
bool client_log_in_again(struct client *client, struct credentials credentials, struct error *err);

/* For the checks of one channel, which waits on `answers` while the others go on. */
struct access client_access(const struct client *client, struct answers *answers);

/* events.c */

struct actor client_actor(const struct client *client);

/* For the rest of client/. `refusal` is NULL if the login has succeeded. */
void client_note_login(const struct client *client, struct bytes user, const struct error *refusal);
void client_note_connection(const struct client *client, bool is_created);
void client_note_channel(const struct client *client, uint16_t number, bool is_created);

/* input.c */

/* For a protocol that must wait before it can go on. It stops using its input, and is given the
 * unused rest again after client_release_input, with whatever has come meanwhile. */
void client_hold_input(struct client *client);
void client_release_input(struct client *client);
/* Whether input that was held is still to be presented, even if the peer has gone. */
bool client_holds_input(const struct client *client);

/* For the rest of client/. */
size_t client_present(struct client *client, struct bytes data); /* to its protocol */
void client_present_later(struct client *client);
bool client_holds_too_much(const struct client *client);

/* flow.c */

/* Pauses or resumes the socket, after one of the reasons to pause has changed. */
void client_throttle(struct client *client);

/* Call before each publish. If it returns false the client is paused, and the same input is
 * presented again later. */
bool client_may_publish(struct client *client);
void client_unblock(struct client *client);
/* Stops reading until `answers` has all that it waits for. */
void client_await_answers(struct client *client);
void client_set_congested(struct client *client, bool is_congested);
/* Call it after appending to the socket. `reply_bytes` is how much of that answers the client. */
void client_wrote(struct client *client, size_t reply_bytes);
/* The socket has sent its backlog, or never will. */
void client_drained(struct client *client);
/* True while the client leaves so many replies unread that no more should be made. */
bool client_is_swamped(const struct client *client);
/* Counts bytes that only more input from the client can free. False if that exceeds the limit. */
bool client_add_unrouted(struct client *client, size_t bytes, struct error *err);
void client_drop_unrouted(struct client *client, size_t bytes);

/* server.c */

void *client_protocol_state(const struct client_server *server, const struct protocol *protocol);
void client_server_forget(struct client_server *server, struct client *client);
