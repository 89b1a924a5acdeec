#include "admin/api/list_query.h"

#include "admin/api/columns.h"
#include "admin/http/text.h"
#include "admin/json.h"
#include "base/pattern.h"

#include <stdlib.h>

enum { DEFAULT_PAGE_SIZE = 100, MAX_PAGE_SIZE = 500, MAX_FILTER_BYTES = 1024 };

static const char *read_text(const struct request *req, const char *name) {
    const char *text = request_query(req, name);
    return text != NULL && *text != '\0' ? text : NULL;
}

static bool read_count(const struct request *req, const char *name, uint64_t most, uint64_t *out) {
    const char *text = read_text(req, name);
    return text == NULL || (bytes_to_u64(bytes_of(text), out) && *out >= 1 && *out <= most);
}

static bool is_too_long(const char *text) {
    return text != NULL && strlen(text) > MAX_FILTER_BYTES;
}

bool list_query_read(struct list_query *query, const struct request *req, struct error *err) {
    *query = (struct list_query){.name = read_text(req, "name"),
                                 .name_in = read_text(req, "name_in"),
                                 .sort = read_text(req, "sort"),
                                 .columns = read_text(req, "columns"),
                                 .use_regex = request_flag(req, "use_regex"),
                                 .reverse = request_flag(req, "sort_reverse"),
                                 .page_size = DEFAULT_PAGE_SIZE};
    if (!read_count(req, "page", UINT32_MAX, &query->page))
        return error_set(err, REPLY_PLAIN, "'page' must be a number from 1 up");
    if (query->page > 0 && !read_count(req, "page_size", MAX_PAGE_SIZE, &query->page_size))
        return error_set(err, REPLY_PLAIN, "'page_size' must be from 1 to %d", MAX_PAGE_SIZE);
    if (is_too_long(query->name))
        return error_set(err, REPLY_PLAIN, "'name' may be at most %d bytes", MAX_FILTER_BYTES);
    if (is_too_long(query->name_in) || is_too_long(query->sort))
        return error_set(err, REPLY_PLAIN, "'name_in' and 'sort' may be at most %d bytes",
                         MAX_FILTER_BYTES);
    return true;
}

static bool sorts_by(const struct list_query *query, const char *member) {
    return query->sort != NULL && strcmp(query->sort, member) == 0;
}

bool list_query_sorts_rows(const struct list_query *query) {
    return query->sort != NULL && !sorts_by(query, "name") && !sorts_by(query, "vhost");
}

bool list_query_filters_rows(const struct list_query *query) {
    return query->name != NULL && query->name_in != NULL && strcmp(query->name_in, "name") != 0;
}

/* A table is read as its names and values, and a flag that is set as its name. */
static void add_texts(json_t *texts, struct bytes name, json_t *value) {
    if (json_is_string(value))
        json_array_append_new(texts, json_copy(value));
    else if (json_is_integer(value))
        json_array_append_new(texts,
                              json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value)));
    else if (json_is_true(value))
        json_array_append_new(texts, json_from_bytes(name));
    for (size_t i = 0; i < json_array_size(value); i++)
        add_texts(texts, name, json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        json_array_append_new(texts, json_string(key));
        add_texts(texts, bytes_of("true"), member);
    }
}

json_t *list_query_texts(const struct list_query *query, json_t *row) {
    json_t *texts = json_array();
    for (struct bytes rest = bytes_of(query->name_in); rest.len > 0;) {
        struct bytes path = text_take_until(&rest, ',');
        add_texts(texts, path, columns_find(path, row));
    }
    return texts;
}

/* A member that the row lacks is left out, so the next one takes its place. */
json_t *list_query_order(const struct list_query *query, json_t *row) {
    json_t *order = json_array();
    for (struct bytes rest = bytes_of(query->sort); rest.len > 0;) {
        struct bytes path = text_take_until(&rest, ',');
        json_t *value = columns_find(path, row);
        if (json_is_object(value) || json_is_array(value))
            add_texts(order, path, value);
        else if (value != NULL)
            json_array_append_new(order, json_copy(value));
    }
    return order;
}

/* As in RabbitMQ, both kinds of filter ignore case. */
static struct pattern *compile_filter(const struct list_query *query, struct error *err) {
    struct buffer source = {0};
    write_bytes(&source, bytes_of("(?i)"));
    for (const char *c = query->name; *c != '\0'; c++) {
        if (query->use_regex)
            write_u8(&source, (uint8_t)*c);
        else
            buffer_printf(&source, "\\x%02x", (uint8_t)*c);
    }
    struct pattern *pattern = pattern_compile(buffer_bytes(&source), err);
    buffer_free(&source);
    return pattern;
}

static bool entry_matches(struct pattern *pattern, const struct list_entry *entry,
                          struct pattern_budget *budget) {
    for (size_t i = 0; i < json_array_size(entry->texts); i++)
        if (pattern_matches_within(pattern, json_bytes(json_array_get(entry->texts, i)), budget))
            return true;
    return entry->texts == NULL && pattern_matches_within(pattern, entry->key.name, budget);
}

bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err) {
    if (query->name == NULL)
        return true;
    struct pattern *pattern = compile_filter(query, err);
    if (pattern == NULL)
        return false;
    struct pattern_budget budget = pattern_budget_for_names();
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        bool matches = entry_matches(pattern, &entries[i], &budget);
        json_decref(entries[i].texts);
        entries[i].texts = NULL;
        if (matches)
            entries[kept++] = entries[i];
    }
    *count = kept;
    pattern_free(&pattern);
    return pattern_budget_check(&budget, err);
}

static int rank(const json_t *value) {
    if (json_is_string(value))
        return 4;
    if (json_is_number(value))
        return 3;
    return json_is_true(value) ? 2 : json_is_false(value);
}

static int compare_values(const json_t *a, const json_t *b) {
    if (rank(a) != rank(b))
        return rank(a) - rank(b);
    if (json_is_string(a))
        return bytes_compare(json_bytes(a), json_bytes(b));
    double x = json_number_value(a), y = json_number_value(b);
    return (x > y) - (x < y);
}

static int compare_orders(const json_t *a, const json_t *b) {
    int order = 0;
    for (size_t i = 0; order == 0 && (i < json_array_size(a) || i < json_array_size(b)); i++)
        order = compare_values(json_array_get(a, i), json_array_get(b, i));
    return order;
}

static int compare_entries(const void *left, const void *right, void *ctx) {
    const struct list_entry *a = left, *b = right;
    const struct list_query *query = ctx;
    int order = sorts_by(query, "name") ? bytes_compare(a->key.name, b->key.name)
                                        : compare_orders(a->order, b->order);
    if (order == 0)
        order = bytes_compare(a->key.vhost, b->key.vhost);
    if (order == 0)
        order = bytes_compare(a->key.name, b->key.name);
    if (order == 0)
        order = (a->position > b->position) - (a->position < b->position);
    return query->reverse ? -order : order;
}

void list_query_sort(const struct list_query *query, struct list_entry *entries, size_t count) {
    if (count > 1)
        qsort_r(entries, count, sizeof *entries, compare_entries, (void *)query);
}
