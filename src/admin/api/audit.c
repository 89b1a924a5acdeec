/* The route that reads the audit trail: it merges what each node has. */
#include "admin/json.h"
#include "admin/modules.h"
#include "admin/remote.h"
#include "base/base64.h"
#include "base/numbers.h"
#include "broker/audit/trail.h"
#include "broker/broker.h"

#include <math.h>
#include <time.h>

enum { USUAL_LIMIT = 1000, LARGEST_LIMIT = 10000 };

/* As milliseconds it would be in 1973, and as seconds in the year 5138. */
static const uint64_t LEAST_MILLISECONDS = UINT64_C(100000000000);

static struct audit_query query_of(const json_t *args) {
    struct audit_query query = {.since_ms = json_count(args, "since"),
                                .until_ms = json_count(args, "until"),
                                .limit = min_u64(json_count(args, "limit"), LARGEST_LIMIT)};
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        if (json_object_get(args, audit_text_names[text]) != NULL)
            query.texts[text] = json_bytes(json_object_get(args, audit_text_names[text]));
    return query;
}

struct lookup {
    struct audit_search search;
    struct audit_trail *trail;
    struct call *call;
};

static void return_records(struct audit_search *search, struct bytes records, const char *failure) {
    struct call *call = container_of(search, struct lookup, search)->call;
    if (failure == NULL) {
        call_return(call, json_from_base64_of(records));
        return;
    }
    struct error err;
    error_set(&err, REPLY_INTERNAL_ERROR, "cannot read the audit trail: %s", failure);
    call_fail(call, &err);
}

static void cancel_lookup(void *ctx) {
    struct lookup *lookup = ctx;
    audit_search_cancel(lookup->trail, &lookup->search);
}

static void report_audit(struct admin *admin, struct call *call, json_t *args) {
    struct lookup *lookup = request_alloc(call_request(call), sizeof *lookup);
    *lookup = (struct lookup){
        {query_of(args), .done = return_records}, broker_trail(admin_node(admin)->broker), call};
    request_on_close(call_request(call), cancel_lookup, lookup);
    audit_search(lookup->trail, &lookup->search);
}

struct merge {
    struct audit_query query;
    json_t *results;
    struct buffer *text;
};

static void append_row(struct buffer *out, const struct audit_record *record) {
    json_t *row = json_object();
    json_set_count(row, "time", record->time_ms);
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        json_set_bytes(row, audit_text_names[text], record->texts[text]);
    json_object_set_new(row, "details", json_from_table(record->details));
    json_append(out, row);
    json_decref(row);
}

static void merge_results(void *ctx) {
    struct merge *merge = ctx;
    struct buffer all = {0}, newest = {0};
    const char *node;
    json_t *result;
    json_object_foreach(merge->results, node, result) {
        base64_decode(&all, json_bytes(result));
    }
    audit_records_select(&newest, buffer_bytes(&all), &merge->query);
    write_u8(merge->text, '[');
    struct audit_record record;
    for (struct bytes rest = buffer_bytes(&newest); audit_record_next(&rest, &record);) {
        if (merge->text->len > 1)
            write_u8(merge->text, ',');
        append_row(merge->text, &record);
    }
    write_u8(merge->text, ']');
    buffer_free(&all);
    buffer_free(&newest);
}

static void reply_merged(struct request *req, void *ctx) {
    reply_bytes(req, 200, "application/json", buffer_bytes(((struct merge *)ctx)->text));
}

static void gathered(struct request *req, void *ctx, json_t *results) {
    struct merge *merge = ctx;
    if (!json_is_string(json_object_get(results, request_node(req)->node_name))) {
        reply_error(req, 500, "this node cannot read its audit trail");
        return;
    }
    merge->results = request_keep(req, json_incref(results));
    merge->text = request_buffer(req);
    request_work(req, merge_results, reply_merged, merge);
}

/* "2026-05-04", or "2026-05-04T09:30:00" with any fraction and zone. */
static bool parse_date(const char *text, uint64_t *ms) {
    struct tm date = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &date);
    if (rest != NULL && *rest != '\0')
        rest = strptime(rest, "T%H:%M:%S", &date);
    double fraction = rest != NULL && *rest == '.' ? strtod(rest, (char **)&rest) : 0;
    if (rest != NULL && *rest != '\0')
        rest = strptime(rest, "%z", &date);
    if (rest == NULL || *rest != '\0' || fraction >= 1)
        return false;
    long offset_s = date.tm_gmtoff;
    time_t seconds = timegm(&date) - offset_s;
    *ms = seconds < 0 ? 0 : (uint64_t)(seconds * 1000 + llround(fraction * 1000));
    return true;
}

static bool parse_time(const char *text, uint64_t *ms) {
    if (!bytes_to_u64(bytes_of(text), ms))
        return parse_date(text, ms);
    *ms *= *ms < LEAST_MILLISECONDS ? 1000 : 1;
    return *ms <= INT64_MAX;
}

static bool read_time(struct request *req, const char *name, uint64_t usual_ms, json_t *args) {
    const char *text = request_query(req, name);
    uint64_t ms = usual_ms;
    if (text != NULL && !parse_time(text, &ms)) {
        reply_error(req, 400,
                    "'%s' must be a time such as 2026-05-04T09:30:00Z, or milliseconds since 1970",
                    name);
        return false;
    }
    json_set_count(args, name, ms);
    return true;
}

static void get_audit(struct request *req) {
    json_t *args = request_keep(req, json_object());
    const char *limit_text = request_query(req, "limit");
    uint64_t limit = USUAL_LIMIT;
    if (limit_text != NULL &&
        (!bytes_to_u64(bytes_of(limit_text), &limit) || limit < 1 || limit > LARGEST_LIMIT)) {
        reply_error(req, 400, "'limit' must be a whole number from 1 to %d", LARGEST_LIMIT);
        return;
    }
    json_set_count(args, "limit", limit);
    if (!read_time(req, "since", 0, args) || !read_time(req, "until", INT64_MAX, args))
        return;
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++) {
        const char *wanted = request_query(req, audit_text_names[text]);
        if (wanted != NULL && *wanted != '\0')
            json_set_bytes(args, audit_text_names[text], bytes_of(wanted));
    }
    struct merge *merge = request_alloc(req, sizeof *merge);
    merge->query = (struct audit_query){.until_ms = UINT64_MAX, .limit = limit};
    remote_gather(req, "audit", json_incref(args), gathered, merge);
}

static const struct route routes[] = {{HTTP_GET, "/api/audit", RIGHT_ADMINISTRATOR, get_audit},
                                      {0}};
static const struct procedure procedures[] = {{"audit", report_audit}, {0}};

const struct admin_module audit_module = {.routes = routes, .procedures = procedures};
