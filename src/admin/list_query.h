/* list_query.h: what a query string asks of a list: which rows, in which order, and which page. */
#pragma once

#include "admin/listing.h"

struct list_query {
    const char *name, *sort, *columns; /* each may be NULL */
    bool use_regex, reverse;
    uint64_t page, page_size; /* page 0 asks for a plain array of everything */
};

/* A key with what it is sorted by. */
struct list_entry {
    struct listing_key key;
    json_t *order; /* NULL if its row has no such member, or the key says it all */
    size_t position;
};

bool list_query_read(struct list_query *query, const struct request *req, struct error *err);

/* Whether the order needs the rows, and not just their keys. */
bool list_query_sorts_rows(const struct list_query *query);

/* Any thread may call these two. The first lowers *count. */
bool list_query_filter(const struct list_query *query, struct list_entry *entries, size_t *count,
                       struct error *err);
void list_query_sort(const struct list_query *query, struct list_entry *entries, size_t count);
