/* A node's start once the loop runs: the catalog catches up, gets its definitions, and the ports
 * open. */
#include "node/state.h"

#include "admin/http/route.h"
#include "admin/json.h"
#include "broker/broker.h"
#include "cluster/clock.h"
#include "cluster/raft/group.h"
#include "node/secret.h"
#include "node/seed.h"
#include "os/os.h"
#include "os/process.h"

#include <inttypes.h>

enum { WAITING_NOTICE_MS = 5000 };

/* False if the start ends here, because of `err` or because a stop has begun. */
static bool may_go_on(struct node *node, const char *step, const struct error *err) {
    if (node->state == STATE_STARTING && err != NULL) {
        logger_write(&node->loop->logger, LEVEL_ERROR, "%s: %s", step, error_detail(err));
        node_begin_stop(node, NODE_FAILED);
    }
    return node->state == STATE_STARTING;
}

static void on_tagged(void *context, const struct catalog_result *result) {
    struct node *node = context;
    if (!result->ok && node->state == STATE_SERVING)
        logger_write(&node->loop->logger, LEVEL_WARNING, "cannot set cluster_tags: %s",
                     error_detail(&result->error));
}

/* As in RabbitMQ, the node that started last sets them. */
static void tag_cluster(struct node *node) {
    if (json_object_size(node->config->cluster_tags) == 0)
        return;
    struct buffer text = {0};
    json_append(&text, node->config->cluster_tags);
    struct catalog_command command = {
        .op = CATALOG_PUT_PARAMETER,
        .parameter = {.name = BYTES("cluster_tags"), .value = buffer_bytes(&text)}};
    catalog_submit(node->parts.catalog, &command, on_tagged, node);
    buffer_free(&text);
}

static void serve(struct node *node) {
    struct node_parts *parts = &node->parts;
    struct error err;
    bool opened =
        ports_follow_plugins(&node->ports, &node->plugins, parts->clients, parts->admin, &err) &&
        ports_open_clients(&node->ports, parts->clients, parts->admin, &err);
    if (!may_go_on(node, "cannot start", opened ? NULL : &err))
        return;
    node->state = STATE_SERVING;
    bool has_waited = !timer_is_running(&node->timer);
    timer_stop(node->loop, &node->timer);
    tag_cluster(node);
    admin_set_ready(parts->admin);
    steward_set_ready(parts->steward);
    bridges_start(parts->bridges);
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

void node_on_catalog_ready(void *context, const struct error *err) {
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
    if (!node_open_layers(node, err))
        node_free(&node);
    return node;
}

void node_free(struct node **node) {
    struct node *n = *node;
    if (n == NULL)
        return;
    timer_stop(n->loop, &n->timer);
    node_free_layers(n);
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
