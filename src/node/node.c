#include "node/node.h"

#include "admin/api/node_report.h"
#include "admin/http/route.h"
#include "admin/json.h"
#include "auth/auth.h"
#include "broker/broker.h"
#include "broker/membership/steward.h"
#include "cluster/clock.h"
#include "cluster/peers/identity.h"
#include "cluster/peers/levels.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "node/home.h"
#include "node/plugins.h"
#include "node/ports.h"
#include "node/protocols.h"
#include "node/secret.h"
#include "node/seed.h"
#include "os/file.h"
#include "os/os.h"
#include "os/process.h"
#include "store/store.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    CATALOG_LOG_ID = STORE_TWINNED_LOG,
    WAITING_NOTICE_MS = 5000,
    HAND_OVER_MS = 1000, /* for another node to take the lead of this one's groups */
    SETTLE_MS = 5000,    /* for the last acknowledgements to reach their queues */
    STOP_POLL_MS = 2,
};

enum node_state {
    STATE_STARTING,
    STATE_SERVING,
    STATE_STOP_ASKED,
    STATE_CLOSING_CLIENTS,
    STATE_SETTLING,
    STATE_STOPPED
};

struct node {
    struct os *os;
    struct loop *loop;
    struct node_options options;
    const struct config *config;

    struct file *lock;
    bool has_secret;        /* and so listens for peers */
    struct plugins plugins; /* none without HTTP */
    struct ports ports;
    struct node_parts parts;

    enum node_state state;
    enum node_event outcome; /* of the stop */
    bool clients_closed;
    uint64_t started_ns, deadline_ms;
    struct timer timer; /* the notice while starting, then the steps of the stop */
};

/* Stopping: each step waits for the one before it, or for its deadline. */

static void on_clients_closed(void *context) {
    struct node *node = context;
    node->clients_closed = true;
}

static void close_clients(struct node *node) {
    broker_stop(node->parts.broker);
    client_server_close_ports(node->parts.clients);
    admin_close(node->parts.admin);
    steward_free(&node->parts.steward);
    client_server_close_all(node->parts.clients,
                            "broker forced connection closure with reason 'shutdown'",
                            on_clients_closed, node);
    groups_set_draining(node->parts.groups, true);
    node->state = STATE_CLOSING_CLIENTS;
    node->deadline_ms = node->loop->now_ms + HAND_OVER_MS;
}

static void settle(struct node *node) {
    node->state = STATE_SETTLING;
    node->deadline_ms = node->loop->now_ms + SETTLE_MS;
}

static void step_stop(struct timer *timer) {
    struct node *node = container_of(timer, struct node, timer);
    bool is_late = node->loop->now_ms >= node->deadline_ms;
    if (node->parts.broker == NULL) {
        node->state = STATE_STOPPED;
        node->options.notify(node->options.context, node->outcome);
        return;
    }
    if (node->state == STATE_STOP_ASKED) {
        if (admin_wind_down(node->parts.admin) || is_late)
            close_clients(node);
    } else if (node->state == STATE_CLOSING_CLIENTS) {
        if (node->clients_closed && (is_late || groups_to_hand_over(node->parts.groups) == 0))
            settle(node);
    } else if (is_late || broker_is_stopped(node->parts.broker)) {
        node->state = STATE_STOPPED;
        node->options.notify(node->options.context, node->outcome);
        return;
    }
    timer_start(node->loop, timer, STOP_POLL_MS);
}

/* The work starts from a timer, because the caller may be inside one of the layers. */
static void begin_stop(struct node *node, enum node_event outcome) {
    if (node->state > STATE_SERVING) {
        if (node->outcome == NODE_RESTARTING)
            node->outcome = outcome;
        return;
    }
    if (outcome != NODE_FAILED)
        logger_write(&node->loop->logger, LEVEL_INFO, "%s",
                     outcome == NODE_RESTARTING ? "restarting" : "stopping");
    node->state = STATE_STOP_ASKED;
    node->outcome = outcome;
    node->deadline_ms = node->loop->now_ms + SETTLE_MS;
    node->timer.run = step_stop;
    timer_start(node->loop, &node->timer, 0);
}

void node_stop(struct node *node) {
    begin_stop(node, NODE_STOPPED);
}

/* Starting, once the loop runs: the catalog catches up, gets its definitions, and the ports open.
 */

/* False if the start ends here, because of `err` or because a stop has begun. */
static bool may_go_on(struct node *node, const char *step, const struct error *err) {
    if (node->state == STATE_STARTING && err != NULL) {
        logger_write(&node->loop->logger, LEVEL_ERROR, "%s: %s", step, error_detail(err));
        begin_stop(node, NODE_FAILED);
    }
    return node->state == STATE_STARTING;
}

static void serve(struct node *node) {
    struct node_parts *parts = &node->parts;
    struct error err;
    bool opened = ports_follow_plugins(&node->ports, &node->plugins, parts->admin, &err) &&
                  ports_open_clients(&node->ports, parts->clients, parts->admin, &err);
    if (!may_go_on(node, "cannot start", opened ? NULL : &err))
        return;
    node->state = STATE_SERVING;
    bool has_waited = !timer_is_running(&node->timer);
    timer_stop(node->loop, &node->timer);
    admin_set_ready(parts->admin);
    steward_set_ready(parts->steward);
    logger_write(&node->loop->logger, LEVEL_INFO, "ready after %" PRIu64 " ms",
                 (os_clock_ns(node->os) - node->started_ns) / 1000000);
    node->options.notify(node->options.context, NODE_READY);
    if (has_waited)
        process_notify_supervisor(node->os, "STATUS=Serving");
}

static void on_definitions_loaded(void *context, const struct error *err) {
    if (may_go_on(context, "load_definitions", err))
        serve(context);
}

static void seed(struct node *node);

static void on_seeded(void *context, const struct catalog_result *result) {
    struct node *node = context;
    bool lost_majority = !result->ok && result->error.code == REPLY_INTERNAL_ERROR;
    const struct error *err = result->ok || lost_majority ? NULL : &result->error;
    if (may_go_on(node, "cannot make the default user", err))
        seed(node);
}

static void seed(struct node *node) {
    struct error err;
    if (node->parts.catalog->seeded)
        serve(node);
    else if (!seed_catalog(admin_node(node->parts.admin), node->config, on_seeded, node, &err))
        may_go_on(node, "cannot make the default vhost", &err);
}

static void on_catalog_ready(void *context, const struct error *err) {
    struct node *node = context;
    if (!may_go_on(node, "cannot read the catalog", err))
        return;
    clock_start(node->parts.clock);
    broker_start(node->parts.broker);
    if (node->config->definitions != NULL)
        admin_load_definitions(node->parts.admin, node->config->definitions,
                               node->config->skips_unchanged_definitions, on_definitions_loaded,
                               node);
    else
        seed(node);
}

static void notice_waiting(struct timer *timer) {
    struct node *node = container_of(timer, struct node, timer);
    struct group_status status;
    group_status(groups_catalog(node->parts.groups), &status);
    /* systemd holds up the boot until it hears this, and the other nodes may be down for days. */
    if (status.leader == 0 || node->has_secret)
        process_notify_supervisor(node->os, "READY=1\nSTATUS=Waiting for the cluster");
    if (status.leader == 0)
        logger_write(&node->loop->logger, LEVEL_WARNING,
                     "the ports stay closed until a majority of the cluster's nodes is running%s",
                     status.is_repairing ? " and this one is repaired; if all are damaged, see "
                                           "'coneyctl help salvage_cluster'"
                                         : "");
}

/* Starting, before the loop runs: every layer exists by then, so no peer's message finds none. */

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

static bool open_peers(struct node *node, struct error *err) {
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
    begin_stop(node, NODE_FAILED);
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
        .ready = on_catalog_ready,
        .newest_level = newest_level(node),
        .level_raised = on_level_raised,
        .outdated = on_outdated,
        .context = node,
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
                 (struct auth_options){config->loopback_users.items, node->options.auth_backends});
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
    });
    struct client_options clients = config->clients;
    clients.auth = parts->auth;
    clients.alarms = parts->alarms;
    clients.cluster_name = config->cluster.name;
    clients.node_name = node->options.name;
    clients.version = CONEY_VERSION;
    parts->clients = client_server_new(node->os, parts->broker, &clients);
}

static void add_to_environment(void *environment, const char *key, const char *value,
                               const char *place) {
    if (value != NULL)
        json_object_set_new(
            environment, key,
            json_pack("{ss so}", "value", value, "source",
                      json_from_bytes(bytes_of(place != NULL ? place : "default"))));
}

static json_t *describe_environment(void *context) {
    const struct node *node = context;
    json_t *environment = json_object();
    config_describe(node->config, add_to_environment, environment);
    return environment;
}

static json_t *describe_plugins(void *context) {
    const struct node *node = context;
    return plugins_json(&node->plugins);
}

/* A node that is starting opens its ports later. */
static bool follow_plugins(struct node *node, struct error *err) {
    return node->state != STATE_SERVING ||
           ports_follow_plugins(&node->ports, &node->plugins, node->parts.admin, err);
}

static json_t *change_plugins(void *context, const json_t *change, struct error *err) {
    struct node *node = context;
    struct plugins before = node->plugins, *now = &node->plugins;
    if (plugins_change(now, change, err) && follow_plugins(node, err) &&
        (now->listed == before.listed || plugins_save(node->os, now, err)))
        return json_pack("{so so so}", "enabled", plugins_names_json(now, NULL), "started",
                         plugins_names_json(now, &before), "stopped",
                         plugins_names_json(&before, now));
    *now = before;
    struct error again;
    if (!follow_plugins(node, &again))
        logger_write(&node->loop->logger, LEVEL_ERROR, "cannot serve again: %s", again.text);
    return NULL;
}

static void on_shutdown_asked(void *node) {
    begin_stop(node, NODE_STOPPED);
}

static void on_restart_asked(void *node) {
    begin_stop(node, NODE_RESTARTING);
}

static void set_serving(void *context, bool serving) {
    struct node *node = context;
    struct error err;
    if (node->state != STATE_SERVING)
        return;
    client_server_close_ports(node->parts.clients);
    if (!serving)
        client_server_close_all(node->parts.clients, "Node was put into maintenance mode", NULL,
                                NULL);
    else if (!ports_open_clients(&node->ports, node->parts.clients, NULL, &err))
        logger_write(&node->loop->logger, LEVEL_ERROR, "cannot serve again: %s", err.text);
}

static bool set_listening(void *context, bool listening, struct error *err) {
    struct node *node = context;
    if (node->state != STATE_SERVING ||
        node_is_draining(admin_node(node->parts.admin), peers_self(node->parts.peers)))
        return !listening ||
               error_set(err, REPLY_PRECONDITION_FAILED, "the node is drained: revive it");
    client_server_close_ports(node->parts.clients);
    return !listening || ports_open_clients(&node->ports, node->parts.clients, NULL, err);
}

static struct peers *open_peers_while_stopped(void *node, struct error *err) {
    return open_peers(node, err) ? node_parts(node)->peers : NULL;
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
        .traffic_label = port_kinds[0].protocols[0]->label,
        .client_options = &config->clients,
        .topology = &config->topology,
        .host = {.environment = describe_environment,
                 .plugins = describe_plugins,
                 .change_plugins = change_plugins,
                 .shutdown = on_shutdown_asked,
                 .restart = on_restart_asked,
                 .set_listening = set_listening,
                 .open_peers = open_peers_while_stopped,
                 .ctx = node},
        .app = node->options.app,
        .node_name = node->options.name,
        .cluster_name = config->cluster.name,
        .data_dir = node->options.data_dir,
        .config_file = node->options.config_path,
        .auth = parts->auth,
        .password_hashing = config->password_hashing,
        .vhost_defaults = config->seed.vhost_defaults,
        .headers = config->headers,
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

static bool open_layers(struct node *node, struct error *err) {
    if (!node->options.without_http && !plugins_load(node->os, node->options.config_path,
                                                     node->options.data_dir, &node->plugins, err))
        return false;
    plugins_warn(&node->plugins, &node->loop->logger);
    if (!ports_load_certificates(&node->ports, err))
        return false;
    node->lock = home_lock(node->os, node->options.data_dir, err);
    if (node->lock != NULL && node->options.app != NULL && node->options.app->is_stopped)
        return stay_stopped(node, err);
    if (node->lock == NULL || !open_peers(node, err) || !open_store(node, err))
        return false;
    open_catalog(node);
    open_broker(node);
    node->parts.steward =
        steward_new(node->parts.broker, (struct steward_host){on_restart_asked, set_serving, node});
    open_admin(node);
    report_peer_port(node);
    return node->options.without_http || open_control_socket(node, err);
}

struct node *node_start(struct os *os, const struct node_options *options, struct error *err) {
    struct node *node = memory_alloc(sizeof *node);
    *node = (struct node){
        .os = os,
        .loop = os_loop(os),
        .options = *options,
        .config = options->config,
        .ports = {.os = os,
                  .config = options->config,
                  .without_peer_tls = options->without_peer_tls},
        .started_ns = os_clock_ns(os),
        .timer.run = notice_waiting,
    };
    os_set_busy_poll(os, node->config->busy_poll_us);
    logger_write(&node->loop->logger, LEVEL_INFO, "Coney %s is starting as %s, with its data in %s",
                 CONEY_VERSION, options->name, options->data_dir);
    if (!node->config->sync)
        logger_write(&node->loop->logger, LEVEL_WARNING,
                     "storage.sync is false: a crash can lose confirmed messages");
    timer_start(node->loop, &node->timer, WAITING_NOTICE_MS);
    if (!open_layers(node, err))
        node_free(&node);
    return node;
}

static void free_upper_layers(struct node *node) {
    struct node_parts *parts = &node->parts;
    admin_close(parts->admin);
    steward_free(&parts->steward);
    client_server_free(&parts->clients);
    broker_free(&parts->broker);
    alarms_free(&parts->alarms);
    clock_free(&parts->clock);
    catalog_close(&parts->catalog);
    groups_free(&parts->groups);
}

void node_free(struct node **node) {
    struct node *n = *node;
    if (n == NULL)
        return;
    struct node_parts *parts = &n->parts;
    timer_stop(n->loop, &n->timer);
    if (parts->catalog != NULL)
        free_upper_layers(n);
    else if (parts->admin != NULL)
        admin_close(parts->admin);
    if (parts->peers != NULL)
        peers_free(&parts->peers);
    if (parts->store != NULL)
        store_close(&parts->store);
    admin_free(&parts->admin);
    auth_free(&parts->auth);
    ports_free(&n->ports);
    plugins_free(&n->plugins);
    file_close(&n->lock);
    free(n);
    *node = NULL;
}

static void reload_secrets(struct node *node) {
    struct secrets secrets;
    struct error err;
    if (secrets_load(node->os, &node->config->cluster, &secrets, &err)) {
        peers_set_secrets(node->parts.peers, buffer_bytes(&secrets.current),
                          buffer_bytes(&secrets.next));
        logger_write(&node->loop->logger, LEVEL_INFO, "reloaded the cluster's secret%s",
                     secrets.next.len > 0 ? ", and the next one" : "");
    } else {
        logger_write(&node->loop->logger, LEVEL_ERROR, "kept the old secret: %s", err.text);
    }
    secrets_free(&secrets);
}

void node_reload(struct node *node) {
    if (node->parts.peers != NULL && node->has_secret && node->config->cluster.secret_file != NULL)
        reload_secrets(node);
    ports_reload_certificates(&node->ports);
}

const struct node_parts *node_parts(const struct node *node) {
    return &node->parts;
}
