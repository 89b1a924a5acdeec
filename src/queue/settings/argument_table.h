/* argument_table.h: the rows behind arguments.h and settings.h. docs/policies.md lists them. */
#pragma once

#include "catalog/entities.h"
#include "codec/amqp091/table.h"

enum argument_id {
    ARG_QUEUE_TYPE,
    ARG_MESSAGE_TTL,
    ARG_EXPIRES,
    ARG_MAX_LENGTH,
    ARG_MAX_LENGTH_BYTES,
    ARG_OVERFLOW,
    ARG_DEAD_LETTER_EXCHANGE,
    ARG_DEAD_LETTER_ROUTING_KEY,
    ARG_DEAD_LETTER_STRATEGY,
    ARG_MAX_PRIORITY,
    ARG_SINGLE_ACTIVE_CONSUMER,
    ARG_CONSUMER_TIMEOUT,
    ARG_DELIVERY_LIMIT,
    ARG_RETURN_LIMIT,
    ARG_DELAYED_RETRY_TYPE,
    ARG_DELAYED_RETRY_MIN,
    ARG_DELAYED_RETRY_MAX,
    ARG_ORDERING_HEADER,
    ARG_DEDUPLICATION_WINDOW,
    ARG_DEDUPLICATION_MAX_IDS,
    ARG_MAX_AGE,
    ARG_SEGMENT_SIZE,
    ARG_QUORUM_GROUP_SIZE,
    ARG_STREAM_GROUP_SIZE,
    ARG_TARGET_GROUP_SIZE,
    ARG_LEADER_LOCATOR,
    ARG_MASTER_LOCATOR,
    ARG_MUTE_FINDINGS,
    ARG_ALTERNATE_EXCHANGE,
    ARG_FEDERATION_UPSTREAM,
    ARG_FEDERATION_UPSTREAM_SET,
    ARG_FEDERATION_UPSTREAM_PATTERN,
    ARG_QUEUE_MODE,
    ARG_QUEUE_VERSION,
    ARG_MAX_IN_MEMORY_LENGTH,
    ARG_MAX_IN_MEMORY_BYTES,
    ARG_FILTER_SIZE,
    ARG_DISCONNECTED_TIMEOUT,
    ARG_COUNT,
};

enum argument_kind { VALUE_INTEGER, VALUE_BOOL, VALUE_NAME, VALUE_CHOICE, VALUE_AGE };

/* Which of two values wins. The pair is (policy, operator policy) or (argument, merged
 * policies). */
enum merge_rule {
    MERGE_NEVER, /* an operator policy may not set it */
    MERGE_FIRST,
    MERGE_SECOND,
    MERGE_LOWER, /* where a negative number means no limit */
    MERGE_HIGHER,
};

struct argument {
    const char *name; /* NULL where only a policy can set it */
    const char *key;  /* in a policy; NULL where none can set it */
    unsigned targets; /* the queue types and exchanges that honour it */
    enum argument_kind kind;
    int64_t least, most;
    const char *const *choices;
    const char *bad_choice; /* RabbitMQ's reason for refusing an argument's value */
    const char *noun;       /* "... is not a valid <noun>", of a policy's value */

    enum merge_rule with_policy;
    unsigned policy_wins; /* the targets for which with_policy is MERGE_SECOND instead */
    enum merge_rule with_operator;

    /* A policy with this key does not apply to these queue types, as in RabbitMQ, unless its
     * apply-to names exactly one type that honours the key. */
    unsigned policy_skips;
    /* The queue types that, as in RabbitMQ, take the argument although it means nothing to them. */
    unsigned tolerated;
    /* Logged if a tolerated argument asks for behaviour and not merely for tuning. */
    const char *warning;
    bool in_relaxed_check;
};

extern const struct argument queue_arguments[ARG_COUNT];

/* The value as a number: an integer, a boolean, the index of a choice, or an age in milliseconds.
 * False if it is not of the argument's kind. */
bool argument_number(const struct argument *argument, struct field_value value, int64_t *out);

/* "7D" and the like: a count of Y, M, D, h, m or s. */
bool parse_age_ms(struct bytes text, int64_t *out);

/* Checks one argument's value against its row, for something named by `label`. */
struct error;
bool argument_check(const struct argument *argument, struct field_value value, const char *label,
                    struct error *err);
bool argument_refuse_for_type(struct bytes name, enum queue_type type, const char *label,
                              struct error *err);
