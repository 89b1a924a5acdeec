#include "node/ports.h"

#include "base/loop.h"
#include "node/protocols.h"
#include "os/os.h"

static const char *const tls_prefixes[TLS_USES] = {"ssl_options", "management.ssl",
                                                   "prometheus.ssl", "cluster.ssl_options"};

static struct tls_context *load_context(const struct tls_config *config, bool is_for_peers,
                                        const char *prefix, struct error *err) {
    char *ciphers = text_list_join(&config->ciphers, ':');
    struct tls_options options = config->options;
    options.ciphers = config->ciphers.count > 0 ? ciphers : NULL;
    options.is_for_peers = is_for_peers;
    options.chain_max = config->depth + 1;
    struct error why;
    struct tls_context *context = tls_context_new(&options, &why);
    free(ciphers);
    if (context == NULL)
        error_set(err, REPLY_PLAIN, "%s: %s", prefix, why.text);
    return context;
}

static bool load_certificate(struct ports *ports, enum tls_use use, const struct tls_config *config,
                             bool wanted, struct error *err) {
    if (wanted)
        ports->tls[use] = load_context(config, use == TLS_FOR_PEERS, tls_prefixes[use], err);
    return !wanted || ports->tls[use] != NULL;
}

static bool load_web_certificates(struct ports *ports, struct error *err) {
    for (size_t i = 0; port_kinds[i].title != NULL; i++) {
        const struct http_config *web = &ports->config->ports[i].web;
        if (web->tls_port == 0)
            continue;
        char *prefix = memory_printf("%sssl", port_kinds[i].prefix);
        ports->clients[i].web_tls = load_context(&web->tls, false, prefix, err);
        free(prefix);
        if (ports->clients[i].web_tls == NULL)
            return false;
    }
    return true;
}

static bool has_secure_client_port(const struct config *config) {
    for (size_t i = 0; port_kinds[i].title != NULL; i++)
        if (config->ports[i].tls_listeners.count > 0)
            return true;
    return false;
}

bool ports_load_certificates(struct ports *ports, struct error *err) {
    const struct config *c = ports->config;
    return load_certificate(ports, TLS_FOR_CLIENTS, &c->tls, has_secure_client_port(c), err) &&
           load_web_certificates(ports, err) &&
           load_certificate(ports, TLS_FOR_MANAGEMENT, &c->management.tls,
                            c->management.tls_port != 0, err) &&
           load_certificate(ports, TLS_FOR_METRICS, &c->prometheus.tls, c->prometheus.tls_port != 0,
                            err) &&
           load_certificate(ports, TLS_FOR_PEERS, &c->cluster.tls,
                            (c->cluster.secret_file != NULL || c->cluster.secret != NULL) &&
                                !ports->without_peer_tls,
                            err);
}

static void reload(const struct ports *ports, struct tls_context *tls, const char *owner) {
    struct logger *logger = &os_loop(ports->os)->logger;
    struct error err;
    if (tls == NULL)
        return;
    if (tls_context_reload(tls, &err))
        logger_write(logger, LEVEL_INFO, "reloaded the certificates of %s", owner);
    else
        logger_write(logger, LEVEL_ERROR, "kept the old certificates of %s: %s", owner, err.text);
}

void ports_reload_certificates(struct ports *ports) {
    for (enum tls_use use = 0; use < TLS_USES; use++)
        if (use != TLS_FOR_PEERS || ports->config->cluster.tls.options.certfile != NULL)
            reload(ports, ports->tls[use], tls_prefixes[use]);
    for (size_t i = 0; port_kinds[i].title != NULL; i++)
        reload(ports, ports->clients[i].web_tls, port_kinds[i].title);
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

/* Clients' ports */

struct opening {
    struct ports *ports;
    size_t index; /* of the kind */
    struct client_server *server;
    struct admin *admin;
};

static bool open_port(const struct opening *o, const char *host, uint16_t port,
                      struct tls_context *tls, struct error *err) {
    if (port == 0)
        return true;
    const struct port_kind *kind = &port_kinds[o->index];
    const struct port_variant *variant = tls != NULL ? &kind->secure : &kind->plain;
    struct endpoint where = {
        .host = host, .port = port, .tcp = &o->ports->config->ports[o->index].tcp};
    const struct listener *listener =
        client_server_listen(o->server, where, tls, &o->ports->clients[o->index].service, err);
    if (listener == NULL)
        return false;
    admin_add_listener(
        o->admin,
        (struct admin_listener){.protocol = variant->name,
                                .address = listener_address(listener),
                                .tls = tls,
                                .purpose = kind->is_web ? kind->title : kind->protocols[0]->name,
                                .aliases = variant->aliases});
    log_open(o->ports, kind->title, where, tls);
    return true;
}

static bool open_list(const struct opening *o, const struct text_list *addresses,
                      struct tls_context *tls, struct error *err) {
    for (size_t i = 0; i < addresses->count; i++) {
        struct listen_address address;
        listen_address_parse(addresses->items[i], &address);
        if (!open_port(o, address.host[0] != '\0' ? address.host : NULL, address.port, tls, err))
            return false;
    }
    return true;
}

/* A protocol has one login_timeout, which is among the keys of its first row. */
static uint64_t login_timeout_ms(const struct config *config, const struct port_kind *kind) {
    size_t first = 0;
    while (port_kinds[first].protocols[0] != kind->protocols[0])
        first++;
    return config->ports[first].login_timeout_ms;
}

static void describe_service(struct ports *ports, size_t index) {
    const struct port_kind *kind = &port_kinds[index];
    const struct port_config *config = &ports->config->ports[index];
    struct client_service *service = &ports->clients[index].service;
    *service = (struct client_service){
        .protocols = kind->protocols,
        .settings = (const char *)ports->config + kind->settings_offset,
        .websocket = kind->is_web ? &config->websocket : NULL,
        .login_timeout_ms = login_timeout_ms(ports->config, kind),
        .connection_max = kind->plugin != NULL ? config->connection_max : UINT64_MAX,
        .is_proxied = config->is_proxied,
        .connections = service->connections,
    };
}

/* Closes the ports of one kind, and opens those that are wanted now. */
static bool reopen(const struct opening *o, struct error *err) {
    const struct port_kind *kind = &port_kinds[o->index];
    const struct port_config *config = &o->ports->config->ports[o->index];
    struct client_ports *own = &o->ports->clients[o->index];
    client_server_close_ports(o->server, &own->service);
    admin_remove_listeners(o->admin, kind->plain.name);
    admin_remove_listeners(o->admin, kind->secure.name);
    if (own->demand == PORTS_CLOSED || !o->ports->accepts_clients)
        return true;
    describe_service(o->ports, o->index);
    bool takes_default = own->demand == PORTS_OR_DEFAULT && !config->has_plain_key;
    return open_list(o, &config->tls_listeners, o->ports->tls[TLS_FOR_CLIENTS], err) &&
           open_list(o, &config->listeners, NULL, err) &&
           open_port(o, config->web.tls_host, config->web.tls_port, own->web_tls, err) &&
           open_port(o, config->web.host, config->web.port, NULL, err) &&
           open_port(o, NULL, takes_default ? kind->default_port : 0, NULL, err);
}

void ports_enable_configured(const struct ports *ports, struct plugins *plugins) {
    for (size_t i = 0; port_kinds[i].title != NULL; i++)
        if (port_kinds[i].plugin != NULL && ports->config->ports[i].is_asked_for)
            plugins_add_configured(plugins, port_kinds[i].plugin);
}

static enum port_demand demand_of(const struct port_kind *kind, const struct plugins *plugins) {
    if (kind->plugin != NULL && plugins_lists(plugins, kind->plugin))
        return PORTS_OR_DEFAULT;
    return kind->plugin == NULL || plugins_has(plugins, kind->plugin) ? PORTS_NAMED : PORTS_CLOSED;
}

bool ports_follow_plugins(struct ports *ports, const struct plugins *plugins,
                          struct client_server *server, struct admin *admin, struct error *err) {
    for (size_t i = 0; port_kinds[i].title != NULL; i++) {
        enum port_demand demand = demand_of(&port_kinds[i], plugins);
        if (demand == ports->clients[i].demand)
            continue;
        ports->clients[i].demand = demand;
        if (demand == PORTS_CLOSED)
            client_server_close_service(server, &ports->clients[i].service,
                                        "its plugin is disabled");
        if (!reopen(&(struct opening){ports, i, server, admin}, err))
            return false;
    }
    return set_surface(ports, admin, SURFACE_MANAGEMENT, plugins_has(plugins, PLUGIN_MANAGEMENT),
                       err) &&
           set_surface(ports, admin, SURFACE_METRICS, plugins_has(plugins, PLUGIN_PROMETHEUS), err);
}

/* AMQP comes last, since scripts take its open port to mean that the node is ready. */
bool ports_open_clients(struct ports *ports, struct client_server *server, struct admin *admin,
                        struct error *err) {
    ports->accepts_clients = true;
    for (const struct port_kind *kind = port_kinds; kind->title != NULL; kind++)
        for (const struct protocol *const *each = kind->protocols; *each != NULL; each++)
            client_server_start_protocol(server, *each);
    for (size_t i = PORT_KINDS_MAX; i-- > 0;)
        if (port_kinds[i].title != NULL && !reopen(&(struct opening){ports, i, server, admin}, err))
            return false;
    return true;
}

void ports_close_clients(struct ports *ports, struct client_server *server) {
    ports->accepts_clients = false;
    client_server_close_ports(server, NULL);
}

void ports_free(struct ports *ports) {
    for (enum tls_use use = 0; use < TLS_USES; use++)
        tls_context_free(&ports->tls[use]);
    for (size_t i = 0; i < PORT_KINDS_MAX; i++)
        tls_context_free(&ports->clients[i].web_tls);
}
