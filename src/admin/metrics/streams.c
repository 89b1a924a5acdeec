/* The metrics of streams, from the node that leads each, and of this node's readers. */
#include "admin/metrics/source.h"

#include "broker/session.h"
#include "broker/stats.h"
#include "broker/streams.h"
#include "catalog/entities.h"
#include "client/inspect.h"
#include "client/streams.h"

#include <stdio.h>

struct stream_sample {
    uint64_t first_offset, last_offset;
};

static const struct metric stream_table[] = {
    {"coney_stream_first_offset", offsetof(struct stream_sample, first_offset),
     "Offset of the oldest message", .aggregation = AGGREGATE_NONE},
    {"coney_stream_last_offset", offsetof(struct stream_sample, last_offset),
     "Offset of the newest message", .aggregation = AGGREGATE_NONE},
    {0}};

static const struct metric reader_table[] = {{"coney_stream_reader_lag", 0,
                                              "Messages that a reader has yet to be sent",
                                              .aggregation = AGGREGATE_MAX},
                                             {0}};

static enum walk_step next_stream(struct metric_walk *walk, void *out, struct buffer *labels) {
    const struct queue_def *queue;
    struct queue_report report;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, labels);
    if (step != WALK_MEASURED)
        return step;
    if (!queue_traits(queue)->is_log || report.ready == 0)
        return WALK_SKIPPED;
    *(struct stream_sample *)out =
        (struct stream_sample){report.first_offset, report.next_offset - 1};
    return WALK_MEASURED;
}

/* If the consumer at which the walk paused has gone, the rest of its channel waits for the next
 * scrape. */
static struct subscription *consumer_after(const struct session *session, struct bytes tag) {
    if (tag.len == 0)
        return session_next_subscription(session, NULL);
    const struct subscription *last = session_find_subscription(session, tag);
    return last == NULL ? NULL : session_next_subscription(session, last);
}

static enum walk_step next_reader(struct metric_walk *walk, void *out, struct buffer *labels) {
    struct bytes last_tag = {walk->tag, walk->tag_len};
    walk->tag_len = 0;
    struct channel_facts channel;
    enum walk_step step = metric_walk_channel(walk, &channel, labels);
    if (step != WALK_MEASURED)
        return step;
    const struct subscription *consumer = consumer_after(channel.session, last_tag);
    if (consumer == NULL)
        return WALK_SKIPPED;

    struct subscription_facts facts = subscription_facts(consumer);
    walk->channel--; /* it is not done yet */
    walk->tag_len = (uint8_t)facts.consume.tag.len;
    bytes_put(walk->tag, facts.consume.tag);
    if (facts.queue == NULL || !queue_traits(facts.queue)->is_log)
        return WALK_SKIPPED;
    *(uint64_t *)out = facts.offset_lag;
    if (labels != NULL) {
        metric_write_label(labels, "vhost", facts.queue->vhost->name);
        metric_write_label(labels, "queue", facts.queue->name);
        metric_write_label(labels, "consumer_tag", facts.consume.tag);
    }
    return WALK_MEASURED;
}

static const struct metric subscriber_table[] = {
    {"rabbitmq_stream_consumer_max_offset_lag", 0,
     "Highest lag of this node's consumers in the stream protocol", .aggregation = AGGREGATE_MAX},
    {0}};

static enum walk_step next_subscribed(struct metric_walk *walk, void *out, struct buffer *labels) {
    if (walk->position == walk->queue_count)
        return WALK_ENDED;
    const struct queue_def *queue =
        catalog_queue_by_id(walk->node->catalog, walk->queue_ids[walk->position++]);
    if (queue == NULL || !stream_highest_lag(queue, out))
        return WALK_SKIPPED;
    if (labels != NULL) {
        metric_write_label(labels, "vhost", queue->vhost->name);
        metric_write_label(labels, "queue", queue->name);
    }
    return WALK_MEASURED;
}

struct stored_offset_sample {
    uint64_t offset, lag;
};

static const struct metric stored_offset_table[] = {
    {"coney_stream_stored_offset", offsetof(struct stored_offset_sample, offset),
     "Offset that a consumer has stored under its name", .aggregation = AGGREGATE_NONE},
    {"coney_stream_stored_offset_lag", offsetof(struct stored_offset_sample, lag),
     "Messages after a stored offset", .aggregation = AGGREGATE_MAX},
    {0}};

static enum walk_step next_stored_offset(struct metric_walk *walk, void *out,
                                         struct buffer *labels) {
    struct tracked stored = {.name = {walk->tag, walk->tag_len}};
    walk->tag_len = 0;
    const struct queue_def *queue;
    struct queue_report report;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, labels);
    if (step != WALK_MEASURED)
        return step;
    if (!queue_traits(queue)->is_log || !stream_next_stored_offset(queue, &stored))
        return WALK_SKIPPED;
    walk->position--; /* it is not done yet */
    walk->tag_len = (uint8_t)stored.name.len;
    bytes_put(walk->tag, stored.name);
    *(struct stored_offset_sample *)out = (struct stored_offset_sample){
        stored.value, stored_offset_lag(stored.value, report.next_offset)};
    if (labels != NULL)
        metric_write_label(labels, "reference", stored.name);
    return WALK_MEASURED;
}

void metrics_write_stream_errors(struct buffer *out, const struct admin_options *node) {
    enum { FIRST_ERROR = 2 };
    static const char *const errors[STREAM_CODES_COUNTED - FIRST_ERROR] = {
        "stream_does_not_exist",
        "subscription_id_already_exists",
        "subscription_id_does_not_exist",
        "stream_already_exists",
        "stream_not_available",
        "sasl_mechanism_not_supported",
        "authentication_failure",
        "sasl_error",
        "sasl_challenge",
        "sasl_authentication_failure_loopback",
        "vhost_access_failure",
        "unknown_frame",
        "frame_too_large",
        "internal_error",
        "access_refused",
        "precondition_failed",
        "publisher_does_not_exist"};
    struct advertised address;
    if (!client_server_advertised(node->clients, false, &address) &&
        !client_server_advertised(node->clients, true, &address))
        return;
    struct client_server_facts facts = client_server_facts(node->clients);
    for (size_t i = 0; i < ARRAY_LEN(errors); i++) {
        char name[96];
        snprintf(name, sizeof name, "rabbitmq_global_stream_error_%s_total", errors[i]);
        metric_write_header(out, name, "counter",
                            "Times that the stream protocol has sent this code");
        metric_write_value(out, name, BYTES("protocol=\"stream\""),
                           facts.stream_codes[FIRST_ERROR + i], 0);
    }
}

const struct metric_source subscriber_metrics = {subscriber_table, next_subscribed, NULL};
const struct metric_source stored_offset_metrics = {stored_offset_table, next_stored_offset, NULL};
const struct metric_source stream_metrics = {stream_table, next_stream, NULL};
const struct metric_source reader_metrics = {reader_table, next_reader, NULL};
