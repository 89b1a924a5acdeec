/* list_query.h: what a query string asks of a list: which rows, in which order, and which page. */
#pragma once

#include "admin/api/listing.h"

struct list_query {
    /* Each may be NULL. All but `name` are members of the rows, separated by commas. */
    const char *name, *name_in, *sort, *columns;
    bool use_regex, reverse;
    uint64_t page, page_size; /* page 0 asks for a plain array of everything */
};

struct list_entry {
    struct listing_key key;
    struct bytes cells; /* to filter by, and later to sort by; empty if the key suffices */
    size_t position;
};

bool list_query_read(struct list_query *query, const struct request *req, struct error *err);

/* Whether the filter or the order needs the rows, and not just their keys. */
bool list_query_filters_rows(const struct list_query *query);
bool list_query_sorts_rows(const struct list_query *query);

/* Any thread may call these two. The first lowers *count, and empties the entries' cells. The
 * second puts in order only the page that was asked for; `seed` should be random. */
bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err);
void list_query_sort(const struct list_query *query, struct list_entry *entries, size_t count,
                     uint64_t seed);
