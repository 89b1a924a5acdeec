/* ports.h: the ports that a node's configuration asks for, and their certificates. */
#pragma once

#include "admin/admin.h"
#include "node/config.h"
#include "node/plugins.h"

enum tls_use { TLS_FOR_CLIENTS, TLS_FOR_MANAGEMENT, TLS_FOR_METRICS, TLS_FOR_PEERS, TLS_USES };

/* Start one as {os, config}. */
struct ports {
    struct os *os;
    const struct config *config;
    bool without_peer_tls;
    bool has_management, has_metrics;  /* their ports are open */
    struct tls_context *tls[TLS_USES]; /* NULL where TLS is off */
};

bool ports_load_certificates(struct ports *ports, struct error *err);
void ports_reload_certificates(struct ports *ports); /* logs how that went */

/* Opens the ports of the plugins that are enabled, and closes those of the others. The admin keeps
 * the HTTP ports. */
bool ports_follow_plugins(struct ports *ports, const struct plugins *plugins, struct admin *admin,
                          struct error *err);
/* The ports of every row of protocols.c, which `server` keeps. Tells `admin` of them, unless it is
 * NULL. */
bool ports_open_clients(struct ports *ports, struct client_server *server, struct admin *admin,
                        struct error *err);

void ports_free(struct ports *ports); /* after every listener that uses a certificate is closed */
