#include "node/ports.h"

#include "base/loop.h"
#include "node/protocols.h"
#include "os/os.h"

static const char *const tls_prefixes[TLS_USES] = {"ssl_options", "management.ssl",
                                                   "prometheus.ssl", "cluster.ssl_options"};

static bool load_certificate(struct ports *ports, enum tls_use use, const struct tls_config *config,
                             bool wanted, struct error *err) {
    if (!wanted)
        return true;
    char *ciphers = text_list_join(&config->ciphers, ':');
    struct tls_options options = config->options;
    options.ciphers = config->ciphers.count > 0 ? ciphers : NULL;
    options.is_for_peers = use == TLS_FOR_PEERS;
    options.chain_max = config->depth + 1;
    struct error why;
    ports->tls[use] = tls_context_new(&options, &why);
    free(ciphers);
    return ports->tls[use] != NULL ||
           error_set(err, REPLY_PLAIN, "%s: %s", tls_prefixes[use], why.text);
}

static const struct text_list *addresses_of(const struct config *config,
                                            const struct port_variant *variant) {
    return (const void *)((const char *)config + variant->addresses_offset);
}

static bool has_secure_client_port(const struct config *config) {
    for (const struct port_kind *kind = port_kinds; kind->title != NULL; kind++)
        if (addresses_of(config, &kind->secure)->count > 0)
            return true;
    return false;
}

bool ports_load_certificates(struct ports *ports, struct error *err) {
    const struct config *c = ports->config;
    return load_certificate(ports, TLS_FOR_CLIENTS, &c->tls, has_secure_client_port(c), err) &&
           load_certificate(ports, TLS_FOR_MANAGEMENT, &c->management.tls,
                            c->management.tls_port != 0, err) &&
           load_certificate(ports, TLS_FOR_METRICS, &c->prometheus.tls, c->prometheus.tls_port != 0,
                            err) &&
           load_certificate(ports, TLS_FOR_PEERS, &c->cluster.tls,
                            (c->cluster.secret_file != NULL || c->cluster.secret != NULL) &&
                                !ports->without_peer_tls,
                            err);
}

void ports_reload_certificates(struct ports *ports) {
    struct logger *logger = &os_loop(ports->os)->logger;
    for (enum tls_use use = 0; use < TLS_USES; use++) {
        struct error err;
        if (ports->tls[use] == NULL ||
            (use == TLS_FOR_PEERS && ports->config->cluster.tls.options.certfile == NULL))
            continue;
        if (tls_context_reload(ports->tls[use], &err))
            logger_write(logger, LEVEL_INFO, "reloaded the certificates of %s", tls_prefixes[use]);
        else
            logger_write(logger, LEVEL_ERROR, "kept the old certificates of %s: %s",
                         tls_prefixes[use], err.text);
    }
}

static void log_open(const struct ports *ports, const char *what, struct endpoint where,
                     const struct tls_context *tls) {
    logger_write(&os_loop(ports->os)->logger, LEVEL_INFO, "serving %s%s on port %u of %s", what,
                 tls != NULL ? " over TLS" : "", where.port,
                 where.host != NULL ? where.host : "every interface");
}

static bool open_http(struct ports *ports, struct admin *admin, enum admin_surface surface,
                      struct endpoint where, struct tls_context *tls, struct error *err) {
    if (where.port == 0)
        return true;
    if (!admin_listen(admin, surface, where, tls, err))
        return false;
    log_open(ports, surface == SURFACE_METRICS ? "metrics" : "the management API", where, tls);
    return true;
}

static bool set_surface(struct ports *ports, struct admin *admin, enum admin_surface surface,
                        bool is_wanted, struct error *err) {
    bool is_metrics = surface == SURFACE_METRICS;
    bool *is_open = is_metrics ? &ports->has_metrics : &ports->has_management;
    if (*is_open == is_wanted)
        return true;
    const struct http_config *config =
        is_metrics ? &ports->config->prometheus : &ports->config->management;
    struct endpoint plain = {.host = config->host, .port = config->port};
    struct endpoint secure = {.host = config->tls_host, .port = config->tls_port};
    struct tls_context *tls = ports->tls[is_metrics ? TLS_FOR_METRICS : TLS_FOR_MANAGEMENT];
    *is_open = is_wanted && open_http(ports, admin, surface, plain, NULL, err) &&
               open_http(ports, admin, surface, secure, tls, err);
    if (!*is_open)
        admin_stop_listening(admin, surface);
    return *is_open == is_wanted;
}

bool ports_follow_plugins(struct ports *ports, const struct plugins *plugins, struct admin *admin,
                          struct error *err) {
    return set_surface(ports, admin, SURFACE_MANAGEMENT, plugins_has(plugins, PLUGIN_MANAGEMENT),
                       err) &&
           set_surface(ports, admin, SURFACE_METRICS, plugins_has(plugins, PLUGIN_PROMETHEUS), err);
}

static bool open_client_ports(struct ports *ports, const struct port_kind *kind, bool is_secure,
                              struct client_server *server, struct admin *admin,
                              struct error *err) {
    const struct port_variant *variant = is_secure ? &kind->secure : &kind->plain;
    const struct text_list *addresses = addresses_of(ports->config, variant);
    struct tls_context *tls = is_secure ? ports->tls[TLS_FOR_CLIENTS] : NULL;
    for (size_t i = 0; i < addresses->count; i++) {
        struct listen_address address;
        listen_address_parse(addresses->items[i], &address);
        struct endpoint where = {.host = address.host[0] != '\0' ? address.host : NULL,
                                 .port = address.port,
                                 .tcp = &ports->config->tcp};
        const struct listener *listener =
            client_server_listen(server, where, tls, kind->protocols, err);
        if (listener == NULL)
            return false;
        if (admin != NULL)
            admin_add_listener(admin, (struct admin_listener){.protocol = variant->name,
                                                              .address = listener_address(listener),
                                                              .tls = tls,
                                                              .purpose = kind->protocols[0]->name,
                                                              .aliases = variant->aliases});
        log_open(ports, kind->title, where, tls);
    }
    return true;
}

bool ports_open_clients(struct ports *ports, struct client_server *server, struct admin *admin,
                        struct error *err) {
    for (const struct port_kind *kind = port_kinds; kind->title != NULL; kind++)
        if (!open_client_ports(ports, kind, true, server, admin, err) ||
            !open_client_ports(ports, kind, false, server, admin, err))
            return false;
    return true;
}

void ports_free(struct ports *ports) {
    for (enum tls_use use = 0; use < TLS_USES; use++)
        tls_context_free(&ports->tls[use]);
}
