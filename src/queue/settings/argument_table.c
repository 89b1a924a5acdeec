#include "queue/settings/argument_table.h"

#define TEN_YEARS_MS INT64_C(315360000000)
#define CHOICES(...)                                                                               \
    .kind = VALUE_CHOICE, .choices = (const char *const[]) {                                       \
        __VA_ARGS__, NULL                                                                          \
    }
#define BETWEEN(low, high) .kind = VALUE_INTEGER, .least = (low), .most = (high)
#define AT_LEAST(low) BETWEEN(low, INT64_MAX)
#define BOTH(word) .name = "x-" word, .key = word
#define LOWEST .with_policy = MERGE_LOWER, .with_operator = MERGE_LOWER

enum {
    CLASSIC = TARGET_CLASSIC,
    QUORUM = TARGET_QUORUM,
    STREAM = TARGET_STREAM,
};

/* Choices are in the order of the enums in settings.h. */
/* clang-format off */
const struct argument queue_arguments[ARG_COUNT] = {
    [ARG_QUEUE_TYPE] = {.name = "x-queue-type", .targets = TARGET_QUEUES, .kind = VALUE_NAME},
    [ARG_MESSAGE_TTL] = {
        BOTH("message-ttl"), .targets = CLASSIC | QUORUM, BETWEEN(0, TEN_YEARS_MS), LOWEST,
        .noun = "message TTL", .policy_skips = STREAM, .in_relaxed_check = true},
    [ARG_EXPIRES] = {
        BOTH("expires"), .targets = CLASSIC | QUORUM, BETWEEN(1, TEN_YEARS_MS), LOWEST,
        .noun = "queue expiry", .policy_skips = STREAM, .in_relaxed_check = true},
    [ARG_MAX_LENGTH] = {
        BOTH("max-length"), .targets = CLASSIC | QUORUM, AT_LEAST(0), LOWEST,
        .noun = "maximum length", .policy_skips = STREAM, .in_relaxed_check = true},
    [ARG_MAX_LENGTH_BYTES] = {
        BOTH("max-length-bytes"), .targets = TARGET_QUEUES, AT_LEAST(0), LOWEST,
        .policy_wins = STREAM, .noun = "maximum length in bytes", .in_relaxed_check = true},
    [ARG_OVERFLOW] = {
        BOTH("overflow"), .targets = CLASSIC | QUORUM,
        CHOICES("drop-head", "reject-publish", "reject-publish-dlx"),
        .with_policy = MERGE_FIRST, .policy_wins = QUORUM, .with_operator = MERGE_SECOND,
        .bad_choice = "invalid_overflow", .noun = "overflow value", .policy_skips = STREAM},
    [ARG_DEAD_LETTER_EXCHANGE] = {
        BOTH("dead-letter-exchange"), .targets = CLASSIC | QUORUM, .kind = VALUE_NAME,
        .with_policy = MERGE_FIRST, .noun = "dead letter exchange name", .policy_skips = STREAM,
        .in_relaxed_check = true},
    [ARG_DEAD_LETTER_ROUTING_KEY] = {
        BOTH("dead-letter-routing-key"), .targets = CLASSIC | QUORUM, .kind = VALUE_NAME,
        .with_policy = MERGE_FIRST, .noun = "dead letter routing key", .policy_skips = STREAM,
        .in_relaxed_check = true},
    [ARG_DEAD_LETTER_STRATEGY] = {
        BOTH("dead-letter-strategy"), .targets = QUORUM, CHOICES("at-most-once", "at-least-once"),
        .with_policy = MERGE_FIRST, .bad_choice = "invalid_dlx_strategy",
        .noun = "dead letter strategy", .policy_skips = CLASSIC | STREAM},
    [ARG_MAX_PRIORITY] = {.name = "x-max-priority", .targets = CLASSIC, BETWEEN(0, 255)},
    [ARG_SINGLE_ACTIVE_CONSUMER] = {
        .name = "x-single-active-consumer", .targets = CLASSIC | QUORUM, .kind = VALUE_BOOL,
        .in_relaxed_check = true},
    [ARG_CONSUMER_TIMEOUT] = {
        BOTH("consumer-timeout"), .targets = CLASSIC | QUORUM, AT_LEAST(0),
        .with_policy = MERGE_LOWER, .noun = "consumer timeout"},
    [ARG_DELIVERY_LIMIT] = {
        BOTH("delivery-limit"), .targets = CLASSIC | QUORUM, AT_LEAST(INT64_MIN), LOWEST,
        .noun = "delivery limit", .policy_skips = CLASSIC | STREAM},
    [ARG_RETURN_LIMIT] = {
        BOTH("return-limit"), .targets = CLASSIC | QUORUM, AT_LEAST(1), LOWEST,
        .noun = "return limit. Must be a positive integer"},
    [ARG_DELAYED_RETRY_TYPE] = {
        BOTH("delayed-retry-type"), .targets = CLASSIC | QUORUM,
        CHOICES("disabled", "all", "failed", "returned"),
        .with_policy = MERGE_SECOND, .with_operator = MERGE_SECOND,
        .bad_choice = "invalid_delayed_retry_type",
        .noun = "delayed retry type. Must be one of: all, failed, returned, disabled"},
    [ARG_DELAYED_RETRY_MIN] = {
        BOTH("delayed-retry-min"), .targets = CLASSIC | QUORUM, BETWEEN(1, TEN_YEARS_MS),
        .with_policy = MERGE_LOWER, .with_operator = MERGE_HIGHER,
        .noun = "delayed retry minimum delay. Must be a positive integer"},
    [ARG_DELAYED_RETRY_MAX] = {
        BOTH("delayed-retry-max"), .targets = CLASSIC | QUORUM, BETWEEN(1, TEN_YEARS_MS), LOWEST,
        .noun = "delayed retry maximum delay. Must be a positive integer"},
    [ARG_ORDERING_HEADER] = {
        BOTH("ordering-header"), .targets = CLASSIC | QUORUM, .kind = VALUE_NAME, .least = 1,
        .with_policy = MERGE_FIRST, .noun = "header name", .in_relaxed_check = true},
    [ARG_DEDUPLICATION_WINDOW] = {
        BOTH("deduplication-window"), .targets = CLASSIC | QUORUM, BETWEEN(1, TEN_YEARS_MS),
        .with_policy = MERGE_FIRST, .noun = "deduplication window. Must be a positive integer",
        .in_relaxed_check = true},
    [ARG_DEDUPLICATION_MAX_IDS] = {
        BOTH("deduplication-max-ids"), .targets = CLASSIC | QUORUM, BETWEEN(1, 10000000), LOWEST,
        .noun = "number of ids. Valid range is 1-10000000"},
    [ARG_MAX_AGE] = {
        BOTH("max-age"), .targets = STREAM, .kind = VALUE_AGE, .with_policy = MERGE_SECOND,
        .bad_choice = "invalid_max_age", .noun = "max age", .policy_skips = CLASSIC | QUORUM},
    [ARG_SEGMENT_SIZE] = {
        BOTH("stream-max-segment-size-bytes"), .targets = STREAM, BETWEEN(0, INT64_C(3000000000)),
        .with_policy = MERGE_SECOND, .noun = "segment size", .policy_skips = CLASSIC | QUORUM},
    [ARG_QUORUM_GROUP_SIZE] = {
        .name = "x-quorum-initial-group-size", .targets = QUORUM, AT_LEAST(1)},
    [ARG_STREAM_GROUP_SIZE] = {
        BOTH("initial-cluster-size"), .targets = STREAM, AT_LEAST(1), .with_policy = MERGE_SECOND,
        .noun = "cluster size", .policy_skips = CLASSIC | QUORUM},
    [ARG_TARGET_GROUP_SIZE] = {
        .key = "target-group-size", .targets = QUORUM, AT_LEAST(1), .with_operator = MERGE_HIGHER,
        .noun = "qq target count value", .policy_skips = CLASSIC | STREAM},
    [ARG_LEADER_LOCATOR] = {
        BOTH("queue-leader-locator"), .targets = TARGET_QUEUES,
        CHOICES("client-local", "balanced", "random", "least-leaders"),
        .with_policy = MERGE_SECOND, .bad_choice = "invalid_queue_locator_arg",
        .noun = "queue leader locator value"},
    [ARG_MASTER_LOCATOR] = {
        BOTH("queue-master-locator"), .targets = CLASSIC,
        CHOICES("client-local", "min-masters", "random"), .with_policy = MERGE_SECOND,
        .bad_choice = "invalid_queue_locator_arg", .noun = "master locator",
        .policy_skips = QUORUM | STREAM},
    [ARG_MUTE_FINDINGS] = {
        .key = "mute-findings", .targets = TARGET_QUEUES, .kind = VALUE_NAME, .with_operator = MERGE_SECOND,
        .noun = "list of findings. Must be one string, with commas between the kinds"},
    [ARG_ALTERNATE_EXCHANGE] = {
        .key = "alternate-exchange", .targets = TARGET_EXCHANGE, .kind = VALUE_NAME,
        .noun = "alternate exchange name"},
    [ARG_FEDERATION_UPSTREAM] = {
        .key = "federation-upstream", .targets = CLASSIC | QUORUM | TARGET_EXCHANGE,
        .kind = VALUE_NAME, .noun = "federation upstream name"},
    [ARG_FEDERATION_UPSTREAM_SET] = {
        .key = "federation-upstream-set", .targets = CLASSIC | QUORUM | TARGET_EXCHANGE,
        .kind = VALUE_NAME, .noun = "federation upstream set name"},
    [ARG_FEDERATION_UPSTREAM_PATTERN] = {
        .key = "federation-upstream-pattern", .targets = CLASSIC | QUORUM | TARGET_EXCHANGE,
        .kind = VALUE_NAME, .noun = "federation upstream pattern"},

    /* These tune parts of RabbitMQ that have no counterpart here. Clients and old definitions still
     * send them, so they are checked and compared, and change nothing. */
    [ARG_QUEUE_MODE] = {
        BOTH("queue-mode"), .tolerated = CLASSIC, CHOICES("default", "lazy"),
        .bad_choice = "invalid_queue_mode", .noun = "queue-mode value",
        .policy_skips = QUORUM | STREAM},
    [ARG_QUEUE_VERSION] = {
        BOTH("queue-version"), .tolerated = CLASSIC, BETWEEN(1, 2), .with_operator = MERGE_SECOND,
        .noun = "queue-version value"},
    [ARG_MAX_IN_MEMORY_LENGTH] = {
        BOTH("max-in-memory-length"), .tolerated = QUORUM, AT_LEAST(0), LOWEST,
        .noun = "maximum memory in bytes", .policy_skips = CLASSIC | STREAM},
    [ARG_MAX_IN_MEMORY_BYTES] = {
        BOTH("max-in-memory-bytes"), .tolerated = QUORUM, AT_LEAST(0), LOWEST,
        .noun = "maximum memory in bytes", .policy_skips = CLASSIC | STREAM},
    [ARG_FILTER_SIZE] = {
        BOTH("stream-filter-size-bytes"), .tolerated = STREAM, BETWEEN(16, 255),
        .noun = "filter size. Valid range is 16-255"},
    [ARG_DISCONNECTED_TIMEOUT] = {
        BOTH("consumer-disconnected-timeout"), .tolerated = QUORUM, AT_LEAST(0),
        .noun = "consumer disconnected timeout",
        .warning = "consumer-disconnected-timeout has no effect, as the messages of a lost node's "
                   "consumers return as soon as it is found to be down"},
};
/* clang-format on */

bool parse_age_ms(struct bytes text, int64_t *out) {
    static const struct {
        uint8_t letter;
        uint64_t seconds;
    } units[] = {{'s', 1}, {'m', 60}, {'h', 3600}, {'D', 86400}, {'M', 2592000}, {'Y', 31536000}};
    uint64_t count;
    if (text.len < 2 || !bytes_to_u64((struct bytes){text.data, text.len - 1}, &count) ||
        count == 0)
        return false;
    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        if (text.data[text.len - 1] == units[i].letter)
            return !__builtin_mul_overflow(count, units[i].seconds * 1000, out);
    return false;
}

bool argument_number(const struct argument *argument, struct field_value value, int64_t *out) {
    struct bytes text;
    bool truth;
    switch (argument->kind) {
    case VALUE_INTEGER:
        return field_get_int(value, out);
    case VALUE_BOOL:
        if (!field_get_bool(value, &truth))
            return false;
        *out = truth;
        return true;
    case VALUE_NAME:
        *out = 0;
        return field_get_string(value, &text) && text.len >= (size_t)argument->least &&
               text.len <= NAME_MAX_BYTES;
    case VALUE_AGE:
        return field_get_string(value, &text) && parse_age_ms(text, out);
    case VALUE_CHOICE:
        for (*out = 0; argument->choices[*out] != NULL; ++*out)
            if (field_get_string(value, &text) && bytes_is(text, argument->choices[*out]))
                return true;
    }
    return false;
}
