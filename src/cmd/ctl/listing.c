#include "cmd/ctl/listing.h"

#include "base/memory.h"
#include "base/printable.h"
#include "base/spelling.h"

#include <libsmartcols/libsmartcols.h>

enum { COLUMN_NAME_SIZE = 48, MAX_COLUMNS = 64 };

struct column {
    char title[COLUMN_NAME_SIZE], path[COLUMN_NAME_SIZE];
    struct bytes form;
};

struct columns {
    struct column at[MAX_COLUMNS];
    size_t count;
};

static void copy_name(char *to, struct bytes name) {
    snprintf(to, COLUMN_NAME_SIZE, "%.*s", BYTES_ARG(name));
    while ((to = strchr(to, '+')) != NULL)
        *to = ' ';
}

static void read_columns(const char *text, struct columns *out) {
    struct bytes rest = bytes_of(text), form, path, title;
    for (out->count = 0; word_next(&rest, ' ', &form); out->count++) {
        word_next(&form, ':', &path);
        word_next(&path, '=', &title);
        copy_name(out->at[out->count].title, title);
        copy_name(out->at[out->count].path, path.len > 0 ? path : title);
        out->at[out->count].form = form;
    }
}

static const struct column *find_column(const struct columns *columns, struct bytes title) {
    for (size_t i = 0; i < columns->count; i++)
        if (bytes_is(title, columns->at[i].title))
            return &columns->at[i];
    return NULL;
}

/* Columns of RabbitMQ's tools that Coney has no value for. They are not reported as
 * misspellings. */
static const struct {
    const char *titles, *reason;
} absent_columns[] = {
    {"messages_ram messages_ready_ram messages_unacknowledged_ram message_bytes_ram "
     "messages_paged_out message_bytes_paged_out disk_reads disk_writes",
     "queues share the node's cache and do no paging of their own"},
    {"pid reductions garbage_collection", "there are no Erlang processes"},
};

static bool refuse_column(struct call *call, const struct columns *all, struct bytes title) {
    for (size_t i = 0; i < sizeof absent_columns / sizeof *absent_columns; i++)
        if (words_contain(absent_columns[i].titles, ' ', title))
            return call_fail(call, EX_USAGE, "there is no column '%.*s': %s", BYTES_ARG(title),
                             absent_columns[i].reason);
    struct spelling spelling = {.typed = title};
    for (size_t i = 0; i < all->count; i++)
        spelling_offer(&spelling, all->at[i].title);
    if (spelling_is_close(&spelling))
        return call_fail(call, EX_USAGE, "there is no column '%.*s'; did you mean '%s'?",
                         BYTES_ARG(title), spelling.nearest);
    return call_fail(call, EX_USAGE, "there is no column '%.*s'; '%s help %s' lists them",
                     BYTES_ARG(title), call->program, call->command->name);
}

static bool pick(struct call *call, const struct columns *all, struct bytes titles, char separator,
                 struct columns *picked) {
    for (struct bytes title; word_next(&titles, separator, &title);) {
        const struct column *column = find_column(all, title);
        if (column == NULL && title.len > 0)
            return refuse_column(call, all, title);
        if (column != NULL && find_column(picked, title) == NULL)
            picked->at[picked->count++] = *column;
    }
    return true;
}

static bool choose_columns(struct call *call, struct columns *picked) {
    struct columns all;
    read_columns(call->command->columns, &all);
    picked->count = 0;
    size_t i;
    json_t *titles;
    json_array_foreach(call_value(call, "column"), i, titles) {
        if (!pick(call, &all, value_bytes(titles), ',', picked))
            return false;
    }
    if (picked->count == 0)
        pick(call, &all, words_of(call->command->default_columns), ' ', picked);
    if (picked->count == 0)
        *picked = all;
    return true;
}

bool listing_check_columns(struct call *call) {
    struct columns picked;
    return call->command->columns == NULL || choose_columns(call, &picked);
}

bool listing_shows_any(struct call *call, const char *columns) {
    struct columns shown, asked;
    choose_columns(call, &shown);
    read_columns(columns, &asked);
    for (size_t i = 0; i < asked.count; i++)
        if (find_column(&shown, bytes_of(asked.at[i].title)) != NULL)
            return true;
    return false;
}

bool listing_fetch(struct call *call, const char *request) {
    struct columns columns;
    struct buffer narrowed = {0};
    choose_columns(call, &columns);
    buffer_printf(&narrowed, "%s", request);
    if (call->command->default_columns != NULL) {
        buffer_printf(&narrowed, "%ccolumns=", strchr(request, '?') != NULL ? '&' : '?');
        for (size_t i = 0; i < columns.count; i++)
            buffer_printf(&narrowed, "%s%s", i > 0 ? "," : "", columns.at[i].path);
    }
    bool fetched = call_request(call, (const char *)narrowed.data, call->command->body);
    buffer_free(&narrowed);
    return fetched;
}

static json_t *cell_of(const json_t *row, const struct column *column, bool for_json) {
    json_t *value = value_at(row, bytes_of(column->path));
    if (bytes_is(column->form, "exchange"))
        return json_string("exchange");
    if (value == NULL || json_is_null(value))
        return json_string("");
    if (bytes_is(column->form, "pid"))
        return value_pid_of_name(value);
    if (bytes_is(column->form, "table") && for_json)
        return value_typed_table(value);
    if (bytes_is(column->form, "time") && !for_json)
        return value_date(value);
    if (!bytes_is(column->form, "json"))
        return json_incref(value);
    struct buffer text = {0};
    value_write_json(&text, value);
    value = value_from_bytes(buffer_bytes(&text));
    buffer_free(&text);
    return value;
}

static void print_as_json(const json_t *rows, const struct columns *columns) {
    puts("[");
    for (size_t r = 0; r < json_array_size(rows); r++) {
        json_t *object = json_object();
        for (size_t c = 0; c < columns->count; c++)
            json_object_set_new(object, columns->at[c].title,
                                cell_of(json_array_get(rows, r), &columns->at[c], true));
        fputs(r > 0 ? "," : "", stdout);
        print_json(object);
        json_decref(object);
    }
    puts("]");
}

/* A cell as it is shown, or with a NULL `row` its title. Valid until `shown` is used again. */
static const char *cell_text(struct buffer *shown, const json_t *row, const struct column *column) {
    if (row == NULL)
        return column->title;
    struct buffer text = {0};
    json_t *cell = cell_of(row, column, false);
    value_write(&text, cell);
    shown->len = 0;
    write_printable(shown, buffer_bytes(&text));
    write_u8(shown, 0);
    json_decref(cell);
    buffer_free(&text);
    return (const char *)shown->data;
}

static void print_quoted(const char *text) {
    putchar('"');
    for (; *text != '\0'; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

static void print_row(const json_t *row, const struct columns *columns, bool csv) {
    struct buffer shown = {0};
    for (size_t c = 0; c < columns->count; c++) {
        if (c > 0)
            putchar(csv ? ',' : '\t');
        if (csv)
            print_quoted(cell_text(&shown, row, &columns->at[c]));
        else
            fputs(cell_text(&shown, row, &columns->at[c]), stdout);
    }
    putchar('\n');
    buffer_free(&shown);
}

static void print_aligned(const json_t *rows, const struct columns *columns, bool headers) {
    struct libscols_table *table = scols_new_table();
    struct buffer shown = {0};
    scols_table_enable_noheadings(table, !headers);
    scols_table_enable_noencoding(table, 1);
    scols_table_set_column_separator(table, "  ");
    for (size_t c = 0; c < columns->count; c++) {
        const json_t *first = value_at(json_array_get(rows, 0), bytes_of(columns->at[c].path));
        scols_table_new_column(table, columns->at[c].title, 0,
                               json_is_number(first) ? SCOLS_FL_RIGHT : 0);
    }
    for (size_t r = 0; r < json_array_size(rows); r++) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        for (size_t c = 0; c < columns->count; c++)
            scols_line_set_data(line, c,
                                cell_text(&shown, json_array_get(rows, r), &columns->at[c]));
    }
    scols_print_table(table);
    scols_unref_table(table);
    buffer_free(&shown);
}

bool listing_print(struct call *call, const json_t *rows) {
    struct columns columns;
    choose_columns(call, &columns);
    bool headers = !call_flag(call, "silent") && !json_is_false(call_value(call, "table-headers"));
    if (call_formats(call, "json")) {
        print_as_json(rows, &columns);
    } else if (call_formats(call, "pretty_table")) {
        print_aligned(rows, &columns, headers);
    } else {
        if (headers && json_array_size(rows) > 0)
            print_row(NULL, &columns, call_formats(call, "csv"));
        for (size_t r = 0; r < json_array_size(rows); r++)
            print_row(json_array_get(rows, r), &columns, call_formats(call, "csv"));
    }
    return true;
}

bool listing_perform_aligned(struct call *call) {
    if (call_value(call, "formatter") == NULL)
        call_set(call, "formatter", json_string("pretty_table"));
    return call_perform(call);
}

bool listing_print_limits(struct call *call, const char *owner) {
    if (call_flag(call, "global")) {
        call_set(call, owner, NULL);
        return call_perform(call);
    }
    if (call_value(call, owner) == NULL)
        return call_fail(call, EX_USAGE, "give --%s or --global", owner);
    if (!call_request(call, call->command->request, NULL))
        return false;
    const json_t *limits = json_object_get(json_array_get(call_value(call, "reply"), 0), "value");
    if (limits != NULL)
        print_json(limits);
    else
        puts("{}");
    return true;
}

void listing_write_titles(struct buffer *out, const char *columns) {
    struct columns all;
    read_columns(columns, &all);
    for (size_t i = 0; i < all.count; i++)
        buffer_printf(out, "%s%s", i > 0 ? ", " : "", all.at[i].title);
}
