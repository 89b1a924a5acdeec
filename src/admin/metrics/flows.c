/* The metrics of flows (broker/flows.h), with RabbitMQ's labels. Their aggregates are the node's
 * own counts, which include channels that have closed. */
#include "admin/metrics/source.h"

#include "base/pattern.h"
#include "broker/stats.h"
#include "catalog/entities.h"
#include "client/inspect.h"

#define COUNTER(counter) ((counter) * sizeof(uint64_t))

// clang-format off
static const struct metric publish_table[] = {
    {"rabbitmq_channel_messages_published_total", COUNTER(COUNT_PUBLISH), .help = "Messages published"},
    {"rabbitmq_channel_messages_confirmed_total", COUNTER(COUNT_CONFIRM), .help = "Publishes confirmed"},
    {"rabbitmq_channel_messages_unroutable_returned_total", COUNTER(COUNT_RETURN_UNROUTABLE), .help = "Unroutable messages returned"},
    {"rabbitmq_channel_messages_unroutable_dropped_total", COUNTER(COUNT_DROP_UNROUTABLE), .help = "Unroutable messages dropped"},
    {0}};

static const struct metric publisher_table[] = {
    {"rabbitmq_queue_messages_published_total", COUNTER(COUNT_PUBLISH), "Messages that a channel sent to a queue through an exchange", .aggregation = AGGREGATE_NONE},
    {0}};

static const struct metric routing_table[] = {
    {"rabbitmq_queue_exchange_messages_published_total", COUNTER(COUNT_PUBLISH), "Messages that this node sent to a queue through an exchange", .aggregation = AGGREGATE_NONE},
    {0}};

static const struct metric delivery_table[] = {
    {"rabbitmq_channel_messages_delivered_ack_total", COUNTER(COUNT_DELIVER), .help = "Deliveries that need an acknowledgement"},
    {"rabbitmq_channel_messages_delivered_total", COUNTER(COUNT_DELIVER_NO_ACK), .help = "Deliveries that need no acknowledgement"},
    {"rabbitmq_channel_get_ack_total", COUNTER(COUNT_GET), .help = "Gets that need an acknowledgement"},
    {"rabbitmq_channel_get_total", COUNTER(COUNT_GET_NO_ACK), .help = "Gets that need no acknowledgement"},
    {"rabbitmq_channel_get_empty_total", COUNTER(COUNT_GET_EMPTY), .help = "Gets that found nothing"},
    {"rabbitmq_channel_messages_redelivered_total", COUNTER(COUNT_REDELIVER), .help = "Messages delivered again"},
    {"rabbitmq_channel_messages_acked_total", COUNTER(COUNT_ACK), .help = "Messages acknowledged"},
    {0}};
// clang-format on

static bool is_wanted(const struct metric_walk *walk, const struct flow_facts *flow) {
    if (walk->vhosts != NULL &&
        json_object_getn(walk->vhosts, (const char *)flow->vhost.data, flow->vhost.len) == NULL)
        return false;
    if (flow->queue != NULL &&
        (queue_traits(flow->queue)->is_hidden ||
         (walk->queues != NULL && !pattern_matches(walk->queues, flow->queue->name))))
        return false;
    return flow->channel == NULL ||
           client_find(walk->node->clients, flow->channel->connection_name) != NULL;
}

static void write_labels(struct buffer *labels, const struct flow_facts *flow) {
    bool has_three_ends = flow->kind == FLOW_CHANNEL_EXCHANGE_QUEUE;
    if (flow->channel != NULL)
        buffer_printf(labels, "channel=\"%.*s (%u)\"", BYTES_ARG(flow->channel->connection_name),
                      flow->channel->channel);
    metric_write_label(labels, has_three_ends ? "queue_vhost" : "vhost", flow->vhost);
    if (flow->queue != NULL)
        metric_write_label(labels, "queue", flow->queue->name);
    if (has_three_ends)
        metric_write_label(labels, "exchange_vhost", flow->vhost);
    if (flow->kind != FLOW_QUEUE_CHANNEL)
        metric_write_label(labels, "exchange", flow->exchange);
}

static enum walk_step next_flow(struct metric_walk *walk, enum flow_kind kind, void *sample,
                                struct buffer *labels) {
    if (walk->position == walk->flows[kind].count)
        return WALK_ENDED;
    struct flow_facts flow;
    if (!flows_find(walk->node->broker, walk->flows[kind].keys[walk->position++], &flow) ||
        !is_wanted(walk, &flow))
        return WALK_SKIPPED;
    memcpy(sample, flow.counts, sizeof flow.counts);
    write_labels(labels, &flow);
    return WALK_MEASURED;
}

static enum walk_step next_publish(struct metric_walk *walk, void *out, struct buffer *labels) {
    return next_flow(walk, FLOW_CHANNEL_EXCHANGE, out, labels);
}

static enum walk_step next_publisher(struct metric_walk *walk, void *out, struct buffer *labels) {
    return next_flow(walk, FLOW_CHANNEL_EXCHANGE_QUEUE, out, labels);
}

static enum walk_step next_routing(struct metric_walk *walk, void *out, struct buffer *labels) {
    return next_flow(walk, FLOW_EXCHANGE_QUEUE, out, labels);
}

static enum walk_step next_delivery(struct metric_walk *walk, void *out, struct buffer *labels) {
    return next_flow(walk, FLOW_QUEUE_CHANNEL, out, labels);
}

static void total(const struct admin_options *node, void *aggregate) {
    const struct meter *meter = broker_meter(node->broker);
    memcpy(aggregate, meter->counts, sizeof meter->counts);
}

const struct metric_source publish_metrics = {publish_table, next_publish, total};
const struct metric_source publisher_metrics = {publisher_table, next_publisher, NULL};
const struct metric_source routing_metrics = {routing_table, next_routing, NULL};
const struct metric_source delivery_metrics = {delivery_table, next_delivery, total};
