/* server.h: a node's client ports and connections, of every protocol, as the node sees them.
 * inspect.h lists and closes single connections. */
#pragma once

#include "client/service.h"
#include "os/socket.h"

struct alarms;
struct auth;
struct client_server;
struct broker;

enum auth_mechanism {
    AUTH_PLAIN = 1 << 0,
    AUTH_AMQPLAIN = 1 << 1,
    AUTH_EXTERNAL = 1 << 2,
    AUTH_ANONYMOUS = 1 << 3
};

/* Which name in a client's certificate EXTERNAL logs in as. */
enum cert_login_source {
    CERT_LOGIN_DISTINGUISHED_NAME,
    CERT_LOGIN_COMMON_NAME,
    CERT_LOGIN_SAN_DNS,
    CERT_LOGIN_SAN_IP,
    CERT_LOGIN_SAN_EMAIL,
    CERT_LOGIN_SAN_URI,
};

/* The least frame_max that a client may ask for, and the usual largest frame before tuning. */
enum { FRAME_MAX_LOWEST = 4096, FRAME_MAX_INITIAL = 8192 };

/* Named after the settings of rabbitmq.conf. What it points to must outlive the server. */
struct client_options {
    struct alarms *alarms;
    struct auth *auth;
    const char *node_name, *version; /* Coney's own version */
    const char *product;             /* the name that clients are told; NULL is Coney */
    const char *default_vhost;

    uint32_t initial_frame_max;
    uint32_t frame_max;             /* from FRAME_MAX_LOWEST up; 0 leaves it to the client */
    uint32_t channel_max;           /* per connection, up to 65535; 0 is no limit */
    uint32_t heartbeat_s;           /* up to 65535; 0 proposes none */
    uint32_t session_max, link_max; /* of AMQP 1.0: per connection, and per session */
    uint64_t handshake_timeout_ms;
    uint64_t max_message_size;

    /* UINT64_MAX is no limit. */
    uint64_t connection_max, channel_max_per_node, consumer_max_per_channel;

    unsigned auth_mechanisms; /* a set of auth_mechanism */
    enum cert_login_source cert_login_from;
    uint32_t cert_login_san_index;
    const char *anonymous_user, *anonymous_password; /* a NULL user refuses anonymous clients */

    bool permit_global_qos; /* deprecated_features.permit.global_qos */
};

struct client_server *client_server_new(struct os *os, struct broker *broker,
                                        const struct client_options *options);

/* Call it once the broker has started, before the protocol's ports open. It may be repeated. */
void client_server_start_protocol(struct client_server *server, const struct protocol *protocol);

/* Opens a port for `service`. `tls` may be NULL. The listener is
 * borrowed until the ports are closed, and NULL on failure. */
const struct listener *client_server_listen(struct client_server *server, struct endpoint where,
                                            struct tls_context *tls, struct client_service *service,
                                            struct error *err);
/* Those of one service, or for NULL all. Their connections live on. */
void client_server_close_ports(struct client_server *server, const struct client_service *service);
void client_server_close_service(struct client_server *server, const struct client_service *service,
                                 const char *reason); /* its connections */

/* Closes every connection with `reason`, as for a shutdown or a drain. First it stops
 * reading publishes and answers those that it has read. `done`, which may be
 * NULL, is called from a later task, once all are gone: within six seconds, even if their
 * clients or queues do not answer, or a minute if a commit is under way. Close the ports first.
 */
void client_server_close_all(struct client_server *server, const char *reason,
                             void (*done)(void *ctx), void *ctx);

/* Drops whatever ports and connections are left. Call it before freeing the broker. */
void client_server_free(struct client_server **server);
