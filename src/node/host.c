/* What the management API and the steward ask of the node that holds them. */
#include "node/state.h"

#include "admin/api/node_report.h"
#include "admin/http/route.h"
#include "admin/json.h"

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
           ports_follow_plugins(&node->ports, &node->plugins, node->parts.clients,
                                node->parts.admin, err);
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
    node_begin_stop(node, NODE_STOPPED);
}

static void on_restart_asked(void *node) {
    node_begin_stop(node, NODE_RESTARTING);
}

static void set_serving(void *context, bool serving) {
    struct node *node = context;
    struct error err;
    if (node->state != STATE_SERVING)
        return;
    ports_close_clients(&node->ports, node->parts.clients);
    if (!serving)
        client_server_close_all(node->parts.clients, "Node was put into maintenance mode", NULL,
                                NULL);
    else if (!ports_open_clients(&node->ports, node->parts.clients, node->parts.admin, &err))
        logger_write(&node->loop->logger, LEVEL_ERROR, "cannot serve again: %s", err.text);
}

static bool set_listening(void *context, bool listening, struct error *err) {
    struct node *node = context;
    if (node->state != STATE_SERVING ||
        node_is_draining(admin_node(node->parts.admin), peers_self(node->parts.peers)))
        return !listening ||
               error_set(err, REPLY_PRECONDITION_FAILED, "the node is drained: revive it");
    ports_close_clients(&node->ports, node->parts.clients);
    return !listening ||
           ports_open_clients(&node->ports, node->parts.clients, node->parts.admin, err);
}

static struct peers *open_peers_while_stopped(void *node, struct error *err) {
    return node_open_peers(node, err) ? node_parts(node)->peers : NULL;
}

struct admin_host node_admin_host(struct node *node) {
    return (struct admin_host){.environment = describe_environment,
                               .plugins = describe_plugins,
                               .change_plugins = change_plugins,
                               .shutdown = on_shutdown_asked,
                               .restart = on_restart_asked,
                               .set_listening = set_listening,
                               .open_peers = open_peers_while_stopped,
                               .ctx = node};
}

struct steward_host node_steward_host(struct node *node) {
    return (struct steward_host){on_restart_asked, set_serving, node};
}
