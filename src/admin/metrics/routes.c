/* The Prometheus routes. A scrape is streamed in slices, so 100,000 queues stall no message. The
 * format wants all the lines of a metric together: listing objects takes one walk for each metric,
 * while their aggregates take one walk in all. */
#include "admin/http/auth.h"
#include "admin/metrics/families.h"
#include "admin/metrics/source.h"
#include "admin/modules.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/pattern.h"
#include "catalog/entities.h"
#include "os/os.h"

#include <stdio.h>

enum { STEPS_PER_SLICE = 2000 };

static const struct metric_source *const usual_sources[] = {
    &queue_metrics,         &head_metrics,         &connection_metrics,
    &channel_metrics,       &stream_metrics,       &reader_metrics,
    &fate_metrics,          &replica_metrics,      &exchange_traffic_metrics,
    &publish_metrics,       &publisher_metrics,    &routing_metrics,
    &delivery_metrics,      &availability_metrics, &subscriber_metrics,
    &stored_offset_metrics, &link_metrics,         NULL};
static const struct metric_source *const detailed_sources[] = {&queue_metrics,
                                                               &subscriber_metrics,
                                                               &head_metrics,
                                                               &replica_metrics,
                                                               &connection_metrics,
                                                               &channel_metrics,
                                                               &vhost_metrics,
                                                               &exchange_metrics,
                                                               &exchange_traffic_metrics,
                                                               &publish_metrics,
                                                               &publisher_metrics,
                                                               &routing_metrics,
                                                               &delivery_metrics,
                                                               NULL};

struct scrape {
    const struct metric_source *const *sources;
    bool per_object, is_detailed;
    family_set families;         /* if it is detailed */
    char name[METRIC_NAME_SIZE]; /* of the current metric; empty until that is begun */
    struct metric_walk start, walk;
    size_t source, metric; /* the second counts only per object */
    uint64_t queues_led;
    uint64_t aggregate[SAMPLE_FIELDS_MAX];
    struct buffer labels;
};

static size_t field_of(const struct metric *metric) {
    return metric->offset / sizeof(uint64_t);
}

static void write_header(struct buffer *out, const char *name, const struct metric *metric) {
    metric_write_header(out, name, metric_type_of(name), metric->help);
}

static void end_walk(struct scrape *s) {
    if (s->sources[s->source] == &queue_metrics)
        s->queues_led = s->walk.measured;
    s->walk = s->start;
}

/* False if the metric was not asked for. */
static bool begin_metric(struct scrape *s, const struct metric *metric) {
    if (s->is_detailed)
        return families_have(s->families, bytes_of(metric->name), s->name);
    snprintf(s->name, sizeof s->name, "%s", metric->name);
    return true;
}

static void step_per_object(struct scrape *s, struct buffer *out) {
    const struct metric_source *source = s->sources[s->source];
    const struct metric *metric = &source->metrics[s->metric];
    uint64_t sample[SAMPLE_FIELDS_MAX];
    s->labels.len = 0;
    bool is_wanted = s->name[0] != '\0' || begin_metric(s, metric);
    enum walk_step step = is_wanted ? source->next(&s->walk, sample, &s->labels) : WALK_ENDED;
    if (step == WALK_MEASURED) {
        if (s->walk.measured++ == 0)
            write_header(out, s->name, metric);
        metric_write_value(out, s->name, buffer_bytes(&s->labels), sample[field_of(metric)],
                           metric->divisor);
    } else if (step == WALK_ENDED) {
        end_walk(s);
        s->name[0] = '\0';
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
        write_header(out, metric->name, metric);
        metric_write_value(out, metric->name, BYTES(""), s->aggregate[field_of(metric)],
                           metric->divisor);
    }
}

static void step_aggregated(struct scrape *s, struct buffer *out) {
    const struct metric_source *source = s->sources[s->source];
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
    for (int i = 0; i < STEPS_PER_SLICE && s->sources[s->source] != NULL; i++)
        (s->per_object ? step_per_object : step_aggregated)(s, stream_output(req));
    if (s->sources[s->source] != NULL) {
        stream_continue(req);
        return;
    }
    const uint64_t *started_ms = admin_module_state(request_admin(req), &metrics_module);
    struct buffer *text = s->is_detailed ? request_buffer(req) : stream_output(req);
    metrics_write_node(text, request_admin(req), *started_ms, s->queues_led,
                       s->is_detailed  ? "detailed"
                       : s->per_object ? "per-object"
                                       : "aggregated");
    if (s->is_detailed)
        families_copy(stream_output(req), s->families, buffer_bytes(text));
    stream_finish(req);
}

static void end_scrape(void *ctx) {
    struct scrape *s = ctx;
    buffer_free(&s->labels);
    pattern_free(&s->start.queues);
    for (int kind = 0; kind < FLOW_KINDS; kind++)
        free(s->start.flows[kind].keys);
}

/* Which queues and exchanges a scrape covers. */
struct scope {
    json_t *vhosts;         /* an object with their names; NULL for all */
    struct pattern *queues; /* NULL for all */
    struct pattern_budget budget;
};

static bool covers_vhost(const json_t *vhosts, const struct vhost *vhost) {
    return vhosts == NULL ||
           json_object_getn(vhosts, (const char *)vhost->name.data, vhost->name.len) != NULL;
}

static struct metric_walk start_walk(struct request *req, struct scope *scope) {
    const struct admin_options *node = request_node(req);
    uint64_t *ids = request_alloc(req, (node->catalog->queue_count + 1) * sizeof *ids);
    size_t count = 0;
    catalog_for_each_linked (struct queue_def, queue, &node->catalog->queues, in_catalog) {
        if (!queue_traits(queue)->is_hidden && covers_vhost(scope->vhosts, queue->vhost) &&
            (scope->queues == NULL ||
             pattern_matches_within(scope->queues, queue->name, &scope->budget)))
            ids[count++] = queue->id;
    }
    return (struct metric_walk){.node = node,
                                .queue_ids = ids,
                                .queue_count = count,
                                .vhosts = scope->vhosts,
                                .queues = scope->queues};
}

static struct bytes exchange_names(struct request *req, const json_t *vhosts) {
    struct buffer *names = request_buffer(req);
    catalog_for_each (struct vhost, vhost, &request_node(req)->catalog->vhosts)
        if (covers_vhost(vhosts, vhost))
            metric_walk_add_names(names, vhost);
    return buffer_bytes(names);
}

static bool may_scrape(struct request *req, bool has_names) {
    const struct admin_options *node = request_node(req);
    bool is_open = !has_names || node->metrics_are_public || auth_is_local(req);
    return (is_open && !node->metrics_need_login) || auth_require(req, RIGHT_MONITORING);
}

static void reply_with_scrape(struct request *req, struct scrape scrape) {
    struct scrape *s = request_alloc(req, sizeof *s);
    *s = scrape;
    if (s->per_object)
        s->start.exchange_names = exchange_names(req, s->start.vhosts);
    for (int kind = 0; s->per_object && kind < FLOW_KINDS; kind++)
        s->start.flows[kind].keys =
            flows_keys(s->start.node->broker, kind, &s->start.flows[kind].count);
    s->walk = s->start;
    request_on_end(req, end_scrape, s);
    reply_stream(req, METRICS_CONTENT_TYPE, produce, s);
}

static void scrape(struct request *req, bool per_object) {
    if (may_scrape(req, per_object))
        reply_with_scrape(req, (struct scrape){.sources = usual_sources,
                                               .per_object = per_object,
                                               .start = start_walk(req, &(struct scope){0})});
}

static void add_family(void *families, struct bytes name) {
    *(family_set *)families |= family_named(name);
}

static void add_vhost(void *vhosts, struct bytes name) {
    json_object_setn_new_nocheck(vhosts, (const char *)name.data, name.len, json_true());
}

static void get_metrics_detailed(struct request *req) {
    if (!may_scrape(req, true))
        return;
    struct scrape s = {.sources = detailed_sources, .per_object = true, .is_detailed = true};
    struct scope scope = {.budget = pattern_budget_for_names()};
    struct error err;
    request_query_each(req, "family", add_family, &s.families);
    if (request_query(req, "vhost") != NULL) {
        scope.vhosts = request_keep(req, json_object());
        request_query_each(req, "vhost", add_vhost, scope.vhosts);
    }
    const char *queues = request_query(req, "queue");
    if (queues != NULL && (scope.queues = pattern_compile(bytes_of(queues), &err)) == NULL) {
        reply_failure(req, &err);
        return;
    }
    s.start = start_walk(req, &scope);
    if (pattern_budget_check(&scope.budget, &err)) {
        reply_with_scrape(req, s);
    } else {
        pattern_free(&scope.queues);
        reply_failure(req, &err);
    }
}

static void refuse_memory_breakdown(struct request *req) {
    reply_error(req, 501,
                "there is no Erlang here, so memory is not broken down by process or table: "
                "rabbitmq_process_resident_memory_bytes is the total");
}

static void get_metrics(struct request *req) {
    scrape(req, request_node(req)->per_object_metrics);
}

static void get_metrics_per_object(struct request *req) {
    scrape(req, true);
}

static void get_metrics_doctor(struct request *req) {
    if (may_scrape(req, true))
        metrics_reply_with_findings(req);
}

static void *create(struct admin *admin) {
    uint64_t *started_ms = memory_alloc(sizeof *started_ms);
    *started_ms = os_loop(admin_node(admin)->os)->now_ms;
    return started_ms;
}

static const struct route routes[] = {
    {HTTP_GET, "/metrics", RIGHT_PUBLIC, get_metrics},
    {HTTP_GET, "/metrics/per-object", RIGHT_PUBLIC, get_metrics_per_object},
    {HTTP_GET, "/metrics/detailed", RIGHT_PUBLIC, get_metrics_detailed},
    {HTTP_GET, "/metrics/doctor", RIGHT_PUBLIC, get_metrics_doctor},
    {HTTP_GET, "/metrics/memory-breakdown", RIGHT_PUBLIC, refuse_memory_breakdown},
    {0},
};

const struct admin_module metrics_module = {
    .routes = routes, .on_metrics_port = true, .create = create, .destroy = free};
