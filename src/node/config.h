/* config.h: a node's settings, read from files in the format of rabbitmq.conf.
 *
 *     config = config_new(); config_load(...) or config_read(...), any number of times;
 *     config_finish(config, err);
 *
 * The fields are set once config_finish has succeeded. Each step goes on after a problem and adds
 * it to `problems`, starting with the file and line; an error is the first of them. */
#pragma once

#include "admin/admin.h"
#include "base/logger.h"
#include "broker/alarms.h"
#include "broker/audit/trail.h"
#include "broker/topology.h"
#include "client/server.h"
#include "cluster/peers/peers.h"
#include "message/stamps.h"
#include "node/auth_config.h"
#include "node/log_config.h"
#include "node/protocols.h"
#include "node/setting_types.h"
#include "os/tls.h"
#include "protocol/mqtt/settings.h"
#include "protocol/stomp/settings.h"
#include "protocol/stream/settings.h"
#include "queue/settings/settings.h"
#include "store/store.h"

#include <jansson.h>

struct os;

struct tls_config {
    struct tls_options options; /* except `ciphers` and `depth`, which follow */
    struct text_list ciphers;
    unsigned depth;
};

struct http_config {
    const char *host, *tls_host; /* NULL is every interface */
    uint16_t port, tls_port;     /* 0 is none */
    struct tls_config tls;
};

/* The listeners of one row of protocols.c. */
struct port_config {
    struct text_list listeners, tls_listeners;
    struct tcp_options tcp;
    uint64_t login_timeout_ms; /* 0 is handshake_timeout */
    uint64_t connection_max;
    bool is_proxied;

    /* For WebSockets, in place of the listeners. */
    struct http_config web;
    struct websocket_options websocket;
    struct text_list origins;

    bool has_plain_key; /* the operator has said where its plain ports are, or that it has none */
    bool is_asked_for;  /* the operator has named a port */
};

/* What a node makes at its first start. */
struct seed_config {
    const char *vhost, *user, *password;
    const char *permissions[ACCESS_RIGHT_COUNT];
    struct text_list tags;
    /* unused: their keys are read into `vhost_defaults` */
    const char *any_user, *any_policy, *any_limit;
    json_t *vhost_defaults;
};

struct cluster_config {
    struct text_list nodes;
    struct discovery_options discovery;
    uint32_t target_size;
    uint32_t max_level; /* 0 for the newest */
    const char *name, *listen_host;
    const char *secret_file, *secret; /* the file wins */
    bool secret_is_cookie;            /* it is an Erlang cookie, not a secret chosen for Coney */
    uint16_t listen_port;
    uint64_t tick_time_s;
    struct tls_config tls;
};

/* A key and the value in force. */
struct config_entry {
    char *key, *value;
    char *place;                   /* "file:line", a variable, or NULL for a default */
    const struct setting *setting; /* NULL for a key of RabbitMQ's that has no meaning here */
    size_t offset;                 /* of its field in struct config */
    const char *name;              /* what stands for the setting's '*' */
    bool is_named; /* by auth_settings_find_named, so that no walk of the table has it */
};

struct config {
    struct port_config ports[PORT_KINDS_MAX];
    struct mqtt_settings mqtt;
    struct stomp_settings stomp;
    struct stream_settings stream;
    struct tls_config tls;
    struct client_options clients;
    enum cert_login_source cert_login_san_type;

    struct auth_config auth;
    struct text_list loopback_users;
    bool guest_is_loopback, no_loopback_users;
    struct seed_config seed;
    enum password_hashing password_hashing;
    struct password_rule password_rule;
    uint64_t max_vhosts;
    const char *definitions;
    bool skips_unchanged_definitions;

    struct topology_options topology;
    struct queue_defaults queue_defaults;
    struct alarm_options alarms;
    struct stamps stamps;
    struct audit_options audit;
    const char *event_vhost;
    bool sync;
    uint32_t busy_poll_us;
    struct cluster_config cluster;

    struct http_config management, prometheus;
    const char *path_prefix;
    struct admin_headers headers;
    struct text_list cors_origins;
    uint32_t cors_max_age_s;
    struct admin_restrictions restrictions;
    json_t *node_tags, *cluster_tags;
    bool metrics_need_login;
    uint64_t max_body_bytes, login_timeout_minutes;
    bool per_object_metrics;

    struct log_config log;

    /* No key sets these. The simulator shrinks them, and 0 is the default. */
    struct store_options store;
    uint64_t snapshot_every_bytes;

    struct config_entry *entries;
    size_t entry_count, entry_capacity;
    struct text_list problems; /* the first TEXT_LIST_MAX, which it owns */
    size_t problem_count;
};

struct config *config_new(void);
void config_free(struct config **config);

/* Of two values for one key the later wins. `path` is for messages and relative paths. */
bool config_read(struct config *config, const char *path, struct bytes text, struct error *err);

/* Reads a file, or each *.conf file of a directory in order of name. */
void config_load(struct config *config, struct os *os, const char *path);
void config_load_matches(struct config *config, struct os *os, const char *directory,
                         const char *pattern);

__attribute__((format(printf, 2, 3))) void config_complain(struct config *config,
                                                           const char *format, ...);

/* Sets a key as a line of a file does. `place` says where it came from, for messages. */
void config_set(struct config *config, const char *key, const char *value, const char *place);

/* Whether that setting has been given a value, by this key or by another that shares its field. */
bool config_has(const struct config *config, const char *key);
const char *config_place(const struct config *config, const void *field); /* NULL if not written */
const char *config_value(const struct config *config, const char *key);   /* as written, or NULL */

/* Adds the defaults, and checks the values and that they fit together. */
bool config_finish(struct config *config, struct error *err);

/* Logs one warning for each key of RabbitMQ's that is ignored. */
void config_warn(const struct config *config, struct logger *logger);

/* Visits every setting in the table's order. `value` is NULL if it has none, and a secret is
 * hidden. `place` is that of its config_entry. */
void config_describe(const struct config *config,
                     void (*visit)(void *context, const char *key, const char *value,
                                   const char *place),
                     void *context);
