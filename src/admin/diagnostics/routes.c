#include "admin/diagnostics/routes.h"

#include "admin/api/change.h"
#include "admin/api/listing.h"
#include "admin/diagnostics/keys.h"
#include "admin/transfers/transfer.h"
#include "broker/broker.h"
#include "queue/settings/settings.h"

static void show_settings(struct request *req) {
    const struct queue_def *queue = request_queue(req);
    if (queue == NULL)
        return;
    struct buffer *table = request_buffer(req);
    queue_settings_explain(table, queue, broker_parts(request_node(req)->broker)->queue_defaults);
    reply_json(req, 200,
               json_pack("{sb so}", "paused", queue->paused, "settings",
                         json_from_table(buffer_bytes(table))));
}

static void set_paused(struct request *req, bool paused) {
    const struct queue_def *queue = request_queue(req);
    if (queue == NULL)
        return;
    struct access access = request_access(req, request_param(req, "vhost"));
    struct error err;
    if (access_check(&access, ACCESS_CONFIGURE, RESOURCE_QUEUE, queue->name, &err))
        reply_after_command(
            req, &(struct catalog_command){CATALOG_SET_PAUSED,
                                           .set_paused = {.id = queue->id, .is_paused = paused}});
    else
        reply_failure(req, &err);
}

static void pause_queue(struct request *req) {
    set_paused(req, true);
}

static void resume_queue(struct request *req) {
    set_paused(req, false);
}

bool request_lists_vhost(const struct request *req, struct bytes vhost) {
    return request_has_param(req, "vhost") ? bytes_equal(vhost, request_param(req, "vhost"))
                                           : request_covers_vhost(req, vhost);
}

struct dated_row {
    uint64_t time;
    size_t index;
};

static int newest_first(const void *a, const void *b) {
    const struct dated_row *left = a, *right = b;
    if (left->time != right->time)
        return left->time > right->time ? -1 : 1;
    return left->index > right->index ? -1 : 1;
}

/* A listing orders its keys by vhost, and otherwise keeps their order. */
static void collect_in_order(struct request *req, struct listing *listing, void *rows) {
    bool is_resorted = request_query(req, "sort") != NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *vhost = json_object_get(json_array_get(rows, i), "vhost");
        listing_add(listing,
                    (struct listing_key){.vhost = json_bytes(is_resorted ? vhost : NULL), .id = i});
    }
    listing_collected(listing);
}

static json_t *row_at(struct request *req, const struct listing_key *key, void *rows) {
    (void)req;
    return json_incref(json_array_get(rows, key->id));
}

void reply_newest_first(struct request *req, json_t *rows, const char *time_key) {
    struct dated_row *order = request_alloc(req, (json_array_size(rows) + 1) * sizeof *order);
    size_t count = 0, index;
    json_t *row;
    json_array_foreach(rows, index, row) {
        if (request_lists_vhost(req, json_bytes(json_object_get(row, "vhost"))))
            order[count++] = (struct dated_row){json_count(row, time_key), index};
    }
    qsort(order, count, sizeof *order, newest_first);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, json_array_get(rows, order[i].index));
    json_decref(rows);
    static const struct listing_kind in_order = {.collect = collect_in_order, .describe = row_at};
    listing_reply(req, &in_order, request_keep(req, sorted));
}

static const struct route routes[] = {
    {HTTP_GET, "/api/doctor", RIGHT_OBSERVER, diagnose},
    {HTTP_GET, "/api/doctor/:vhost", RIGHT_OBSERVER, diagnose},
    {HTTP_GET, "/api/doctor/:vhost/:queue", RIGHT_OBSERVER, diagnose},
    {HTTP_GET, "/api/queues/:vhost/:queue/settings", RIGHT_MANAGEMENT, show_settings},
    {HTTP_GET, "/api/queues/:vhost/:queue/blocked-keys", RIGHT_MANAGEMENT, list_blocked_keys},
    {HTTP_POST, "/api/queues/:vhost/:queue/pause", RIGHT_MANAGEMENT, pause_queue},
    {HTTP_POST, "/api/queues/:vhost/:queue/resume", RIGHT_MANAGEMENT, resume_queue},
    {HTTP_POST, "/api/queues/:vhost/:queue/browse", RIGHT_MANAGEMENT, browse_queue},
    {HTTP_POST, "/api/queues/:vhost/:queue/move", RIGHT_MANAGEMENT, start_move},
    {HTTP_POST, "/api/queues/:vhost/:queue/replay", RIGHT_MANAGEMENT, start_replay},
    {HTTP_GET, "/api/transfers", RIGHT_MANAGEMENT, list_transfers},
    {HTTP_GET, "/api/transfers/:vhost", RIGHT_MANAGEMENT, list_transfers},
    {HTTP_GET, "/api/transfers/:vhost/:id", RIGHT_MANAGEMENT, show_transfer},
    {HTTP_DELETE, "/api/transfers/:vhost/:id", RIGHT_MANAGEMENT, cancel_transfer},
    {HTTP_POST, "/api/exchanges/:vhost/:exchange/browse", RIGHT_MANAGEMENT, browse_delayed},
    {HTTP_POST, "/api/exchanges/:vhost/:exchange/explain", RIGHT_MANAGEMENT, explain_route},
    {HTTP_GET, "/api/exchanges/:vhost/:exchange/feeders", RIGHT_MANAGEMENT, list_feeders},
    {HTTP_GET, "/api/unroutable", RIGHT_MANAGEMENT, list_unroutable},
    {HTTP_GET, "/api/unroutable/:vhost", RIGHT_MANAGEMENT, list_unroutable},
    {0},
};

static const struct procedure procedures[] = {
    {"doctor.examine", examine_node},       {"keys.blocked", report_blocked_keys},
    {"transfers.list", report_transfers},   {"transfers.cancel", cancel_local_transfer},
    {"unroutable.list", report_unroutable}, {0},
};

const struct admin_module diagnostics_module = {
    .routes = routes,
    .procedures = procedures,
    .create = movers_new,
    .destroy = movers_free,
    .wind_down = movers_wind_down,
};
