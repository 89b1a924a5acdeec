/* The metrics of queues, connections and channels. A queue is reported by the node that leads it.
 */
#include "admin/metrics/source.h"

#include "base/numbers.h"
#include "broker/session.h"
#include "broker/stats.h"
#include "catalog/entities.h"
#include "client/inspect.h"
#include "os/os.h"

enum { PER_MILLION = 1000000 };

struct queue_sample {
    uint64_t messages, ready, unacked, persistent, delayed, dead_letters;
    uint64_t bytes, ready_bytes, unacked_bytes, persistent_bytes;
    uint64_t consumers, utilisation_ppm, memory_bytes, oldest_age_ms;
    uint64_t entered, refused, discarded, disk_bytes;
    uint64_t blocked, deduplicated, ids, forgotten_ids;
    uint64_t counts[COUNTER_KINDS];
};

struct connection_sample {
    uint64_t received_bytes, sent_bytes, pending_bytes, channels;
};

struct channel_sample {
    uint64_t consumers, unacked, unconfirmed, uncommitted, acks_uncommitted;
    uint64_t prefetch, global_prefetch;
};

_Static_assert(sizeof(struct queue_sample) <= SAMPLE_FIELDS_MAX * sizeof(uint64_t), "the largest");

#define QUEUE(field) offsetof(struct queue_sample, field)
#define CONNECTION(field) offsetof(struct connection_sample, field)
#define CHANNEL(field) offsetof(struct channel_sample, field)

// clang-format off
static const struct metric queue_table[] = {
    {"rabbitmq_queue_messages", QUEUE(messages), .help = "Messages: ready, unacknowledged, delayed or waiting to be dead-lettered"},
    {"rabbitmq_queue_messages_ready", QUEUE(ready), .help = "Messages waiting for a consumer"},
    {"rabbitmq_queue_messages_unacked", QUEUE(unacked), .help = "Messages that consumers hold"},
    {"rabbitmq_queue_messages_persistent", QUEUE(persistent), .help = "Messages that outlast a restart"},
    {"rabbitmq_queue_messages_persistent_bytes", QUEUE(persistent_bytes), .help = "Size of their bodies"},
    {"rabbitmq_queue_messages_bytes", QUEUE(bytes), .help = "Size of the bodies, ready or unacknowledged"},
    {"rabbitmq_queue_messages_ready_bytes", QUEUE(ready_bytes), .help = "Size of the ready bodies"},
    {"rabbitmq_queue_messages_unacked_bytes", QUEUE(unacked_bytes), .help = "Size of the unacknowledged bodies"},
    {"rabbitmq_queue_consumers", QUEUE(consumers), .help = "Consumers of the queue"},
    {"rabbitmq_queue_process_memory_bytes", QUEUE(memory_bytes), .help = "Memory of the queue's state, without the node's cache"},
    {"rabbitmq_queue_consumer_utilisation", QUEUE(utilisation_ppm), "Share of the time in which a consumer had room", AGGREGATE_NONE, PER_MILLION},
    {"rabbitmq_queue_consumer_capacity", QUEUE(utilisation_ppm), "The same as consumer utilisation", AGGREGATE_NONE, PER_MILLION},
    {"rabbitmq_queue_messages_delivered_ack_total", QUEUE(counts[COUNT_DELIVER]), "Deliveries that need an acknowledgement", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_messages_delivered_total", QUEUE(counts[COUNT_DELIVER_NO_ACK]), "Deliveries that need no acknowledgement", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_get_ack_total", QUEUE(counts[COUNT_GET]), "Gets that need an acknowledgement", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_get_total", QUEUE(counts[COUNT_GET_NO_ACK]), "Gets that need no acknowledgement", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_get_empty_total", QUEUE(counts[COUNT_GET_EMPTY]), "Gets that found nothing", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_messages_redelivered_total", QUEUE(counts[COUNT_REDELIVER]), "Messages delivered again", .aggregation = AGGREGATE_NONE},
    {"rabbitmq_queue_messages_acked_total", QUEUE(counts[COUNT_ACK]), "Messages acknowledged", .aggregation = AGGREGATE_NONE},
    {"coney_queue_messages_entered_total", QUEUE(entered), "Messages that the queue has taken in", .aggregation = AGGREGATE_NONE},
    {"coney_queue_messages_refused_total", QUEUE(refused), "Publishes refused because the queue was full", .aggregation = AGGREGATE_NONE},
    {"coney_queue_messages_discarded_total", QUEUE(discarded), "Messages that left without reaching a consumer or another queue", .aggregation = AGGREGATE_NONE},
    {"coney_queue_messages_deduplicated_total", QUEUE(deduplicated), "Publishes confirmed and not stored, as duplicates", .aggregation = AGGREGATE_NONE},
    {"coney_queue_deduplication_ids_forgotten_total", QUEUE(forgotten_ids), "Ids forgotten before their window ended, for lack of room", .aggregation = AGGREGATE_NONE},
    {"coney_queue_deduplication_ids", QUEUE(ids), .help = "Ids remembered in order to drop duplicates"},
    {"coney_queue_messages_blocked", QUEUE(blocked), .help = "Ready messages that wait for an earlier one of their key"},
    {"coney_queue_disk_bytes", QUEUE(disk_bytes), .help = "Size of the leader's replica on its disk"},
    {"coney_queue_messages_delayed", QUEUE(delayed), .help = "Messages waiting for a retry"},
    {"coney_queue_messages_dlx", QUEUE(dead_letters), .help = "Dead letters that their targets have yet to take"},
    {"coney_queue_oldest_message_age_seconds", QUEUE(oldest_age_ms), "How long the oldest ready message has waited", AGGREGATE_MAX, 1000},
    {0}};

static const struct metric head_table[] = {
    {"rabbitmq_queue_head_message_timestamp", 0, "The timestamp property of the first message", .aggregation = AGGREGATE_NONE},
    {0}};

static const struct metric connection_table[] = {
    {"rabbitmq_connection_incoming_bytes_total", CONNECTION(received_bytes), .help = "Bytes received from clients"},
    {"rabbitmq_connection_outgoing_bytes_total", CONNECTION(sent_bytes), .help = "Bytes sent to clients"},
    {"rabbitmq_connection_channels", CONNECTION(channels), .help = "Channels of the connection"},
    {"coney_connection_pending_bytes", CONNECTION(pending_bytes), .help = "Bytes that wait for a client to read them"},
    {0}};

static const struct metric channel_table[] = {
    {"rabbitmq_channel_consumers", CHANNEL(consumers), .help = "Consumers on the channel"},
    {"rabbitmq_channel_messages_unacked", CHANNEL(unacked), .help = "Deliveries not yet acknowledged"},
    {"rabbitmq_channel_messages_unconfirmed", CHANNEL(unconfirmed), .help = "Publishes not yet confirmed"},
    {"rabbitmq_channel_messages_uncommitted", CHANNEL(uncommitted), .help = "Publishes in an open transaction"},
    {"rabbitmq_channel_acks_uncommitted", CHANNEL(acks_uncommitted), .help = "Acknowledgements in an open transaction"},
    {"rabbitmq_consumer_prefetch", CHANNEL(prefetch), .help = "Prefetch of each new consumer"},
    {"rabbitmq_channel_prefetch", CHANNEL(global_prefetch), .help = "Prefetch that the channel's consumers share"},
    {0}};
// clang-format on

enum walk_step metric_walk_queue(struct metric_walk *walk, const struct queue_def **queue,
                                 struct queue_report *report, struct buffer *labels) {
    if (walk->position == walk->queue_count)
        return WALK_ENDED;
    *queue = catalog_queue_by_id(walk->node->catalog, walk->queue_ids[walk->position++]);
    if (*queue == NULL || !broker_queue_report(walk->node->broker, *queue, report))
        return WALK_SKIPPED;
    if (labels != NULL) {
        metric_write_label(labels, "vhost", (*queue)->vhost->name);
        metric_write_label(labels, "queue", (*queue)->name);
    }
    return WALK_MEASURED;
}

static enum walk_step next_queue(struct metric_walk *walk, void *out, struct buffer *labels) {
    const struct queue_def *queue;
    struct queue_report report;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, labels);
    if (step != WALK_MEASURED)
        return step;

    uint64_t now_ms = os_loop(walk->node->os)->wall_ms;
    bool has_backlog = report.oldest_enqueued_ms != 0 && !queue_traits(queue)->is_log;
    struct queue_sample *sample = out;
    *sample = (struct queue_sample){
        .messages = queue_report_depth(&report),
        .ready = report.ready,
        .unacked = report.unacked,
        .persistent = report.persistent,
        .delayed = report.delayed,
        .dead_letters = report.dead_letters,
        .bytes = report.ready_bytes + report.unacked_bytes,
        .ready_bytes = report.ready_bytes,
        .unacked_bytes = report.unacked_bytes,
        .persistent_bytes = report.persistent_bytes,
        .consumers = report.consumers,
        .utilisation_ppm = (uint64_t)(report.consumer_utilisation * PER_MILLION),
        .memory_bytes = report.memory_bytes,
        .disk_bytes = broker_disk_bytes(walk->node->broker, queue),
        .entered = report.account.entered,
        .refused = report.account.refused,
        .blocked = report.ordering.waiting,
        .deduplicated = report.deduplication.dropped,
        .ids = report.deduplication.ids,
        .forgotten_ids = report.deduplication.forgotten,
        .discarded = account_left_as(&report.account, FATE_IS_DISCARDED),
        .oldest_age_ms = has_backlog ? subtract_saturating(now_ms, report.oldest_enqueued_ms) : 0,
    };
    memcpy(sample->counts, report.meter->counts, sizeof sample->counts);
    return WALK_MEASURED;
}

/* A queue whose first message has no timestamp has no sample. */
static enum walk_step next_head(struct metric_walk *walk, void *out, struct buffer *labels) {
    if (labels == NULL) /* there is no aggregate */
        return WALK_ENDED;
    const struct queue_def *queue;
    struct queue_report report;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, labels);
    if (step != WALK_MEASURED)
        return step;
    uint64_t *seconds = out;
    *seconds = broker_head_report(queue).timestamp_s;
    return *seconds == NO_TIMESTAMP ? WALK_SKIPPED : WALK_MEASURED;
}

static enum walk_step next_connection(struct metric_walk *walk, void *out, struct buffer *labels) {
    const struct client *connection = client_after(walk->node->clients, walk->position);
    if (connection == NULL)
        return WALK_ENDED;
    struct client_facts facts = client_facts(connection);
    walk->position = facts.id;
    *(struct connection_sample *)out = (struct connection_sample){
        .received_bytes = facts.traffic.received.total,
        .sent_bytes = facts.traffic.sent.total,
        .pending_bytes = facts.send_pending_bytes,
        .channels = facts.channels,
    };
    if (labels != NULL)
        metric_write_label(labels, "connection", bytes_of(facts.name));
    return WALK_MEASURED;
}

static void total_connections(const struct admin_options *node, void *aggregate) {
    struct client_server_facts facts = client_server_facts(node->clients);
    struct connection_sample *sample = aggregate;
    sample->received_bytes = facts.received_bytes;
    sample->sent_bytes = facts.sent_bytes;
}

static void measure_channel(const struct channel_facts *facts, struct channel_sample *sample) {
    struct session_facts session = session_facts(facts->session);
    *sample = (struct channel_sample){
        .consumers = session.consumers,
        .unacked = session.unacked,
        .unconfirmed = session.unconfirmed,
        .uncommitted = facts->messages_uncommitted,
        .acks_uncommitted = facts->acks_uncommitted,
        .prefetch = facts->prefetch_count,
        .global_prefetch = facts->global_prefetch_count,
    };
}

/* `position` is the last connection that is done, and `channel` the last one done of the next. */
enum walk_step metric_walk_channel(struct metric_walk *walk, struct channel_facts *facts,
                                   struct buffer *labels) {
    const struct client *connection = client_after(walk->node->clients, walk->position);
    if (connection == NULL)
        return WALK_ENDED;
    struct client_facts owner = client_facts(connection);
    if (owner.id != walk->position + 1)
        walk->channel = 0;
    *facts = client_channel_after(connection, walk->channel);
    if (facts->number == 0) {
        walk->position = owner.id;
        walk->channel = 0;
        return WALK_SKIPPED;
    }
    walk->position = owner.id - 1;
    walk->channel = facts->number;
    if (facts->session == NULL)
        return WALK_SKIPPED;
    if (labels != NULL)
        buffer_printf(labels, "channel=\"%s (%u)\"", owner.name, facts->number);
    return WALK_MEASURED;
}

static enum walk_step next_channel(struct metric_walk *walk, void *out, struct buffer *labels) {
    struct channel_facts facts;
    enum walk_step step = metric_walk_channel(walk, &facts, labels);
    if (step == WALK_MEASURED)
        measure_channel(&facts, out);
    return step;
}

const struct metric_source queue_metrics = {queue_table, next_queue, NULL};
const struct metric_source head_metrics = {head_table, next_head, NULL};
const struct metric_source connection_metrics = {connection_table, next_connection,
                                                 total_connections};
const struct metric_source channel_metrics = {channel_table, next_channel, NULL};
