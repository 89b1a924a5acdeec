/* The messages that reached no queue: their list, and the doctor's finding. */
#include "admin/diagnostics/routes.h"

#include "admin/diagnostics/findings.h"
#include "broker/stats.h"
#include "os/os.h"

#include <inttypes.h>

enum { RECENT_MS = 60000 };

json_t *unroutable_json(const struct admin_options *node, bool only_recent) {
    json_t *rows = json_array();
    for (const struct unroutable *u = NULL; (u = broker_next_unroutable(node->broker, u));) {
        if (only_recent && os_loop(node->os)->now_ms - u->last_loop_ms > RECENT_MS)
            continue;
        json_t *row = json_object();
        json_set_bytes(row, "vhost", u->vhost);
        json_set_bytes(row, "exchange", u->exchange);
        json_set_bytes(row, "routing_key", u->routing_key);
        json_set_count(row, "count", u->count);
        json_set_count(row, "last_at", u->last_ms);
        if (!only_recent)
            json_object_set_new(row, "headers",
                                u->has_headers ? json_from_table(u->headers) : json_null());
        json_array_append_new(rows, row);
    }
    return rows;
}

void report_unroutable(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    call_return(call, unroutable_json(admin_node(admin), false));
}

static struct bytes text_of(const json_t *row, const char *member) {
    return json_bytes(json_object_get(row, member));
}

/* Adds rows to `sums`, an object with one row for each exchange, or for each exchange and key. A
 * sum has the other members of its latest row. */
static void add_up(json_t *sums, json_t *rows, bool by_key) {
    struct buffer identity = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        identity.len = 0;
        json_append(&identity, json_object_get(row, "vhost"));
        json_append(&identity, json_object_get(row, "exchange"));
        if (by_key)
            json_append(&identity, json_object_get(row, "routing_key"));
        json_t *sum = json_object_getn(sums, (const char *)identity.data, identity.len);
        uint64_t count = json_count(sum, "count") + json_count(row, "count");
        if (json_count(row, "last_at") >= json_count(sum, "last_at"))
            json_object_setn(sums, (const char *)identity.data, identity.len, sum = row);
        json_set_count(sum, "count", count);
    }
    buffer_free(&identity);
}

/* Headers are part of a message, so they are for those who could bind a queue and receive it. */
static bool may_see_headers(struct request *req, const json_t *row, struct error *err) {
    struct access access = request_access(req, text_of(row, "vhost"));
    return access.unrestricted ||
           (text_of(row, "exchange").len > 0 &&
            access_check(&access, ACCESS_READ, RESOURCE_EXCHANGE, text_of(row, "exchange"), err));
}

static void merge_unroutable(struct request *req, void *context, json_t *results) {
    (void)context;
    struct error undecided = {0};
    json_t *rows = request_keep(req, json_array()), *sums = request_keep(req, json_object()),
           *value;
    const char *key;
    json_object_foreach(results, key, value) {
        add_up(sums, value, true);
    }
    json_object_foreach(sums, key, value) {
        struct error err = {0};
        if (!may_see_headers(req, value, &err))
            json_object_set_new(value, "headers", json_null());
        if (err.code == REPLY_UNDECIDED)
            undecided = err;
        json_array_append(rows, value);
    }
    if (undecided.code == REPLY_UNDECIDED)
        reply_failure(req, &undecided);
    else
        reply_newest_first(req, json_incref(rows), "last_at");
}

void list_unroutable(struct request *req) {
    remote_gather(req, "unroutable.list", NULL, merge_unroutable, NULL);
}

void examine_unroutable(struct findings *findings, struct request *req, json_t *results) {
    json_t *sums = request_keep(req, json_object()), *value;
    const char *key;
    json_object_foreach(results, key, value) {
        add_up(sums, json_object_get(value, "unroutable"), false);
    }
    json_object_foreach(sums, key, value) {
        if (!request_lists_vhost(req, text_of(value, "vhost")))
            continue;
        struct bytes exchange = text_of(value, "exchange");
        uint64_t count = json_count(value, "count");
        json_t *row = finding_add(
            findings, FINDING_UNROUTABLE, NULL,
            "Exchange '%.*s' in vhost '%.*s' has routed %s%" PRIu64 " message%s to no queue, the "
            "latest within a minute and with the key '%.*s'.",
            BYTES_ARG(exchange.len > 0 ? exchange : BYTES("amq.default")),
            BYTES_ARG(text_of(value, "vhost")), count > 1 ? "at least " : "", count,
            count > 1 ? "s" : "", BYTES_ARG(text_of(value, "routing_key")));
        json_object_set(row, "vhost", json_object_get(value, "vhost"));
        json_object_set(row, "exchange", json_object_get(value, "exchange"));
    }
}
