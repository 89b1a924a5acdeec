#include "admin/api/node_report.h"

#include "admin/api/views.h"
#include "admin/json.h"
#include "admin/state.h"
#include "base/memory.h"
#include "broker/alarms.h"
#include "client/inspect.h"
#include "client/server.h"
#include "cluster/peers/peers.h"
#include "os/process.h"
#include "store/store.h"

#include <openssl/crypto.h>
#include <stdlib.h>

static json_t *text_json(const char *text) {
    return json_from_bytes(bytes_of(text));
}

static json_t *plugins_json(const struct admin_options *node) {
    json_t *rows = node->host.plugins(node->host.ctx), *names = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_is_true(json_object_get(json_array_get(rows, i), "running")))
            json_array_append(names, json_object_get(json_array_get(rows, i), "name"));
    json_decref(rows);
    return names;
}

static json_t *files_json(const char *path) {
    return json_pack("[o*]", path != NULL ? text_json(path) : NULL);
}

static json_t *feature_json(const char *name, const char *description, bool enabled) {
    return json_pack("{ss ss sb}", "name", name, "description", description, "enabled", enabled);
}

json_t *exchange_types_json(void) {
    static const char *const descriptions[EXCHANGE_TYPE_COUNT] = {
        [EXCHANGE_DIRECT] = "Routes to the bindings with the message's key",
        [EXCHANGE_FANOUT] = "Routes to every binding",
        [EXCHANGE_TOPIC] = "Routes to the bindings whose pattern matches the key",
        [EXCHANGE_HEADERS] = "Routes to the bindings whose arguments match the headers",
        [EXCHANGE_CONSISTENT_HASH] = "Routes to one binding, by a consistent hash",
        [EXCHANGE_MODULUS_HASH] = "Routes to one binding, by the key's hash",
        [EXCHANGE_DELAYED] = "Holds a message for its x-delay, then routes it",
        [EXCHANGE_RANDOM] = "Routes to one binding, at random",
        [EXCHANGE_LOCAL_RANDOM] = "Routes to one queue on the publisher's node, at random",
        [EXCHANGE_FEDERATION_UPSTREAM] = "Routes to every binding, within a limit on hops",
        [EXCHANGE_RECENT_HISTORY] =
            "Routes to every binding, and gives a new one the last messages"};
    json_t *types = json_array();
    for (enum exchange_type type = 0; type < EXCHANGE_TYPE_COUNT; type++)
        json_array_append_new(types,
                              feature_json(exchange_type_name(type), descriptions[type], true));
    return types;
}

static json_t *mechanisms_json(unsigned enabled) {
    return json_pack(
        "[oooo]", feature_json("PLAIN", "Name and password", enabled & AUTH_PLAIN),
        feature_json("AMQPLAIN", "Name and password", enabled & AUTH_AMQPLAIN),
        feature_json("EXTERNAL", "Client certificate", enabled & AUTH_EXTERNAL),
        feature_json("ANONYMOUS", "As anonymous_login_user", enabled & AUTH_ANONYMOUS));
}

json_t *erlang_json(void) {
    return json_pack("{ss ss ss}", "erlang_version", "", "erlang_full_version", "",
                     "crypto_lib_version", OpenSSL_version(OPENSSL_VERSION));
}

json_t *listeners_json(struct admin *admin) {
    json_t *rows = json_array();
    for (size_t i = 0; i < admin->listener_count; i++) {
        const struct admin_listener *listener = &admin->listeners[i];
        json_array_append_new(rows,
                              json_pack("{ss ss ss si sb s{}}", "node", admin->node.node_name,
                                        "protocol", listener->protocol, "ip_address",
                                        listener->address.host, "port", (int)listener->address.port,
                                        "tls", listener->tls != NULL, "socket_opts"));
    }
    return rows;
}

void append_alarms(json_t *rows, const struct admin_options *node, uint32_t id) {
    for (unsigned alarm = ALARM_MEMORY; alarm <= ALARM_DISK; alarm <<= 1)
        if (alarms_on_node(node->alarms, id) & alarm)
            json_array_append_new(rows, json_pack("{ss ss ss}", "type", "resource_limit", "node",
                                                  peers_name(node->peers, id), "resource",
                                                  alarm == ALARM_MEMORY ? "memory" : "disk"));
}

bool node_is_draining(const struct admin_options *node, uint32_t id) {
    const struct catalog_node *recorded = catalog_node_by_id(node->catalog, id);
    return recorded != NULL && recorded->draining;
}

static void set_resources(json_t *row, const struct admin_options *node) {
    struct alarm_status alarms = alarms_status(node->alarms);
    json_set_count(row, "mem_used", alarms.memory_used_bytes);
    json_set_count(row, "mem_limit", alarms.memory_limit_bytes);
    json_object_set_new(row, "mem_alarm", json_boolean(alarms.raised & ALARM_MEMORY));
    json_set_count(row, "disk_free", alarms.disk_free_bytes);
    json_set_count(row, "disk_free_limit", alarms.disk_limit_bytes);
    json_object_set_new(row, "disk_free_alarm", json_boolean(alarms.raised & ALARM_DISK));
    struct descriptor_usage descriptors = process_descriptors(node->os);
    json_set_count(row, "fd_used", descriptors.open);
    json_set_count(row, "fd_total", descriptors.limit);
    json_set_count(row, "sockets_used", descriptors.sockets);
    json_set_count(row, "sockets_total", descriptors.socket_limit);
    json_set_count(row, "processors", process_processor_count(node->os));
    struct store_stats store = store_stats(node->store);
    json_set_count(row, "io_read_bytes", store.read_bytes);
    json_set_count(row, "io_write_bytes", store.written_bytes);
    json_set_count(row, "io_sync_count", store.syncs);
    double sync_ms = store.syncs > 0 ? (double)store.sync_total_us / 1000 / (double)store.syncs : 0;
    json_object_set_new(row, "io_sync_avg_time", json_real(sync_ms));
    json_set_count(row, "net_ticktime", peers_tick_time_s(node->peers));
}

json_t *node_json(struct admin *admin) {
    static const char *const erlang_counts[] = {"proc_used",          "run_queue",        "gc_num",
                                                "gc_bytes_reclaimed", "context_switches", NULL};
    const struct admin_options *node = &admin->node;
    char *pid = memory_printf("%d", process_id(node->os));
    json_t *row = json_pack(
        "{ss ss ss so so so so so so s[] s[] s[{ss ss ss}]}", "os_pid", pid, "rates_mode", "basic",
        "mem_calculation_strategy", "rss", "db_dir", text_json(node->data_dir), "config_files",
        files_json(node->config_file), "log_files", files_json(node->log_file), "enabled_plugins",
        plugins_json(node), "exchange_types", exchange_types_json(), "auth_mechanisms",
        mechanisms_json(node->client_options->auth_mechanisms), "contexts", "cluster_links",
        "applications", "name", "rabbit", "description", "Coney", "version", RABBITMQ_VERSION);
    free(pid);
    json_set_count(row, "uptime", admin->loop->now_ms - admin->started_at_ms);
    set_resources(row, node);
    json_object_update_new(row, product_json());
    json_object_update_new(row, churn_json(admin));
    json_object_update_new(row, erlang_json());
    for (const char *const *name = erlang_counts; *name != NULL; name++)
        json_set_count(row, *name, 0);
    json_set_count(row, "proc_total", 1 << 20); /* RabbitMQ's default; monitors divide by it */
    return row;
}

static json_t *threshold_json(struct threshold threshold) {
    return threshold.is_relative ? json_pack("{sf}", "relative", threshold.fraction)
                                 : json_pack("{sI}", "absolute", (json_int_t)threshold.bytes);
}

static json_t *status_listeners_json(const struct admin *admin) {
    json_t *rows = json_array();
    for (size_t i = 0; i < admin->listener_count; i++) {
        const struct admin_listener *listener = &admin->listeners[i];
        json_array_append_new(
            rows, json_pack("{ss ss ss si ss}", "node", admin->node.node_name, "protocol",
                            listener->protocol, "interface", listener->address.host, "port",
                            (int)listener->address.port, "purpose", listener->purpose));
    }
    return rows;
}

json_t *status_json(struct admin *admin) {
    const struct admin_options *node = &admin->node;
    struct alarm_status limits = alarms_status(node->alarms);
    json_t *alarms = json_array(), *descriptors = json_object(), *totals = json_object();
    append_alarms(alarms, node, peers_self(node->peers));

    struct descriptor_usage usage = process_descriptors(node->os);
    json_set_count(descriptors, "total_used", usage.open);
    json_set_count(descriptors, "total_limit", usage.limit);
    json_set_count(descriptors, "sockets_used", usage.sockets);
    json_set_count(descriptors, "sockets_limit", usage.socket_limit);
    json_set_count(totals, "virtual_host_count", node->catalog->vhosts.count);
    json_set_count(totals, "connection_count", client_server_facts(node->clients).connections);
    json_set_count(totals, "queue_count", node->catalog->queue_count);

    json_t *status = json_pack(
        "{ss si ss sb sb so so so so so so s{s{sI} ss} so so so}", "node", node->node_name, "pid",
        process_id(node->os), "os", "Linux", "ready", admin->is_ready, "is_under_maintenance",
        node_is_draining(node, peers_self(node->peers)), "active_plugins", plugins_json(node),
        "config_files", files_json(node->config_file), "log_files", files_json(node->log_file),
        "data_directory", text_json(node->data_dir), "alarms", alarms, "listeners",
        status_listeners_json(admin), "memory", "total", "rss",
        (json_int_t)limits.memory_used_bytes, "strategy", "rss", "vm_memory_high_watermark_setting",
        threshold_json(limits.options.memory_watermark), "file_descriptors", descriptors, "totals",
        totals);
    json_object_update_new(status, product_json());
    json_set_count(status, "uptime", (admin->loop->now_ms - admin->started_at_ms) / 1000);
    json_set_count(status, "vm_memory_high_watermark_limit", limits.memory_limit_bytes);
    json_set_count(status, "disk_free_limit", limits.disk_limit_bytes);
    json_set_count(status, "disk_free", limits.disk_free_bytes);
    return status;
}
