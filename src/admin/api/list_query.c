#include "admin/api/list_query.h"

#include "admin/api/cells.h"
#include "base/cursor.h"
#include "base/numbers.h"
#include "base/pattern.h"

#include <assert.h>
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

/* As in RabbitMQ, both kinds of filter ignore case. */
struct filter {
    struct bytes text;
    struct pattern *pattern; /* or NULL */
    struct pattern_budget budget;
};

static struct pattern *compile_ignoring_case(const char *expression, struct error *err) {
    char *source = memory_printf("(?i)%s", expression);
    struct pattern *pattern = pattern_compile(bytes_of(source), err);
    free(source);
    return pattern;
}

static uint8_t lower_case(uint8_t c) {
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

static bool contains(struct bytes text, struct bytes part) {
    for (size_t start = 0; start + part.len <= text.len; start++) {
        size_t same = 0;
        while (same < part.len &&
               lower_case(text.data[start + same]) == lower_case(part.data[same]))
            same++;
        if (same == part.len)
            return true;
    }
    return false;
}

static bool matches(struct filter *filter, struct bytes text) {
    return filter->pattern != NULL ? pattern_matches_within(filter->pattern, text, &filter->budget)
                                   : contains(text, filter->text);
}

static bool matches_any(struct filter *filter, struct bytes texts) {
    for (struct cursor in = cursor_over(texts); cursor_has_more(&in);)
        if (matches(filter, cells_next_text(&in)))
            return true;
    return false;
}

bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err) {
    if (query->name == NULL)
        return true;
    struct filter filter = {bytes_of(query->name), .budget = pattern_budget_for_names()};
    if (query->use_regex && (filter.pattern = compile_ignoring_case(query->name, err)) == NULL)
        return false;
    bool by_cells = list_query_filters_rows(query);
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (by_cells ? matches_any(&filter, entries[i].cells)
                     : matches(&filter, entries[i].key.name)) {
            entries[kept] = entries[i];
            entries[kept++].cells = (struct bytes){0};
        }
    }
    *count = kept;
    pattern_free(&filter.pattern);
    return pattern_budget_check(&filter.budget, err);
}

struct sorting {
    bool by_name, reverse;
    uint64_t random;
};

static int compare_entries(const void *left, const void *right, void *ctx) {
    const struct list_entry *a = left, *b = right;
    const struct sorting *sorting = ctx;
    int order = sorting->by_name ? bytes_compare(a->key.name, b->key.name)
                                 : cells_compare(a->cells, b->cells);
    if (order == 0 && a->key.vhost.data != b->key.vhost.data)
        order = bytes_compare(a->key.vhost, b->key.vhost);
    if (order == 0)
        order = bytes_compare(a->key.name, b->key.name);
    if (order == 0)
        order = (a->position > b->position) - (a->position < b->position);
    return sorting->reverse ? -order : order;
}

static void swap(struct list_entry *a, struct list_entry *b) {
    struct list_entry was = *a;
    *a = *b;
    *b = was;
}

/* Returns where a random one of those entries belongs, with all lower ones before it. */
static size_t partition(struct sorting *sorting, struct list_entry *entries, size_t first,
                        size_t end) {
    assert(first < end);
    sorting->random = sorting->random * 6364136223846793005U + 1;
    struct list_entry *pivot = &entries[first];
    swap(pivot, &entries[first + (sorting->random >> 32) % (end - first)]);
    size_t low = first + 1, high = end - 1;
    for (;; swap(&entries[low++], &entries[high--])) {
        while (low <= high && compare_entries(&entries[low], pivot, sorting) < 0)
            low++;
        while (low <= high && compare_entries(&entries[high], pivot, sorting) > 0)
            high--;
        if (low > high)
            break;
    }
    swap(pivot, &entries[high]);
    return high;
}

/* Quickselect: afterwards the entries before `place` are the lowest of those from `first` to `end`.
 */
static void split_at(struct sorting *sorting, struct list_entry *entries, size_t first, size_t end,
                     size_t place) {
    while (first < place && place < end) {
        size_t pivot = partition(sorting, entries, first, end);
        if (pivot < place)
            first = pivot + 1;
        else
            end = pivot;
    }
}

void list_query_sort(const struct list_query *query, struct list_entry *entries, size_t count,
                     uint64_t seed) {
    struct sorting sorting = {sorts_by(query, "name"), query->reverse, seed};
    size_t first = query->page > 0 ? min_u64((query->page - 1) * query->page_size, count) : 0;
    size_t end = query->page > 0 ? min_u64(first + query->page_size, count) : count;
    split_at(&sorting, entries, 0, count, end);
    split_at(&sorting, entries, 0, end, first);
    if (end - first > 1)
        qsort_r(entries + first, end - first, sizeof *entries, compare_entries, &sorting);
}
