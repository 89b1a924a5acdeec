/* The doctor's checks of how a queue is set up. */
#include "admin/diagnostics/findings.h"

#include "admin/admin.h"
#include "base/pattern.h"
#include "broker/broker.h"
#include "catalog/route.h"
#include "cluster/peers/peers.h"
#include "queue/settings/arguments.h"
#include "queue/settings/settings.h"

static void check_spelling(struct findings *findings, const struct queue_def *queue) {
    struct field field;
    for (struct bytes rest = queue->arguments; table_next(&rest, &field);) {
        const char *meant = queue_argument_near_miss(field.name);
        if (meant != NULL)
            json_set_bytes(
                finding_add(findings, FINDING_MISSPELT_ARGUMENT, queue,
                            "Queue '%.*s' has the argument '%.*s', which does nothing. '%s' was "
                            "probably meant.",
                            BYTES_ARG(queue->name), BYTES_ARG(field.name), meant),
                "meant", bytes_of(meant));
    }
}

/* Tracks whether a real dead letter could be routed differently from the probe, by its own key or
 * headers. */
struct probe {
    bool knows_key;
    bool is_uncertain;
};

static void watch_probe(void *context, const struct route_step *step) {
    struct probe *probe = context;
    const struct exchange *exchange = step->exchange;
    bool has_ways = exchange->bindings.count > 0 || exchange->name.len == 0;
    bool goes_by_key =
        exchange->routes_as == EXCHANGE_DIRECT || exchange->routes_as == EXCHANGE_TOPIC;
    if (has_ways && exchange->routes_as != EXCHANGE_FANOUT && !(goes_by_key && probe->knows_key))
        probe->is_uncertain = true;
}

static bool leads_nowhere(struct catalog *catalog, struct exchange *exchange, struct bytes key) {
    struct probe probe = {.knows_key = key.data != NULL};
    struct route_result route = {.trace = watch_probe, .trace_context = &probe};
    route_message(&route, catalog,
                  &(struct route_request){exchange, &(struct message){.routing_key = key}, true});
    bool is_lost = route.count == 0 && !probe.is_uncertain;
    route_free(&route);
    return is_lost;
}

static void check_dead_letters(struct findings *findings, const struct admin_options *node,
                               const struct queue_def *queue) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, broker_parts(node->broker)->queue_defaults);
    struct bytes name = settings.dead_letter_exchange, key = settings.dead_letter_routing_key;
    if (name.data == NULL)
        return;
    const char *fate = settings.dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE ? "pile up in it"
                                                                                  : "are dropped";
    struct exchange *exchange = vhost_find_exchange(queue->vhost, name);
    if (exchange != NULL && !leads_nowhere(node->catalog, exchange, key))
        return;
    struct buffer fault = {0};
    if (exchange == NULL)
        buffer_printf(&fault, "does not exist");
    else if (key.data == NULL)
        buffer_printf(&fault, "leads to no queue");
    else
        buffer_printf(&fault, "routes the key '%.*s' to no queue", BYTES_ARG(key));
    name = name.len > 0 ? name : BYTES("amq.default");
    finding_add(findings, FINDING_DEAD_LETTERS_LOST, queue,
                "Dead letters of queue '%.*s' %s: its dead-letter exchange '%.*s' %s.",
                BYTES_ARG(queue->name), fate, BYTES_ARG(name), (const char *)fault.data);
    buffer_free(&fault);
}

/* Finds a key of `loser` that `winner` lacks. Overriding all the same keys is a deliberate
 * exception, and keys for exchanges do not count. */
static bool find_lost_key(const struct policy *loser, const struct policy *winner,
                          struct bytes *key) {
    struct field field;
    for (struct bytes rest = loser->definition; table_next(&rest, &field);) {
        *key = field.name;
        if (!bytes_is(*key, "alternate-exchange") &&
            table_find_bytes(winner->definition, *key).type == FIELD_ABSENT)
            return true;
    }
    return false;
}

static void check_policies(struct findings *findings, const struct queue_def *queue,
                           enum policy_kind kind, json_t *displaced) {
    const struct policy *winner = queue->policies[kind];
    if (winner == NULL)
        return;
    catalog_for_each (struct policy, loser, &queue->vhost->policies[kind]) {
        const struct policy *const pair[] = {loser, winner};
        struct bytes key;
        if (loser == winner ||
            json_object_getn(displaced, (const char *)pair, sizeof pair) != NULL ||
            !policy_matches(loser, 1U << queue->type, queue->name))
            continue;
        json_object_setn_new_nocheck(displaced, (const char *)pair, sizeof pair, json_true());
        if (!find_lost_key(loser, winner, &key))
            continue;
        json_t *row = finding_add(
            findings, FINDING_POLICY_DISPLACED, queue,
            "%s '%.*s' matches queue '%.*s', but '%.*s' wins there, and does not set '%.*s'.",
            kind == POLICY_OPERATOR ? "Operator policy" : "Policy", BYTES_ARG(loser->name),
            BYTES_ARG(queue->name), BYTES_ARG(winner->name), BYTES_ARG(key));
        json_set_bytes(row, "policy", loser->name);
    }
}

/* Each policy is reported once for each type of queue. */
static void check_skips(struct findings *findings, const struct queue_def *queue,
                        enum policy_kind kind, json_t *reported) {
    const struct policy *winner = queue->policies[kind];
    catalog_for_each (struct policy, policy, &queue->vhost->policies[kind]) {
        const uintptr_t pair[] = {(uintptr_t)policy, queue->type};
        struct policy_skip skip = policy_skip(policy, queue->type);
        if (skip.unsupported_key == NULL || skip.lost_key == NULL ||
            (winner != NULL &&
             table_find(winner->definition, skip.lost_key).type != FIELD_ABSENT) ||
            json_object_getn(reported, (const char *)pair, sizeof pair) != NULL ||
            !pattern_matches(policy->pattern, queue->name))
            continue;
        json_object_setn_new_nocheck(reported, (const char *)pair, sizeof pair, json_true());
        json_t *row = finding_add(
            findings, FINDING_POLICY_SKIPS_QUEUE, queue,
            "%s '%.*s' matches queue '%.*s' but does not give it '%s': a policy with '%s' passes "
            "over every %s queue.",
            kind == POLICY_OPERATOR ? "Operator policy" : "Policy", BYTES_ARG(policy->name),
            BYTES_ARG(queue->name), skip.lost_key, skip.unsupported_key,
            queue_type_name(queue->type));
        json_set_bytes(row, "policy", policy->name);
    }
}

static void check_availability(struct findings *findings, const struct peers *peers,
                               const struct queue_def *queue) {
    bool is_classic = !queue_traits(queue)->is_replicated;
    const uint32_t *nodes = is_classic ? &queue->home : queue->members.nodes;
    size_t count = is_classic ? 1 : queue->members.count, down = 0;
    struct buffer names = {0};
    for (size_t i = 0; i < count; i++)
        if (!peers_is_up(peers, nodes[i]))
            buffer_printf(&names, "%s%s", down++ > 0 ? ", " : "", peers_name(peers, nodes[i]));
    if (down > 0 && count - down <= count / 2)
        finding_add(findings, FINDING_QUEUE_UNAVAILABLE, queue,
                    "Queue '%.*s' is unavailable: %s cannot be reached, on %s.",
                    BYTES_ARG(queue->name),
                    count == 1 ? "its only copy" : "half or more of its replicas",
                    (const char *)names.data);
    buffer_free(&names);
}

void examine_definition(struct findings *findings, const struct admin_options *node,
                        const struct queue_def *queue, json_t *displaced) {
    check_spelling(findings, queue);
    check_dead_letters(findings, node, queue);
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++) {
        check_policies(findings, queue, kind, displaced);
        check_skips(findings, queue, kind, displaced);
    }
    check_availability(findings, node->peers, queue);
    const char *idle = queue_setting_without_effect(queue);
    if (idle != NULL)
        finding_add(findings, FINDING_INEFFECTIVE_SETTING, queue,
                    "Queue '%.*s' does not do as it was told: %s.", BYTES_ARG(queue->name), idle);
    struct bytes unknown = finding_unknown_mute(queue);
    if (unknown.len > 0)
        finding_add(findings, FINDING_INEFFECTIVE_SETTING, queue,
                    "The mute-findings of queue '%.*s' has '%.*s', which is no kind of finding.",
                    BYTES_ARG(queue->name), BYTES_ARG(unknown));
    if (queue->paused)
        finding_add(findings, FINDING_QUEUE_PAUSED, queue,
                    "Deliveries from queue '%.*s' are paused.", BYTES_ARG(queue->name));
}
