/* The arguments of basic.consume. */
#include "queue/settings/settings.h"

#include "base/error.h"
#include "message/selector.h"
#include "queue/settings/argument_table.h"

enum {
    PRIORITY,
    TIMEOUT,
    OFFSET,
    FILTER,
    MATCH_UNFILTERED,
    SQL,
    PROPERTIES,
    APPLICATION_PROPERTIES,
    CONSUMER_ARGUMENT_COUNT
};

/* The offset and the filters take values of several types, and are checked as they are read. */
static const struct argument consumer_arguments[CONSUMER_ARGUMENT_COUNT] = {
    [PRIORITY] = {"x-priority", .targets = TARGET_CLASSIC | TARGET_QUORUM, .least = INT64_MIN,
                  .most = INT64_MAX},
    [TIMEOUT] = {"x-consumer-timeout", .targets = TARGET_CLASSIC | TARGET_QUORUM,
                 .most = INT64_MAX},
    [OFFSET] = {"x-stream-offset", .targets = TARGET_STREAM},
    [FILTER] = {"x-stream-filter", .targets = TARGET_STREAM},
    [MATCH_UNFILTERED] = {"x-stream-match-unfiltered", .targets = TARGET_STREAM,
                          .kind = VALUE_BOOL},
    [SQL] = {SELECTOR_SQL, .targets = TARGET_STREAM},
    [PROPERTIES] = {SELECTOR_PROPERTIES, .targets = TARGET_STREAM},
    [APPLICATION_PROPERTIES] = {SELECTOR_APPLICATION_PROPERTIES, .targets = TARGET_STREAM},
};

/* Clients whose strings are bytes, such as .NET's and Python's, send them as byte arrays. */
static bool get_text(struct field_value value, struct bytes *text) {
    *text = value.data;
    return value.type == FIELD_STRING || value.type == FIELD_BINARY;
}

static bool parse_start(struct consumer_settings *out, struct field_value value, int64_t now_ms) {
    static const char *const places[] = {
        [STREAM_NEXT] = "next", [STREAM_FIRST] = "first", [STREAM_LAST] = "last"};
    uint64_t seconds;
    int64_t number;
    struct bytes text;
    if (field_get_int(value, &number)) {
        out->start = STREAM_OFFSET;
        out->start_at = number < 0 ? 0 : number;
        return true;
    }
    out->start = STREAM_TIME;
    if (field_get_timestamp(value, &seconds)) {
        if (__builtin_mul_overflow(seconds, 1000, &out->start_at))
            out->start_at = INT64_MAX;
        return true;
    }
    if (!get_text(value, &text))
        return false;
    if (parse_age_ms(text, &number)) {
        out->start_at = number < now_ms ? now_ms - number : 0;
        return true;
    }
    for (out->start = 0; out->start < ARRAY_LEN(places); out->start++)
        if (bytes_is(text, places[out->start]))
            return true;
    return false;
}

static bool parse_filter(struct consumer_settings *out, struct field_value value) {
    out->has_filter = true;
    out->filter = value.data;
    out->filter_is_list = value.type == FIELD_ARRAY;
    if (!out->filter_is_list)
        return get_text(value, &out->filter);
    for (struct bytes rest = out->filter, text; array_next(&rest, &value);)
        if (!get_text(value, &text))
            return false;
    return true;
}

static bool parse_one(struct consumer_settings *out, int id, struct field_value value,
                      int64_t now_ms, const char *label, struct error *err) {
    const struct argument *argument = &consumer_arguments[id];
    if (id == OFFSET)
        return parse_start(out, value, now_ms) ||
               error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg '%s' for %s: {invalid_stream_offset_arg,{%s,<<\"%s\">>}}",
                         argument->name, label, field_type_name(value.type),
                         field_format(value).text);
    if (id == FILTER)
        return parse_filter(out, value) ||
               error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg '%s' for %s: expected a string or an array of strings",
                         argument->name, label);
    int64_t number;
    if (!argument_check(argument, value, label, err) || !argument_number(argument, value, &number))
        return false;
    if (id == PRIORITY) {
        out->priority = number;
    } else if (id == TIMEOUT) {
        out->has_timeout = true;
        out->timeout_ms = number > 0 ? number : UNLIMITED;
    } else {
        out->match_unfiltered = number;
    }
    return true;
}

bool consumer_settings_parse(struct consumer_settings *out, const struct queue_def *queue,
                             struct bytes arguments, int64_t now_ms, struct error *err) {
    *out = (struct consumer_settings){.timeout_ms = UNLIMITED};
    for (int id = 0; id < CONSUMER_ARGUMENT_COUNT; id++) {
        const struct argument *argument = &consumer_arguments[id];
        struct field_value value = table_find(arguments, argument->name);
        if (value.type == FIELD_ABSENT)
            continue;
        struct label label = queue_label(queue);
        if (!(argument->targets & (1U << queue->type)))
            return argument_refuse_for_type(bytes_of(argument->name), queue->type, label.text, err);
        if (id >= SQL ? !selector_check(arguments, err)
                      : !parse_one(out, id, value, now_ms, label.text, err))
            return false;
    }
    return true;
}

bool consumer_filter_matches(const struct consumer_settings *settings, struct bytes headers) {
    struct bytes value;
    if (!settings->has_filter)
        return true;
    if (!get_text(table_find(headers, "x-stream-filter-value"), &value))
        return settings->match_unfiltered;
    if (!settings->filter_is_list)
        return bytes_equal(value, settings->filter);
    struct field_value wanted;
    for (struct bytes rest = settings->filter; array_next(&rest, &wanted);)
        if (bytes_equal(value, wanted.data))
            return true;
    return false;
}
