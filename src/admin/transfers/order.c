/* What a request for a move or a replay asks for. */
#include "admin/transfers/transfer.h"

/* A misspelt "match" or "count" must not move everything. */
static bool check_members(json_t *request, struct error *err) {
    static const char *const known[] = {"destination", "count",   "match", "clear_history",
                                        "to",          "dry_run", "rate"};
    const char *name;
    json_t *value;
    json_object_foreach(request, name, value) {
        size_t i = 0;
        while (i < ARRAY_LEN(known) && strcmp(name, known[i]) != 0)
            i++;
        if (i == ARRAY_LEN(known))
            return error_set(
                err, REPLY_PLAIN,
                "'%s' is none of destination, count, match, clear_history, to, dry_run and rate",
                name);
    }
    return true;
}

static bool is_given(const struct json_reader *body, const char *key) {
    const json_t *value = json_object_get(body->object, key);
    return value != NULL && !json_is_null(value);
}

static void read_options(struct json_reader *body, struct move_order *order, bool is_replay) {
    order->clear_history = json_read_bool(body, "clear_history", false);
    order->is_dry_run = json_read_bool(body, "dry_run", false);
    order->rate = (uint64_t)json_read_int(body, "rate", 0);
    if (is_given(body, "rate") && (order->rate < 1 || order->rate > TRANSFER_MAX_RATE))
        json_refuse(body, "rate", "from 1 to 1000000 messages a second");
    struct bytes to = json_read_text(body, "to", "last");
    order->to_first = bytes_is(to, "first");
    if (!is_replay && is_given(body, "to"))
        json_refuse(body, "to", "left out of a move, which goes to its destination");
    else if (!order->to_first && !bytes_is(to, "last"))
        json_refuse(body, "to", "first or last");
}

bool move_order_read(json_t *request, struct move_order *order, bool is_replay, struct error *err) {
    struct json_reader body = {request, err, !check_members(request, err)};
    order->request = request;
    struct bytes destination = json_read_name(&body, "destination", is_replay ? "" : NULL);
    int64_t count = json_read_int(&body, "count", INT64_MAX);
    read_options(&body, order, is_replay);
    order->count = (uint64_t)count;
    order->has_count = is_given(&body, "count");
    filter_read_strictly(&order->filter, &body, order->source);
    if (count < 1)
        json_refuse(&body, "count", "at least 1");
    if (is_replay && destination.len > 0)
        json_refuse(&body, "destination", "left out of a replay, which goes by x-death");
    if (body.failed || is_replay)
        return !body.failed;
    order->destination = vhost_require_queue(order->source->vhost, destination, err);
    if (order->destination == order->source)
        return error_set(err, REPLY_PRECONDITION_FAILED, "the destination is the source");
    return order->destination != NULL;
}
