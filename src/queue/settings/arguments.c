#include "queue/settings/arguments.h"

#include "base/pattern.h"
#include "base/spelling.h"
#include "queue/settings/argument_table.h"

#include <inttypes.h>

static bool takes(const struct argument *argument, enum queue_type type) {
    return argument->name != NULL && ((argument->targets | argument->tolerated) & (1U << type));
}

static bool refuse_value(const struct argument *argument, const char *label, const char *reason,
                         struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED, "invalid arg '%s' for %s: %s", argument->name,
                     label, reason);
}

static bool refuse_as_tuple(const struct argument *argument, const char *label, const char *tag,
                            const char *detail, struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED, "invalid arg '%s' for %s: {%s,%s}",
                     argument->name, label, tag, detail);
}

static const char *range_fault(const struct argument *argument, int64_t number) {
    if (number > argument->most)
        return argument == &queue_arguments[ARG_MAX_PRIORITY] ? "max_value_exceeded"
                                                              : "value_too_large";
    if (number >= argument->least)
        return NULL;
    if (number < 0)
        return "value_negative";
    return number == 0 ? "value_zero" : "value_too_small";
}

bool argument_check(const struct argument *argument, struct field_value value, const char *label,
                    struct error *err) {
    int64_t number;
    if (argument_number(argument, value, &number)) {
        const char *fault = argument->kind == VALUE_INTEGER ? range_fault(argument, number) : NULL;
        return fault == NULL ||
               refuse_as_tuple(argument, label, fault, field_format(value).text, err);
    }
    if (argument->kind == VALUE_INTEGER)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg '%s' for %s: \"expected integer, got %s\"", argument->name,
                         label, field_type_name(value.type));
    if (argument->kind == VALUE_BOOL || value.type != FIELD_STRING)
        return refuse_as_tuple(argument, label, "unacceptable_type", field_type_name(value.type),
                               err);
    if (argument->kind == VALUE_NAME && value.data.len == 0)
        return refuse_value(argument, label, "empty_name", err);
    return refuse_value(
        argument, label,
        argument->kind == VALUE_NAME ? "longer_than_255_bytes" : argument->bad_choice, err);
}

bool argument_refuse_for_type(struct bytes name, enum queue_type type, const char *label,
                              struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "invalid arg '%.*s' for %s of queue type rabbit_%s_queue", BYTES_ARG(name),
                     label, queue_type_name(type));
}

static bool has(struct bytes arguments, enum argument_id id) {
    return table_find(arguments, queue_arguments[id].name).type != FIELD_ABSENT;
}

/* The community plugin drops a message only while its twin is in the queue, which no window
 * imitates. */
static bool asks_for_plugin_deduplication(struct bytes arguments) {
    struct field_value value = table_find(arguments, "x-message-deduplication");
    bool is_on = value.type != FIELD_ABSENT && !bytes_is(value.data, "false");
    field_get_bool(value, &is_on);
    return is_on && !has(arguments, ARG_DEDUPLICATION_WINDOW);
}

bool queue_arguments_validate(enum queue_type type, struct bytes arguments, const char *label,
                              struct error *err) {
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++) {
        if (!takes(a, type))
            continue;
        struct field_value value = table_find(arguments, a->name);
        if (value.type != FIELD_ABSENT && !argument_check(a, value, label, err))
            return false;
    }
    for (enum argument_id id = 0; id < ARG_COUNT; id++) {
        const struct argument *a = &queue_arguments[id];
        if (a->name != NULL && !takes(a, type) && has(arguments, id))
            return argument_refuse_for_type(bytes_of(a->name), type, label, err);
    }
    if (has(arguments, ARG_DEAD_LETTER_ROUTING_KEY) && !has(arguments, ARG_DEAD_LETTER_EXCHANGE))
        return refuse_value(&queue_arguments[ARG_DEAD_LETTER_ROUTING_KEY], label,
                            "routing_key_but_no_dlx_defined", err);
    if (asks_for_plugin_deduplication(arguments))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-message-deduplication' for %s: set "
                         "'x-deduplication-window', in milliseconds, instead",
                         label);
    return true;
}

bool refuse_as_inequivalent(const char *name, const char *label, const char *received,
                            const char *current, struct error *err) {
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "inequivalent arg '%s' for %s: received '%s' but current is '%s'", name, label,
                     received, current);
}

bool argument_equivalent(const char *name, struct bytes current_arguments, struct bytes arguments,
                         const char *label, struct error *err) {
    struct field_value current = table_find(current_arguments, name);
    struct field_value received = table_find(arguments, name);
    if (field_equal(current, received))
        return true;
    if (current.type != FIELD_ABSENT && received.type != FIELD_ABSENT)
        return refuse_as_inequivalent(name, label, field_format(received).text,
                                      field_format(current).text, err);
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "inequivalent arg '%s' for %s: received %s but current is %s", name, label,
                     field_describe(received).text, field_describe(current).text);
}

bool queue_arguments_equivalent(const struct queue_def *queue, struct bytes arguments, bool relaxed,
                                struct error *err) {
    if (bytes_equal(queue->arguments, arguments))
        return true;
    struct label label = queue_label(queue);
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++)
        if (takes(a, queue->type) && (a->in_relaxed_check || !relaxed) &&
            !argument_equivalent(a->name, queue->arguments, arguments, label.text, err))
            return false;
    return true;
}

enum { NEAR_MISS_MAX_BYTES = 64 }; /* a longer name is near none, and slow to compare with each */

const char *queue_argument_near_miss(struct bytes name) {
    if (name.len > NEAR_MISS_MAX_BYTES)
        return NULL;
    struct spelling spelling = {.typed = name};
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++) {
        if (a->name == NULL)
            continue;
        if (bytes_is(name, a->name))
            return NULL;
        if (bytes_is(name, a->name + strlen("x-")))
            return a->name;
        spelling_offer(&spelling, a->name);
    }
    bool is_extension =
        bytes_starts_with(name, BYTES("x-")) || bytes_starts_with(name, BYTES("x_"));
    return is_extension && spelling_is_close(&spelling) ? spelling.nearest : NULL;
}

bool policy_key_is_mirroring(struct bytes key) {
    static const char *const keys[] = {"ha-mode",
                                       "ha-params",
                                       "ha-sync-mode",
                                       "ha-sync-batch-size",
                                       "ha-promote-on-shutdown",
                                       "ha-promote-on-failure"};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        if (bytes_is(key, keys[i]))
            return true;
    return false;
}

static const struct argument *find_policy_key(struct bytes key) {
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++)
        if (a->key != NULL && bytes_is(key, a->key))
            return a;
    return NULL;
}

static bool refuse_unknown_key(struct bytes key, struct error *err) {
    struct spelling spelling = {.typed = key};
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++)
        if (a->key != NULL)
            spelling_offer(&spelling, a->key);
    if (policy_key_is_mirroring(key))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "'%.*s' is not among the recognised policy settings: classic queues are "
                         "not mirrored, so use a quorum queue",
                         BYTES_ARG(key));
    bool is_close = spelling_is_close(&spelling);
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "['%.*s'] are not recognised policy settings%s%s%s", BYTES_ARG(key),
                     is_close ? "; did you mean '" : "", is_close ? spelling.nearest : "",
                     is_close ? "'?" : "");
}

static bool check_policy_field(const struct argument *a, const struct field *field,
                               enum policy_kind kind, struct error *err) {
    int64_t number;
    if (kind == POLICY_OPERATOR && a->with_operator == MERGE_NEVER)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "['%s'] are not recognised policy settings in an operator policy", a->key);
    bool is_of_kind = argument_number(a, field->value, &number);
    if (is_of_kind && (a->kind != VALUE_INTEGER || range_fault(a, number) == NULL))
        return true;
    const char *wanted = a->kind == VALUE_INTEGER ? "an integer" : "a string";
    if (!is_of_kind && (a->kind == VALUE_INTEGER || field->value.type != FIELD_STRING))
        return error_set(
            err, REPLY_PRECONDITION_FAILED, "%s is not a valid %s: '%s' takes %s, not a %s",
            field_format(field->value).text, a->noun, a->key, wanted,
            field->value.type == FIELD_STRING ? "string" : field_type_name(field->value.type));
    return error_set(err, REPLY_PRECONDITION_FAILED, "%s is not a valid %s",
                     field_format(field->value).text, a->noun);
}

static bool check_retry_keys(struct bytes definition, struct error *err) {
    struct bytes type;
    int64_t min, max;
    bool has_min = field_get_int(table_find(definition, "delayed-retry-min"), &min);
    if (!has_min && field_get_string(table_find(definition, "delayed-retry-type"), &type) &&
        !bytes_is(type, "disabled"))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "delayed-retry-min is required when delayed-retry-type is %.*s",
                         BYTES_ARG(type));
    if (has_min && field_get_int(table_find(definition, "delayed-retry-max"), &max) && max < min)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "delayed-retry-max (%" PRId64 ") must not be smaller than "
                         "delayed-retry-min (%" PRId64 ")",
                         max, min);
    return true;
}

static bool check_federation_keys(struct bytes definition, struct error *err) {
    unsigned count = 0;
    for (enum argument_id id = ARG_FEDERATION_UPSTREAM; id <= ARG_FEDERATION_UPSTREAM_PATTERN; id++)
        count += table_find(definition, queue_arguments[id].key).type != FIELD_ABSENT;
    if (count > 1)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "only one of federation-upstream, federation-upstream-set and "
                         "federation-upstream-pattern may be given");
    struct bytes pattern;
    return !field_get_string(table_find(definition, "federation-upstream-pattern"), &pattern) ||
           pattern_check(pattern, PATTERN_LENIENT, err);
}

static bool check_kind_of_target(const struct argument *a, unsigned asked, struct error *err) {
    bool is_for_exchanges = a->targets == TARGET_EXCHANGE;
    if ((asked & a->targets) ||
        (asked & (is_for_exchanges ? TARGET_EXCHANGE : ~(unsigned)TARGET_EXCHANGE)))
        return true;
    return error_set(err, REPLY_PRECONDITION_FAILED,
                     "'%s' is a setting of %s, but the policy applies only to %s", a->key,
                     is_for_exchanges ? "exchanges" : "queues", apply_to_name(asked));
}

static bool validate_policy(struct command_policy *command, bool may_fit_nothing,
                            struct error *err) {
    if (command->definition.len == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED, "no policy provided");
    unsigned asked = command->apply_to;
    bool names_one_type = (asked & (asked - 1)) == 0;
    command->targets = asked;
    struct field field;
    for (struct bytes rest = command->definition; table_next(&rest, &field);) {
        const struct argument *a = find_policy_key(field.name);
        if (a == NULL)
            return refuse_unknown_key(field.name, err);
        if (!check_policy_field(a, &field, command->kind, err))
            return false;
        if (!may_fit_nothing && !check_kind_of_target(a, asked, err))
            return false;
        command->targets &= ~a->policy_skips | (names_one_type ? a->targets : 0);
        if (command->targets == 0 && !may_fit_nothing)
            return error_set(err, REPLY_PRECONDITION_FAILED,
                             "the policy would apply to nothing: none of '%s' supports '%s'%s",
                             apply_to_name(asked), a->key,
                             (asked & ~a->policy_skips) != 0 ? " along with its other keys" : "");
    }
    return check_retry_keys(command->definition, err) &&
           check_federation_keys(command->definition, err);
}

bool policy_validate(struct command_policy *command, struct error *err) {
    return validate_policy(command, false, err);
}

bool policy_validate_imported(struct command_policy *command, struct error *err) {
    return validate_policy(command, true, err);
}

struct policy_skip policy_skip(const struct policy *policy, enum queue_type type) {
    struct policy_skip skip = {0};
    unsigned target = (1U << type) & policy->apply_to & ~policy->targets;
    struct field field;
    for (struct bytes rest = policy->definition; target != 0 && table_next(&rest, &field);) {
        const struct argument *a = find_policy_key(field.name);
        if (a != NULL && (a->policy_skips & target))
            skip.unsupported_key = a->key;
        else if (a != NULL && (a->targets & target))
            skip.lost_key = a->key;
    }
    return skip;
}

const char *arguments_unmet_promise(struct bytes table) {
    if (asks_for_plugin_deduplication(table))
        return "x-message-deduplication drops no duplicates by itself, as deduplication-window "
               "does";
    for (const struct argument *a = queue_arguments; a < queue_arguments + ARG_COUNT; a++)
        if (a->warning != NULL && (table_find(table, a->name).type != FIELD_ABSENT ||
                                   table_find(table, a->key).type != FIELD_ABSENT))
            return a->warning;
    return NULL;
}
