/* The metrics of the node as a whole. */
#include "admin/metrics/source.h"

#include "admin/api/node_report.h"
#include "admin/api/views.h"
#include "admin/http/route.h"
#include "broker/alarms.h"
#include "broker/broker.h"
#include "broker/stats.h"
#include "broker/taps.h"
#include "catalog/upgrade.h"
#include "client/inspect.h"
#include "client/protocol.h"
#include "cluster/clock.h"
#include "cluster/peers/peers.h"
#include "os/os.h"
#include "os/process.h"
#include "store/store.h"

#include <stdio.h>

enum { MS = 1000, US = 1000 * MS, NS = 1000 * US }; /* in a second */

struct reading {
    const char *name;
    uint64_t value;
    const char *help;
    uint64_t divisor;
};

static void write_readings(struct buffer *out, struct bytes labels,
                           const struct reading *readings) {
    for (const struct reading *r = readings; r->name != NULL; r++) {
        metric_write_header(out, r->name, metric_type_of(r->name), r->help);
        metric_write_value(out, r->name, labels, r->value, r->divisor);
    }
}

struct histogram {
    const char *name, *help; /* without help it continues the metric before it */
    const char *labels;      /* may be empty */
    const uint64_t *bounds;
    const uint64_t *counts; /* one for each bound, and not cumulative */
    size_t bound_count;
    uint64_t count, sum, divisor;
};

static void write_histogram(struct buffer *out, const struct histogram *h) {
    char name[64];
    if (h->help != NULL)
        metric_write_header(out, h->name, "histogram", h->help);
    snprintf(name, sizeof name, "%s_bucket", h->name);
    uint64_t within = 0;
    for (size_t i = 0; i <= h->bound_count; i++) {
        bool is_last = i == h->bound_count;
        char bound[32] = "+Inf", labels[96];
        if (!is_last)
            snprintf(bound, sizeof bound, "%.15g", (double)h->bounds[i] / (double)h->divisor);
        snprintf(labels, sizeof labels, "%s%sle=\"%s\"", h->labels, h->labels[0] != '\0' ? "," : "",
                 bound);
        within = is_last ? h->count : within + h->counts[i];
        metric_write_value(out, name, bytes_of(labels), within, 1);
    }
    snprintf(name, sizeof name, "%s_sum", h->name);
    metric_write_value(out, name, bytes_of(h->labels), h->sum, h->divisor);
    snprintf(name, sizeof name, "%s_count", h->name);
    metric_write_value(out, name, bytes_of(h->labels), h->count, 1);
}

static void write_identity(struct buffer *out, struct admin *admin, const char *endpoint) {
    struct buffer labels = {0};
    json_t *cluster = cluster_name_json(admin_node(admin));
    metric_write_label(&labels, "rabbitmq_node", bytes_of(admin_node(admin)->node_name));
    metric_write_label(&labels, "rabbitmq_cluster", bytes_of(json_string_value(cluster)));
    metric_write_label(&labels, "rabbitmq_endpoint", bytes_of(endpoint));
    write_readings(
        out, buffer_bytes(&labels),
        (struct reading[]){
            {"rabbitmq_identity_info", 1, .help = "The names of the node and its cluster"}, {0}});
    write_readings(
        out, BYTES("rabbitmq_version=\"" RABBITMQ_VERSION "\",coney_version=\"" CONEY_VERSION "\""),
        (struct reading[]){{"rabbitmq_build_info", 1,
                            .help = "Coney's version, and that of RabbitMQ which it follows"},
                           {0}});
    json_decref(cluster);
    buffer_free(&labels);
}

static size_t unreachable_peers(const struct peers *peers) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(peers, nodes), down = 0;
    for (size_t i = 0; i < count; i++)
        down += !nodes[i].is_up;
    return down;
}

// clang-format off
static void write_process(struct buffer *out, const struct admin_options *node,
                          uint64_t started_ms) {
    struct alarm_status alarms = alarms_status(node->alarms);
    struct descriptor_usage descriptors = process_descriptors(node->os);
    struct upgrade upgrade = upgrade_assess(node->catalog);
    struct loop_lag lag = process_loop_lag(node->os);
    uint64_t uptime_ms = os_loop(node->os)->now_ms - started_ms;
    write_readings(out, BYTES(""), (struct reading[]){
        {"rabbitmq_erlang_uptime_seconds", uptime_ms, "Time since the node started", MS},
        {"process_start_time_seconds", os_loop(node->os)->wall_ms - uptime_ms, "When the node started", MS},
        {"process_cpu_seconds_total", process_cpu_ms(node->os), "Processor time used", MS},
        {"rabbitmq_process_open_fds", descriptors.open, .help = "Descriptors in use"},
        {"rabbitmq_process_max_fds", descriptors.limit, .help = "Descriptors allowed"},
        {"rabbitmq_process_resident_memory_bytes", alarms.memory_used_bytes, .help = "Memory in use"},
        {"rabbitmq_resident_memory_limit_bytes", alarms.memory_limit_bytes, .help = "Memory above which publishers are blocked"},
        {"rabbitmq_disk_space_available_bytes", alarms.disk_free_bytes, .help = "Free space for the data directory"},
        {"rabbitmq_disk_space_available_limit_bytes", alarms.disk_limit_bytes, .help = "Free space below which publishers are blocked"},
        {"rabbitmq_alarms_memory_used_watermark", (alarms.raised & ALARM_MEMORY) != 0, .help = "1 while this node is low on memory"},
        {"rabbitmq_alarms_free_disk_space_watermark", (alarms.raised & ALARM_DISK) != 0, .help = "1 while this node is low on disk"},
        {"rabbitmq_alarms_file_descriptor_limit", descriptors.sockets >= descriptors.socket_limit, .help = "1 while connections are refused for lack of descriptors"},
        {"coney_clock_skew_seconds", (uint64_t)llabs(clock_skew_ms(broker_parts(node->broker)->clock, peers_self(node->peers))), "How far this node's date is from that of most nodes", MS},
        {"rabbitmq_unreachable_cluster_peers_count", unreachable_peers(node->peers), .help = "Members that this node cannot reach"},
        {"coney_cluster_level", upgrade.level, .help = "The level of the formats that the cluster writes"},
        {"coney_cluster_available_level", upgrade.is_possible ? upgrade.target : upgrade.level, .help = "The level that raise_cluster_level would reach now"},
        {"coney_log_dropped_lines_total", os_loop(node->os)->logger.dropped_lines, .help = "Log lines dropped because standard error was not being read"},
        {"coney_loop_lag_seconds", lag.recent_max_ns, "The longest recent turn of the event loop", NS},
        {"coney_loop_busy_seconds_total", lag.busy_ns, "Time in which the event loop was working", NS},
        {0}});
}

static void write_mqtt(struct buffer *out, const struct admin_options *node) {
    struct listing_size retained = client_server_listing_size(node->clients, BYTES("mqtt-retained"));
    uint64_t dropped = taps_dropped(node->broker);
    for (const struct protocol_tally *t = NULL; (t = tally_next_protocol(node->clients, t)) != NULL;)
        dropped += t->dropped;
    write_readings(out, BYTES(""), (struct reading[]){
        {"coney_mqtt_stored_sessions", client_server_listing_size(node->clients, BYTES("mqtt-sessions")).rows, .help = "MQTT sessions of the cluster that outlast their connection"},
        {"coney_mqtt_retained_messages", retained.rows, .help = "Retained messages of the cluster"},
        {"coney_mqtt_retained_bytes", retained.bytes, .help = "Their size, which every node holds in memory"},
        {"coney_mqtt_messages_dropped_total", dropped, .help = "Messages at QoS 0 dropped for a subscriber or a node that was too slow"},
        {0}});
}

static void write_objects(struct buffer *out, struct admin *admin,
                          const struct client_server_facts *clients, uint64_t queues_led) {
    const struct admin_options *node = admin_node(admin);
    json_t *churn = churn_json(admin);
    json_int_t created = json_integer_value(json_object_get(churn, "queue_created"));
    json_int_t deleted = json_integer_value(json_object_get(churn, "queue_deleted"));
    json_decref(churn);
    write_mqtt(out, node);
    write_readings(out, BYTES(""), (struct reading[]){
        {"rabbitmq_connections", clients->connections, .help = "Open connections"},
        {"rabbitmq_connections_opened_total", clients->connections_opened.total, .help = "Connections opened"},
        {"rabbitmq_connections_closed_total", clients->connections_closed.total, .help = "Connections closed"},
        {"rabbitmq_channels", clients->channels, .help = "Open channels"},
        {"rabbitmq_channels_opened_total", clients->channels_opened.total, .help = "Channels opened"},
        {"rabbitmq_channels_closed_total", clients->channels_closed.total, .help = "Channels closed"},
        {"rabbitmq_consumers", broker_totals(node->broker).consumers, .help = "Consumers connected to this node"},
        {"coney_flows", flows_usage(node->broker).count, .help = "Pairs and triples of channel, exchange and queue whose messages are counted"},
        {"coney_flows_turned_away_total", flows_usage(node->broker).turned_away, .help = "Times that there was no room to count another"},
        {"rabbitmq_queues", queues_led, .help = "Queues that this node leads"},
        {"rabbitmq_queues_declared_total", clients->queues_declared.total, .help = "Declarations of queues, new or not"},
        {"rabbitmq_queues_created_total", (uint64_t)created, .help = "Queues created"},
        {"rabbitmq_queues_deleted_total", (uint64_t)deleted, .help = "Queues deleted"},
        {0}});
}

enum { TRAFFIC_READINGS = 19 };

static void read_traffic(const struct protocol_tally *tally, struct reading out[TRAFFIC_READINGS]) {
    const uint64_t *n = tally->traffic.counts;
    uint64_t delivered = n[COUNT_DELIVER] + n[COUNT_DELIVER_NO_ACK] + n[COUNT_GET] + n[COUNT_GET_NO_ACK];
    struct reading readings[] = {
        {"rabbitmq_auth_attempts_total", tally->logins.succeeded + tally->logins.failed, .help = "Logins tried"},
        {"rabbitmq_auth_attempts_succeeded_total", tally->logins.succeeded, .help = "Logins accepted"},
        {"rabbitmq_auth_attempts_failed_total", tally->logins.failed, .help = "Logins refused"},
        {"rabbitmq_global_publishers", tally->publishers, .help = "Open channels that have published"},
        {"rabbitmq_global_consumers", tally->traffic.consumers, .help = "Consumers connected to this node"},
        {"rabbitmq_global_messages_received_total", n[COUNT_PUBLISH], .help = "Messages published"},
        {"rabbitmq_global_messages_received_confirm_total", n[COUNT_PUBLISH_CONFIRMING], .help = "Publishes that asked for a confirm"},
        {"rabbitmq_global_messages_routed_total", n[COUNT_ROUTED], .help = "Messages routed, once for each queue"},
        {"rabbitmq_global_messages_confirmed_total", n[COUNT_CONFIRM], .help = "Publishes confirmed"},
        {"rabbitmq_global_messages_unroutable_dropped_total", n[COUNT_DROP_UNROUTABLE], .help = "Unroutable messages dropped"},
        {"rabbitmq_global_messages_unroutable_returned_total", n[COUNT_RETURN_UNROUTABLE], .help = "Unroutable messages returned"},
        {"rabbitmq_global_messages_delivered_total", delivered, .help = "Deliveries and gets of every kind"},
        {"rabbitmq_global_messages_delivered_consume_manual_ack_total", n[COUNT_DELIVER], .help = "Deliveries that need an acknowledgement"},
        {"rabbitmq_global_messages_delivered_consume_auto_ack_total", n[COUNT_DELIVER_NO_ACK], .help = "Deliveries that need no acknowledgement"},
        {"rabbitmq_global_messages_delivered_get_manual_ack_total", n[COUNT_GET], .help = "Gets that need an acknowledgement"},
        {"rabbitmq_global_messages_delivered_get_auto_ack_total", n[COUNT_GET_NO_ACK], .help = "Gets that need no acknowledgement"},
        {"rabbitmq_global_messages_get_empty_total", n[COUNT_GET_EMPTY], .help = "Gets that found nothing"},
        {"rabbitmq_global_messages_redelivered_total", n[COUNT_REDELIVER], .help = "Messages delivered again"},
        {"rabbitmq_global_messages_acknowledged_total", n[COUNT_ACK], .help = "Messages acknowledged"},
    };
    static_assert(ARRAY_LEN(readings) == TRAFFIC_READINGS, "one for each");
    memcpy(out, readings, sizeof readings);
}

static void write_storage(struct buffer *out, const struct store_stats *store) {
    write_readings(out, BYTES(""), (struct reading[]){
        {"rabbitmq_io_read_bytes_total", store->read_bytes, .help = "Bytes read from files"},
        {"rabbitmq_io_write_bytes_total", store->written_bytes, .help = "Bytes written to files"},
        {"rabbitmq_io_sync_ops_total", store->syncs, .help = "Commits, each for all queues at once"},
        {"rabbitmq_io_sync_time_seconds_total", store->sync_total_us, "Time spent in commits", US},
        {"coney_storage_file_bytes", store->file_bytes, .help = "Size of the segments and snapshots"},
        {"coney_storage_memory_bytes", store->memory_bytes, .help = "Size of the entries held in memory"},
        {"coney_storage_damaged_files_total", store->damaged_files, .help = "Damaged files found"},
        {"coney_storage_scrubs_total", store->scrubs, .help = "Times that every file has been read and checked"},
        {0}});
}
// clang-format on

/* The API's own publishes and gets count as those of the first protocol, as in RabbitMQ. */
static struct protocol_tally with_own_traffic(const struct admin_options *node,
                                              const struct protocol_tally *tally) {
    struct protocol_tally sum = *tally;
    if (strcmp(tally->label, node->traffic_label) == 0) {
        struct traffic own = broker_totals(node->broker).own;
        for (size_t i = 0; i < COUNTER_KINDS; i++)
            sum.traffic.counts[i] += own.counts[i];
        sum.traffic.consumers += own.consumers;
    }
    return sum;
}

static void write_message_sizes(struct buffer *out, const struct protocol_tally *tally,
                                const char *label, bool is_first) {
    uint64_t count = 0;
    for (size_t i = 0; i < SIZE_BUCKETS; i++)
        count += tally->size_buckets[i];
    write_histogram(out,
                    &(struct histogram){.name = "rabbitmq_message_size_bytes",
                                        .help = is_first ? "Sizes of the bodies published" : NULL,
                                        .labels = label,
                                        .bounds = SIZE_BUCKET_BOUNDS,
                                        .counts = tally->size_buckets,
                                        .bound_count = ARRAY_LEN(SIZE_BUCKET_BOUNDS),
                                        .count = count,
                                        .sum = tally->size_total_bytes,
                                        .divisor = 1});
}

/* One protocol's series of a metric. The sizes come after the last reading. */
static void write_series(struct buffer *out, const struct protocol_tally *tally, size_t metric,
                         bool is_first) {
    char label[48];
    snprintf(label, sizeof label, "protocol=\"%s\"", tally->label);
    if (metric == TRAFFIC_READINGS) {
        write_message_sizes(out, tally, label, is_first);
        return;
    }
    struct reading readings[TRAFFIC_READINGS];
    read_traffic(tally, readings);
    const struct reading *r = &readings[metric];
    if (is_first)
        metric_write_header(out, r->name, metric_type_of(r->name), r->help);
    metric_write_value(out, r->name, bytes_of(label), r->value, r->divisor);
}

static void write_traffic(struct buffer *out, const struct admin_options *node) {
    tally_of_protocol(node->clients, node->traffic_label); /* it always has its series */
    const struct protocol_tally *first = tally_next_protocol(node->clients, NULL);
    for (size_t metric = 0; metric <= TRAFFIC_READINGS; metric++) {
        for (const struct protocol_tally *t = first; t != NULL;
             t = tally_next_protocol(node->clients, t)) {
            struct protocol_tally sum = with_own_traffic(node, t);
            write_series(out, &sum, metric, t == first);
        }
    }
}

static void write_sync_times(struct buffer *out, const struct store_stats *store) {
    uint64_t bounds[STORE_SYNC_BUCKETS];
    for (size_t i = 0; i < STORE_SYNC_BUCKETS; i++)
        bounds[i] = (uint64_t)STORE_FIRST_BUCKET_US << i;
    write_histogram(out, &(struct histogram){.name = "coney_sync_duration_seconds",
                                             .help = "How long a commit takes to reach the disk",
                                             .labels = "",
                                             .bounds = bounds,
                                             .counts = store->sync_buckets,
                                             .bound_count = STORE_SYNC_BUCKETS,
                                             .count = store->syncs,
                                             .sum = store->sync_total_us,
                                             .divisor = US});
}

void metrics_write_node(struct buffer *out, struct admin *admin, uint64_t started_ms,
                        uint64_t queues_led, const char *endpoint) {
    const struct admin_options *node = admin_node(admin);
    struct client_server_facts clients = client_server_facts(node->clients);
    struct store_stats store = store_stats(node->store);
    write_identity(out, admin, endpoint);
    write_process(out, node, started_ms);
    metrics_write_service(out, admin);
    metrics_write_logins(out, node);
    write_objects(out, admin, &clients, queues_led);
    write_traffic(out, node);
    metrics_write_stream_errors(out, node);
    metrics_write_link_states(out, node);
    metrics_write_deaths(out, node);
    write_storage(out, &store);
    write_sync_times(out, &store);
}
