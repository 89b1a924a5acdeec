#include "cmd/ctl/listing.h"
#include "cmd/ctl/node_commands.h"

static bool print_outcomes(struct call *call, const json_t *rows) {
    json_t *failures = json_array(), *row;
    size_t i;
    json_array_foreach(rows, i, row) {
        if (strcmp(value_text(row, "result"), "ok") != 0)
            json_array_append(failures, row);
    }
    listing_print(call, call_flag(call, "errors-only") ? failures : rows);
    size_t failed = json_array_size(failures);
    json_decref(failures);
    return failed == 0 || call_fail(call, EX_UNAVAILABLE, "it failed for %zu queues", failed);
}

static bool run_on_many_queues(struct call *call) {
    if (strcmp(call->program, "rabbitmq-streams") == 0)
        call_set(call, "only", json_string("stream"));
    return listing_fetch(call, call->command->request) &&
           print_outcomes(call, call_value(call, "reply"));
}

static bool grow_onto_each(struct call *call, const json_t *nodes, json_t *rows) {
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (!json_is_true(json_object_get(node, "running")))
            continue;
        call_set(call, "member", json_incref(json_object_get(node, "name")));
        if (!listing_fetch(call, call->command->request))
            return false;
        json_array_extend(rows, call_value(call, "reply"));
    }
    return true;
}

static bool are_all_ok(const json_t *rows) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (strcmp(value_text(json_array_get(rows, i), "result"), "ok") != 0)
            return false;
    return true;
}

/* Node by node, each takes the queues that are still too small. It leaves those for which another
 * zone is better, so that may take several passes. */
static bool run_grow_to_count(struct call *call) {
    if (json_integer_value(call_value(call, "node_count")) < 1)
        return call_fail(call, EX_USAGE, "node_count must be at least 1");
    if (!call_request(call, "GET /api/nodes?columns=name,running", NULL))
        return false;
    json_t *nodes = json_incref(call_value(call, "reply")), *rows = json_array();
    call_set(call, "nodes", nodes);
    call_set(call, "rows", rows);
    size_t before;
    do {
        before = json_array_size(rows);
        if (!grow_onto_each(call, nodes, rows))
            return false;
    } while (json_array_size(rows) > before && are_all_ok(rows));
    return print_outcomes(call, rows);
}

static bool run_salvage_cluster(struct call *call) {
    return call_request(call, "POST /api/cluster/salvage/definitions", NULL) &&
           node_await(call, "running") && run_on_many_queues(call);
}

#define QUORUM "/api/queues/quorum/<vhost>/<queue>"
#define STREAM "/api/queues/stream/<vhost>/<stream>"
#define ON_MEMBER "{\"node\":<member>}"
#define PATTERNS "\"vhost_pattern\":<vhost-pattern>,\"queue_pattern\":<queue-pattern>"
#define OUTCOME_COLUMNS "vhost name size result"

/* clang-format off */
static const struct command commands[] = {
    {"quorum_status", "vhost", "<queue>", .summary = "Shows each replica of a quorum queue",
     .banner = "Status of quorum queue <queue> on node <node> ...",
     .request = "GET " QUORUM "/status", .columns = REPLICA_COLUMNS, .run = listing_perform_aligned},
    {"add_member", "vhost membership", "<queue> <member>", .summary = "Gives a quorum queue a replica on a node",
     .banner = "Adding a replica for queue <queue> on node <member>...",
     .request = "POST " QUORUM "/replicas/add", .body = ON_MEMBER, .timeout_seconds = 300},
    {"delete_member", "vhost force", "<queue> <member>", .summary = "Removes a quorum queue's replica from a node",
     .banner = "Removing a replica of queue <queue> on node <member>...",
     .request = "DELETE " QUORUM "/replicas/delete?force=<force>", .body = ON_MEMBER, .timeout_seconds = 300},
    {"grow", "vhost-pattern queue-pattern membership errors-only", "<member> <strategy>",
     .summary = "Gives many quorum queues a replica on a node",
     .banner = "Growing <strategy> quorum queues on <member>...",
     .request = "POST /api/queues/quorum/replicas/on/<member>/grow?type=<only>", .body = "{\"strategy\":<strategy>," PATTERNS "}",
     .columns = OUTCOME_COLUMNS, .run = run_on_many_queues, .timeout_seconds = 300},
    {"grow_to_count", "vhost-pattern queue-pattern membership errors-only", "<node_count> <strategy>",
     .summary = "Gives many quorum queues replicas until each has that many",
     .banner = "Growing <strategy> quorum queues on <node_count> nodes...",
     .request = "POST /api/queues/quorum/replicas/on/<member>/grow?type=quorum",
     .body = "{\"strategy\":<strategy>,\"up_to\":<node_count>," PATTERNS "}",
     .columns = OUTCOME_COLUMNS, .run = run_grow_to_count, .timeout_seconds = 300},
    {"shrink", "errors-only force", "<member>", .summary = "Removes every quorum queue's replica from a node",
     .banner = "Shrinking quorum queues on <member>...",
     .request = "DELETE /api/queues/quorum/replicas/on/<member>/shrink?force=<force>&type=<only>",
     .columns = OUTCOME_COLUMNS, .run = run_on_many_queues, .timeout_seconds = 300},
    {"rebalance", "vhost-pattern queue-pattern", "[<type>]", .summary = "Spreads replicas over zones, and leaders evenly over the nodes",
     .banner = "Re-balancing leaders of <type> replicated queues...",
     .request = "POST /api/rebalance/queues", .body = "{\"type\":<type>," PATTERNS "}",
     .columns = "Node+name=node Number+of+quorum+queues=quorum Number+of+streams=stream",
     .run = listing_perform_aligned, .timeout_seconds = 300},
    {"transfer_leadership", "vhost", "<queue> <member>", .summary = "Makes a node lead a quorum queue or a stream",
     .banner = "Transferring leadership of <queue> to node <member>...",
     .request = "POST " QUORUM "/leader", .body = ON_MEMBER},
    {"salvage_queue", "vhost from", "<queue>",
     .summary = "Makes a quorum queue or stream go on without the messages that all its replicas have lost",
     .banner = "Salvaging queue <queue>...", .request = "POST " QUORUM "/salvage?from=<from>", .timeout_seconds = 300},
    {"salvage_cluster", "from", .summary = "Salvages the definitions, and every queue that needs it",
     .banner = "Salvaging whatever has no leader and cannot be repaired...", .request = "POST /api/cluster/salvage/queues?from=<from>",
     .columns = OUTCOME_COLUMNS, .run = run_salvage_cluster, .reached_node_only = true, .timeout_seconds = 300},
    {"stream_status", "vhost", "<stream>", .summary = "Shows each replica of a stream",
     .banner = "Status of stream <stream> on node <node> ...",
     .request = "GET " STREAM "/status", .columns = REPLICA_COLUMNS, .run = listing_perform_aligned},
    {"add_replica", "vhost", "<stream> <member>", .summary = "Gives a stream a replica on a node",
     .banner = "Adding a replica for stream <stream> on node <member>...",
     .request = "POST " STREAM "/replicas/add", .body = ON_MEMBER, .timeout_seconds = 300},
    {"delete_replica", "vhost force", "<stream> <member>", .summary = "Removes a stream's replica from a node",
     .banner = "Removing a replica of stream <stream> on node <member>...",
     .request = "DELETE " STREAM "/replicas/delete?force=<force>", .body = ON_MEMBER, .timeout_seconds = 300},
    {0},
};
/* clang-format on */

const struct section replica_section = {"Quorum queues and streams", commands};
