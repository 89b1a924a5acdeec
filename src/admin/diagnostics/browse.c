/* Pages through a queue, one page a turn, until enough messages match or the time is up. */
#include "admin/diagnostics/routes.h"

#include "admin/diagnostics/filter.h"
#include "admin/diagnostics/one_message.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "broker/inquiry.h"
#include "message/format.h"
#include "os/os.h"

enum {
    DEFAULT_COUNT = 20,
    MAX_COUNT = 1000,
    SEARCH_PAGE_MESSAGES = 4096,
    SEARCH_TIME_MS = 1000,
    ANSWER_BYTES = 4 << 20,
};

struct browsing {
    struct request *req;
    uint64_t queue_id;
    struct inquiry *inquiry;
    struct filter filter;
    uint64_t position, count, truncate, deadline_ms;
    bool always_base64, is_stream, shows_all;
    enum { FROM_POSITION, FROM_DATE, FROM_END } from; /* what `position` is, until an answer */

    json_t *messages;
    uint64_t scanned, answer_bytes;
};

static struct bytes truncated(struct bytes body, uint64_t limit) {
    if (body.len <= limit)
        return body;
    /* A text that is cut inside a character would be shown as binary. */
    size_t whole = bytes_utf8_prefix((struct bytes){body.data, min_u64(body.len, limit + 3)});
    if (whole >= limit)
        limit = bytes_utf8_prefix((struct bytes){body.data, limit});
    return (struct bytes){body.data, limit};
}

static const char *state_of(const struct browsed *found) {
    if (found->holder != 0)
        return "held";
    return found->is_dead_letter ? "dead_letter" : found->due_ms != 0 ? "delayed" : "ready";
}

static void add_message(struct browsing *browsing, const struct browsed *found,
                        const struct message *message) {
    struct message_view view = {0};
    view_read(&view, &message_formats, message);
    struct bytes payload = truncated(view.body, browsing->truncate);
    json_t *row = json_pack("{so sb sb so}", "id", filter_id_of(&browsing->filter, found),
                            "redelivered", found->redelivered, "dead_lettered", message->has_died,
                            "properties", json_from_properties(&view));
    json_set_bytes(row, "exchange", message->exchange);
    json_set_bytes(row, "routing_key", message->routing_key);
    json_set_payload(row, payload, browsing->always_base64);
    json_set_count(row, "payload_bytes", view.body.len);
    if (browsing->is_stream)
        json_set_count(row, "offset", found->id);
    json_set_count(row, "delivery_count", found->delivery_count);
    json_set_count(row, "return_count", found->acquired_count);
    json_object_set_new(row, "state", json_string(state_of(found)));
    json_set_count(row, "enqueued_at", found->enqueued_ms);
    json_object_set_new(row, "due_at",
                        found->due_ms == 0 ? json_null() : json_integer((json_int_t)found->due_ms));
    json_array_append_new(browsing->messages, row);
    browsing->answer_bytes += payload.len + message->properties.len + message->annotations.len;
    view_free(&view);
}

static bool has_enough(const struct browsing *browsing) {
    return json_array_size(browsing->messages) >= browsing->count ||
           browsing->answer_bytes >= ANSWER_BYTES;
}

/* Returns where to go on from, or 0 at the end. */
static uint64_t scan_page(struct browsing *browsing, const struct inquiry_answer *answer) {
    struct cursor page = cursor_over(answer->page.bytes);
    struct browsed found;
    while (cursor_has_more(&page) && read_browsed(&page, &found)) {
        if (has_enough(browsing))
            return found.id;
        struct cursor record = cursor_over(found.record);
        struct message message = {0};
        browsing->scanned++;
        if (read_message(&record, &message) && filter_matches(&browsing->filter, &found, &message))
            add_message(browsing, &found, &message);
        if (filter_ends_at(&browsing->filter, found.id))
            return 0;
    }
    return answer->next_position;
}

static void reply_with_messages(struct request *req, void *context) {
    const struct browsing *browsing = context;
    reply_json(req, 200,
               json_pack("{sO sI so?}", "messages", browsing->messages, "scanned",
                         (json_int_t)browsing->scanned, "next_position",
                         browsing->position == 0 ? NULL : json_from_position(browsing->position)));
}

static void ask(struct request *req, void *context);

static void on_page(void *context, const struct inquiry_answer *answer) {
    struct browsing *browsing = context;
    struct request *req = browsing->req;
    browsing->inquiry = NULL;
    if (answer->error != NULL) {
        reply_failure(req, answer->error);
        return;
    }
    bool has_found_end = browsing->from == FROM_END;
    browsing->from = FROM_POSITION;
    if (has_found_end) {
        browsing->position = subtract_saturating(answer->messages, browsing->count);
        request_later(req, ask, browsing);
        return;
    }
    browsing->position = scan_page(browsing, answer);
    if (browsing->position != 0 && !has_enough(browsing) &&
        os_loop(request_node(req)->os)->now_ms < browsing->deadline_ms) {
        request_later(req, ask, browsing);
        return;
    }
    messages_add_holders(req, browsing->queue_id, browsing->messages, reply_with_messages,
                         browsing);
}

static void ask(struct request *req, void *context) {
    struct browsing *browsing = context;
    const struct admin_options *node = request_node(req);
    struct queue_def *queue = catalog_queue_by_id(node->catalog, browsing->queue_id);
    if (queue == NULL) {
        reply_not_found(req);
        return;
    }
    /* One more than is wanted, to know whether there is a next page. */
    uint64_t wanted = browsing->count + 1 - json_array_size(browsing->messages);
    struct question question = {
        browsing->from == FROM_END ? ASK_STREAM_END : ASK_BROWSE, .position = browsing->position,
        .by_time = browsing->from == FROM_DATE, .shows_all = browsing->shows_all,
        .limit = browsing->filter.source != NULL ? SEARCH_PAGE_MESSAGES : (uint32_t)wanted};
    browsing->inquiry = inquiry_start(node->broker, queue, &question, on_page, browsing);
}

static void end_browsing(void *context) {
    struct browsing *browsing = context;
    inquiry_cancel(&browsing->inquiry);
    filter_free(&browsing->filter);
}

/* A position wins over "since", so that the next page is the same request with a position. */
static void read_start(struct browsing *browsing, struct json_reader *body) {
    const json_t *position = json_object_get(body->object, "position");
    int64_t since = json_read_int(body, "since", 0);
    if (since < 0 || (since > 0 && !browsing->is_stream))
        json_refuse(body, "since", "a time in milliseconds, and is only for streams");
    if (position == NULL || json_is_null(position)) {
        browsing->from = since > 0 ? FROM_DATE : FROM_POSITION;
        browsing->position = (uint64_t)since;
    } else if (browsing->is_stream && bytes_is(json_bytes(position), "end")) {
        browsing->from = FROM_END;
    } else if (!json_to_position(position, &browsing->position)) {
        json_refuse(body, "position",
                    browsing->is_stream ? "an offset, or \"end\""
                                        : "a message's id, or the next_position of an answer");
    }
    if (browsing->from == FROM_POSITION)
        browsing->position = max_u64(browsing->position, filter_first_position(&browsing->filter));
}

static bool read_request(struct browsing *browsing, const struct queue_def *queue,
                         struct error *err) {
    struct json_reader body = {request_json(browsing->req), err, false};
    int64_t count = json_read_int(&body, "count", DEFAULT_COUNT);
    int64_t truncate = json_read_int(&body, "truncate", INT64_MAX);
    struct bytes encoding = json_read_text(&body, "encoding", "auto");
    browsing->shows_all = json_read_bool(&body, "held", true);
    filter_read(&browsing->filter, &body, queue);
    read_start(browsing, &body);
    if (count < 1 || count > MAX_COUNT)
        json_refuse(&body, "count", "from 1 to 1000");
    if (truncate < 0)
        json_refuse(&body, "truncate", "a number of bytes");
    browsing->always_base64 = bytes_is(encoding, "base64");
    if (!browsing->always_base64 && !bytes_is(encoding, "auto"))
        json_refuse(&body, "encoding", "auto or base64");
    browsing->count = (uint64_t)count;
    browsing->truncate = (uint64_t)truncate;
    return !body.failed;
}

static void browse(struct request *req, const struct queue_def *queue) {
    struct browsing *browsing = request_alloc(req, sizeof *browsing);
    browsing->req = req;
    browsing->queue_id = queue->id;
    browsing->is_stream = queue_traits(queue)->is_log;
    browsing->messages = request_keep(req, json_array());
    browsing->deadline_ms = os_loop(request_node(req)->os)->now_ms + SEARCH_TIME_MS;
    request_on_end(req, end_browsing, browsing);

    struct access access = request_access(req, request_param(req, "vhost"));
    enum resource_kind kind = queue_traits(queue)->is_hidden ? RESOURCE_EXCHANGE : RESOURCE_QUEUE;
    struct error err;
    if (access_check(&access, ACCESS_READ, kind, queue->name, &err) &&
        read_request(browsing, queue, &err))
        ask(req, browsing);
    else
        reply_failure(req, &err);
}

void browse_queue(struct request *req) {
    const struct queue_def *queue = request_readable_queue(req);
    if (queue != NULL)
        browse(req, queue);
}

void browse_delayed(struct request *req) {
    const struct exchange *exchange = request_exchange(req);
    if (exchange != NULL && exchange->delay_queue != NULL)
        browse(req, exchange->delay_queue);
    else if (exchange != NULL)
        reply_error(req, 400, "%s holds no messages: only one of type x-delayed-message does",
                    exchange_label(exchange).text);
}
