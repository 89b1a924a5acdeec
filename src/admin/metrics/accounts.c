/* The metrics of how messages leave queues: each queue's account, and the node's deaths. */
#include "admin/metrics/source.h"

#include "broker/broker.h"
#include "broker/stats.h"
#include "catalog/entities.h"
#include "queue/settings/settings.h"

#include <stdio.h>

static const char *const strategy_names[STRATEGIES] = {"disabled", "at_most_once", "at_least_once"};

static const struct metric fate_table[] = {
    {"coney_queue_messages_left_total", 0,
     "Messages that have left the queue, by reason and outcome", .aggregation = AGGREGATE_NONE},
    {0}};

static void write_kind(struct buffer *labels, enum queue_type type, enum death_strategy strategy) {
    buffer_printf(labels, "%squeue_type=\"rabbit_%s_queue\",dead_letter_strategy=\"%s\"",
                  labels->len > 0 ? "," : "", queue_type_name(type), strategy_names[strategy]);
}

/* A way that no message has taken has no series. `part` is the queue's last fate that is done. */
static enum walk_step next_fate(struct metric_walk *walk, void *out, struct buffer *labels) {
    if (labels == NULL)
        return WALK_ENDED;
    const struct queue_def *queue;
    struct queue_report report;
    unsigned fate = walk->part + 1;
    walk->part = 0;
    enum walk_step step = metric_walk_queue(walk, &queue, &report, labels);
    if (step != WALK_MEASURED)
        return step;
    while (fate < FATES && report.account.left[fate] == 0)
        fate++;
    if (fate >= FATES)
        return WALK_SKIPPED;
    walk->position--;
    walk->part = fate;
    *(uint64_t *)out = report.account.left[fate];
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker_parts(walk->node->broker)->queue_defaults);
    write_kind(labels, queue->type, death_strategy_of(&settings));
    buffer_printf(labels, ",reason=\"%s\",outcome=\"%s\"", fate_reason(fate),
                  fate_outcome_name(fate_outcome(fate)));
    return WALK_MEASURED;
}

const struct metric_source fate_metrics = {fate_table, next_fate, NULL};

static void write_deaths(struct buffer *out, const char *name, enum queue_type type,
                         enum death_strategy strategy, uint64_t count) {
    struct buffer labels = {0};
    write_kind(&labels, type, strategy);
    metric_write_value(out, name, buffer_bytes(&labels), count, 1);
    buffer_free(&labels);
}

void metrics_write_deaths(struct buffer *out, const struct admin_options *node) {
    struct death_counts deaths = broker_totals(node->broker).deaths;
    for (enum death_reason reason = 0; reason < DEATH_REASONS; reason++) {
        char name[80];
        snprintf(name, sizeof name, "rabbitmq_global_messages_dead_lettered_%s_total",
                 death_reason_name(reason));
        metric_write_header(
            out, name, "counter",
            "Messages that died for that reason; discarded if the strategy is disabled");
        for (enum death_strategy strategy = 0; strategy < STRATEGIES; strategy++) {
            if (strategy != STRATEGY_AT_LEAST_ONCE)
                write_deaths(out, name, QUEUE_CLASSIC, strategy, deaths.died[0][strategy][reason]);
            write_deaths(out, name, QUEUE_QUORUM, strategy, deaths.died[1][strategy][reason]);
        }
    }
    const char *name = "rabbitmq_global_messages_dead_lettered_confirmed_total";
    metric_write_header(out, name, "counter",
                        "At-least-once dead letters that their targets have taken");
    write_deaths(out, name, QUEUE_QUORUM, STRATEGY_AT_LEAST_ONCE, deaths.confirmed);
}
