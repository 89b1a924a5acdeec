/* The Prometheus routes. A scrape is streamed in slices, so 100,000 queues stall no message. The
 * format wants all the lines of a metric together: listing objects takes one walk for each metric,
 * while their aggregates take one walk in all. */
#include "admin/http/auth.h"
#include "admin/metrics/source.h"
#include "admin/modules.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "catalog/entities.h"
#include "os/os.h"

enum { STEPS_PER_SLICE = 2000 };

static const struct metric_source *const sources[] = {
    &queue_metrics, &connection_metrics, &channel_metrics, &stream_metrics, &reader_metrics};

struct scrape {
    bool per_object;
    struct metric_walk start, walk;
    size_t source, metric; /* the second counts only per object */
    uint64_t queues_led;
    uint64_t aggregate[SAMPLE_FIELDS_MAX];
    struct buffer labels;
};

static size_t field_of(const struct metric *metric) {
    return metric->offset / sizeof(uint64_t);
}

static void write_header(struct buffer *out, const struct metric *metric) {
    metric_write_header(out, metric->name, metric_type_of(metric->name), metric->help);
}

static void end_walk(struct scrape *s) {
    if (sources[s->source] == &queue_metrics)
        s->queues_led = s->walk.measured;
    s->walk = s->start;
}

static void step_per_object(struct scrape *s, struct buffer *out) {
    const struct metric_source *source = sources[s->source];
    const struct metric *metric = &source->metrics[s->metric];
    uint64_t sample[SAMPLE_FIELDS_MAX];
    s->labels.len = 0;
    enum walk_step step = source->next(&s->walk, sample, &s->labels);
    if (step == WALK_MEASURED) {
        if (s->walk.measured++ == 0)
            write_header(out, metric);
        metric_write_value(out, metric->name, buffer_bytes(&s->labels), sample[field_of(metric)],
                           metric->divisor);
    } else if (step == WALK_ENDED) {
        end_walk(s);
        s->metric = metric[1].name != NULL ? s->metric + 1 : 0;
        s->source += s->metric == 0;
    }
}

static void write_aggregates(struct scrape *s, const struct metric_source *source,
                             struct buffer *out) {
    if (source->total != NULL)
        source->total(s->walk.node, s->aggregate);
    for (const struct metric *metric = source->metrics; metric->name != NULL; metric++) {
        if (metric->aggregation == AGGREGATE_NONE)
            continue;
        write_header(out, metric);
        metric_write_value(out, metric->name, BYTES(""), s->aggregate[field_of(metric)],
                           metric->divisor);
    }
}

static void step_aggregated(struct scrape *s, struct buffer *out) {
    const struct metric_source *source = sources[s->source];
    uint64_t sample[SAMPLE_FIELDS_MAX];
    enum walk_step step = source->next(&s->walk, sample, NULL);
    if (step == WALK_MEASURED) {
        s->walk.measured++;
        for (const struct metric *metric = source->metrics; metric->name != NULL; metric++) {
            uint64_t *total = &s->aggregate[field_of(metric)], value = sample[field_of(metric)];
            *total = metric->aggregation == AGGREGATE_MAX ? max_u64(*total, value) : *total + value;
        }
    } else if (step == WALK_ENDED) {
        write_aggregates(s, source, out);
        memset(s->aggregate, 0, sizeof s->aggregate);
        end_walk(s);
        s->source++;
    }
}

static void produce(struct request *req, void *ctx) {
    struct scrape *s = ctx;
    for (int i = 0; i < STEPS_PER_SLICE && s->source < ARRAY_LEN(sources); i++)
        (s->per_object ? step_per_object : step_aggregated)(s, stream_output(req));
    if (s->source < ARRAY_LEN(sources)) {
        stream_continue(req);
        return;
    }
    const uint64_t *started_ms = admin_module_state(request_admin(req), &metrics_module);
    metrics_write_node(stream_output(req), request_admin(req), *started_ms, s->queues_led,
                       s->per_object);
    stream_finish(req);
}

static void end_scrape(void *ctx) {
    struct scrape *s = ctx;
    buffer_free(&s->labels);
}

static struct metric_walk start_walk(struct request *req) {
    const struct admin_options *node = request_node(req);
    uint64_t *ids = request_alloc(req, (node->catalog->queue_count + 1) * sizeof *ids);
    size_t count = 0;
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        if (queue->type != QUEUE_DELAY)
            ids[count++] = queue->id;
    }
    return (struct metric_walk){.node = node, .queue_ids = ids, .queue_count = count};
}

static void scrape(struct request *req, bool per_object) {
    if (per_object && !request_node(req)->metrics_are_public && !auth_is_local(req) &&
        !auth_require(req, RIGHT_MONITORING))
        return;
    struct scrape *s = request_alloc(req, sizeof *s);
    s->per_object = per_object;
    s->walk = s->start = start_walk(req);
    request_on_end(req, end_scrape, s);
    reply_stream(req, "text/plain; version=0.0.4; charset=utf-8", produce, s);
}

static void get_metrics(struct request *req) {
    scrape(req, request_node(req)->per_object_metrics);
}

static void get_metrics_per_object(struct request *req) {
    scrape(req, true);
}

static void *create(struct admin *admin) {
    uint64_t *started_ms = memory_alloc(sizeof *started_ms);
    *started_ms = os_loop(admin_node(admin)->os)->now_ms;
    return started_ms;
}

static const struct route routes[] = {
    {HTTP_GET, "/metrics", RIGHT_PUBLIC, get_metrics},
    {HTTP_GET, "/metrics/per-object", RIGHT_PUBLIC, get_metrics_per_object},
    {0},
};

const struct admin_module metrics_module = {
    .routes = routes, .on_metrics_port = true, .create = create, .destroy = free};
