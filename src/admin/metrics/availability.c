/* Whether this node and the cluster's queues can serve. Every node reports every queue, so the
 * series of one that is down do not vanish with its node. */
#include "admin/metrics/source.h"

#include "admin/api/node_report.h"
#include "admin/diagnostics/findings.h"
#include "admin/http/route.h"
#include "broker/broker.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "queue/settings/settings.h"
#include "store/log.h"

struct availability_sample {
    uint64_t is_unavailable, is_moving, expects_backlog;
};

static const struct metric availability_table[] = {
    {"coney_queue_unavailable", offsetof(struct availability_sample, is_unavailable),
     .help =
         "1 if this node cannot reach the queue's node, a majority of its replicas or a leader"},
    {"coney_queue_moving", offsetof(struct availability_sample, is_moving),
     .help = "1 while the queue is being moved to another node"},
    {"coney_queue_backlog_expected", offsetof(struct availability_sample, expects_backlog),
     "1 if messages are meant to wait in the queue", .aggregation = AGGREGATE_NONE},
    {0}};

static bool is_available(const struct admin_options *node, const struct queue_def *queue) {
    unsigned up = 0;
    for (unsigned i = 0; i < queue->members.count; i++)
        up += peers_is_up(node->peers, queue->members.nodes[i]);
    struct group *group = groups_find(node->groups, queue->log_id);
    return 2 * up > queue->members.count && (group == NULL || log_leader(group_log(group)) != 0);
}

static bool expects_backlog(const struct admin_options *node, const struct queue_def *queue) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker_parts(node->broker)->queue_defaults);
    return finding_is_muted(FINDING_NO_CONSUMER, queue) ||
           (settings.message_ttl_ms != UNLIMITED && settings.dead_letter_exchange.data != NULL);
}

static enum walk_step next_availability(struct metric_walk *walk, void *out,
                                        struct buffer *labels) {
    if (walk->position == walk->queue_count)
        return WALK_ENDED;
    const struct queue_def *queue =
        catalog_queue_by_id(walk->node->catalog, walk->queue_ids[walk->position++]);
    if (queue == NULL || queue->exclusive) /* that ends with its connection's node */
        return WALK_SKIPPED;
    *(struct availability_sample *)out =
        (struct availability_sample){!is_available(walk->node, queue), queue->relocation.to != 0,
                                     labels != NULL && expects_backlog(walk->node, queue)};
    if (labels != NULL) {
        metric_write_label(labels, "vhost", queue->vhost->name);
        metric_write_label(labels, "queue", queue->name);
    }
    return WALK_MEASURED;
}

const struct metric_source availability_metrics = {.metrics = availability_table,
                                                   .next = next_availability};

static void write_gauge(struct buffer *out, const char *name, bool value, const char *help) {
    metric_write_header(out, name, "gauge", help);
    metric_write_value(out, name, BYTES(""), value, 1);
}

void metrics_write_service(struct buffer *out, const struct admin *admin) {
    const struct admin_options *node = admin_node(admin);
    write_gauge(out, "coney_node_in_service", node_why_not_in_service(admin) == NULL,
                "1 while the node takes clients: it is not drained, cut off or stalled");
    write_gauge(out, "coney_node_maintenance", node_is_draining(node, peers_self(node->peers)),
                "1 while the node is drained");
    write_gauge(out, "coney_node_has_majority", peers_have_majority(node->peers),
                "1 while the node reaches a majority of the cluster");
}
