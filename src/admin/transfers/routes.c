/* Starting, watching and stopping transfers. One may run on any node, so
 * the requests but the first ask every node. */
#include "admin/diagnostics/routes.h"

#include "admin/http/text.h"
#include "admin/transfers/record.h"

static struct movers *movers_of(struct admin *admin) {
    return admin_module_state(admin, &diagnostics_module);
}

static bool may_start(struct access *access, const struct queue_def *source, struct error *err) {
    if (!move_is_permitted(access, source, err))
        return false;
    if (queue_traits(source)->is_log)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "%s is a stream, from which messages cannot be removed",
                         queue_label(source).text);
    return !source->exclusive || queue_refuse_as_locked(source, err);
}

static void reply_started(struct request *req, json_t *transfer) {
    const char *prefix = request_node(req)->path_prefix;
    struct buffer *location = request_buffer(req);
    buffer_printf(location, "%s/api/transfers/", prefix != NULL ? prefix : "");
    text_put_escaped(location, request_param(req, "vhost"));
    buffer_printf(location, "/%s", json_string_value(json_object_get(transfer, "id")));
    request_log_action(req);
    reply_header(req, "Location", (const char *)location->data);
    reply_json(req, 202, transfer);
}

static void start(struct request *req, bool is_replay) {
    struct move_order order = {.source = request_readable_queue(req)};
    if (order.source == NULL)
        return;
    order.access = request_access(req, request_param(req, "vhost"));
    struct error err;
    json_t *transfer = NULL;
    if (may_start(&order.access, order.source, &err) &&
        move_order_read(request_json(req), &order, is_replay, &err))
        transfer = movers_start(movers_of(request_admin(req)), &order, &err);
    filter_free(&order.filter);
    if (transfer != NULL)
        reply_started(req, transfer);
    else
        reply_failure(req, &err);
}

void start_move(struct request *req) {
    start(req, false);
}

void start_replay(struct request *req) {
    start(req, true);
}

void report_transfers(struct admin *admin, struct call *call, json_t *args) {
    (void)args;
    call_return(call, movers_list(movers_of(admin)));
}

static json_t *all_transfers(const struct request *req, json_t *results) {
    json_t *rows = json_array(), *of_node;
    const char *node;
    json_object_foreach(results, node, of_node) {
        json_array_extend(rows, of_node);
    }
    records_append_missing(request_node(req)->catalog, rows);
    return rows;
}

static void reply_with_all(struct request *req, void *context, json_t *results) {
    (void)context;
    reply_newest_first(req, all_transfers(req, results), "started_at");
}

void list_transfers(struct request *req) {
    remote_gather(req, "transfers.list", NULL, reply_with_all, NULL);
}

/* The one that the path names, borrowed. If there is none it replies and returns NULL. */
static json_t *find_transfer(struct request *req, json_t *results) {
    json_t *rows = request_keep(req, all_transfers(req, results)), *row;
    size_t index;
    json_array_foreach(rows, index, row) {
        if (bytes_equal(json_bytes(json_object_get(row, "id")), request_param(req, "id")) &&
            bytes_equal(json_bytes(json_object_get(row, "vhost")), request_param(req, "vhost")))
            return row;
    }
    if (!reply_if_nodes_silent(req, "what became of this transfer is not known"))
        reply_error(req, 404, "no such transfer: it is too old, or its node has stopped since");
    return NULL;
}

static void reply_with_one(struct request *req, void *context, json_t *results) {
    (void)context;
    json_t *transfer = find_transfer(req, results);
    if (transfer != NULL)
        reply_json(req, 200, json_incref(transfer));
}

void show_transfer(struct request *req) {
    remote_gather(req, "transfers.list", NULL, reply_with_one, NULL);
}

void cancel_local_transfer(struct admin *admin, struct call *call, json_t *args) {
    movers_cancel(movers_of(admin), json_bytes(json_object_get(args, "id")));
    call_return(call, NULL);
}

static void cancel_on_its_node(struct request *req, void *context, json_t *results) {
    (void)context;
    json_t *transfer = find_transfer(req, results);
    if (transfer == NULL)
        return;
    struct access access = request_access(req, request_param(req, "vhost"));
    struct error err;
    if (!access_check(&access, ACCESS_READ, RESOURCE_QUEUE,
                      json_bytes(json_object_get(transfer, "source")), &err)) {
        reply_failure(req, &err);
        return;
    }
    request_log_action(req);
    reply_from_node(req, json_string_value(json_object_get(transfer, "node")), "transfers.cancel",
                    json_pack("{sO}", "id", json_object_get(transfer, "id")));
}

void cancel_transfer(struct request *req) {
    remote_gather(req, "transfers.list", NULL, cancel_on_its_node, NULL);
}
