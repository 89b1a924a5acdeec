#include "admin/metrics/families.h"

#include "admin/http/text.h"
#include "base/memory.h"

#include <stdio.h>

#define PREFIX "rabbitmq_"

/* Each metric is named without the prefix. Those that RabbitMQ has only of Erlang are left out. */
// clang-format off
static const struct {
    const char *name, *metrics;
    bool is_of_cluster;
} families[] = {
    {"auth_attempt_metrics", .metrics = "auth_attempts_total auth_attempts_succeeded_total auth_attempts_failed_total"},
    {"channel_exchange_metrics", .metrics = "channel_messages_published_total channel_messages_confirmed_total "
        "channel_messages_unroutable_returned_total channel_messages_unroutable_dropped_total"},
    {"channel_metrics", .metrics = "channel_consumers channel_messages_unacked channel_messages_unconfirmed "
        "channel_messages_uncommitted channel_acks_uncommitted consumer_prefetch channel_prefetch"},
    {"channel_queue_exchange_metrics", .metrics = "queue_messages_published_total"},
    {"channel_queue_metrics", .metrics = "channel_get_ack_total channel_get_total channel_messages_delivered_ack_total "
        "channel_messages_delivered_total channel_messages_redelivered_total channel_messages_acked_total channel_get_empty_total"},
    {"connection_churn_metrics", .metrics = "connections_opened_total connections_closed_total channels_opened_total "
        "channels_closed_total queues_declared_total queues_created_total queues_deleted_total"},
    {"connection_coarse_metrics", .metrics = "connection_incoming_bytes_total connection_outgoing_bytes_total"},
    {"connection_metrics", .metrics = "connection_channels"},
    {"exchange_bindings", "exchange_bindings", true},
    {"exchange_metrics", .metrics = "exchange_messages_published_total "
        "exchange_messages_unroutable_returned_total exchange_messages_unroutable_dropped_total"},
    {"exchange_names", "exchange_name", true},
    {"node_coarse_metrics", .metrics = "process_open_fds process_resident_memory_bytes disk_space_available_bytes"},
    {"node_metrics", .metrics = "process_max_fds resident_memory_limit_bytes disk_space_available_limit_bytes erlang_uptime_seconds"},
    {"node_persister_metrics", .metrics = "io_read_bytes_total io_write_bytes_total io_sync_ops_total io_sync_time_seconds_total"},
    {"queue_coarse_metrics", .metrics = "queue_messages_ready queue_messages_unacked queue_messages queue_info"},
    {"queue_consumer_count", .metrics = "queue_consumers queue_info"},
    {"queue_delivery_metrics", .metrics = "queue_get_ack_total queue_get_total queue_messages_delivered_ack_total "
        "queue_messages_delivered_total queue_messages_redelivered_total queue_messages_acked_total queue_get_empty_total"},
    {"queue_exchange_metrics", .metrics = "queue_exchange_messages_published_total"},
    {"queue_metrics", .metrics = "queue_consumers queue_consumer_capacity queue_consumer_utilisation queue_process_memory_bytes "
        "queue_messages_persistent queue_messages_persistent_bytes queue_messages_bytes queue_messages_ready_bytes "
        "queue_messages_unacked_bytes queue_head_message_timestamp queue_info"},
    {"stream_consumer_metrics", .metrics = "stream_consumer_max_offset_lag"},
    {"vhost_status", "vhost_status", true},
};
// clang-format on

_Static_assert(ARRAY_LEN(families) <= 32, "a family_set has a bit for each");

family_set family_named(struct bytes name) {
    for (size_t i = 0; i < ARRAY_LEN(families); i++)
        if (bytes_is(name, families[i].name))
            return 1U << i;
    return 0;
}

bool families_have(family_set set, struct bytes metric, char name[METRIC_NAME_SIZE]) {
    if (!bytes_starts_with(metric, BYTES(PREFIX)))
        return false;
    metric = bytes_skip(metric, strlen(PREFIX));
    for (size_t i = 0; i < ARRAY_LEN(families); i++) {
        struct bytes rest = bytes_of(set & 1U << i ? families[i].metrics : "");
        while (rest.len > 0) {
            if (!bytes_equal(text_take_until(&rest, ' '), metric))
                continue;
            snprintf(name, METRIC_NAME_SIZE, PREFIX "%s_%.*s",
                     families[i].is_of_cluster ? "cluster" : "detailed", BYTES_ARG(metric));
            return true;
        }
    }
    return false;
}

void families_copy(struct buffer *out, family_set set, struct bytes text) {
    while (text.len > 0) {
        struct bytes line = text_take_until(&text, '\n');
        size_t start = bytes_starts_with(line, BYTES("# ")) ? strlen("# HELP ") : 0, end = start;
        while (end < line.len && line.data[end] != ' ' && line.data[end] != '{')
            end++;
        struct bytes metric = {line.data + start, end - start};
        char name[METRIC_NAME_SIZE] = PREFIX "identity_info";
        if (bytes_is(metric, name) || families_have(set, metric, name))
            buffer_printf(out, "%.*s%s%.*s\n", (int)start, (const char *)line.data, name,
                          BYTES_ARG(bytes_skip(line, end)));
    }
}
