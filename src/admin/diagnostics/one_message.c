/* What an operator does about one message or one consumer. The queue removes a message wherever it
 * is. Only a holder's own node knows the consumer, so that node gives a message back. */
#include "admin/diagnostics/one_message.h"

#include "admin/api/clients.h"
#include "admin/diagnostics/filter.h"
#include "admin/modules.h"
#include "base/numbers.h"
#include "broker/holdings.h"
#include "broker/inquiry.h"
#include "catalog/entities.h"
#include "client/inspect.h"
#include "cluster/peers/peers.h"

#include <inttypes.h>
#include <stdio.h>

struct search {
    struct request *req;
    struct inquiry *inquiry;
    uint64_t queue_id, position;
    message_found *done;
    void *ctx;
};

static void on_page(void *context, const struct inquiry_answer *answer) {
    struct search *search = context;
    search->inquiry = NULL;
    struct cursor page = cursor_over(answer->page.bytes);
    struct browsed found;
    struct error err;
    if (answer->error == NULL && read_browsed(&page, &found) && found.id == search->position) {
        json_t *id = filter_id_of(&(struct filter){.queue_id = search->queue_id}, &found);
        search->done(search->req, search->ctx, request_keep(search->req, id), found.holder, NULL);
        return;
    }
    error_set(&err, REPLY_NOT_FOUND, "that message is no longer in the queue");
    search->done(search->req, search->ctx, NULL, 0, answer->error != NULL ? answer->error : &err);
}

static void cancel_inquiry(void *inquiry) {
    inquiry_cancel(inquiry);
}

void message_find(struct request *req, struct queue_def *queue, uint64_t position,
                  message_found *done, void *ctx) {
    struct search *search = request_alloc(req, sizeof *search);
    *search = (struct search){req, NULL, queue->id, position, done, ctx};
    request_on_end(req, cancel_inquiry, &search->inquiry);
    struct question question = {ASK_BROWSE, .position = position, .limit = 1, .shows_all = true};
    search->inquiry = inquiry_start(request_node(req)->broker, queue, &question, on_page, search);
}

/* Holders */

enum { POSITION_TEXT_SIZE = 24 };

static const char *position_text(char text[POSITION_TEXT_SIZE], uint64_t position) {
    (void)snprintf(text, POSITION_TEXT_SIZE, "%" PRIu64, position);
    return text;
}

static uint64_t position_in(const json_t *id) {
    uint64_t position = 0;
    json_to_position(id, &position);
    return position;
}

struct holder_report {
    struct admin *admin;
    const json_t *wanted;
    json_t *holders;
};

static void describe_holding(void *context, const struct holding *holding) {
    const struct holder_report *report = context;
    char text[POSITION_TEXT_SIZE];
    if (json_object_get(report->wanted, position_text(text, holding->message_id)) == NULL)
        return;
    json_t *tag = holding->consumer_tag.len > 0 ? json_from_bytes(holding->consumer_tag) : NULL;
    json_object_set_new(report->holders, text,
                        json_pack("{s{ss so? so?} sI}", "held_by", "node",
                                  admin_node(report->admin)->node_name, "consumer_tag", tag,
                                  "channel_details",
                                  origin_details_json(report->admin, holding->channel),
                                  "held_for_ms", (json_int_t)holding->age_ms));
}

static const struct queue_def *queue_in(struct admin *admin, const json_t *args) {
    return catalog_queue_by_id(admin_node(admin)->catalog, json_count(args, "queue"));
}

static void report_holders(struct admin *admin, struct call *call, json_t *args) {
    struct holder_report report = {admin, json_object_get(args, "positions"), json_object()};
    const struct queue_def *queue = queue_in(admin, args);
    if (queue != NULL)
        holdings_visit(queue, json_count(args, "first"), json_count(args, "last"), describe_holding,
                       &report);
    call_return(call, report.holders);
}

struct holder_search {
    json_t *rows; /* by position */
    void (*done)(struct request *req, void *ctx);
    void *ctx;
};

static void holders_arrived(struct request *req, void *ctx, json_t *results) {
    const struct holder_search *search = ctx;
    const char *node, *position;
    json_t *holders, *holder;
    json_object_foreach(results, node, holders) {
        json_object_foreach(holders, position, holder) {
            json_object_update(json_object_get(search->rows, position), holder);
        }
    }
    search->done(req, search->ctx);
}

void messages_add_holders(struct request *req, uint64_t queue_id, json_t *rows,
                          void (*done)(struct request *req, void *ctx), void *ctx) {
    struct holder_search *search = request_alloc(req, sizeof *search);
    *search = (struct holder_search){request_keep(req, json_object()), done, ctx};
    json_t *positions = request_keep(req, json_object()), *row;
    uint64_t first = 0, last = 0;
    size_t index;
    json_array_foreach(rows, index, row) {
        if (!bytes_is(json_bytes(json_object_get(row, "state")), "held"))
            continue;
        char text[POSITION_TEXT_SIZE];
        uint64_t position = position_in(json_object_get(row, "id"));
        first = first == 0 ? position : min_u64(first, position);
        last = max_u64(last, position);
        json_object_set(search->rows, position_text(text, position), row);
        json_object_set_new(positions, text, json_true());
    }
    if (first == 0)
        done(req, ctx);
    else
        remote_gather(req, "holders.list",
                      json_pack("{sI sI sI sO}", "queue", (json_int_t)queue_id, "first",
                                (json_int_t)first, "last", (json_int_t)last, "positions",
                                positions),
                      holders_arrived, search);
}

/* Deleting, dead-lettering and releasing */

struct action {
    struct request *req;
    struct inquiry *inquiry;
    enum disposal how;
    uint64_t queue_id, position;
    uint32_t holder;
};

static void take_away(struct admin *admin, struct call *call, json_t *args) {
    const struct queue_def *queue = queue_in(admin, args);
    call_return(call, json_boolean(queue != NULL &&
                                   holdings_take_away(queue, json_count(args, "position"))));
}

static void taken_away(struct request *req, void *ctx, json_t *result, const struct error *err) {
    const struct action *action = ctx;
    if (action->how != DISPOSE_RELEASE || json_is_true(result))
        reply_empty(req, 204);
    else if (err != NULL)
        reply_failure(req, err);
    else
        reply_error(req, 409,
                    "no client holds that message now: it has been settled, or a move has it");
}

static void on_disposed(void *context, const struct inquiry_answer *answer) {
    struct action *action = context;
    struct request *req = action->req;
    action->inquiry = NULL;
    if (answer->error != NULL)
        reply_failure(req, answer->error);
    else if (action->holder == 0)
        reply_empty(req, 204);
    else
        remote_call(req, peers_name(request_node(req)->peers, action->holder), "holders.take_away",
                    json_pack("{sI sI}", "queue", (json_int_t)action->queue_id, "position",
                              (json_int_t)action->position),
                    taken_away, action);
}

static void dispose_if_same(struct request *req, void *ctx, json_t *id, uint32_t holder,
                            const struct error *err) {
    struct action *action = ctx;
    struct queue_def *queue = catalog_queue_by_id(request_node(req)->catalog, action->queue_id);
    if (err != NULL) {
        reply_failure(req, err);
    } else if (queue == NULL || !bytes_equal(json_bytes(id), request_param(req, "id"))) {
        reply_error(req, 404, "that message is no longer in the queue");
    } else {
        action->holder = holder;
        request_log_action(req);
        struct question question = {ASK_DISPOSE, .position = action->position, .how = action->how};
        action->inquiry =
            inquiry_start(request_node(req)->broker, queue, &question, on_disposed, action);
    }
}

static void dispose(struct request *req, enum disposal how) {
    struct queue_def *queue = request_readable_queue(req);
    if (queue == NULL)
        return;
    struct action *action = request_alloc(req, sizeof *action);
    *action = (struct action){.req = req, .how = how, .queue_id = queue->id};
    request_on_end(req, cancel_inquiry, &action->inquiry);
    struct bytes id = request_param(req, "id");
    if (queue_traits(queue)->is_log)
        reply_error(req, 400, "%s is a stream, whose messages leave only by its retention",
                    queue_label(queue).text);
    else if (memchr(id.data, '-', id.len) == NULL ||
             !json_to_position(request_keep(req, json_from_bytes(id)), &action->position))
        reply_error(req, 400, "a message's id is the one that browsing shows, such as 65536-2147");
    else
        message_find(req, queue, action->position, dispose_if_same, action);
}

static void delete_message(struct request *req) {
    dispose(req, DISPOSE_DELETE);
}

static void dead_letter_message(struct request *req) {
    dispose(req, DISPOSE_DEAD_LETTER);
}

static void release_message(struct request *req) {
    dispose(req, DISPOSE_RELEASE);
}

/* Cancelling a consumer */

static void cancel_here(struct admin *admin, struct call *call, json_t *args) {
    const json_t *details = json_object_get(args, "channel_details");
    const struct client *client = client_find(
        admin_node(admin)->clients, json_bytes(json_object_get(details, "connection_name")));
    struct session *session = client_find_channel(client, json_count(details, "number")).session;
    struct subscription *consumer = NULL;
    /* A tag that is not UTF-8 is known by the text that listings give it. */
    while (session != NULL && (consumer = session_next_subscription(session, consumer)) != NULL) {
        json_t *tag = json_from_bytes(subscription_facts(consumer).consume.tag);
        bool is_chosen = json_equal(tag, json_object_get(args, "consumer_tag"));
        json_decref(tag);
        if (is_chosen)
            break;
    }
    struct error err;
    error_set(&err, REPLY_NOT_FOUND, "that consumer has ended, or has yet to start");
    if (consumer != NULL && holdings_cancel(consumer))
        call_return(call, NULL);
    else
        call_fail(call, &err);
}

static void cancel_if_unique(struct request *req, void *ctx, json_t *consumers) {
    (void)ctx;
    const char *channel = request_query(req, "channel");
    json_t *chosen = NULL, *consumer;
    size_t count = 0, index;
    json_array_foreach(consumers, index, consumer) {
        const json_t *name = json_object_get(json_object_get(consumer, "channel_details"), "name");
        if (bytes_equal(json_bytes(json_object_get(consumer, "consumer_tag")),
                        request_param(req, "tag")) &&
            (channel == NULL || bytes_is(json_bytes(name), channel))) {
            chosen = consumer;
            count++;
        }
    }
    const json_t *details = json_object_get(chosen, "channel_details");
    if (count == 0) {
        if (!reply_if_nodes_silent(req, "that consumer may be there"))
            reply_error(req, 404, "the queue has no consumer '%.*s'",
                        BYTES_ARG(request_param(req, "tag")));
    } else if (count > 1) {
        reply_error(req, 409,
                    "%zu consumers of the queue have that tag: name the channel too, such as '%s'",
                    count, json_string_value(json_object_get(details, "name")));
    } else if (!request_has_right(req, RIGHT_ADMINISTRATOR) &&
               !bytes_equal(json_bytes(json_object_get(details, "user")), request_user(req))) {
        reply_error(req, 401, "only an administrator may cancel another user's consumer");
    } else {
        request_log_action(req);
        reply_from_node(req, json_string_value(json_object_get(details, "node")),
                        "consumers.cancel", json_incref(chosen));
    }
}

static void cancel_consumer(struct request *req) {
    const struct queue_def *queue = request_queue(req);
    if (queue != NULL)
        clients_fetch(req, CLIENT_CONSUMERS, json_pack("{sI}", "queue", (json_int_t)queue->id),
                      cancel_if_unique, NULL);
}

#define MESSAGE "/api/queues/:vhost/:queue/messages/:id"

static const struct route routes[] = {
    {HTTP_DELETE, MESSAGE, RIGHT_MANAGEMENT, delete_message},
    {HTTP_POST, MESSAGE "/dead-letter", RIGHT_MANAGEMENT, dead_letter_message},
    {HTTP_POST, MESSAGE "/release", RIGHT_MANAGEMENT, release_message},
    {HTTP_DELETE, "/api/queues/:vhost/:queue/consumers/:tag", RIGHT_MANAGEMENT, cancel_consumer},
    {0},
};

static const struct procedure procedures[] = {
    {"holders.list", report_holders},
    {"holders.take_away", take_away},
    {"consumers.cancel", cancel_here},
    {0},
};

const struct admin_module one_message_module = {.routes = routes, .procedures = procedures};
