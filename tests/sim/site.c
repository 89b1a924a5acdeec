#include "sim/site.h"

#include "broker/membership/actions.h"
#include "catalog/entities.h"
#include "cluster/raft/group.h"
#include "os/file.h"
#include "sim/run.h"
#include "sim/streamers.h"

#include <inttypes.h>

#define SECRET_PATH "/secret"

static struct config *configure(const struct run *run, unsigned number) {
    struct buffer text = {0};
    buffer_printf(&text,
                  "loopback_users = none\n"
                  "stream.listeners.tcp.1 = %d\n"
                  "disk_free_limit.absolute = 64KB\n"
                  "mqtt.listeners.tcp.1 = 1883\n"
                  "mqtt.durable_queue_type = quorum\n"
                  "quorum_queue.initial_cluster_size = %u\n",
                  STREAM_PORT, run->plan.replica_count);
    if (run->plan.node_count > 1) {
        buffer_printf(&text, "cluster.secret_file = " SECRET_PATH "\n");
        for (unsigned i = 0; i < run->plan.node_count; i++)
            if (i < run->plan.founder_count || i == number)
                buffer_printf(&text, "cluster_formation.classic_config.nodes.%u = coney@%c\n",
                              i + 1, 'a' + i);
    }
    struct config *config = config_new();
    struct error err;
    if (!config_read(config, "/coney.conf", buffer_bytes(&text), &err) ||
        !config_finish(config, &err))
        run_fail(run, "%s", err.text);
    config->cluster.tick_time_s = run->plan.tick_time_s;
    config->store = run->plan.store;
    config->snapshot_every_bytes = run->plan.snapshot_every_bytes;
    buffer_free(&text);
    return config;
}

static void install_secret(struct sim_host *host) {
    struct sim_conditions *conditions = sim_conditions(host);
    conditions->write_error = conditions->sync_error = 0;
    struct os *os = sim_boot(host);
    struct file *file;
    file_open(os, SECRET_PATH, FILE_WRITE | FILE_CREATE, &file);
    file_write(file, BYTES("the nodes of one simulated cluster share this"), 0);
    file_sync(file);
    directory_sync(os, "/");
    file_close(&file);
    os_free(&os);
}

void site_init(struct site *site, struct run *run, unsigned number) {
    *site = (struct site){.run = run, .host_name = {(char)('a' + number)}};
    site->host = sim_add_host(run->sim, site->host_name);
    site->node_name = memory_printf("coney@%s", site->host_name);
    site->config = configure(run, number);
    site->restart_ms = number < run->plan.founder_count ? sim_random(run->sim, 200)
                                                        : 1000 + sim_random(run->sim, 5000);
    install_secret(site->host);
}

static bool has_crashed(const struct site *site) {
    return sim_process(site->host) != site->os;
}

/* Crashes, power losses and partitions must cause no damage, so a logged error fails the run.
 * Errors about closed connections are left to the clients to check. */
static void on_log_line(void *context, struct bytes line) {
    const struct site *site = context;
    if (has_crashed(site))
        return;
    struct bytes text = bytes_skip(line, strlen("2026-01-01T00:00:00.000Z "));
    text.len--;
    run_note(site->run, "%s: %.*s", site->host_name, BYTES_ARG(text));
    if (bytes_starts_with(text, BYTES("[error]")) &&
        !bytes_starts_with(text, BYTES("[error] connection ")) && !site->may_log_errors &&
        !(upgrade_may_refuse(site) && memmem(text.data, text.len, "is at level", 11) != NULL))
        run_fail(site->run, "%s logged %.*s", site->host_name, BYTES_ARG(text));
}

static void on_node_event(void *context, enum node_event event) {
    struct site *site = context;
    site->is_ready = event == NODE_READY;
    site->has_stopped = event != NODE_READY;
    if (event == NODE_FAILED && !site->may_halt && !upgrade_may_refuse(site) && !has_crashed(site))
        run_fail(site->run, "%s could not start", site->host_name);
}

static void start(struct site *site) {
    site->os = sim_boot(site->host);
    site->boots++;
    upgrade_choose_release(site);
    struct logger *logger = &os_loop(site->os)->logger;
    logger->level = site->run->is_verbose ? LEVEL_DEBUG : LEVEL_ERROR;
    logger->write = on_log_line;
    logger->context = site;
    struct node_options options = {
        .config = site->config,
        .name = site->node_name,
        .data_dir = SITE_DATA_DIR,
        .without_http = true,
        .without_peer_tls = true,
        .notify = on_node_event,
        .context = site,
    };
    struct error err;
    site->node = node_start(site->os, &options, &err);
    site->has_stopped = site->node == NULL;
    if (site->node != NULL)
        groups_set_window_bytes(node_parts(site->node)->groups, site->run->plan.window_bytes);
    else if (!site->may_halt && !upgrade_may_refuse(site) && !has_crashed(site))
        run_fail(site->run, "%s could not start: %s", site->host_name, err.text);
}

bool site_has_ended(const struct site *site) {
    return site->os != NULL && (site->has_stopped || has_crashed(site));
}

static void clear_up(struct site *site) {
    run_note(site->run, "%s is down for %" PRIu64 " ms", site->host_name, site->down_for_ms);
    if (sim_has_halted(site->host) && !site->may_halt)
        run_fail(site->run, "%s halted", site->host_name);
    if (has_crashed(site)) {
        sim_abandon(&site->os, site->node);
    } else {
        cluster_action_cancel(&site->action);
        node_free(&site->node);
        os_free(&site->os);
    }
    site->node = NULL;
    site->action = NULL;
    site->is_ready = site->is_stopping = site->has_stopped = false;
    site->disturbances++;
    site->restart_ms = run_now_ms(site->run) + site->down_for_ms;
}

void site_tend(struct site *site) {
    if (site_has_ended(site))
        clear_up(site);
    else if (site->os == NULL && !site->stays_dead && run_now_ms(site->run) >= site->restart_ms)
        start(site);
}

void site_crash(struct site *site, enum sim_crash kind, uint64_t down_for_ms) {
    site->down_for_ms = down_for_ms;
    sim_crash(site->host, kind);
    if (site->os != NULL)
        clear_up(site);
}

void site_wipe(struct site *site) {
    sim_replace_disk(site->host);
    install_secret(site->host);
}

void site_stop(struct site *site, uint64_t down_for_ms) {
    site->down_for_ms = down_for_ms;
    site->disturbances++;
    site->is_stopping = site->node != NULL;
    if (site->node != NULL)
        node_stop(site->node);
}

const struct node_parts *site_parts(const struct site *site) {
    return site->node != NULL && !site_has_ended(site) ? node_parts(site->node) : NULL;
}

struct queue_def *site_find_queue(const struct site *site, const char *name) {
    const struct node_parts *parts = site_parts(site);
    struct vhost *vhost = parts != NULL ? catalog_find_vhost(parts->catalog, BYTES("/")) : NULL;
    return vhost != NULL ? vhost_find_queue(vhost, bytes_of(name)) : NULL;
}
