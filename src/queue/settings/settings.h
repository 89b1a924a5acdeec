/* settings.h: what a queue's arguments, its policies and the node's defaults add up to. A queue
 * reads only this, and resolves it again when the catalog says that its definition changed. */
#pragma once

#include "catalog/entities.h"

enum overflow { OVERFLOW_DROP_HEAD, OVERFLOW_REJECT_PUBLISH, OVERFLOW_REJECT_PUBLISH_DLX };
enum dead_letter_strategy { DEAD_LETTER_AT_MOST_ONCE, DEAD_LETTER_AT_LEAST_ONCE };
enum delayed_retry { RETRY_DISABLED, RETRY_ALL, RETRY_FAILED, RETRY_RETURNED };
enum leader_locator { LOCATOR_CLIENT_LOCAL, LOCATOR_BALANCED };

/* From the node's configuration. */
struct queue_defaults {
    int64_t consumer_timeout_ms;  /* 0 for none */
    bool consumer_timeout_is_set; /* by the operator, so it holds for classic queues too */
    int64_t quorum_group_size;    /* 0 for three */
    enum leader_locator leader_locator;
};

/* Numbers are UNLIMITED where nothing applies. Texts point into the catalog, so they last until the
 * queue's definition next changes; one that is not set has NULL data, unlike one that is empty. */
struct queue_settings {
    int64_t message_ttl_ms, expires_ms;
    int64_t max_length, max_length_bytes; /* a stream keeps max_length_bytes of its newest */

    struct bytes dead_letter_exchange, dead_letter_routing_key;
    /* At least once only where it can be honoured: with an exchange, and reject-publish. */
    enum dead_letter_strategy dead_letter_strategy;
    enum overflow overflow;

    int64_t max_priority;        /* 0 for none; 31 for a quorum queue */
    int64_t consumer_timeout_ms; /* never 0 */
    int64_t delivery_limit;      /* a message dies at the failure after this many... */
    int64_t return_limit;        /* ...or at this return, whether a failure or not */

    bool single_active_consumer;
    enum delayed_retry delayed_retry;
    int64_t delayed_retry_min_ms, delayed_retry_max_ms; /* 0 < min <= max, unless disabled */

    int64_t max_age_ms, segment_size_bytes; /* streams; the size always has a value */

    int64_t group_size; /* of a new queue */
    enum leader_locator leader_locator;

    uint32_t deduplication_max_ids; /* both 0 if the queue keeps duplicates */
    int64_t deduplication_window_ms;
    struct bytes ordering_header;
};

void queue_settings_resolve(struct queue_settings *out, const struct queue_def *queue,
                            const struct queue_defaults *defaults);

/* Appends a table with a field for each setting that has a value, named as its policy key would be.
 * Each is a table of "value", "origin" ("default", "argument", "policy" or "operator_policy") and,
 * for the last two, "policy", its name. */
struct buffer;
void queue_settings_explain(struct buffer *out, const struct queue_def *queue,
                            const struct queue_defaults *defaults);

/* Why a setting that the queue was given does nothing, as the end of a sentence. NULL if all work.
 */
const char *queue_setting_without_effect(const struct queue_def *queue);

/* The policy key mute-findings: kinds of the doctor's findings, separated by commas. */
struct bytes queue_muted_findings(const struct queue_def *queue);

/* Appends the table that RabbitMQ calls effective_policy_definition: both policies, merged. */
void queue_effective_policy(struct buffer *out, const struct queue_def *queue);

enum stream_start { STREAM_NEXT, STREAM_FIRST, STREAM_LAST, STREAM_OFFSET, STREAM_TIME };

/* The arguments of basic.consume. Texts point into them. */
struct consumer_settings {
    int64_t priority;
    bool has_timeout;   /* in place of the queue's */
    int64_t timeout_ms; /* UNLIMITED for none */

    enum stream_start start;
    int64_t start_at; /* an offset, or milliseconds since 1970 */
    bool has_filter, match_unfiltered;
    struct bytes filter; /* see consumer_filter_matches */
    bool filter_is_list;
};

/* PRECONDITION_FAILED, in RabbitMQ's words, for a bad value or an argument of another queue type.
 * `now_ms`, since 1970, turns an interval such as "1h" into a time. */
struct error;
bool consumer_settings_parse(struct consumer_settings *out, const struct queue_def *queue,
                             struct bytes arguments, int64_t now_ms, struct error *err);

/* Whether a stream's reader wants a message with these headers. */
bool consumer_filter_matches(const struct consumer_settings *settings, struct bytes headers);
