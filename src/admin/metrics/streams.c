/* The metrics of streams, from the node that leads each, and of this node's readers. */
#include "admin/metrics/source.h"

#include "broker/session.h"
#include "broker/stats.h"
#include "catalog/entities.h"
#include "client/inspect.h"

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

const struct metric_source stream_metrics = {stream_table, next_stream, NULL};
const struct metric_source reader_metrics = {reader_table, next_reader, NULL};
