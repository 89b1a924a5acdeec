/* admin.h: the management API as the node sees it: made once, given ports, closed at shutdown. */
#pragma once

#include "base/error.h"
#include "catalog/entities.h"
#include "os/socket.h"

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct admin;
struct alarms;
struct client_options;
struct client_server;
struct broker;
struct groups;
struct peers;
struct steward;
struct store;
struct topology_options;

/* A port on which the node listens, for reports and health checks. */
struct admin_listener {
    const char *protocol; /* such as "https" or "clustering" */
    struct address address;
    struct tls_context *tls;    /* NULL without TLS */
    const char *purpose;        /* for people */
    const char *const *aliases; /* other names for health checks, ended by NULL; or NULL */
};

/* State that stop_app and reset pass to the node's next start in the same process. */
struct app_state {
    bool is_stopped;      /* the node opens no layer, and serves only its control socket */
    bool must_reset;      /* it gives up its identity and data first */
    bool may_have_queues; /* it had queues when it was stopped */
};

/* What only the node knows or can do. */
struct admin_host {
    /* Every setting in force by its rabbitmq.conf key, as {value, source}, with secrets hidden. A
     * new reference. */
    json_t *(*environment)(void *ctx);
    /* A row for each built-in plugin. A new reference. */
    json_t *(*plugins)(void *ctx);
    /* Enables and disables plugins, and says which started and stopped; or returns NULL. */
    json_t *(*change_plugins)(void *ctx, const json_t *change, struct error *err);
    /* Starts an orderly stop, as SIGTERM does. */
    void (*shutdown)(void *ctx);
    /* The same, and then starts the node again. */
    void (*restart)(void *ctx);
    /* Opens or closes the clients' ports. */
    bool (*set_listening)(void *ctx, bool listening, struct error *err);
    /* On a stopped node: opens the peerings, which last until it restarts. */
    struct peers *(*open_peers)(void *ctx, struct error *err);
    void *ctx;
};

/* Values for headers of every reply of the management port; NULL leaves the usual one, or none. */
struct admin_headers {
    const char *hsts, *content_type_options, *frame_options, *referrer_policy, *xss_protection;
    const char *content_security_policy;
};

struct admin_cors {
    const char *const *origins; /* ended by NULL */
    uint32_t max_age_s;
};

/* credential_validator: what a new password must be like. */
struct password_rule {
    enum { PASSWORD_ANY, PASSWORD_LONG_ENOUGH, PASSWORD_MATCHING } kind;
    uint32_t min_length;
    const char *pattern;
};

/* management.restrictions: what only the control socket may do. */
struct admin_restrictions {
    bool operator_policies, quorum_replicas;
};

/* Copied by admin_new. Whatever it points to must last until admin_free. */
struct admin_options {
    struct os *os;
    struct catalog *catalog;
    struct broker *broker;
    const struct steward *steward;
    struct alarms *alarms;
    struct auth *auth;
    struct web *web;
    const struct sign_in_options *sign_in;
    struct client_server *clients;
    struct bridges *bridges;
    struct peers *peers;
    struct store *store;
    struct groups *groups;
    struct admin_host host;
    struct app_state *app; /* if it is stopped, the layers are all NULL */

    const struct client_options *client_options;
    const struct topology_options *topology;
    enum password_hashing password_hashing;
    const json_t *vhost_defaults; /* see definitions/vhost_defaults.h */
    struct password_rule password_rule;
    uint64_t max_vhosts;
    json_t *node_tags;
    struct admin_cors cors;
    struct admin_restrictions restrictions;
    bool per_object_metrics;
    struct admin_headers headers;
    bool metrics_need_login; /* from everybody, for totals too */
    bool metrics_are_public; /* if false, other machines need a login for more than totals */

    const char *traffic_label; /* the protocol that the broker's own sessions are counted under */
    const char *node_name;
    const char *data_dir;
    const char *config_file;   /* NULL if there is none */
    const char *log_file;      /* likewise */
    const char *path_prefix;   /* management.path_prefix, such as "/mq"; may be NULL */
    uint64_t max_body_bytes;   /* management.http.max_body_size */
    uint64_t login_timeout_ms; /* management.login_session_timeout */
};

/* What a port serves. */
enum admin_surface {
    SURFACE_MANAGEMENT, /* the API behind a login, and the console */
    SURFACE_LOCAL,      /* the API with an administrator's rights and no login: coney.sock */
    SURFACE_METRICS,    /* Prometheus */
};

struct admin *admin_new(const struct admin_options *options);

/* Opens a port or a Unix socket, and records it as admin_add_listener does. `tls` may be NULL. */
bool admin_listen(struct admin *admin, enum admin_surface surface, struct endpoint where,
                  struct tls_context *tls, struct error *err);

/* Closes the surface's ports. Their connections get the replies that are under way, and no more. */
void admin_stop_listening(struct admin *admin, enum admin_surface surface);

/* Records a port that another layer has opened. `protocol` must be a constant. */
void admin_add_listener(struct admin *admin, struct admin_listener listener);
void admin_remove_listeners(struct admin *admin, const char *protocol);

/* Call when the clients' ports are open. Until then the health checks say that the node is
 * starting. */
void admin_set_ready(struct admin *admin);

/* Imports a definitions file, or every *.json file of a directory in order of name, for
 * load_definitions. With `skip_if_unchanged`, does nothing if the cluster last loaded the same
 * content. It logs what it skipped. `done` is called in a later turn, with NULL on success. */
void admin_load_definitions(struct admin *admin, const char *path, bool skip_if_unchanged,
                            void (*done)(void *ctx, const struct error *err), void *ctx);

/* Before a shutdown, while the other layers still work: stops the jobs that must not be cut short,
 * such as moves. Ask again until it says that they have all ended. */
bool admin_wind_down(struct admin *admin);

/* Shutdown takes two steps. admin_close comes while the other layers still exist: it closes the
 * ports and ends the requests under way. admin_free comes once no layer can call back. */
void admin_close(struct admin *admin);
void admin_free(struct admin **admin);
