/* Opening and freeing a node's layers. All exist before the loop runs, so no peer's message finds
 * one missing. */
#include "admin/json.h"
#include "node/state.h"

#include "auth/auth.h"
#include "broker/broker.h"
#include "cluster/clock.h"
#include "cluster/peers/identity.h"
#include "cluster/peers/levels.h"
#include "cluster/raft/group.h"
#include "node/home.h"
#include "node/protocols.h"
#include "node/secret.h"
#include "os/file.h"

#include <stdio.h>

enum { CATALOG_LOG_ID = STORE_TWINNED_LOG };

/* A lone node does not need the cookie that it was given, so a weak one only keeps its port shut.
 */
static bool load_secrets(struct node *node, struct secrets *secrets, struct error *err) {
    const struct cluster_config *cluster = &node->config->cluster;
    if (!secrets_load(node->os, cluster, secrets, err)) {
        secrets_free(secrets);
        if (secrets_are_required(cluster))
            return false;
        logger_write(&node->loop->logger, LEVEL_WARNING, "no other node can connect: %s",
                     err->text);
    }
    node->has_secret = secrets->current.len > 0;
    return true;
}

/* The setting may name a level of a later release, so that one file serves both. */
static uint32_t newest_level(const struct node *node) {
    uint32_t most = node->config->cluster.max_level;
    return most != 0 && most < CLUSTER_LEVEL_NEWEST ? most : CLUSTER_LEVEL_NEWEST;
}

bool node_open_peers(struct node *node, struct error *err) {
    const struct cluster_config *cluster = &node->config->cluster;
    struct secrets secrets = {0};
    if (load_secrets(node, &secrets, err)) {
        struct peers_options options = {
            .data_dir = node->options.data_dir,
            .name = node->options.name,
            .seeds = cluster->nodes.items,
            .seed_count = cluster->nodes.count,
            .discovery = cluster->discovery,
            .target_size = cluster->target_size,
            .secret = buffer_bytes(&secrets.current),
            .next_secret = buffer_bytes(&secrets.next),
            .listen_host = cluster->listen_host,
            .listen_port = cluster->listen_port,
            .tick_time_s = cluster->tick_time_s,
            .takes_bypasses = true,
            .tls = node->ports.tls[TLS_FOR_PEERS],
        };
        node->parts.peers = peers_new(node->os, &options, err);
    }
    secrets_free(&secrets);
    return node->parts.peers != NULL &&
           peers_speak_up_to(node->parts.peers, newest_level(node), err);
}

static bool open_store(struct node *node, struct error *err) {
    struct store_options options = node->config->store;
    options.directory = node->options.data_dir;
    node->parts.store = store_open(node->os, &options, err);
    return node->parts.store != NULL;
}

static uint64_t highest_log_id(const struct store *store) {
    size_t count;
    uint64_t *ids = store_list_logs(store, &count);
    uint64_t highest = count > 0 ? ids[count - 1] : 0;
    free(ids);
    return highest;
}

static void on_level_raised(void *context, uint32_t level) {
    peers_note_level(((struct node *)context)->parts.peers, level);
}

static void on_outdated(void *context, const struct error *err) {
    struct node *node = context;
    logger_write(&node->loop->logger, LEVEL_ERROR, "cannot go on: %s", error_detail(err));
    node_begin_stop(node, NODE_FAILED);
}

static void open_catalog(struct node *node) {
    struct node_parts *parts = &node->parts;
    parts->groups = groups_new(node->os, parts->store, parts->peers);
    struct group *group = group_open_catalog(parts->groups, CATALOG_LOG_ID);
    parts->catalog = catalog_open(&(struct catalog_options){
        .loop = node->loop,
        .log = group_log(group),
        .peers = parts->peers,
        .highest_log_id = highest_log_id(parts->store),
        .zone = json_bytes(json_object_get(node->config->node_tags, "zone")),
        .ready = node_on_catalog_ready,
        .newest_level = newest_level(node),
        .level_raised = on_level_raised,
        .outdated = on_outdated,
        .context = node,
        .group = group,
        .restart = node_steward_host(node).restart,
    });
}

static void open_broker(struct node *node) {
    const struct config *config = node->config;
    struct node_parts *parts = &node->parts;
    parts->clock = clock_new(node->os, parts->peers, parts->store, node->options.data_dir);
    parts->alarms =
        alarms_new(node->os, parts->peers, parts->store, node->options.data_dir, &config->alarms);
    parts->auth =
        auth_new(node->loop, parts->catalog,
                 (struct auth_options){
                     config->loopback_users.items, node->backends.chain,
                     config->auth.http_chain.written != NULL ? node->backends.http_chain : NULL});
    parts->broker = broker_new(&(struct broker_options){
        .os = node->os,
        .store = parts->store,
        .peers = parts->peers,
        .clock = parts->clock,
        .groups = parts->groups,
        .catalog = parts->catalog,
        .queue_defaults = &config->queue_defaults,
        .topology = &config->topology,
        .alarms = parts->alarms,
        .snapshot_every_bytes = config->snapshot_every_bytes,
        .sync = config->sync,
        .audit = {node->options.without_http ? NULL : node->options.data_dir,
                  config->audit.max_bytes, config->audit.max_age_days},
        .event_vhost = config->event_vhost != NULL ? config->event_vhost : config->seed.vhost,
        .events_are_asked_for =
            config->event_vhost != NULL ||
            (node->plugins.is_chosen && plugins_lists(&node->plugins, "rabbitmq_event_exchange")),
        .stamps = {config->stamps.time, config->stamps.route, node->options.name},
        .cluster_name = config->cluster.name,
    });
    struct client_options clients = config->clients;
    clients.auth = parts->auth;
    clients.alarms = parts->alarms;
    clients.node_name = node->options.name;
    clients.version = CONEY_VERSION;
    parts->clients = client_server_new(node->os, parts->broker, &clients);
    parts->bridges = bridges_new(
        &(struct bridge_options){node->os, parts->broker, parts->auth, clients.max_message_size});
}

/* The port is open by default, so it shows names only to an operator who knows of it. */
static bool metrics_are_asked_for(const struct node *node) {
    const struct config *config = node->config;
    for (size_t i = 0; i < config->entry_count; i++) {
        const struct config_entry *entry = &config->entries[i];
        if (entry->place != NULL && bytes_starts_with(bytes_of(entry->key), BYTES("prometheus.")))
            return true;
    }
    return node->plugins.is_chosen && plugins_has(&node->plugins, PLUGIN_PROMETHEUS);
}

static void open_admin(struct node *node) {
    const struct config *config = node->config;
    struct node_parts *parts = &node->parts;
    parts->admin = admin_new(&(struct admin_options){
        .os = node->os,
        .store = parts->store,
        .peers = parts->peers,
        .groups = parts->groups,
        .catalog = parts->catalog,
        .broker = parts->broker,
        .steward = parts->steward,
        .alarms = parts->alarms,
        .clients = parts->clients,
        .bridges = parts->bridges,
        .traffic_label = port_kinds[0].protocols[0]->label,
        .client_options = &config->clients,
        .topology = &config->topology,
        .host = node_admin_host(node),
        .app = node->options.app,
        .node_name = node->options.name,
        .data_dir = node->options.data_dir,
        .config_file = node->options.config_path,
        .log_file = node->options.log_path,
        .auth = parts->auth,
        .web = parts->web,
        .sign_in = &config->auth.sign_in,
        .password_hashing = config->password_hashing,
        .vhost_defaults = config->seed.vhost_defaults,
        .headers = config->headers,
        .password_rule = config->password_rule,
        .max_vhosts = config->max_vhosts,
        .node_tags = config->node_tags,
        .cors = {config->cors_origins.items, config->cors_max_age_s},
        .restrictions = config->restrictions,
        .metrics_need_login = config->metrics_need_login,
        .path_prefix = config->path_prefix,
        .max_body_bytes = config->max_body_bytes,
        .login_timeout_ms = config->login_timeout_minutes * 60 * 1000,
        .per_object_metrics = config->per_object_metrics,
        .metrics_are_public = metrics_are_asked_for(node),
    });
}

static void report_peer_port(struct node *node) {
    const struct cluster_config *cluster = &node->config->cluster;
    struct peer_info self;
    if (!node->has_secret || !peers_info(node->parts.peers, peers_self(node->parts.peers), &self))
        return;
    struct admin_listener listener = {
        .protocol = "clustering",
        .address.port = cluster->listen_port != 0 ? cluster->listen_port : self.port,
        .tls = node->ports.tls[TLS_FOR_PEERS],
        .purpose = "communication between nodes"};
    snprintf(listener.address.host, sizeof listener.address.host, "%s",
             cluster->listen_host != NULL ? cluster->listen_host : "::");
    admin_add_listener(node->parts.admin, listener);
}

static bool open_control_socket(struct node *node, struct error *err) {
    char *path = memory_printf("%s/coney.sock", node->options.data_dir);
    bool ok = admin_listen(node->parts.admin, SURFACE_LOCAL,
                           (struct endpoint){.path = path, .is_essential = true}, NULL, err);
    free(path);
    return ok;
}

/* After stop_app, the node keeps only its directory and its control socket. */
static bool stay_stopped(struct node *node, struct error *err) {
    struct app_state *app = node->options.app;
    timer_stop(node->loop, &node->timer);
    if (app->must_reset) {
        if (!identity_reset(node->os, node->options.data_dir, err))
            return false;
        logger_write(&node->loop->logger, LEVEL_WARNING,
                     "the node was reset: it erases its definitions and messages when it starts");
    }
    app->must_reset = false;
    logger_write(&node->loop->logger, LEVEL_INFO, "stopped until start_app");
    open_admin(node);
    return open_control_socket(node, err);
}

bool node_open_layers(struct node *node, struct error *err) {
    if (!node->options.without_http && !plugins_load(node->os, node->options.config_path,
                                                     node->options.data_dir, &node->plugins, err))
        return false;
    ports_enable_configured(&node->ports, &node->plugins);
    plugins_warn(&node->plugins, &node->loop->logger);
    node->parts.web = web_new(node->os);
    if (!ports_load_certificates(&node->ports, err) ||
        !backends_open(&node->backends, node->os, node->parts.web, &node->config->auth,
                       node->options.last_backend, err))
        return false;
    node->lock = home_lock(node->os, node->options.data_dir, err);
    if (node->lock != NULL && node->options.app != NULL && node->options.app->is_stopped)
        return stay_stopped(node, err);
    if (node->lock == NULL || !node_open_peers(node, err) || !open_store(node, err))
        return false;
    open_catalog(node);
    open_broker(node);
    node->parts.steward = steward_new(node->parts.broker, node_steward_host(node));
    open_admin(node);
    report_peer_port(node);
    return node->options.without_http || open_control_socket(node, err);
}

static void free_upper_layers(struct node *node) {
    struct node_parts *parts = &node->parts;
    admin_close(parts->admin);
    bridges_free(&parts->bridges);
    steward_free(&parts->steward);
    client_server_free(&parts->clients);
    broker_free(&parts->broker);
    alarms_free(&parts->alarms);
    clock_free(&parts->clock);
    catalog_close(&parts->catalog);
    groups_free(&parts->groups);
}

void node_free_layers(struct node *node) {
    struct node_parts *parts = &node->parts;
    if (parts->catalog != NULL)
        free_upper_layers(node);
    else if (parts->admin != NULL)
        admin_close(parts->admin);
    if (parts->peers != NULL)
        peers_free(&parts->peers);
    if (parts->store != NULL)
        store_close(&parts->store);
    admin_free(&parts->admin);
    auth_free(&parts->auth);
    backends_close(&node->backends);
    web_free(&parts->web);
    ports_free(&node->ports);
    plugins_free(&node->plugins);
    file_close(&node->lock);
}
