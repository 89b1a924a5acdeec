/* messages.c: publishing and getting messages over HTTP, each through a session of its own. */
#include "admin/json.h"
#include "admin/modules.h"
#include "base/base64.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/session.h"
#include "catalog/catalog.h"
#include "client/server.h"
#include "message/admission.h"
#include "message/format.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    CONTENT_HEADER_OVERHEAD = 20,
    TIMEOUT_MS = 30000,
    GET_MAX_BYTES = 32 * 1024 * 1024,
    GET_MAX_MESSAGES = 50000
};

/* A session that fails its request if its vhost is deleted or its queue stays silent. */
struct api_session {
    struct request *req;
    struct loop *loop;
    struct vhost *vhost;
    struct session *session;
    struct catalog_observer observer;
    struct timer timeout;
    const char *silence; /* the error's text at the timeout */
    bool is_formatting;  /* a worker has the request, and will end it */
};

static void api_session_close(void *ctx) {
    struct api_session *api_session = ctx;
    if (api_session->session == NULL)
        return;
    struct error err;
    /* What is still held goes back at once, without counting as a failed delivery. */
    session_settle(api_session->session, 0, true, SETTLE_SHOWN, &err);
    session_close(&api_session->session);
    catalog_unobserve(&api_session->observer);
    timer_stop(api_session->loop, &api_session->timeout);
}

static void api_session_fail(struct api_session *api_session, const struct error *err) {
    api_session_close(api_session);
    if (!api_session->is_formatting)
        reply_failure(api_session->req, err);
}

static void api_session_timed_out(struct timer *timer) {
    struct api_session *api_session = container_of(timer, struct api_session, timeout);
    struct error err;
    error_set(&err, REPLY_INTERNAL_ERROR, "%s", api_session->silence);
    api_session_fail(api_session, &err);
}

static void catalog_changed(struct catalog_observer *observer, const struct catalog_event *event) {
    struct api_session *api_session = container_of(observer, struct api_session, observer);
    if (event->change != CATALOG_VHOST_REMOVING || event->vhost != api_session->vhost)
        return;
    struct error err;
    error_set(&err, REPLY_NOT_FOUND, "vhost '%.*s' was deleted", BYTES_ARG(event->vhost->name));
    api_session_fail(api_session, &err);
}

static void ignore_relief(void *ctx) {
    (void)ctx;
}

static void held_too_long(void *ctx, struct bytes tag, enum cancel_cause cause,
                          const struct error *why) {
    (void)tag, (void)cause;
    api_session_fail(ctx, why);
}

static void api_session_open(struct api_session *api_session, struct request *req,
                             const struct session_handler *handler, const char *silence) {
    const struct admin_options *node = request_node(req);
    *api_session = (struct api_session){.req = req,
                                        .loop = os_loop(node->os),
                                        .vhost = request_vhost(req),
                                        .observer.changed = catalog_changed,
                                        .timeout.run = api_session_timed_out,
                                        .silence = silence};
    api_session->session = session_open(node->broker, api_session->vhost, handler, api_session);
    session_set_origin(api_session->session,
                       (struct session_origin){BYTES("HTTP API"), request_user(req), .channel = 1});
    catalog_observe(node->catalog, &api_session->observer);
    timer_start(api_session->loop, &api_session->timeout, TIMEOUT_MS);
    request_on_close(req, api_session_close, api_session);
}

struct publication {
    struct api_session api_session;
    bool is_routed;
    uint64_t refusals;
    struct error first_refusal;
};

static void refused(void *ctx, const struct refusal_of_run *refusal) {
    const struct queue_def *queue = refusal->queue;
    const struct error *why = refusal->why;
    struct publication *publication = ctx;
    struct error *err = &publication->first_refusal;
    if (publication->refusals++ > 0)
        return;
    if (why != NULL)
        error_set(err, REPLY_INTERNAL_ERROR, "%s", error_detail(why));
    else
        error_set(err, REPLY_PLAIN, "%s is at its length limit, or its disk is full",
                  queue_label(queue).text);
}

/* Says if other queues did store the message, since publishing it again would duplicate it
 * there. */
static void reply_refused(const struct publication *publication, uint64_t reached) {
    struct request *req = publication->api_session.req;
    bool is_full = publication->first_refusal.code == REPLY_PLAIN;
    const char *cause = error_detail(&publication->first_refusal);
    uint64_t stored = reached - publication->refusals;
    if (stored > 0)
        reply_error(req, is_full ? 400 : 503,
                    "The message is stored in %" PRIu64 " of the %" PRIu64 " queues that it was "
                    "routed to, and publishing it again would repeat it there. It is not in all, "
                    "because %s.",
                    stored, reached, cause);
    else if (is_full) /* it starts with RabbitMQ's words */
        reply_error(req, 400,
                    "Unable to publish message. Check queue limits. It was refused because %s.",
                    cause);
    else
        reply_error(req, 503, "No queue confirmed the message: %s.", cause);
}

static void confirmed(void *ctx, uint64_t number, bool multiple, bool stored) {
    (void)number, (void)multiple;
    struct publication *publication = ctx;
    uint64_t reached = session_facts(publication->api_session.session).meter->counts[COUNT_ROUTED];
    api_session_close(&publication->api_session);
    if (stored)
        reply_json(publication->api_session.req, 200,
                   json_pack("{sb}", "routed", publication->is_routed));
    else
        reply_refused(publication, reached);
}

static bool read_publication(struct request *req, struct message *message, struct error *err) {
    struct json_reader body = {.object = request_json(req), .err = err};
    message->routing_key = json_read_name(&body, "routing_key", NULL);
    message->body = json_require_text(&body, "payload");
    struct bytes encoding = json_read_text(&body, "payload_encoding", "string");
    if (bytes_is(encoding, "base64")) {
        struct buffer *decoded = request_buffer(req);
        if (!base64_decode(decoded, message->body))
            json_refuse(&body, "payload", "base64, as 'payload_encoding' says");
        message->body = buffer_bytes(decoded);
    } else if (!bytes_is(encoding, "string")) {
        json_refuse(&body, "payload_encoding", "string or base64");
    }
    struct buffer *properties = request_buffer(req);
    if (body.failed ||
        !json_to_properties(json_object_get(body.object, "properties"), properties, err))
        return false;
    message->properties = buffer_bytes(properties);

    const struct client_options *limits = request_node(req)->client_options;
    if (message->body.len > limits->max_message_size)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "message size %zu is larger than configured max size %" PRIu64,
                         message->body.len, limits->max_message_size);
    /* A content header cannot be split, so consumers could not be sent a larger one. */
    if (limits->frame_max > 0 && properties->len + CONTENT_HEADER_OVERHEAD > limits->frame_max)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "the properties do not fit in a frame of %" PRIu32 " bytes",
                         limits->frame_max);
    return true;
}

static bool admit(struct request *req, const struct exchange *exchange, struct message *message,
                  struct error *err) {
    struct access access = request_access(req, exchange->vhost->name);
    if (access_writable_exchange(&access, exchange->vhost, exchange->name,
                                 REPLY_PRECONDITION_FAILED, err) == NULL)
        return false;
    unsigned alarms = alarms_in_cluster(request_node(req)->alarms);
    if (alarms != 0)
        return error_set(err, REPLY_RESOURCE_ERROR, "publishing is blocked: a node is %s",
                         alarms_reason(alarms));
    struct properties properties;
    if (!read_publication(req, message, err) ||
        !properties_admit(message->properties, &properties, err))
        return false;
    if (bytes_is(properties.reply_to, DIRECT_REPLY_QUEUE))
        return error_set(err, REPLY_PRECONDITION_FAILED, "fast reply consumer does not exist");
    return (!(properties.present & PROPERTY_USER_ID) ||
            access_check_user_id(&access, properties.user_id, err)) &&
           message_admit(message, &properties, BYTES(""), request_buffer(req), err) &&
           access_check_publish(&access, exchange, message, err);
}

static void publish_message(struct request *req) {
    static const struct session_handler handler = {
        .confirmed = confirmed, .refused = refused, .relieved = ignore_relief};
    struct exchange *exchange = request_exchange(req);
    if (exchange == NULL)
        return;
    struct error err;
    struct message message = {.exchange = exchange->name};
    if (!admit(req, exchange, &message, &err)) {
        reply_failure(req, &err);
        return;
    }
    struct publication *publication = request_alloc(req, sizeof *publication);
    api_session_open(&publication->api_session, req, &handler,
                     "no confirm came in time, though the message may yet be stored");
    alarms_count_published(request_node(req)->alarms, message.body.len);
    publication->is_routed =
        session_publish(publication->api_session.session, exchange,
                        &(struct publish){.message = &message, .number = 1, .mandatory = true});
}

static const struct ack_mode {
    const char *name;
    enum settlement settlement;
} ack_modes[] = {
    {"ack_requeue_true", SETTLE_SHOWN},
    {"ack_requeue_false", SETTLE_ACK},
    {"reject_requeue_true", SETTLE_REQUEUE_FAILED},
    {"reject_requeue_false", SETTLE_DISCARD},
    {0},
};

/* Messages are held until the reply is ready, so that a client that leaves early takes none. */
struct fetch {
    struct api_session api_session;
    uint64_t queue_id, wanted, truncate, bytes;
    enum settlement settlement;
    bool always_base64;
    const char *limit_reached; /* the limit that ended it before `count`, if any */
    struct got {
        struct delivery_run run;
        uint64_t left;
    } * got;
    size_t count, capacity;
    struct buffer text;
};

static void free_fetch(void *ctx) {
    struct fetch *fetch = ctx;
    for (size_t i = 0; i < fetch->count; i++)
        slice_release(&fetch->got[i].run.records);
    free(fetch->got);
    buffer_free(&fetch->text);
}

static json_t *message_json(const struct fetch *fetch, const struct got *got) {
    struct message message = {0};
    read_message(&(struct cursor){.rest = got->run.records.bytes}, &message);
    struct buffer annotations = {0};
    struct message_view view = {0};
    delivery_run_annotate(&got->run, 0, &message, &annotations);
    view_read(&view, &message_formats, &message);
    json_t *row =
        json_pack("{sb so so so}", "redelivered", got->run.redelivered, "exchange",
                  json_from_bytes(message.exchange), "routing_key",
                  json_from_bytes(message.routing_key), "properties", json_from_properties(&view));
    json_set_count(row, "payload_bytes", view.body.len);
    json_set_count(row, "message_count", got->left);
    view.body.len = min_u64(view.body.len, fetch->truncate);
    json_set_payload(row, view.body, fetch->always_base64);
    view_free(&view);
    buffer_free(&annotations);
    return row;
}

static void format_messages(void *ctx) {
    struct fetch *fetch = ctx;
    write_u8(&fetch->text, '[');
    for (size_t i = 0; i < fetch->count; i++) {
        json_t *row = message_json(fetch, &fetch->got[i]);
        if (i > 0)
            write_u8(&fetch->text, ',');
        json_append(&fetch->text, row);
        json_decref(row);
    }
    write_u8(&fetch->text, ']');
}

static void settle_and_reply(struct request *req, void *ctx) {
    struct fetch *fetch = ctx;
    struct error err;
    if (fetch->api_session.session == NULL) {
        reply_error(req, 503, "the messages went back to their queue, or were deleted with it");
        return;
    }
    if (request_is_half_closed(req) && fetch->settlement != SETTLE_SHOWN) {
        session_settle(fetch->api_session.session, 0, true, SETTLE_SHOWN, &err);
        api_session_close(&fetch->api_session);
        reply_error(req, 400,
                    "the messages stay in their queue, since the client may have left: to take "
                    "them, keep both sides of the connection open until the reply");
        return;
    }
    if (!request_abandoned(req))
        session_settle(fetch->api_session.session, 0, true, fetch->settlement, &err);
    api_session_close(&fetch->api_session);
    if (fetch->limit_reached != NULL)
        reply_header(req, "X-Limit-Reached", fetch->limit_reached);
    reply_bytes(req, 200, "application/json", buffer_bytes(&fetch->text));
}

static void finish_fetch(struct fetch *fetch) {
    timer_stop(fetch->api_session.loop, &fetch->api_session.timeout);
    fetch->api_session.is_formatting = true;
    request_work(fetch->api_session.req, format_messages, settle_and_reply, fetch);
}

static void get_next(struct request *req, void *ctx) {
    struct fetch *fetch = ctx;
    struct queue_def *queue = catalog_queue_by_id(request_node(req)->catalog, fetch->queue_id);
    struct error err;
    if (fetch->api_session.session == NULL)
        return;
    if (fetch->count < fetch->wanted)
        fetch->limit_reached = fetch->bytes >= GET_MAX_BYTES      ? "32 MiB"
                               : fetch->count == GET_MAX_MESSAGES ? "50,000 messages"
                                                                  : NULL;
    if (queue == NULL || fetch->count == fetch->wanted || fetch->limit_reached != NULL)
        finish_fetch(fetch);
    else if (!session_get(fetch->api_session.session, queue, false, &err))
        api_session_fail(&fetch->api_session, &err);
}

static void answered(void *ctx, const struct session_answer *answer) {
    struct fetch *fetch = ctx;
    if (answer->error != NULL) {
        api_session_fail(&fetch->api_session, answer->error);
    } else if (answer->got == NULL) {
        finish_fetch(fetch);
    } else {
        fetch->got =
            array_reserve(fetch->got, &fetch->capacity, fetch->count + 1, sizeof *fetch->got);
        struct got *got = &fetch->got[fetch->count++];
        *got = (struct got){*answer->got, answer->messages_left};
        got->run.records = slice_retain(answer->got->records);
        fetch->bytes += got->run.records.bytes.len;
        timer_start(fetch->api_session.loop, &fetch->api_session.timeout, TIMEOUT_MS);
        request_later(fetch->api_session.req, get_next, fetch);
    }
}

static bool read_fetch(const json_t *object, struct fetch *fetch, struct error *err) {
    struct json_reader body = {.object = object, .err = err};
    struct bytes mode_name = json_require_text(&body, "ackmode");
    const struct ack_mode *mode = ack_modes;
    while (mode->name != NULL && !bytes_is(mode_name, mode->name))
        mode++;
    if (mode->name == NULL)
        json_refuse(&body, "ackmode",
                    "ack_requeue_true, ack_requeue_false, reject_requeue_true or "
                    "reject_requeue_false");
    int64_t count = json_require_int(&body, "count");
    int64_t truncate = json_read_int(&body, "truncate", INT64_MAX);
    if (count < 0 || truncate < 0)
        json_refuse(&body, count < 0 ? "count" : "truncate", "0 or more");
    struct bytes encoding = json_read_text(&body, "encoding", "auto");
    if (!bytes_is(encoding, "auto") && !bytes_is(encoding, "base64"))
        json_refuse(&body, "encoding", "auto or base64");
    fetch->settlement = mode->settlement;
    fetch->wanted = (uint64_t)count;
    fetch->truncate = (uint64_t)truncate;
    fetch->always_base64 = bytes_is(encoding, "base64");
    return !body.failed;
}

static void get_messages(struct request *req) {
    static const struct session_handler handler = {.answered = answered,
                                                   .cancelled = held_too_long};
    struct queue_def *queue = request_readable_queue(req);
    if (queue == NULL)
        return;
    struct fetch *fetch = request_alloc(req, sizeof *fetch);
    struct error err;
    if (!read_fetch(request_json(req), fetch, &err)) {
        reply_failure(req, &err);
        return;
    }
    if (queue->paused) { /* an empty answer would say that it holds no message */
        reply_error(req, 400, "%s is paused, so it delivers nothing: resume it, or browse it",
                    queue_label(queue).text);
        return;
    }
    fetch->queue_id = queue->id;
    request_on_end(req, free_fetch, fetch);
    api_session_open(&fetch->api_session, req, &handler, "the queue did not answer in time");
    get_next(req, fetch);
}

/* As in RabbitMQ 4, it shows that the user can use the vhost, and sends no message. */
static void test_aliveness(struct request *req) {
    struct access access = request_access(req, request_param(req, "vhost"));
    struct error err;
    if (access_check_vhost(&access, &err))
        reply_json(req, 200, json_pack("{ss}", "status", "ok"));
    else if (err.code == REPLY_NOT_ALLOWED)
        reply_error(req, 401, "%s", error_detail(&err));
    else
        reply_failure(req, &err);
}

static const struct route routes[] = {
    {HTTP_POST, "/api/exchanges/:vhost/:exchange/publish", RIGHT_MANAGEMENT, publish_message},
    {HTTP_POST, "/api/queues/:vhost/:queue/get", RIGHT_MANAGEMENT, get_messages},
    {HTTP_GET, "/api/aliveness-test/:vhost", RIGHT_MANAGEMENT, test_aliveness},
    {0},
};

const struct admin_module messages_module = {.routes = routes};
