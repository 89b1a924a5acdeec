#include "admin/diagnostics/findings.h"

#include "admin/http/route.h"
#include "admin/http/text.h"
#include "queue/settings/settings.h"

enum { MAX_OF_A_KIND = 50 };

/* remedies.c words the remedies that depend on a queue's settings. */
static const struct kind {
    const char *name, *severity, *remedy;
} kinds[FINDING_KIND_COUNT] = {
    [FINDING_MAJORITY_LOST] = {"majority_lost", "critical",
                               "Start the other nodes or mend the network. If they are running, "
                               "they may have the majority: send clients to them."},
    [FINDING_QUEUE_UNAVAILABLE] = {"queue_unavailable", "critical",
                                   "Start those nodes or mend the network. Until then nothing can "
                                   "be published to it or taken from it through this node."},
    [FINDING_NODE_DOWN] = {"node_down", "critical",
                           "Start it or mend the network. If it is gone for good, run 'coneyctl "
                           "forget_cluster_node'."},
    [FINDING_LINK_STUCK] = {"link_stuck", "warning",
                            "Mend what the error names. The link tries again by itself, or at once "
                            "after 'coneyctl restart_shovel' or 'restart_federation_link'."},
    [FINDING_LINK_CUT] = {"link_cut", "warning",
                          "Mend the network, the firewall or the name between the two nodes."},
    [FINDING_NODE_WITHOUT_DATA] =
        {"node_without_data", "critical",
         "Give it back its data directory. If that is lost for good, run 'coneyctl "
         "replace_cluster_node', which says what would be lost."},
    [FINDING_OTHER_CLUSTER] =
        {"other_cluster", "critical",
         "If nodes started without their data directories, they have formed a new cluster: stop "
         "them and give the directories back. Otherwise see 'coneyctl help join_cluster'."},
    [FINDING_REPLICA_DIVERGED] =
        {"replica_diverged", "critical",
         "Choose the replica whose messages count with 'coneyctl salvage_queue --from'. Consume "
         "first what the queue holds now, if that is to be replaced."},
    [FINDING_TOO_FEW_REPLICAS] =
        {"too_few_replicas", "warning",
         "Start or revive the other nodes, and it grows by itself. If a replica was removed on "
         "purpose, add one with 'coneyctl add_member' or 'coneyctl grow'."},
    [FINDING_ALARM] =
        {"alarm", "critical",
         "Let consumers drain the queues, free some memory or disk, or raise the limit."},
    [FINDING_REPLICA_DAMAGED] =
        {"replica_damaged", "critical",
         "Check that node's disk, and keep the other replicas running so that they can repair it. "
         "If all are damaged and none leads, see 'coneyctl help salvage_queue'."},
    [FINDING_PUBLISHES_STALLED] =
        {"publishes_stalled", "critical",
         "Bring back a majority of its replicas, or make room on their disks. If the queue is not "
         "needed, unbind or delete it."},
    [FINDING_DEAD_LETTERS_LOST] = {"dead_letters_lost", "critical",
                                   "Declare the exchange and bind a queue to it, or correct the "
                                   "queue's dead-letter settings."},
    [FINDING_QUEUE_DISCARDING] = {"queue_discarding", "warning", ""},
    [FINDING_QUEUE_REFUSING] = {"queue_refusing", "warning", ""},
    [FINDING_DEDUPLICATION_FULL] =
        {"deduplication_full", "warning",
         "A duplicate of a forgotten id is stored. Raise deduplication-max-ids by a policy, at 32 "
         "bytes an id, or shorten deduplication-window."},
    [FINDING_ORDERING_FULL] = {"ordering_full", "warning",
                               "See which keys hold it up with 'coneyctl list_blocked_keys'. "
                               "Settle their first messages, "
                               "or choose a header with more values."},
    [FINDING_KEY_BLOCKED] =
        {"key_blocked", "warning",
         "'coneyctl list_blocked_keys' names the message and its holder. Mend the consumer, or use "
         "'release_message' or 'dead_letter_message'."},
    [FINDING_UNROUTABLE] = {"unroutable", "warning",
                            "Bind a queue or correct the publisher's key: explaining the route "
                            "shows why it ends. An alternate exchange catches such messages."},
    [FINDING_DEAD_LETTERS_WAITING] =
        {"dead_letters_waiting", "warning",
         "Make room in the queues that its dead-letter exchange leads to, bring their nodes back, "
         "or bind one. A purge drops these dead letters."},
    [FINDING_UNUSABLE_PATTERN] = {"unusable_pattern", "critical",
                                  "Another version of PCRE2 accepted it. Set it again through that "
                                  "node, which says what is wrong with it."},
    [FINDING_BACK_END_FAILING] =
        {"login_back_end_failing", "critical",
         "Mend the service, or the settings that lead to it. Until then its users cannot log in. "
         "'coneyctl authenticate_user' tries it again."},
    [FINDING_NO_CONSUMER] = {"no_consumer", "warning", ""},
    [FINDING_QUEUE_GROWING] = {"queue_growing", "warning", ""},
    [FINDING_PREFETCH_LIMITED] = {"prefetch_limited", "warning", ""},
    [FINDING_REQUEUE_LOOP] = {"requeue_loop", "warning", ""},
    [FINDING_OLD_UNACKED] = {"old_unacked", "warning", ""},
    [FINDING_MISSPELT_ARGUMENT] =
        {"misspelt_argument", "warning",
         "Correct the client and declare the queue anew, or give the setting by a policy."},
    [FINDING_INEFFECTIVE_SETTING] =
        {"ineffective_setting", "warning",
         "Complete or correct the queue's settings, by a policy if the queue has to stay."},
    [FINDING_POLICY_DISPLACED] =
        {"policy_displaced", "warning",
         "Only one policy applies to a queue. Copy the key into the one that wins, or narrow a "
         "pattern."},
    [FINDING_POLICY_SKIPS_QUEUE] =
        {"policy_skips_queue", "warning",
         "Add a policy whose apply-to names just that type, with the keys that the type supports."},
    [FINDING_REPLICA_LAGGING] =
        {"replica_lagging", "warning",
         "Check that node's disk and network. Stop no other node until it has caught up."},
    [FINDING_ZONE_CRITICAL] =
        {"zone_critical", "warning",
         "Run 'coneyctl rebalance', which spreads replicas over the zones. Surviving one takes "
         "three replicas or more, and three zones of which none has half the nodes."},
    [FINDING_TWO_NODE_CLUSTER] = {"two_node_cluster", "warning", "Add a third node."},
    [FINDING_UPGRADE_UNFINISHED] = {"upgrade_unfinished", "warning",
                                    "Once every node is upgraded and none has to go back, run "
                                    "'coneyctl raise_cluster_level'."},
    [FINDING_CLOCK_SKEW] =
        {"clock_skew", "warning",
         "Synchronise its clock, as with NTP. No message or queue expires early, "
         "but its logs and its checks of certificates have the wrong date."},
    [FINDING_DEFAULT_PASSWORD] =
        {"default_password", "warning",
         "Run 'coneyctl change_password guest', or add a user of your own and delete this one."},
    [FINDING_IDLE_TOPIC_PERMISSION] = {"idle_topic_permission", "warning",
                                       "Set it on the topic exchange that was meant, and clear "
                                       "this one. Until then the user may use every key there."},
    [FINDING_QUEUE_PAUSED] = {"queue_paused", "info", "Resume it when its consumers should go on."},
};

const char *finding_name(enum finding_kind kind) {
    return kinds[kind].name;
}

const char *finding_severity(enum finding_kind kind) {
    return kinds[kind].severity;
}

static struct bytes take_word(struct bytes *list) {
    return text_trim(text_take_until(list, ','));
}

bool finding_is_muted(enum finding_kind kind, const struct queue_def *queue) {
    for (struct bytes rest = queue_muted_findings(queue); rest.len > 0;)
        if (bytes_is(take_word(&rest), kinds[kind].name))
            return true;
    return false;
}

struct bytes finding_unknown_mute(const struct queue_def *queue) {
    for (struct bytes rest = queue_muted_findings(queue); rest.len > 0;) {
        struct bytes word = take_word(&rest);
        bool is_known = word.len == 0;
        for (int kind = 0; kind < FINDING_KIND_COUNT; kind++)
            is_known |= bytes_is(word, kinds[kind].name);
        if (!is_known)
            return word;
    }
    return (struct bytes){0};
}

struct findings *findings_new(struct request *req) {
    struct findings *findings = request_alloc(req, sizeof *findings);
    for (int kind = 0; kind < FINDING_KIND_COUNT; kind++)
        findings->rows[kind] = request_keep(req, json_array());
    findings->exclusively_consumed = request_keep(req, json_object());
    return findings;
}

bool findings_cover(const struct findings *findings, const struct queue_def *queue) {
    return findings->only_queue == 0 || (queue != NULL && queue->id == findings->only_queue);
}

static bool has_room(struct findings *findings, enum finding_kind kind) {
    bool is_full = json_array_size(findings->rows[kind]) >= MAX_OF_A_KIND;
    findings->omitted[kind] += is_full;
    return !is_full;
}

json_t *finding_add(struct findings *findings, enum finding_kind kind,
                    const struct queue_def *queue, const char *format, ...) {
    if (!findings_cover(findings, queue) || (queue != NULL && finding_is_muted(kind, queue)) ||
        !has_room(findings, kind))
        return NULL;
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    json_t *row =
        json_pack("{ss ss so ss}", "kind", kinds[kind].name, "severity", kinds[kind].severity,
                  "message", json_from_bytes(buffer_bytes(&message)), "remedy", kinds[kind].remedy);
    buffer_free(&message);
    if (queue != NULL) {
        json_set_bytes(row, "vhost", queue->vhost->name);
        json_set_bytes(row, "queue", queue->name);
    }
    json_array_append_new(findings->rows[kind], row);
    return row;
}

json_t *findings_json(const struct findings *findings) {
    json_t *rows = json_array(), *omitted = json_object();
    for (int kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        json_array_extend(rows, findings->rows[kind]);
        if (findings->omitted[kind] > 0)
            json_set_count(omitted, kinds[kind].name, findings->omitted[kind]);
    }
    return json_pack("{so so}", "findings", rows, "omitted", omitted);
}

void findings_merge(struct findings *findings, const json_t *other) {
    json_object_update(findings->exclusively_consumed, json_object_get(other, "exclusive"));
    for (enum finding_kind kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        findings->omitted[kind] += json_count(json_object_get(other, "omitted"), kinds[kind].name);
        size_t index;
        json_t *row;
        json_array_foreach(json_object_get(other, "findings"), index, row) {
            if (bytes_is(json_bytes(json_object_get(row, "kind")), kinds[kind].name) &&
                has_room(findings, kind))
                json_array_append(findings->rows[kind], row);
        }
    }
}
