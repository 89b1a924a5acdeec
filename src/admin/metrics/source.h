/* source.h: what Prometheus can be told. A source is a kind of object, such as a queue. It
 * measures one object at a time into a sample, and its metrics name the fields of that sample. */
#pragma once

#include "admin/admin.h"
#include "base/buffer.h"
#include "broker/flows.h"

#include <jansson.h>

/* How a metric appears when its objects are not listed one by one. */
enum aggregation {
    AGGREGATE_SUM,
    AGGREGATE_MAX,
    AGGREGATE_NONE, /* not at all: a sum of counters would fall whenever an object goes */
};

struct metric {
    const char *name; /* a counter's ends in _total */
    size_t offset;    /* of a uint64_t in the sample */
    const char *help;
    enum aggregation aggregation;
    uint64_t divisor; /* to the metric's unit from the field's; 0 is 1 */
};

enum { SAMPLE_FIELDS_MAX = 64 };

/* Where a walk has got to. It starts zeroed but for the ids, and outlasts turns of the loop. */
struct metric_walk {
    const struct admin_options *node;
    const uint64_t *queue_ids;
    size_t queue_count;
    struct bytes exchange_names; /* from metric_walk_add_names */
    struct flow_keys {
        uint64_t *keys;
        size_t count;
    } flows[FLOW_KINDS];    /* none unless objects are listed */
    const json_t *vhosts;   /* an object with the names of those to cover; NULL for all */
    struct pattern *queues; /* NULL for all */
    uint64_t position;
    unsigned part; /* of the object at `position` */
    uint16_t channel;
    uint8_t tag_len; /* of the last consumer done, if its channel is not */
    uint8_t tag[UINT8_MAX];
    uint64_t measured; /* how many objects so far */
};

enum walk_step { WALK_MEASURED, WALK_SKIPPED, WALK_ENDED };

struct metric_source {
    const struct metric *metrics; /* ended by a row of zeros */
    /* Measures the next object. Unless `labels` is NULL, it appends those that name the object. */
    enum walk_step (*next)(struct metric_walk *walk, void *sample, struct buffer *labels);
    /* Optional: corrects the aggregate with the node's totals, which include objects that are gone.
     */
    void (*total)(const struct admin_options *node, void *aggregate);
};

extern const struct metric_source queue_metrics, connection_metrics, channel_metrics;
extern const struct metric_source fate_metrics, publish_metrics, publisher_metrics, routing_metrics,
    delivery_metrics;
extern const struct metric_source head_metrics, stream_metrics, reader_metrics, subscriber_metrics,
    stored_offset_metrics;
extern const struct metric_source vhost_metrics, exchange_metrics, exchange_traffic_metrics,
    replica_metrics; /* these have no aggregates */

extern const struct metric_source availability_metrics; /* of every queue, wherever it is led */
extern const struct metric_source link_metrics;

struct vhost;
void metric_walk_add_names(struct buffer *names, const struct vhost *vhost); /* of its exchanges */

/* Steps that sources share: to the next queue that is led here, and to the next open channel. */
struct channel_facts;
struct queue_def;
struct queue_report;
enum walk_step metric_walk_queue(struct metric_walk *walk, const struct queue_def **queue,
                                 struct queue_report *report, struct buffer *labels);
enum walk_step metric_walk_channel(struct metric_walk *walk, struct channel_facts *facts,
                                   struct buffer *labels);

/* Appends all the metrics of the node as a whole. `started_ms` is on the loop's now_ms. */
void metrics_write_node(struct buffer *out, struct admin *admin, uint64_t started_ms,
                        uint64_t queues_led, const char *endpoint);

void metrics_write_service(struct buffer *out, const struct admin *admin); /* a part of those */

struct request;
void metrics_reply_with_findings(struct request *req);

void metrics_write_logins(struct buffer *out, const struct admin_options *node);
void metrics_write_deaths(struct buffer *out, const struct admin_options *node);

void metrics_write_link_states(struct buffer *out, const struct admin_options *node);

void metrics_write_stream_errors(struct buffer *out, const struct admin_options *node);

/* The text format (text.c) */

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metric_write_header(struct buffer *out, const char *name, const char *type, const char *help);
void metric_write_label(struct buffer *labels, const char *name, struct bytes value);
void metric_write_value(struct buffer *out, const char *name, struct bytes labels, uint64_t value,
                        uint64_t divisor);
const char *metric_type_of(const char *name); /* "counter" or "gauge" */
