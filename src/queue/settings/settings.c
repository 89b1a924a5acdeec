#include "queue/settings/settings.h"

#include "base/error.h"
#include "queue/settings/argument_table.h"
#include "queue/settings/arguments.h"

enum {
    DEFAULT_GROUP_SIZE = 3,
    DEFAULT_DEDUPLICATION_MAX_IDS = 1000000,
    DEFAULT_SEGMENT_SIZE_BYTES = 500000000,
};

/* A value and where it came from. It is not set if its type is FIELD_ABSENT. */
struct choice {
    struct field_value value;
    int64_t number;
    const char *origin;
    const struct policy *policy;
};

static struct choice choice_of(const struct argument *argument, struct bytes table,
                               const char *name, const char *origin, const struct policy *policy) {
    struct choice choice = {.origin = origin, .policy = policy};
    if (name != NULL)
        choice.value = table_find(table, name);
    if (choice.value.type == FIELD_ABSENT ||
        !argument_number(argument, choice.value, &choice.number))
        return (struct choice){0};
    return choice;
}

static bool is_set(struct choice choice) {
    return choice.value.type != FIELD_ABSENT;
}

static struct choice merge(enum merge_rule rule, struct choice first, struct choice second) {
    if (!is_set(first) || !is_set(second))
        return is_set(first) ? first : second;
    switch (rule) {
    case MERGE_SECOND:
        return second;
    case MERGE_LOWER: /* as unsigned, so that a negative number is above all others */
        return (uint64_t)second.number < (uint64_t)first.number ? second : first;
    case MERGE_HIGHER:
        return second.number > first.number ? second : first;
    default:
        return first;
    }
}

static struct choice from_policies(const struct queue_def *queue, const struct argument *argument) {
    static const char *const origins[POLICY_KIND_COUNT] = {"policy", "operator_policy"};
    struct choice choices[POLICY_KIND_COUNT] = {0};
    for (int kind = 0; kind < POLICY_KIND_COUNT; kind++) {
        const struct policy *policy = queue->policies[kind];
        if (policy != NULL)
            choices[kind] =
                choice_of(argument, policy->definition, argument->key, origins[kind], policy);
    }
    return merge(argument->with_operator, choices[POLICY_USER], choices[POLICY_OPERATOR]);
}

static struct choice choose(const struct queue_def *queue, enum argument_id id) {
    const struct argument *argument = &queue_arguments[id];
    unsigned target = 1U << queue->type;
    if (!(argument->targets & target))
        return (struct choice){0};
    return merge(argument->policy_wins & target ? MERGE_SECOND : argument->with_policy,
                 choice_of(argument, queue->arguments, argument->name, "argument", NULL),
                 from_policies(queue, argument));
}

static int64_t number_or(const struct queue_def *queue, enum argument_id id, int64_t otherwise) {
    struct choice choice = choose(queue, id);
    return is_set(choice) ? choice.number : otherwise;
}

struct bytes queue_muted_findings(const struct queue_def *queue) {
    return choose(queue, ARG_MUTE_FINDINGS).value.data;
}

static void resolve_dead_letters(struct queue_settings *out, const struct queue_def *queue) {
    out->overflow = (enum overflow)number_or(queue, ARG_OVERFLOW, OVERFLOW_DROP_HEAD);
    if (!queue_traits(queue)->dead_letters_refused && out->overflow == OVERFLOW_REJECT_PUBLISH_DLX)
        out->overflow = OVERFLOW_DROP_HEAD; /* as in RabbitMQ; the doctor points it out */
    out->dead_letter_exchange = choose(queue, ARG_DEAD_LETTER_EXCHANGE).value.data;
    if (out->dead_letter_exchange.data == NULL)
        return;
    out->dead_letter_routing_key = choose(queue, ARG_DEAD_LETTER_ROUTING_KEY).value.data;
    if (out->overflow == OVERFLOW_REJECT_PUBLISH)
        out->dead_letter_strategy = (enum dead_letter_strategy)number_or(
            queue, ARG_DEAD_LETTER_STRATEGY, DEAD_LETTER_AT_MOST_ONCE);
}

static void resolve_redelivery(struct queue_settings *out, const struct queue_def *queue,
                               const struct queue_defaults *defaults) {
    const struct queue_traits *traits = queue_traits(queue);
    bool has_default_timeout =
        traits->times_consumers_out || (traits->hands_out && defaults->consumer_timeout_is_set);
    int64_t timeout_ms = number_or(queue, ARG_CONSUMER_TIMEOUT,
                                   has_default_timeout ? defaults->consumer_timeout_ms : 0);
    out->consumer_timeout_ms = timeout_ms > 0 ? timeout_ms : UNLIMITED;

    int64_t limit =
        number_or(queue, ARG_DELIVERY_LIMIT,
                  traits->default_delivery_limit != 0 ? traits->default_delivery_limit : -1);
    out->delivery_limit = limit < 0 ? UNLIMITED : limit;
    out->return_limit = number_or(queue, ARG_RETURN_LIMIT, UNLIMITED);

    int64_t min_ms = number_or(queue, ARG_DELAYED_RETRY_MIN, 0);
    int64_t max_ms = number_or(queue, ARG_DELAYED_RETRY_MAX, min_ms);
    if (min_ms > 0)
        out->delayed_retry =
            (enum delayed_retry)number_or(queue, ARG_DELAYED_RETRY_TYPE, RETRY_DISABLED);
    if (out->delayed_retry != RETRY_DISABLED) {
        out->delayed_retry_min_ms = min_ms < max_ms ? min_ms : max_ms;
        out->delayed_retry_max_ms = max_ms;
    }
}

static void resolve_placement(struct queue_settings *out, const struct queue_def *queue,
                              const struct queue_defaults *defaults) {
    int64_t size = defaults->quorum_group_size > 0 && !queue_traits(queue)->is_log
                       ? defaults->quorum_group_size
                       : DEFAULT_GROUP_SIZE;
    if (queue_traits(queue)->is_everywhere)
        size = CLUSTER_NODES_MAX;
    size = number_or(queue, ARG_QUORUM_GROUP_SIZE, number_or(queue, ARG_TARGET_GROUP_SIZE, size));
    out->group_size =
        !queue_traits(queue)->is_replicated ? 1 : number_or(queue, ARG_STREAM_GROUP_SIZE, size);
    int64_t locator = number_or(queue, ARG_LEADER_LOCATOR,
                                number_or(queue, ARG_MASTER_LOCATOR, defaults->leader_locator));
    out->leader_locator = locator == LOCATOR_CLIENT_LOCAL ? LOCATOR_CLIENT_LOCAL : LOCATOR_BALANCED;
}

void queue_settings_resolve(struct queue_settings *out, const struct queue_def *queue,
                            const struct queue_defaults *defaults) {
    *out = (struct queue_settings){
        .message_ttl_ms = number_or(queue, ARG_MESSAGE_TTL, UNLIMITED),
        .expires_ms = number_or(queue, ARG_EXPIRES, UNLIMITED),
        .max_length = number_or(queue, ARG_MAX_LENGTH, UNLIMITED),
        .max_length_bytes = number_or(queue, ARG_MAX_LENGTH_BYTES, UNLIMITED),
        .max_priority =
            number_or(queue, ARG_MAX_PRIORITY, queue_traits(queue)->default_max_priority),
        .single_active_consumer = number_or(queue, ARG_SINGLE_ACTIVE_CONSUMER, false),
        .max_age_ms = number_or(queue, ARG_MAX_AGE, UNLIMITED),
        .segment_size_bytes = number_or(queue, ARG_SEGMENT_SIZE, DEFAULT_SEGMENT_SIZE_BYTES),
        .deduplication_window_ms = number_or(queue, ARG_DEDUPLICATION_WINDOW, 0),
        .ordering_header = choose(queue, ARG_ORDERING_HEADER).value.data,
    };
    if (out->deduplication_window_ms > 0)
        out->deduplication_max_ids =
            (uint32_t)number_or(queue, ARG_DEDUPLICATION_MAX_IDS, DEFAULT_DEDUPLICATION_MAX_IDS);
    else /* 1.0.0 stored any value */
        out->deduplication_window_ms = 0;
    resolve_dead_letters(out, queue);
    resolve_redelivery(out, queue, defaults);
    resolve_placement(out, queue, defaults);
}

/* The effective value of a setting that has a default or that other settings can disable. False for
 * other settings, and where the default has no effect. */
static bool number_in_effect(const struct queue_settings *settings, enum queue_type type,
                             enum argument_id id, int64_t *out) {
    switch (id) {
    case ARG_OVERFLOW:
        *out = settings->overflow;
        return settings->max_length != UNLIMITED || settings->max_length_bytes != UNLIMITED;
    case ARG_DEAD_LETTER_STRATEGY:
        *out = settings->dead_letter_strategy;
        return settings->dead_letter_exchange.data != NULL;
    case ARG_CONSUMER_TIMEOUT:
        *out = settings->consumer_timeout_ms;
        return *out != UNLIMITED;
    case ARG_DELIVERY_LIMIT:
        *out = settings->delivery_limit;
        return *out != UNLIMITED;
    case ARG_DEDUPLICATION_MAX_IDS:
        *out = settings->deduplication_max_ids;
        return *out > 0;
    case ARG_SEGMENT_SIZE:
        *out = settings->segment_size_bytes;
        return type == QUEUE_STREAM;
    default:
        return false;
    }
}

static void explain_one(struct buffer *out, const struct queue_def *queue,
                        const struct queue_settings *settings, enum argument_id id) {
    const struct argument *argument = &queue_arguments[id];
    struct choice choice = choose(queue, id);
    int64_t number;
    bool is_default = (argument->targets & (1U << queue->type)) &&
                      number_in_effect(settings, queue->type, id, &number) &&
                      (!is_set(choice) || choice.number != number);
    if (!is_default && !is_set(choice))
        return;
    size_t opened = table_open(
        out, argument->key != NULL ? argument->key : argument->name + strlen("x-"), FIELD_TABLE);
    if (!is_default)
        table_put(out, "value", choice.value);
    else if (argument->kind == VALUE_CHOICE)
        table_put_text(out, "value", argument->choices[number]);
    else
        table_put_i64(out, "value", number);
    table_put_text(out, "origin", is_default ? "default" : choice.origin);
    if (!is_default && choice.policy != NULL)
        table_put_string(out, "policy", choice.policy->name);
    table_close(out, opened);
}

void queue_settings_explain(struct buffer *out, const struct queue_def *queue,
                            const struct queue_defaults *defaults) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, defaults);
    for (enum argument_id id = ARG_QUEUE_TYPE + 1; id < ARG_COUNT; id++)
        explain_one(out, queue, &settings, id);
}

const char *queue_setting_without_effect(const struct queue_def *queue) {
    struct queue_settings settings;
    queue_settings_resolve(&settings, queue, &(struct queue_defaults){0});
    if (number_or(queue, ARG_OVERFLOW, settings.overflow) != settings.overflow)
        return "quorum queues do not support overflow 'reject-publish-dlx', and drop the oldest "
               "message instead";
    if (settings.dead_letter_exchange.data == NULL &&
        (is_set(choose(queue, ARG_DEAD_LETTER_ROUTING_KEY)) ||
         is_set(choose(queue, ARG_DEAD_LETTER_STRATEGY))))
        return "it has dead-letter settings but no dead-letter-exchange, so dead letters are "
               "dropped";
    if (number_or(queue, ARG_DEAD_LETTER_STRATEGY, 0) != settings.dead_letter_strategy)
        return "dead-letter-strategy 'at-least-once' needs overflow 'reject-publish', so its dead "
               "letters go at most once";
    if (number_or(queue, ARG_DELAYED_RETRY_TYPE, RETRY_DISABLED) != settings.delayed_retry)
        return "delayed-retry-type needs delayed-retry-min, so its retries are not delayed";
    if (settings.deduplication_window_ms == 0 && is_set(choose(queue, ARG_DEDUPLICATION_MAX_IDS)))
        return "deduplication-max-ids needs deduplication-window, so it drops no duplicates";
    const char *unmet = arguments_unmet_promise(queue->arguments);
    const struct policy *policy = queue->policies[POLICY_USER];
    return unmet != NULL || policy == NULL ? unmet : arguments_unmet_promise(policy->definition);
}

void queue_effective_policy(struct buffer *out, const struct queue_def *queue) {
    if (queue->policies[POLICY_USER] == NULL && queue->policies[POLICY_OPERATOR] == NULL)
        return;
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++) {
        struct choice choice = from_policies(queue, a);
        if (is_set(choice))
            table_put(out, a->key, choice.value);
    }
}
