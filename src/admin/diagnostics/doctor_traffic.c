/* The doctor's checks on each node: of the queues that it leads, and of its own consumers.
 *
 * Whether prefetch holds a queue back takes both, which may be on different nodes, so a node
 * reports by queue id what it sees of each, "starved" and "full", and doctor.c joins them. */
#include "admin/diagnostics/routes.h"

#include "admin/diagnostics/findings.h"
#include "admin/diagnostics/keys.h"
#include "admin/links/links.h"
#include "admin/queue_walk.h"
#include "broker/broker.h"
#include "broker/session.h"
#include "broker/stats.h"
#include "client/inspect.h"
#include "cluster/peers/peers.h"
#include "cluster/raft/group.h"
#include "os/os.h"
#include "queue/settings/settings.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    QUEUES_AT_A_TIME = 500,
    CONNECTIONS_AT_A_TIME = 200,
    MIN_BACKLOG = 100,
    LOOP_RETURNS = 10,
    MAX_LAG_ENTRIES = 1000,
    MAX_NOTED_QUEUES = 10000,
};

struct examination {
    struct call *call;
    const struct admin_options *node;
    struct findings *findings;
    struct queue_walk walk;
    json_t *vhosts; /* the walk's, as a set */
    uint64_t last_connection;
    const json_t *only_user; /* whose connections may be named; NULL for everyone's */
    uint64_t waiting_ms, unacked_ms;
    json_t *starved, *full;
};

static void note_queue(json_t *set, const struct queue_def *queue, uint64_t number) {
    char id[24];
    (void)snprintf(id, sizeof id, "%" PRIu64, queue->id);
    if (json_object_size(set) < MAX_NOTED_QUEUES)
        json_set_count(set, id, number);
}

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

static void check_growth(struct examination *exam, const struct queue_def *queue,
                         const struct queue_report *report) {
    const struct loop *loop = os_loop(exam->node->os);
    double in = meter_rate(report->meter, loop, COUNT_PUBLISH);
    double out = meter_rate(report->meter, loop, COUNT_ACK) +
                 meter_rate(report->meter, loop, COUNT_DELIVER_NO_ACK) +
                 meter_rate(report->meter, loop, COUNT_GET_NO_ACK);
    if (report->ready >= MIN_BACKLOG && in > 1.2 * out)
        finding_add(exam->findings, FINDING_QUEUE_GROWING, queue,
                    "Queue '%.*s' is growing: it has %" PRIu64 " messages ready, and gets %.1f a "
                    "second while its consumers finish %.1f.",
                    BYTES_ARG(queue->name), report->ready, in, out);
}

static uint64_t seconds_since(const struct examination *exam, uint64_t loop_ms) {
    return (os_loop(exam->node->os)->now_ms - loop_ms) / 1000;
}

static bool is_recent(const struct examination *exam, uint64_t loop_ms) {
    return loop_ms != 0 && seconds_since(exam, loop_ms) < LOSSES_KEPT_MS / 1000;
}

static void report_discards(struct examination *exam, const struct queue_def *queue,
                            const struct losses *losses) {
    struct buffer reasons = {0};
    account_describe_discards(&reasons, &losses->counts);
    json_t *discarded = json_object();
    for (enum fate fate = 0; fate < FATES; fate++)
        if (losses->counts.left[fate] > 0)
            json_set_count(discarded, fate_reason(fate), losses->counts.left[fate]);
    json_object_set_new(
        finding_add(exam->findings, FINDING_QUEUE_DISCARDING, queue,
                    "Queue '%.*s' is discarding messages, which no other queue takes. In the last "
                    "%" PRIu64 " s: %s.",
                    BYTES_ARG(queue->name), seconds_since(exam, losses->began_ms) + 1,
                    (const char *)reasons.data),
        "discarded", discarded);
    buffer_free(&reasons);
}

static void check_losses(struct examination *exam, const struct queue_def *queue,
                         const struct queue_report *report) {
    const struct losses *losses = report->losses;
    if (losses != NULL && is_recent(exam, losses->last_discard_ms))
        report_discards(exam, queue, losses);
    if (losses == NULL || !is_recent(exam, losses->last_refusal_ms))
        return;
    json_t *row =
        finding_add(exam->findings, FINDING_QUEUE_REFUSING, queue,
                    "Queue '%.*s' has refused %" PRIu64 " message%s at its length limit "
                    "in the last %" PRIu64 " s.",
                    BYTES_ARG(queue->name), losses->counts.refused, plural(losses->counts.refused),
                    seconds_since(exam, losses->began_ms) + 1);
    json_set_count(row, "refused", losses->counts.refused);
    json_set_count(row, "consumers", report->consumers);
}

static void check_flow(struct examination *exam, const struct queue_def *queue,
                       const struct queue_report *report) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker_parts(exam->node->broker)->queue_defaults);
    check_losses(exam, queue, report);
    keys_examine(exam->findings, os_loop(exam->node->os), queue, report, exam->waiting_ms);
    if (report->most_returns >= LOOP_RETURNS && settings.delayed_retry != RETRY_ALL)
        json_set_count(finding_add(exam->findings, FINDING_REQUEUE_LOOP, queue,
                                   "A message in queue '%.*s' has been requeued %" PRIu64
                                   " times, and is still going round.",
                                   BYTES_ARG(queue->name), report->most_returns),
                       "position", report->most_returned_id);
    if (report->stuck > 0)
        finding_add(exam->findings, FINDING_DEAD_LETTERS_WAITING, queue,
                    "Queue '%.*s' keeps %" PRIu64
                    " dead letter%s for a target that is full, missing or out of reach.",
                    BYTES_ARG(queue->name), report->stuck, plural(report->stuck));
    if (report->ready == 0 || queue->paused)
        return;
    bool is_waiting_room =
        settings.message_ttl_ms != UNLIMITED && settings.dead_letter_exchange.data != NULL;
    if (report->consumers == 0 && !is_waiting_room)
        json_object_set_new(
            finding_add(exam->findings, FINDING_NO_CONSUMER, queue,
                        "Queue '%.*s' has %" PRIu64 " message%s ready and no consumer.",
                        BYTES_ARG(queue->name), report->ready, plural(report->ready)),
            "growing",
            json_boolean(report->ready >= MIN_BACKLOG &&
                         meter_rate(report->meter, os_loop(exam->node->os), COUNT_PUBLISH) > 0));
    if (report->consumers == 0 ||
        os_loop(exam->node->os)->wall_ms < report->oldest_enqueued_ms + exam->waiting_ms)
        return;
    check_growth(exam, queue, report);
    if (report->consumer_utilisation < 0.5)
        note_queue(exam->starved, queue, report->ready);
}

static void check_replicas(struct examination *exam, const struct queue_def *queue) {
    const struct group *group = groups_find(exam->node->groups, queue->log_id);
    if (group == NULL)
        return;
    struct group_status status;
    group_status(group, &status);
    if (status.is_repairing)
        json_set_bytes(finding_add(exam->findings, FINDING_REPLICA_DAMAGED, queue,
                                   "The replica of queue '%.*s' on node %s is damaged.",
                                   BYTES_ARG(queue->name), exam->node->node_name),
                       "node", bytes_of(exam->node->node_name));
    if (status.has_diverged)
        json_set_bytes(finding_add(exam->findings, FINDING_REPLICA_DIVERGED, queue,
                                   "The replica of queue '%.*s' on node %s keeps confirmed "
                                   "messages that its leader on node %s lacks.",
                                   BYTES_ARG(queue->name), exam->node->node_name,
                                   peers_name(exam->node->peers, status.leader)),
                       "node", bytes_of(exam->node->node_name));
    for (size_t i = 0; status.role == REPLICA_LEADER && i < status.member_count; i++) {
        const struct member_status *member = &status.members[i];
        const char *name = peers_name(exam->node->peers, member->node);
        json_t *row = NULL;
        if (!member->is_up)
            row = finding_add(exam->findings, FINDING_REPLICA_LAGGING, queue,
                              "The replica of queue '%.*s' on node %s is down.",
                              BYTES_ARG(queue->name), name);
        else if (member->match_index + MAX_LAG_ENTRIES < status.commit_index)
            row = finding_add(
                exam->findings, FINDING_REPLICA_LAGGING, queue,
                "The replica of queue '%.*s' on node %s is %" PRIu64 " entries behind.",
                BYTES_ARG(queue->name), name, status.commit_index - member->match_index);
        if (row != NULL)
            json_set_bytes(row, "node", bytes_of(name));
    }
}

/* The walk over the queues skips delay queues. */
static void check_delayed_exchanges(struct examination *exam) {
    catalog_for_each_linked (struct queue_def, queue, &exam->node->catalog->queues, in_catalog) {
        struct bytes vhost = queue->vhost->name;
        if (queue_traits(queue)->is_hidden &&
            json_object_getn(exam->vhosts, (const char *)vhost.data, vhost.len) != NULL)
            check_replicas(exam, queue);
    }
}

static void check_publishes(struct examination *exam, const struct queue_def *queue) {
    struct stalled_publishes stalled;
    if (!broker_stalled_publishes(exam->node->broker, queue, &stalled))
        return;
    json_t *row =
        finding_add(exam->findings, FINDING_PUBLISHES_STALLED, queue,
                    "Queue '%.*s' %s: %" PRIu64 " bytes published on node %s have "
                    "waited for it for %" PRIu64 " seconds.",
                    BYTES_ARG(queue->name), stalled.has_leader ? "stores nothing" : "has no leader",
                    stalled.bytes, exam->node->node_name, stalled.waited_ms / 1000);
    json_set_bytes(row, "node", bytes_of(exam->node->node_name));
}

static void check_held(struct examination *exam, const struct client_facts *connection,
                       const struct channel_facts *channel) {
    struct held_message oldest;
    if ((exam->only_user != NULL && !bytes_equal(connection->user, json_bytes(exam->only_user))) ||
        !session_oldest_held(channel->session, &oldest) || oldest.age_ms < exam->unacked_ms ||
        oldest.queue == NULL)
        return;
    json_t *row = finding_add(
        exam->findings, FINDING_OLD_UNACKED, oldest.queue,
        "A message from queue '%.*s' has gone unacknowledged for %" PRIu64 " seconds. User '%.*s' "
        "holds it on channel %u of connection %s%s%.*s%s.",
        BYTES_ARG(oldest.queue->name), oldest.age_ms / 1000, BYTES_ARG(connection->user),
        channel->number, connection->name, oldest.consumer_tag.len > 0 ? ", as consumer '" : "",
        BYTES_ARG(oldest.consumer_tag), oldest.consumer_tag.len > 0 ? "'" : "");
    json_set_bytes(row, "user", connection->user);
    json_set_bytes(row, "connection", bytes_of(connection->name));
    json_set_count(row, "channel", channel->number);
    json_set_count(row, "consumer_timeout", oldest.timeout_ms);
    if (oldest.consumer_tag.len > 0)
        json_set_bytes(row, "consumer_tag", oldest.consumer_tag);
}

static void check_prefetch(struct examination *exam, const struct session *session) {
    struct session_facts facts = session_facts((struct session *)session);
    bool is_channel_full = facts.shared_prefetch > 0 && facts.unacked >= facts.shared_prefetch;
    const struct subscription *subscription = NULL;
    while ((subscription = session_next_subscription(session, subscription)) != NULL) {
        struct subscription_facts consumer = subscription_facts(subscription);
        uint32_t prefetch = consumer.consume.prefetch;
        if (consumer.queue != NULL && consumer.consume.exclusive)
            note_queue(exam->findings->exclusively_consumed, consumer.queue, 1);
        if (consumer.queue == NULL || consumer.consume.no_ack)
            continue;
        if (prefetch > 0 && consumer.unacked >= prefetch)
            note_queue(exam->full, consumer.queue, prefetch);
        else if (is_channel_full)
            note_queue(exam->full, consumer.queue, facts.shared_prefetch);
    }
}

static void examine_connections(struct request *req, void *context) {
    struct examination *exam = context;
    for (int i = 0; i < CONNECTIONS_AT_A_TIME; i++) {
        const struct client *connection = client_after(exam->node->clients, exam->last_connection);
        if (connection == NULL) {
            json_t *result = findings_json(exam->findings);
            json_object_set(result, "starved", exam->starved);
            json_object_set(result, "full", exam->full);
            json_object_set(result, "exclusive", exam->findings->exclusively_consumed);
            json_object_set_new(result, "unroutable", unroutable_json(exam->node, true));
            call_return(exam->call, result);
            return;
        }
        struct client_facts facts = client_facts(connection);
        exam->last_connection = facts.id;
        if (json_object_getn(exam->vhosts, (const char *)facts.vhost.data, facts.vhost.len) == NULL)
            continue;
        for (struct channel_facts channel = client_channel_after(connection, 0);
             channel.number != 0; channel = client_channel_after(connection, channel.number)) {
            if (channel.session != NULL) {
                check_held(exam, &facts, &channel);
                check_prefetch(exam, channel.session);
            }
        }
    }
    request_later(req, examine_connections, exam);
}

static void examine_queues(struct request *req, void *context) {
    struct examination *exam = context;
    const struct queue_def *queue = NULL;
    for (int i = 0; i < QUEUES_AT_A_TIME; i++) {
        struct queue_report report;
        if ((queue = queue_walk_next(&exam->walk, exam->node->catalog)) == NULL)
            break;
        if (!findings_cover(exam->findings, queue))
            continue;
        if (!queue_traits(queue)->is_log && broker_queue_report(exam->node->broker, queue, &report))
            check_flow(exam, queue, &report);
        check_replicas(exam, queue);
        check_publishes(exam, queue);
    }
    request_later(req, queue != NULL ? examine_queues : examine_connections, exam);
}

void examine_node(struct admin *admin, struct call *call, json_t *args) {
    struct request *req = call_request(call);
    struct examination *exam = request_alloc(req, sizeof *exam);
    *exam = (struct examination){
        .call = call,
        .node = admin_node(admin),
        .findings = findings_new(req),
        .walk = {.vhosts = json_object_get(args, "vhosts")},
        .vhosts = request_keep(req, json_object()),
        .only_user = json_object_get(args, "only_user"),
        .waiting_ms = json_count(args, "waiting_ms"),
        .unacked_ms = json_count(args, "unacked_ms"),
        .starved = request_keep(req, json_object()),
        .full = request_keep(req, json_object()),
    };
    exam->findings->only_queue = json_count(args, "only_queue");
    size_t index;
    json_t *name;
    json_array_foreach(exam->walk.vhosts, index, name) {
        json_object_setn(exam->vhosts, json_string_value(name), json_string_length(name), name);
    }
    examine_patterns(exam->findings, exam->node, exam->walk.vhosts, exam->only_user);
    if (exam->only_user == NULL)
        examine_back_ends(exam->findings, exam->node);
    examine_links(exam->findings, exam->node, exam->vhosts, exam->waiting_ms);
    check_delayed_exchanges(exam);
    examine_queues(req, exam);
}
