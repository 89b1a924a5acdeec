/* ports.h: the ports that a node's configuration asks for, and their certificates. */
#pragma once

#include "admin/admin.h"
#include "node/config.h"
#include "node/plugins.h"

enum tls_use { TLS_FOR_CLIENTS, TLS_FOR_MANAGEMENT, TLS_FOR_METRICS, TLS_FOR_PEERS, TLS_USES };

enum port_demand {
    PORTS_CLOSED,
    PORTS_NAMED,      /* those that the configuration names */
    PORTS_OR_DEFAULT, /* and the default port, unless it names a plain one */
};

/* The ports of one row of protocols.c. */
struct client_ports {
    struct client_service service;
    enum port_demand demand;
    struct tls_context *web_tls;
};

/* Start one as {os, config}. */
struct ports {
    struct os *os;
    const struct config *config;
    bool without_peer_tls;
    bool has_management, has_metrics;  /* their ports are open */
    struct tls_context *tls[TLS_USES]; /* NULL where TLS is off */
    struct client_ports clients[PORT_KINDS_MAX];
    bool accepts_clients;
};

/* Enables the plugins whose ports the configuration names. */
void ports_enable_configured(const struct ports *ports, struct plugins *plugins);

bool ports_load_certificates(struct ports *ports, struct error *err);
void ports_reload_certificates(struct ports *ports); /* logs how that went */

/* Opens the ports of the plugins that are enabled. It closes those of the others, and their
 * clients' connections. The admin keeps the HTTP ports, and `server` the clients'. */
bool ports_follow_plugins(struct ports *ports, const struct plugins *plugins,
                          struct client_server *server, struct admin *admin, struct error *err);
/* Clients' ports are open only between these two. */
bool ports_open_clients(struct ports *ports, struct client_server *server, struct admin *admin,
                        struct error *err);
void ports_close_clients(struct ports *ports, struct client_server *server);

void ports_free(struct ports *ports); /* after every listener that uses a certificate is closed */
