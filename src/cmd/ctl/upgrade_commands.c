/* The commands that scripts run around an upgrade or a restart, with those that RabbitMQ 4.3 keeps
 * only so that older scripts go on. */
#include "cmd/ctl/listing.h"
#include "cmd/ctl/node_commands.h"

#define CHECKS "GET /api/health/checks/"

static bool run_await_quorum_plus_one(struct call *call) {
    while (!call_request(call, call->command->request, NULL)) {
        bool is_critical = call->outcome == HTTP_ANSWERED && call->reply.status == 503;
        if (!is_critical && call->outcome != HTTP_TIMED_OUT)
            return false;
        if (!is_critical || !call_pause_ms(call, "a quorum", 250))
            return call_fail(call, EX_UNAVAILABLE,
                             "time is up, no quorum + 1 online replicas came online for at least "
                             "some quorum queues or streams");
    }
    if (call_value(call, "reply.reason") != NULL)
        call_announce(call, "Target node seems to be the only one in a single node cluster, the "
                            "command does not apply");
    return true;
}

static bool run_enable_feature_flag(struct call *call) {
    bool is_all = strcmp(call_text(call, "flag"), "all") == 0;
    call_announce(call, is_all ? "Enabling all feature flags ..."
                               : "Enabling feature flag \"<flag>\" ...");
    if (call_perform(call))
        return true;
    if (call->outcome == HTTP_ANSWERED && call->reply.status == 400)
        call->status = EX_USAGE;
    return false;
}

static bool run_check_deprecated(struct call *call) {
    if (!call_request(call, call->command->request, NULL))
        return false;
    const json_t *used = call_value(call, "reply");
    if (json_array_size(used) == 0)
        return call_say(call, call->command->done);
    struct buffer names = {0};
    for (size_t i = 0; i < json_array_size(used); i++)
        buffer_printf(&names, "%s%s", i > 0 ? ", " : "",
                      value_text(json_array_get(used, i), "name"));
    call_fail(call, EX_UNAVAILABLE, "deprecated features are in use: %s", (const char *)names.data);
    buffer_free(&names);
    return false;
}

/* No policy has the keys of mirrored queues: they are refused, and an import leaves them out. */
static bool run_list_mirroring(struct call *call) {
    return call_request(call, call->command->request, NULL) && listing_print(call, NULL);
}

static bool run_nothing(struct call *call) {
    (void)call;
    return true;
}

#define NO_OP "This command is DEPRECATED and is a no-op."
#define IS_UP CHECKS "metadata-store/initialized"
#define POLICY_COLUMNS "vhost name pattern apply-to definition:json priority"

/* clang-format off */
static const struct command commands[] = {
    {"await_online_quorum_plus_one", .summary = "Waits until stopping the node would cost no queue its majority",
     .banner = "Will wait for a quorum + 1 of nodes to be online for all quorum queues and streams for <timeout> seconds...",
     .request = CHECKS "node-is-quorum-critical", .run = run_await_quorum_plus_one,
     .reached_node_only = true, .timeout_seconds = 120},
    {"check_if_new_quorum_queue_replicas_have_finished_initial_sync",
     .summary = "Fails while a new replica on the node is still catching up",
     .banner = "Checking if node <node> runs promotable replicas of any queues ...",
     .request = CHECKS "replicas-have-caught-up", .reached_node_only = true,
     .done = "Node <node> reported no queues with promotable replicas"},
    {"has_reached_target_cluster_size", .summary = "Fails while fewer nodes run than the configuration expects",
     .banner = "Checking if target cluster size has been reached on node <node> ...",
     .request = CHECKS "reached-target-cluster-size", .done = "Target cluster size has been reached on node <node>"},
    {"post_upgrade", .summary = "Spreads leaders evenly over the nodes",
     .banner = "Executing post upgrade tasks...\nRebalancing queue masters...",
     .request = "POST /api/rebalance/queues", .timeout_seconds = LONG_JOB_SECONDS},
    {"enable_feature_flag", "opt-in experimental", "<flag>", .summary = "Enables a feature flag, or 'all'",
     .request = "PUT /api/feature-flags/<flag>/enable", .run = run_enable_feature_flag},
    {"check_if_any_deprecated_features_are_used", .summary = "Fails if a queue uses a feature that RabbitMQ has deprecated",
     .banner = "Checking if any deprecated features are used ...", .request = "GET /api/deprecated-features/used",
     .done = "Cluster reported no deprecated features in use", .run = run_check_deprecated},
    {"check_if_cluster_has_classic_queue_mirroring_policy", .summary = "Succeeds: no policy can have ha-mode or its kin",
     .banner = "Checking if cluster has any classic queue mirroring policy ...",
     .done = "Cluster reported no policies that enable classic queue mirroring", .request = IS_UP},
    {"list_policies_with_classic_queue_mirroring", .summary = "Lists none, for that reason",
     .banner = "Listing policies with classic queue mirroring ...", .request = IS_UP,
     .columns = POLICY_COLUMNS, .run = run_list_mirroring},
    {"list_operator_policies_with_classic_queue_mirroring", .summary = "The same",
     .banner = "Listing operator policies with classic queue mirroring ...", .request = IS_UP,
     .columns = POLICY_COLUMNS, .run = run_list_mirroring},
    {"remove_classic_queue_mirroring_from_policies", .summary = "Has nothing to remove",
     .banner = "Will remove keys that enable classic queue mirroring from all regular and operator policies",
     .request = IS_UP},
    {"await_online_synchronized_mirror", .summary = "Succeeds at once: there are no mirrored queues",
     .banner = NO_OP, .run = run_nothing},
    {"check_if_node_is_mirror_sync_critical", .summary = "The same", .banner = NO_OP, .run = run_nothing},
    {"force_boot", .summary = "Does nothing, as in RabbitMQ 4.3: a node serves as soon as a majority has met",
     .run = run_nothing, .checks_node_itself = true},
    {"rename_cluster_node", NULL, "<old> <new> [<more>...]", .summary = "Does nothing, as in RabbitMQ 4.3",
     .banner = NO_OP, .run = run_nothing, .checks_node_itself = true},
    {"update_cluster_nodes", NULL, "<member>", .summary = "The same", .banner = NO_OP, .run = run_nothing},
    {0},
};
/* clang-format on */

const struct section upgrade_section = {"Upgrades", commands};
