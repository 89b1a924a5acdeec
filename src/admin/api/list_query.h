/* list_query.h: what a query string asks of a list: which rows, in which order, and which page. */
#pragma once

#include "admin/api/listing.h"

struct list_query {
    /* Each may be NULL. All but `name` are members of the rows, separated by commas. */
    const char *name, *name_in, *sort, *columns;
    bool use_regex, reverse;
    uint64_t page, page_size; /* page 0 asks for a plain array of everything */
};

/* A key with the values that it is filtered and sorted by. Each array is NULL if the key
 * suffices. */
struct list_entry {
    struct listing_key key;
    json_t *texts, *order;
    size_t position;
};

bool list_query_read(struct list_query *query, const struct request *req, struct error *err);

/* Whether the filter or the order needs the rows, and not just their keys. */
bool list_query_filters_rows(const struct list_query *query);
bool list_query_sorts_rows(const struct list_query *query);

/* The values of a row to filter by, and to sort by, as a new array that shares nothing with the
 * row. */
json_t *list_query_texts(const struct list_query *query, json_t *row);
json_t *list_query_order(const struct list_query *query, json_t *row);

/* Any thread may call these two. The first lowers *count, and frees the entries' texts. */
bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err);
void list_query_sort(const struct list_query *query, struct list_entry *entries, size_t count);
