/* The metrics that have no aggregates: of vhosts, exchanges, and this node's replicas. */
#include "admin/metrics/source.h"

#include "base/cursor.h"
#include "broker/stats.h"
#include "catalog/entities.h"
#include "cluster/peers/peers.h"

struct exchange_sample {
    uint64_t one, bindings;
    uint64_t counts[COUNTER_KINDS];
};

#define EXCHANGE(field) offsetof(struct exchange_sample, field)

// clang-format off
static const struct metric vhost_table[] = {{"rabbitmq_vhost_status", 0, .help = "1, as a vhost runs wherever its node does"}, {0}};

static const struct metric replica_table[] = {{"rabbitmq_queue_info", 0, "A queue's type, and this node's part in it", .aggregation = AGGREGATE_NONE}, {0}};

static const struct metric exchange_table[] = {
    {"rabbitmq_exchange_name", EXCHANGE(one), .help = "1 for each exchange"},
    {"rabbitmq_exchange_bindings", EXCHANGE(bindings), .help = "Bindings from the exchange"},
    {0}};

static const struct metric exchange_traffic_table[] = {
    {"rabbitmq_exchange_messages_published_total", EXCHANGE(counts[COUNT_PUBLISH]), "Messages published through this node", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_exchange_messages_unroutable_returned_total", EXCHANGE(counts[COUNT_RETURN_UNROUTABLE]), "Those that were returned as unroutable", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_exchange_messages_unroutable_dropped_total", EXCHANGE(counts[COUNT_DROP_UNROUTABLE]), "Those that were dropped as unroutable", .aggregation = AGGREGATE_NONE},
    {0}};
// clang-format on

void metric_walk_add_names(struct buffer *names, const struct vhost *vhost) {
    catalog_for_each (struct exchange, exchange, &vhost->exchanges) {
        write_u32(names, (uint32_t)vhost->name.len);
        write_bytes(names, vhost->name);
        write_u8(names, (uint8_t)exchange->name.len);
        write_bytes(names, exchange->name);
    }
}

static enum walk_step walk_exchange(struct metric_walk *walk, const struct exchange **exchange) {
    struct cursor in = cursor_over(bytes_skip(walk->exchange_names, walk->position));
    if (in.rest.len == 0)
        return WALK_ENDED;
    const struct vhost *vhost =
        catalog_find_vhost(walk->node->catalog, read_bytes(&in, read_u32(&in)));
    struct bytes name = read_bytes(&in, read_u8(&in));
    walk->position = walk->exchange_names.len - in.rest.len;
    *exchange = vhost != NULL ? vhost_find_exchange(vhost, name) : NULL;
    return *exchange != NULL ? WALK_MEASURED : WALK_SKIPPED;
}

/* Each vhost has one default exchange. */
static enum walk_step next_vhost(struct metric_walk *walk, void *out, struct buffer *labels) {
    const struct exchange *exchange;
    enum walk_step step = walk_exchange(walk, &exchange);
    if (step != WALK_MEASURED || exchange->name.len > 0)
        return step == WALK_ENDED ? WALK_ENDED : WALK_SKIPPED;
    *(uint64_t *)out = 1;
    metric_write_label(labels, "vhost", exchange->vhost->name);
    return WALK_MEASURED;
}

static const struct exchange *measure_exchange(struct metric_walk *walk, enum walk_step *step,
                                               struct exchange_sample *sample,
                                               struct buffer *labels) {
    const struct exchange *exchange;
    *step = walk_exchange(walk, &exchange);
    if (*step != WALK_MEASURED)
        return NULL;
    *sample = (struct exchange_sample){.one = 1, .bindings = exchange->bindings.count};
    const struct meter *meter = broker_exchange_meter(exchange);
    if (meter != NULL)
        memcpy(sample->counts, meter->counts, sizeof sample->counts);
    metric_write_label(labels, "vhost", exchange->vhost->name);
    metric_write_label(labels, "exchange", exchange->name);
    return exchange;
}

static enum walk_step next_exchange(struct metric_walk *walk, void *out, struct buffer *labels) {
    enum walk_step step;
    const struct exchange *exchange = measure_exchange(walk, &step, out, labels);
    if (exchange != NULL)
        metric_write_label(labels, "type", bytes_of(exchange_type_name(exchange->type)));
    return step;
}

static enum walk_step next_traffic(struct metric_walk *walk, void *out, struct buffer *labels) {
    enum walk_step step;
    measure_exchange(walk, &step, out, labels);
    return step;
}

static enum walk_step next_replica(struct metric_walk *walk, void *out, struct buffer *labels) {
    if (labels == NULL)
        return WALK_ENDED;
    const struct queue_def *queue = NULL;
    struct queue_report report;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, NULL);
    if (queue == NULL || !members_has(&queue->members, peers_self(walk->node->peers)))
        return step == WALK_ENDED ? WALK_ENDED : WALK_SKIPPED;
    *(uint64_t *)out = 1;
    metric_write_label(labels, "vhost", queue->vhost->name);
    metric_write_label(labels, "queue", queue->name);
    buffer_printf(labels, ",queue_type=\"rabbit_%s_queue\",membership=\"%s\"",
                  queue_type_name(queue->type), step == WALK_MEASURED ? "leader" : "follower");
    return WALK_MEASURED;
}

const struct metric_source vhost_metrics = {vhost_table, next_vhost, NULL};
const struct metric_source exchange_metrics = {exchange_table, next_exchange, NULL};
const struct metric_source exchange_traffic_metrics = {exchange_traffic_table, next_traffic, NULL};
const struct metric_source replica_metrics = {replica_table, next_replica, NULL};
