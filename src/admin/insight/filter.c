#include "admin/insight/filter.h"

#include "amqp/properties.h"
#include "amqp/table.h"
#include "base/memory.h"

#include <inttypes.h>

enum { MAX_IDS = 1000 };

json_t *json_from_id(uint64_t id) {
    return json_sprintf("%" PRIu64, id);
}

bool json_to_id(const json_t *value, uint64_t *id) {
    if (!json_is_integer(value))
        return bytes_to_u64(json_bytes(value), id);
    *id = (uint64_t)json_integer_value(value);
    return json_integer_value(value) >= 0;
}

static int ascending(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void read_ids(struct filter *filter, struct json_reader *match) {
    const json_t *ids = json_object_get(match->object, "ids");
    if (ids == NULL || json_is_null(ids))
        return;
    size_t count = json_array_size(ids);
    bool ok = json_is_array(ids) && count <= MAX_IDS;
    filter->by_id = true;
    filter->ids = memory_alloc(MAX_IDS * sizeof(uint64_t));
    while (ok && filter->id_count < count) {
        ok = json_to_id(json_array_get(ids, filter->id_count), &filter->ids[filter->id_count]);
        filter->id_count += ok;
    }
    qsort(filter->ids, filter->id_count, sizeof(uint64_t), ascending);
    if (!ok)
        json_refuse(match, "ids", "a list of at most 1000 message ids");
}

/* A misspelt condition must not turn "move these" into "move everything". */
static void refuse_unknown_conditions(json_t *source, struct json_reader *request) {
    static const char *const known[] = {"routing_key", "body", "header", "header_value", "ids"};
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        count += json_object_get(source, known[i]) != NULL;
    if (!json_is_object(source) || count < json_object_size(source))
        json_refuse(request, "match",
                    "an object of routing_key, body, header, header_value and ids");
}

void filter_read(struct filter *filter, struct json_reader *request) {
    json_t *source = json_object_get(request->object, "match");
    *filter = (struct filter){0};
    if (source == NULL || json_is_null(source))
        return;
    refuse_unknown_conditions(source, request);
    struct json_reader match = {source, request->err, request->failed};
    filter->source = json_incref(source);
    filter->routing_key = json_read_text(&match, "routing_key", "");
    filter->body = json_read_text(&match, "body", "");
    filter->header = json_read_text(&match, "header", "");
    filter->header_value = json_read_text(&match, "header_value", "");
    read_ids(filter, &match);
    request->failed = match.failed;
}

void filter_free(struct filter *filter) {
    json_decref(filter->source);
    free(filter->ids);
    *filter = (struct filter){0};
}

uint64_t filter_first_id(const struct filter *filter) {
    return filter->id_count > 0 ? filter->ids[0] : 0;
}

bool filter_ends_at(const struct filter *filter, uint64_t id) {
    return filter->by_id && (filter->id_count == 0 || id >= filter->ids[filter->id_count - 1]);
}

static bool contains(struct bytes text, struct bytes part) {
    return part.len == 0 ||
           (text.len >= part.len && memmem(text.data, text.len, part.data, part.len) != NULL);
}

/* It recurses: headers nest at most TABLE_MAX_DEPTH deep */
static bool value_contains(struct field_value value, struct bytes part) {
    struct field field;
    struct bytes rest = value.data;
    switch (value.type) {
    case FIELD_ABSENT:
        return false;
    case FIELD_STRING:
    case FIELD_BINARY:
        return contains(value.data, part);
    case FIELD_TABLE:
    case FIELD_ARRAY:
        while (value.type == FIELD_TABLE ? table_next(&rest, &field)
                                         : array_next(&rest, &field.value))
            if (value_contains(field.value, part))
                return true;
        return part.len == 0;
    default:
        return contains(bytes_of(field_format(value).text), part);
    }
}

static bool headers_match(const struct filter *filter, const struct message *message) {
    if (filter->header.len == 0 && filter->header_value.len == 0)
        return true;
    struct field_value value = {FIELD_TABLE, properties_headers(message->properties)};
    if (filter->header.len > 0)
        value = table_find_bytes(value.data, filter->header);
    return value_contains(value, filter->header_value);
}

bool filter_matches(const struct filter *filter, uint64_t id, const struct message *message) {
    if (filter->by_id && bsearch(&id, filter->ids, filter->id_count, sizeof id, ascending) == NULL)
        return false;
    return contains(message->routing_key, filter->routing_key) && headers_match(filter, message) &&
           contains(message->body, filter->body);
}
