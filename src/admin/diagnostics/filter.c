#include "admin/diagnostics/filter.h"

#include "base/checksum.h"
#include "base/memory.h"
#include "catalog/entities.h"
#include "codec/amqp091/table.h"
#include "message/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_IDS = 1000 };

static uint32_t checksum_of(const struct filter *filter, const struct browsed *found) {
    uint8_t queue_id[sizeof filter->queue_id];
    store_u64(queue_id, filter->queue_id);
    return filter->queue_id == 0
               ? 0
               : checksum(checksum(0, (struct bytes){queue_id, sizeof queue_id}), found->record);
}

json_t *json_from_position(uint64_t position) {
    return json_sprintf("%" PRIu64, position);
}

json_t *filter_id_of(const struct filter *filter, const struct browsed *found) {
    return filter->queue_id == 0
               ? json_from_position(found->id)
               : json_sprintf("%" PRIu64 "-%" PRIu32, found->id, checksum_of(filter, found));
}

static bool read_id(const json_t *value, struct chosen *id, bool *has_checksum) {
    struct bytes text = json_bytes(value);
    const uint8_t *dash = text.len > 0 ? memchr(text.data, '-', text.len) : NULL;
    *has_checksum = dash != NULL;
    *id = (struct chosen){.position = (uint64_t)json_integer_value(value)};
    if (dash == NULL)
        return json_is_integer(value) ? json_integer_value(value) >= 0
                                      : bytes_to_u64(text, &id->position);
    size_t length = (size_t)(dash - text.data);
    uint64_t sum = 0;
    bool ok = bytes_to_u64((struct bytes){text.data, length}, &id->position) &&
              bytes_to_u64(bytes_skip(text, length + 1), &sum) && sum <= UINT32_MAX;
    id->checksum = (uint32_t)sum;
    return ok;
}

bool json_to_position(const json_t *value, uint64_t *position) {
    struct chosen id;
    bool has_checksum;
    bool ok = read_id(value, &id, &has_checksum);
    *position = id.position;
    return ok;
}

static int by_position(const void *a, const void *b) {
    uint64_t left = ((const struct chosen *)a)->position,
             right = ((const struct chosen *)b)->position;
    return (left > right) - (left < right);
}

static int ascending(const void *a, const void *b) {
    uint32_t left = ((const struct chosen *)a)->checksum,
             right = ((const struct chosen *)b)->checksum;
    return by_position(a, b) != 0 ? by_position(a, b) : (left > right) - (left < right);
}

static void read_ids(struct filter *filter, struct json_reader *match) {
    const json_t *ids = json_object_get(match->object, "ids");
    if (ids == NULL || json_is_null(ids))
        return;
    size_t count = json_array_size(ids);
    bool ok = json_is_array(ids) && count <= MAX_IDS;
    filter->by_id = true;
    filter->ids = memory_alloc(MAX_IDS * sizeof *filter->ids);
    for (bool has_checksum; ok && filter->id_count < count; filter->id_count += ok)
        ok = read_id(json_array_get(ids, filter->id_count), &filter->ids[filter->id_count],
                     &has_checksum) &&
             has_checksum == (filter->queue_id != 0);
    qsort(filter->ids, filter->id_count, sizeof *filter->ids, ascending);
    if (!ok)
        json_refuse(match, "ids", "a list of at most 1000 message ids, as browsing gives them");
}

/* A misspelt condition must not turn "move these" into "move everything". */
static void refuse_unknown_conditions(json_t *source, struct json_reader *request) {
    static const char *const known[] = {
        "routing_key", "body",           "header",   "header_value",   "header_value_contains",
        "message_id",  "correlation_id", "property", "property_value", "ids"};
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        count += json_object_get(source, known[i]) != NULL;
    if (!json_is_object(source) || count < json_object_size(source))
        json_refuse(request, "match",
                    "an object of routing_key, body, header, header_value, header_value_contains, "
                    "message_id, correlation_id, property, property_value and ids");
}

/* An empty condition is refused too: it is often a script's unset variable. */
static struct bytes read_condition(struct json_reader *match, const char *name) {
    struct bytes text = json_read_text(match, name, "");
    if (text.len == 0 && json_is_string(json_object_get(match->object, name)))
        json_refuse(match, name, "left out or not empty, since an empty one matches every message");
    return text;
}

void filter_read(struct filter *filter, struct json_reader *request,
                 const struct queue_def *queue) {
    json_t *source = json_object_get(request->object, "match");
    *filter = (struct filter){.queue_id = queue_traits(queue)->is_log ? 0 : queue->id};
    if (source == NULL || json_is_null(source))
        return;
    refuse_unknown_conditions(source, request);
    struct json_reader match = {source, request->err, request->failed};
    filter->source = json_incref(source);
    filter->routing_key = read_condition(&match, "routing_key");
    filter->body = read_condition(&match, "body");
    filter->header = read_condition(&match, "header");
    filter->header_value = read_condition(&match, "header_value");
    filter->header_value_contains = read_condition(&match, "header_value_contains");
    filter->message_id = read_condition(&match, "message_id");
    filter->correlation_id = read_condition(&match, "correlation_id");
    filter->property_value = read_condition(&match, "property_value");
    struct bytes property = read_condition(&match, "property");
    filter->names_property = property.len > 0;
    filter->property = view_field_named(property);
    if (filter->names_property &&
        (filter->property == VIEW_FIELDS || filter->property == VIEW_HEADERS))
        json_refuse(&match, "property", "the name of a property, such as type or app_id");
    read_ids(filter, &match);
    request->failed = match.failed;
}

void filter_read_strictly(struct filter *filter, struct json_reader *request,
                          const struct queue_def *queue) {
    filter_read(filter, request, queue);
    bool is_empty = filter->source != NULL && json_object_size(filter->source) == 0;
    const char *name;
    json_t *condition;
    json_object_foreach(filter->source, name, condition) {
        is_empty |= json_is_null(condition) ||
                    (json_is_array(condition) && json_array_size(condition) == 0);
    }
    if (is_empty)
        json_refuse(request, "match",
                    "left out to take every message, or have conditions that are not empty");
}

void filter_free(struct filter *filter) {
    json_decref(filter->source);
    free(filter->ids);
    *filter = (struct filter){0};
}

uint64_t filter_first_position(const struct filter *filter) {
    return filter->id_count > 0 ? filter->ids[0].position : 0;
}

bool filter_ends_at(const struct filter *filter, uint64_t position) {
    return filter->by_id &&
           (filter->id_count == 0 || position >= filter->ids[filter->id_count - 1].position);
}

static bool contains(struct bytes text, struct bytes part) {
    return part.len == 0 ||
           (text.len >= part.len && memmem(text.data, text.len, part.data, part.len) != NULL);
}

typedef bool text_test(struct bytes text, struct bytes wanted);

/* 19.9, 19.90 and 1.99e1 are one number. A NUL follows `wanted`, as it is a JSON string. */
static bool fraction_matches(struct field_value value, struct bytes wanted, text_test *matches) {
    double number;
    if (!field_get_double(value, &number))
        number = (int32_t)load_u32(value.data.data + 1) / pow(10, value.data.data[0]);
    char shown[32], *end;
    (void)snprintf(shown, sizeof shown, "%.15g", number);
    double given = strtod((const char *)wanted.data, &end);
    return matches(bytes_of(shown), wanted) ||
           (end == (const char *)wanted.data + wanted.len &&
            (value.type == FIELD_FLOAT ? (float)given == (float)number : given == number));
}

/* Recursive; headers nest at most TABLE_MAX_DEPTH deep. */
static bool value_matches(struct field_value value, struct bytes wanted, text_test *matches) {
    struct field field;
    struct bytes rest = value.data;
    if (wanted.len == 0)
        return true;
    switch (value.type) {
    case FIELD_STRING:
    case FIELD_BINARY:
        return matches(value.data, wanted);
    case FIELD_DECIMAL:
    case FIELD_FLOAT:
    case FIELD_DOUBLE:
        return fraction_matches(value, wanted, matches);
    case FIELD_TABLE:
    case FIELD_ARRAY:
        while (value.type == FIELD_TABLE ? table_next(&rest, &field)
                                         : array_next(&rest, &field.value))
            if (value_matches(field.value, wanted, matches))
                return true;
        return false;
    default:
        return matches(bytes_of(field_format(value).text), wanted);
    }
}

static bool headers_match(const struct filter *filter, const struct message_view *view) {
    if (filter->header.len + filter->header_value.len + filter->header_value_contains.len == 0)
        return true;
    struct field_value value = {FIELD_TABLE, view_bytes(view, VIEW_HEADERS)};
    if (filter->header.len > 0)
        value = table_find_bytes(value.data, filter->header);
    return value.type != FIELD_ABSENT && value_matches(value, filter->header_value, bytes_equal) &&
           value_matches(value, filter->header_value_contains, contains);
}

static bool property_is(const struct message_view *view, enum view_field field,
                        struct bytes wanted) {
    uint64_t number;
    if (!view_has(view, field) || wanted.len == 0)
        return view_has(view, field);
    return view_field_is_text(field)
               ? bytes_equal(view_bytes(view, field), wanted)
               : bytes_to_u64(wanted, &number) && number == view_number(view, field);
}

static bool properties_match(const struct filter *filter, const struct message_view *view) {
    if ((filter->message_id.len > 0 && !property_is(view, VIEW_MESSAGE_ID, filter->message_id)) ||
        (filter->correlation_id.len > 0 &&
         !property_is(view, VIEW_CORRELATION_ID, filter->correlation_id)))
        return false;
    if (filter->names_property)
        return property_is(view, filter->property, filter->property_value);
    bool by_value = filter->property_value.len > 0;
    for (enum view_field any = 0; by_value && any < VIEW_FIELDS; any++)
        if (any != VIEW_HEADERS && property_is(view, any, filter->property_value))
            return true;
    return !by_value;
}

static bool is_chosen(const struct filter *filter, const struct browsed *found) {
    struct chosen id = {.position = found->id};
    if (bsearch(&id, filter->ids, filter->id_count, sizeof id, by_position) == NULL)
        return false;
    id.checksum = checksum_of(filter, found);
    return bsearch(&id, filter->ids, filter->id_count, sizeof id, ascending) != NULL;
}

bool filter_matches(const struct filter *filter, const struct browsed *found,
                    const struct message *message) {
    if ((filter->by_id && !is_chosen(filter, found)) ||
        !contains(message->routing_key, filter->routing_key))
        return false;
    struct message_view view = {0};
    view_read(&view, &message_formats, message);
    bool matches = headers_match(filter, &view) && properties_match(filter, &view) &&
                   contains(view.body, filter->body);
    view_free(&view);
    return matches;
}
