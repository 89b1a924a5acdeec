/* server.h: a node's AMQP 0-9-1 server, which turns accepted sockets into connections. The node
 * owns the listeners; inspect.h lists and closes the connections. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct alarms;
struct amqp_server;
struct broker;
struct os;
struct socket;

enum auth_mechanism { AUTH_PLAIN = 1 << 0, AUTH_AMQPLAIN = 1 << 1, AUTH_EXTERNAL = 1 << 2 };

/* Which name in a client's certificate EXTERNAL logs in as. */
enum cert_login_source {
    CERT_LOGIN_DISTINGUISHED_NAME,
    CERT_LOGIN_COMMON_NAME,
    CERT_LOGIN_SAN_DNS,
    CERT_LOGIN_SAN_IP,
    CERT_LOGIN_SAN_EMAIL,
    CERT_LOGIN_SAN_URI,
};

/* The least frame_max that a client may ask for, and the largest frame before tuning. */
enum { FRAME_MAX_LOWEST = 4096, FRAME_MAX_INITIAL = 8192 };

/* Named after the settings of rabbitmq.conf. What it points to must outlive the server. */
struct amqp_options {
    struct alarms *alarms;
    const char *node_name, *version; /* Coney's own version */
    const char *cluster_name;        /* until an operator sets one; NULL is the node's name */

    uint32_t frame_max;   /* from FRAME_MAX_LOWEST up; 0 leaves it to the client */
    uint32_t channel_max; /* per connection, up to 65535; 0 is no limit */
    uint32_t heartbeat_s; /* up to 65535; 0 proposes none */
    uint64_t handshake_timeout_ms;
    uint64_t max_message_size;

    /* UINT64_MAX is no limit. */
    uint64_t connection_max, channel_max_per_node, consumer_max_per_channel;

    unsigned auth_mechanisms;          /* a set of auth_mechanism */
    const char *const *loopback_users; /* ended by NULL */
    enum cert_login_source cert_login_from;
    uint32_t cert_login_san_index;

    bool permit_global_qos; /* deprecated_features.permit.global_qos */
};

struct amqp_server *amqp_server_new(struct os *os, struct broker *broker,
                                    const struct amqp_options *options);

/* Takes over a socket. It fits listener_open, with the server as `ctx`. */
void amqp_server_accept(void *server, struct socket *socket);

/* Closes every connection with 320 and `reason`, as for a shutdown or a drain. First it stops
 * reading publishes and answers those that it has read. `done`, which may be
 * NULL, is called from a later task, once all are gone: within six seconds, even if their
 * clients or queues do not answer, or a minute if a commit is under way. Close the listeners first.
 */
void amqp_server_close_all(struct amqp_server *server, const char *reason, void (*done)(void *ctx),
                           void *ctx);

/* Drops whatever connections are left. Call it before freeing the broker. */
void amqp_server_free(struct amqp_server **server);
