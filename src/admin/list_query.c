#include "admin/list_query.h"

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

bool list_query_read(struct list_query *query, const struct request *req, struct error *err) {
    *query = (struct list_query){.name = read_text(req, "name"),
                                 .sort = read_text(req, "sort"),
                                 .columns = read_text(req, "columns"),
                                 .use_regex = request_flag(req, "use_regex"),
                                 .reverse = request_flag(req, "sort_reverse"),
                                 .page_size = DEFAULT_PAGE_SIZE};
    if (!read_count(req, "page", UINT32_MAX, &query->page))
        return error_set(err, REPLY_PLAIN, "'page' must be a number from 1 up");
    if (query->page > 0 && !read_count(req, "page_size", MAX_PAGE_SIZE, &query->page_size))
        return error_set(err, REPLY_PLAIN, "'page_size' must be from 1 to %d", MAX_PAGE_SIZE);
    if (query->name != NULL && strlen(query->name) > MAX_FILTER_BYTES)
        return error_set(err, REPLY_PLAIN, "'name' may be at most %d bytes", MAX_FILTER_BYTES);
    return true;
}

static bool sorts_by(const struct list_query *query, const char *member) {
    return query->sort != NULL && strcmp(query->sort, member) == 0;
}

bool list_query_sorts_rows(const struct list_query *query) {
    return query->sort != NULL && !sorts_by(query, "name") && !sorts_by(query, "vhost");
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

bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err) {
    if (query->name == NULL)
        return true;
    struct pattern *pattern = compile_filter(query, err);
    if (pattern == NULL)
        return false;
    struct pattern_budget budget = pattern_budget_for_names();
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (pattern_matches_within(pattern, entries[i].key.name, &budget))
            entries[kept++] = entries[i];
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

static int compare_entries(const void *left, const void *right, void *ctx) {
    const struct list_entry *a = left, *b = right;
    const struct list_query *query = ctx;
    int order = sorts_by(query, "name") ? bytes_compare(a->key.name, b->key.name)
                                        : compare_values(a->order, b->order);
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
