#include "admin/api/listing.h"

#include "admin/api/cells.h"
#include "admin/api/columns.h"
#include "admin/api/figures.h"
#include "admin/api/list_query.h"
#include "admin/api/traffic.h"
#include "admin/http/text.h"
#include "admin/json.h"
#include "admin/remote.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ROWS_PER_SLICE = 32,
    SHORTCUTS_PER_SLICE = 2048,
    ENTRIES_SORTED_ON_LOOP = 1000,
    TEXT_BLOCK_BYTES = 32 * 1024
};

struct listing {
    struct request *req;
    const struct listing_kind *kind;
    void *ctx;
    struct list_query query;

    struct list_entry *entries;
    size_t count, capacity, total_count;
    uint8_t *text; /* free room for the keys' bytes */
    size_t text_room;

    /* A pass describes the entries from `next` up to `end`, a slice at a time. */
    size_t next, end, rows_sent;
    const char *columns; /* what the pass needs of each row, or NULL */
    void (*take_row)(struct listing *listing, struct list_entry *entry, json_t *row);
    void (*slice_done)(struct listing *listing);
    void (*pass_done)(struct listing *listing);

    struct cells cells;
    struct bytes measured; /* the member of `columns` that the nodes are asked for, if any */
    uint64_t seed;

    bool failed;
    struct error err;

    json_t *fetched;
    void (*fetch_done)(struct request *req, void *ctx, json_t *rows);
};

static void free_listing(void *ctx) {
    struct listing *listing = ctx;
    free(listing->entries);
    json_decref(listing->fetched);
}

static struct listing *new_listing(struct request *req, const struct listing_kind *kind,
                                   void *ctx) {
    struct listing *listing = request_alloc(req, sizeof *listing);
    *listing =
        (struct listing){.req = req, .kind = kind, .ctx = ctx, .cells.out = request_buffer(req)};
    request_on_end(req, free_listing, listing);
    return listing;
}

static struct bytes keep(struct listing *listing, struct bytes text) {
    if (text.len == 0)
        return bytes_of("");
    if (text.len > listing->text_room) {
        listing->text_room = max_u64(text.len, TEXT_BLOCK_BYTES);
        listing->text = request_alloc(listing->req, listing->text_room);
    }
    struct bytes kept = {listing->text, text.len};
    listing->text = bytes_put(listing->text, text);
    listing->text_room -= text.len;
    return kept;
}

void listing_add(struct listing *listing, struct listing_key key) {
    struct bytes last_vhost =
        listing->count > 0 ? listing->entries[listing->count - 1].key.vhost : bytes_of("");
    key.vhost = bytes_equal(key.vhost, last_vhost) ? last_vhost : keep(listing, key.vhost);
    key.name = keep(listing, key.name);
    key.data = keep(listing, key.data);
    listing->entries = array_reserve(listing->entries, &listing->capacity, listing->count + 1,
                                     sizeof *listing->entries);
    listing->entries[listing->count] = (struct list_entry){.key = key, .position = listing->count};
    listing->count++;
}

json_t *listing_key_json(const struct listing_key *key) {
    return json_pack("[oooIII]", json_from_bytes(key->vhost), json_from_bytes(key->name),
                     json_from_bytes(key->data), (json_int_t)key->id, (json_int_t)key->node,
                     (json_int_t)key->number);
}

struct listing_key listing_key_read(const json_t *json) {
    return (struct listing_key){.vhost = json_bytes(json_array_get(json, 0)),
                                .name = json_bytes(json_array_get(json, 1)),
                                .data = json_bytes(json_array_get(json, 2)),
                                .id = (uint64_t)json_integer_value(json_array_get(json, 3)),
                                .node = (uint32_t)json_integer_value(json_array_get(json, 4)),
                                .number = (uint32_t)json_integer_value(json_array_get(json, 5))};
}

json_t *listing_answer(struct admin *admin, json_t *args,
                       json_t *(*describe)(struct admin *admin, const struct listing_key *key,
                                           struct history history)) {
    const json_t *keys = json_object_get(args, "keys");
    const char *columns = json_string_value(json_object_get(args, "columns"));
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(keys); i++) {
        struct listing_key key = listing_key_read(json_array_get(keys, i));
        json_t *row = describe(admin, &key, history_from_args(args));
        json_array_append_new(rows, row != NULL ? columns_select(columns, row) : json_null());
    }
    return rows;
}

static size_t slice_size(const struct listing *listing) {
    return min_u64(listing->end - listing->next, ROWS_PER_SLICE);
}

/* `answers` has each node's rows for the slice. */
static json_t *make_row(struct listing *listing, size_t index, json_t *answers) {
    const struct listing_key *key = &listing->entries[listing->next + index].key;
    json_t *live = NULL, *answer;
    const char *node;
    json_object_foreach(answers, node, answer) {
        json_t *share = json_array_get(answer, index);
        if (json_object_get(live, "state") == NULL || json_object_get(share, "state") == NULL)
            live = traffic_add(live, share);
    }
    if (listing->kind->describe == NULL)
        return live;
    json_t *row = listing->kind->describe(listing->req, key, listing->ctx);
    if (row != NULL && live != NULL) {
        json_object_update_missing(live, row);
        json_decref(row);
        return live;
    }
    json_decref(live);
    return row;
}

static void finish_slice(struct request *req, void *ctx, json_t *answers) {
    (void)req;
    struct listing *listing = ctx;
    size_t count = slice_size(listing);
    for (size_t i = 0; i < count; i++) {
        json_t *row = make_row(listing, i, answers);
        if (row != NULL)
            listing->take_row(listing, &listing->entries[listing->next + i], row);
    }
    listing->next += count;
    listing->slice_done(listing);
}

static void describe_slice(struct request *req, void *ctx) {
    struct listing *listing = ctx;
    if (listing->kind->procedure == NULL || slice_size(listing) == 0) {
        finish_slice(req, listing, NULL);
        return;
    }
    json_t *args = history_args(req), *keys = json_array();
    for (size_t i = 0; i < slice_size(listing); i++)
        json_array_append_new(keys, listing_key_json(&listing->entries[listing->next + i].key));
    json_object_set_new(args, "keys", keys);
    if (listing->columns != NULL)
        json_set_bytes(args, "columns", bytes_of(listing->columns));
    remote_gather(req, listing->kind->procedure, args, finish_slice, listing);
}

static uint64_t page_count(const struct listing *listing) {
    return (listing->count + listing->query.page_size - 1) / listing->query.page_size;
}

static void send_row(struct listing *listing, struct list_entry *entry, json_t *row) {
    (void)entry;
    struct buffer *out = stream_output(listing->req);
    if (listing->rows_sent++ > 0)
        write_u8(out, ',');
    row = columns_select(listing->query.columns, row);
    json_append_rounded(out, row);
    json_decref(row);
}

static void slice_sent(struct listing *listing) {
    if (listing->next < listing->end) {
        stream_continue(listing->req);
        return;
    }
    struct buffer *out = stream_output(listing->req);
    write_u8(out, ']');
    if (listing->query.page > 0 && remote_silent_nodes(listing->req) != NULL) {
        write_bytes(out, bytes_of(",\"silent_nodes\":"));
        json_append(out, remote_silent_nodes(listing->req));
    }
    if (listing->query.page > 0)
        buffer_printf(out,
                      ",\"filtered_count\":%zu,\"item_count\":%zu,\"page\":%" PRIu64
                      ",\"page_count\":%" PRIu64 ",\"page_size\":%" PRIu64 ",\"total_count\":%zu}",
                      listing->count, listing->rows_sent, listing->query.page, page_count(listing),
                      listing->query.page_size, listing->total_count);
    stream_finish(listing->req);
}

/* Clients check the error's name to decide whether to go back a page. */
static void reply_paging_error(struct request *req, const char *name, const char *reason) {
    reply_json(req, 400, json_pack("{ss ss}", "error", name, "reason", reason));
}

static void send_rows(struct request *req, void *ctx) {
    struct listing *listing = ctx;
    const struct list_query *query = &listing->query;
    if (query->page > max_u64(page_count(listing), 1)) {
        reply_paging_error(req, "page_out_of_range", "Page out of range: the list has fewer pages");
        return;
    }
    listing->next = query->page > 0 ? (query->page - 1) * query->page_size : 0;
    listing->end = query->page > 0 ? min_u64(listing->next + query->page_size, listing->count)
                                   : listing->count;
    listing->columns = query->columns;
    listing->take_row = send_row;
    listing->slice_done = slice_sent;
    write_bytes(stream_output(req), bytes_of(query->page > 0 ? "{\"items\":[" : "["));
    reply_stream(req, "application/json", describe_slice, listing);
}

static void sort_entries(void *ctx) {
    struct listing *listing = ctx;
    list_query_sort(&listing->query, listing->entries, listing->count, listing->seed);
}

static void sort_and_send(struct listing *listing) {
    listing->seed = os_random_u64(request_node(listing->req)->os);
    if (listing->count > ENTRIES_SORTED_ON_LOOP) {
        request_work(listing->req, sort_entries, send_rows, listing);
    } else {
        sort_entries(listing);
        send_rows(listing->req, listing);
    }
}

static void continue_pass(struct listing *listing) {
    if (listing->next < listing->end)
        request_later(listing->req, describe_slice, listing);
    else
        listing->pass_done(listing);
}

/* Gives `take_row` these columns of every entry's row. */
static void start_pass(struct listing *listing, const char *columns,
                       void (*take_row)(struct listing *, struct list_entry *, json_t *),
                       void (*done)(struct listing *)) {
    listing->next = 0;
    listing->end = listing->count;
    listing->columns = columns;
    listing->take_row = take_row;
    listing->slice_done = continue_pass;
    listing->pass_done = done;
    describe_slice(listing->req, listing);
}

static void keep_cells(struct listing *listing, struct list_entry *entry) {
    entry->cells = keep(listing, buffer_bytes(listing->cells.out));
    listing->cells.out->len = 0;
}

static void take_cells_of_row(struct listing *listing, struct list_entry *entry, json_t *row) {
    for (struct bytes rest = bytes_of(listing->columns); rest.len > 0;) {
        struct bytes member = text_take_until(&rest, ',');
        cells_add_json(&listing->cells, member, columns_find(member, row));
    }
    keep_cells(listing, entry);
    json_decref(row);
}

static bool is_among(struct bytes member, const char *const *members) {
    while (*members != NULL && !bytes_is(member, *members))
        members++;
    return *members != NULL;
}

/* Whether every member has a shortcut, and at most one needs the nodes. */
static bool find_shortcuts(struct listing *listing) {
    const struct listing_shortcuts *shortcuts = listing->kind->shortcuts;
    listing->measured = (struct bytes){0};
    for (struct bytes rest = bytes_of(listing->columns); shortcuts != NULL && rest.len > 0;) {
        struct bytes member = text_take_until(&rest, ',');
        if (is_among(member, shortcuts->of_key))
            continue;
        if (listing->measured.len > 0 || shortcuts->is_measured == NULL ||
            !shortcuts->is_measured(member, listing->cells.are_texts))
            return false;
        listing->measured = member;
    }
    return shortcuts != NULL;
}

static size_t shortcut_slice_size(const struct listing *listing) {
    return min_u64(listing->count - listing->next, SHORTCUTS_PER_SLICE);
}

static void start_shortcut_slice(struct request *req, void *ctx);

static void finish_shortcut_slice(struct request *req, void *ctx, json_t *answers) {
    struct listing *listing = ctx;
    struct figure figures[SHORTCUTS_PER_SLICE] = {0};
    size_t count = shortcut_slice_size(listing);
    figures_sum(answers, figures, count);
    struct bytes members = bytes_of(listing->columns);
    for (size_t i = 0; i < count; i++) {
        struct list_entry *entry = &listing->entries[listing->next++];
        for (struct bytes rest = members; rest.len > 0;)
            listing->kind->shortcuts->add(req, &entry->key, text_take_until(&rest, ','), figures[i],
                                          &listing->cells);
        keep_cells(listing, entry);
    }
    if (listing->next < listing->count)
        request_later(req, start_shortcut_slice, listing);
    else
        listing->pass_done(listing);
}

static void start_shortcut_slice(struct request *req, void *ctx) {
    struct listing *listing = ctx;
    size_t count = shortcut_slice_size(listing);
    if (listing->measured.len == 0 || count == 0)
        finish_shortcut_slice(req, listing, NULL);
    else
        remote_gather(req, listing->kind->shortcuts->procedure,
                      figures_ask(listing->entries + listing->next, count, listing->measured),
                      finish_shortcut_slice, listing);
}

/* Gives every entry the cells of these members. */
static void collect_cells(struct listing *listing, const char *members, bool as_texts,
                          void (*done)(struct listing *)) {
    listing->columns = members;
    listing->cells.are_texts = as_texts;
    if (!find_shortcuts(listing)) {
        start_pass(listing, members, take_cells_of_row, done);
        return;
    }
    listing->next = 0;
    listing->pass_done = done;
    start_shortcut_slice(listing->req, listing);
}

static void order_entries(struct request *req, void *ctx) {
    struct listing *listing = ctx;
    if (listing->failed)
        reply_failure(req, &listing->err);
    else if (list_query_sorts_rows(&listing->query))
        collect_cells(listing, listing->query.sort, false, sort_and_send);
    else
        sort_and_send(listing);
}

static void filter_entries(void *ctx) {
    struct listing *listing = ctx;
    listing->failed =
        !list_query_filter(&listing->query, listing->entries, &listing->count, &listing->err);
}

static void filter_and_order(struct listing *listing) {
    request_work(listing->req, filter_entries, order_entries, listing);
}

static void keep_row(struct listing *listing, struct list_entry *entry, json_t *row) {
    (void)entry;
    json_array_append_new(listing->fetched, row);
}

static void all_fetched(struct listing *listing) {
    listing->fetch_done(listing->req, listing->ctx, listing->fetched);
}

void listing_collected(struct listing *listing) {
    listing->total_count = listing->count;
    if (listing->fetch_done != NULL) {
        listing->fetched = json_array();
        start_pass(listing, NULL, keep_row, all_fetched);
    } else if (list_query_filters_rows(&listing->query)) {
        collect_cells(listing, listing->query.name_in, true, filter_and_order);
    } else if (listing->query.name != NULL) {
        filter_and_order(listing);
    } else {
        order_entries(listing->req, listing);
    }
}

void listing_reply(struct request *req, const struct listing_kind *kind, void *ctx) {
    struct listing *listing = new_listing(req, kind, ctx);
    if (list_query_read(&listing->query, req, &listing->err))
        kind->collect(req, listing, ctx);
    else
        reply_paging_error(req, "invalid_pagination_parameters", error_detail(&listing->err));
}

void listing_fetch(struct request *req, const struct listing_kind *kind, void *ctx,
                   void (*done)(struct request *req, void *ctx, json_t *rows)) {
    struct listing *listing = new_listing(req, kind, ctx);
    listing->fetch_done = done;
    kind->collect(req, listing, ctx);
}

struct one_row {
    void (*finish)(struct request *req, json_t *row);
};

static void one_fetched(struct request *req, void *ctx, json_t *rows) {
    const struct one_row *one = ctx;
    json_t *row = json_incref(json_array_get(rows, 0));
    if (row == NULL)
        reply_not_found(req);
    else if (one->finish != NULL)
        one->finish(req, row);
    else
        reply_json(req, 200, row);
}

void listing_reply_one(struct request *req, const struct listing_kind *kind, struct listing_key key,
                       void (*finish)(struct request *req, json_t *row)) {
    struct one_row *one = request_alloc(req, sizeof *one);
    one->finish = finish;
    struct listing *listing = new_listing(req, kind, one);
    listing->fetch_done = one_fetched;
    listing_add(listing, key);
    listing_collected(listing);
}

static void collect_array(struct request *req, struct listing *listing, void *rows) {
    (void)req;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        listing_add(listing,
                    (struct listing_key){.vhost = json_bytes(json_object_get(row, "vhost")),
                                         .name = json_bytes(json_object_get(row, "name")),
                                         .id = i});
    }
    listing_collected(listing);
}

static json_t *describe_element(struct request *req, const struct listing_key *key, void *rows) {
    (void)req;
    return json_incref(json_array_get(rows, key->id));
}

void reply_list(struct request *req, json_t *rows) {
    static const struct listing_kind array = {.collect = collect_array,
                                              .describe = describe_element};
    listing_reply(req, &array, request_keep(req, rows));
}
