/* streams.c: the routes of what a stream keeps for clients of the stream protocol, and of super
 * streams. Those of the clients themselves are in clients.c. */
#include "broker/streams.h"
#include "admin/api/change.h"
#include "admin/api/clients.h"
#include "admin/http/text.h"
#include "admin/json.h"
#include "admin/modules.h"
#include "base/numbers.h"
#include "broker/inquiry.h"
#include "broker/super_stream.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/table.h"

#include <inttypes.h>

/* A request's questions to streams, one at a time. */
struct asking {
    struct request *req;
    struct inquiry *inquiry;
    void (*then)(struct asking *asking, const struct inquiry_answer *answer);
    struct queue_def *stream; /* the one that was asked; set again for `then` */
    uint64_t stream_id;
    struct cursor others; /* the ids of those that are yet to be asked */
    json_t *result;
};

static void cancel_asking(void *ctx) {
    inquiry_cancel(&((struct asking *)ctx)->inquiry);
}

static struct asking *asking_new(struct request *req, struct queue_def *stream, json_t *result) {
    struct asking *asking = request_alloc(req, sizeof *asking);
    *asking = (struct asking){.req = req, .stream = stream, .result = request_keep(req, result)};
    request_on_end(req, cancel_asking, asking);
    return asking;
}

static void on_answer(void *ctx, const struct inquiry_answer *answer) {
    struct asking *asking = ctx;
    asking->inquiry = NULL;
    asking->stream = catalog_queue_by_id(request_node(asking->req)->catalog, asking->stream_id);
    if (answer->error != NULL)
        reply_failure(asking->req, answer->error);
    else
        asking->then(asking, answer);
}

static void ask(struct asking *asking, enum tracking_subject subject,
                void (*then)(struct asking *, const struct inquiry_answer *)) {
    asking->then = then;
    asking->stream_id = asking->stream->id;
    asking->inquiry =
        inquiry_start(request_node(asking->req)->broker, asking->stream,
                      &(struct question){.kind = ASK_TRACKING,
                                         .subject = subject,
                                         .name = request_param(asking->req, "reference")},
                      on_answer, asking);
}

/* NULL once it has replied. */
static struct queue_def *readable_stream(struct request *req) {
    struct queue_def *queue = request_readable_queue(req);
    if (queue == NULL)
        return NULL;
    if (queue->type != QUEUE_STREAM)
        reply_error(req, 400, "%s is not a stream", queue_label(queue).text);
    else if (request_param(req, "reference").len > TRACKED_NAME_BYTES)
        reply_error(req, 400, "a reference has at most %d bytes", TRACKED_NAME_BYTES);
    else
        return queue;
    return NULL;
}

/* Stored offsets and sequences */

static void set_number(json_t *object, struct bytes name, uint64_t value) {
    json_t *key = json_from_bytes(name);
    json_object_setn_new(object, json_string_value(key), json_string_length(key),
                         json_integer((json_int_t)min_u64(value, INT64_MAX)));
    json_decref(key);
}

static bool wants(const struct request *req, const char *other_type) {
    const char *type = request_query(req, "type");
    return type == NULL || strcmp(type, other_type) != 0;
}

static void add_writers(struct asking *asking, const struct inquiry_answer *answer) {
    json_t *writers = json_object();
    struct tracked tracked;
    for (struct cursor in = cursor_over(answer->page.bytes); read_tracked(&in, &tracked);)
        set_number(writers, tracked.name, tracked.value);
    json_object_set_new(asking->result, "writers", writers);
    reply_json(asking->req, 200, json_incref(asking->result));
}

static void add_offsets(struct asking *asking, const struct inquiry_answer *answer) {
    json_t *offsets = json_object(), *lags = json_object();
    struct tracked tracked;
    for (struct cursor in = cursor_over(answer->page.bytes); read_tracked(&in, &tracked);) {
        set_number(offsets, tracked.name, tracked.value);
        set_number(lags, tracked.name, stored_offset_lag(tracked.value, answer->messages));
    }
    json_object_update_new(asking->result,
                           json_pack("{so so}", "offsets", offsets, "offset_lags", lags));
    if (wants(asking->req, "offset"))
        ask(asking, TRACKING_SEQUENCES, add_writers);
    else
        reply_json(asking->req, 200, json_incref(asking->result));
}

static void get_tracking(struct request *req) {
    struct queue_def *stream = readable_stream(req);
    if (stream != NULL && wants(req, "writer"))
        ask(asking_new(req, stream, json_object()), TRACKING_OFFSETS, add_offsets);
    else if (stream != NULL)
        ask(asking_new(req, stream, json_object()), TRACKING_SEQUENCES, add_writers);
}

static bool is_found(struct asking *asking, const struct inquiry_answer *answer, const char *what) {
    if (answer->page.bytes.len == 0)
        reply_error(asking->req, 404, "%s has no %s '%.*s'", queue_label(asking->stream).text, what,
                    BYTES_ARG(request_param(asking->req, "reference")));
    return answer->page.bytes.len > 0;
}

static void reply_done(struct asking *asking, const struct inquiry_answer *answer) {
    if (!is_found(asking, answer, "group"))
        return;
    request_log_action(asking->req);
    reply_empty(asking->req, 204);
}

static void reset_found(struct asking *asking, const struct inquiry_answer *answer) {
    if (!is_found(asking, answer, "stored offset named"))
        return;
    stream_store_offset(request_node(asking->req)->broker, NULL, asking->stream,
                        (struct tracked){request_param(asking->req, "reference"), 0});
    ask(asking, TRACKING_OFFSETS, reply_done);
}

static void reset_offset(struct request *req) {
    struct queue_def *stream = readable_stream(req);
    if (stream != NULL)
        ask(asking_new(req, stream, json_object()), TRACKING_OFFSETS, reset_found);
}

/* Groups of single active consumers */

static json_t *seat_json(const struct request *req, const struct group_seat *seat) {
    static const char *const states[SEAT_STATES] = {"waiting", "active", "deactivating"};
    const struct peers *peers = request_node(req)->peers;
    return json_pack("{si so ss so}", "subscription_id", seat->subscription_id, "connection_name",
                     json_from_bytes(seat->connection_name), "node", peers_name(peers, seat->node),
                     "state",
                     json_sprintf("%s (%s)", states[seat->state],
                                  peers_is_up(peers, seat->node) ? "connected" : "disconnected"));
}

static void show_group(struct asking *asking, const struct inquiry_answer *answer) {
    struct group_seat seat;
    for (struct cursor in = cursor_over(answer->page.bytes); read_group_seat(&in, &seat);)
        json_array_append_new(asking->result, seat_json(asking->req, &seat));
    if (is_found(asking, answer, "group"))
        reply_list(asking->req, json_incref(asking->result));
}

static void get_group(struct request *req) {
    struct queue_def *stream = readable_stream(req);
    if (stream != NULL)
        ask(asking_new(req, stream, json_array()), TRACKING_GROUPS, show_group);
}

static void activate_group(struct request *req) {
    struct queue_def *stream = readable_stream(req);
    if (stream != NULL)
        ask(asking_new(req, stream, json_object()), TRACKING_ACTIVATE, reply_done);
}

static void add_groups(struct asking *asking, const struct inquiry_answer *answer);

static void ask_next_stream(struct asking *asking) {
    asking->stream = NULL;
    while (asking->stream == NULL && cursor_has_more(&asking->others))
        asking->stream =
            catalog_queue_by_id(request_node(asking->req)->catalog, read_u64(&asking->others));
    if (asking->stream != NULL)
        ask(asking, TRACKING_GROUPS, add_groups);
    else
        reply_list(asking->req, json_incref(asking->result));
}

/* The seats of a group follow each other. */
static void add_groups(struct asking *asking, const struct inquiry_answer *answer) {
    json_t *row = NULL;
    struct bytes name = {0};
    struct group_seat seat;
    for (struct cursor in = cursor_over(answer->page.bytes); read_group_seat(&in, &seat);) {
        if (row == NULL || !bytes_equal(name, seat.group)) {
            name = seat.group;
            row = json_pack("{so so sI}", "stream", json_from_bytes(asking->stream->name),
                            "reference", json_from_bytes(name), "partition_index",
                            seat.partition == NO_PARTITION ? -1 : (json_int_t)seat.partition);
            json_array_append_new(asking->result, row);
        }
        json_set_count(row, "consumers", json_count(row, "consumers") + 1);
    }
    ask_next_stream(asking);
}

static void list_groups(struct request *req) {
    struct buffer *ids = request_buffer(req);
    catalog_for_each (struct queue_def, queue, &request_vhost(req)->queues)
        if (queue->type == QUEUE_STREAM)
            write_u64(ids, queue->id);
    struct asking *asking = asking_new(req, NULL, json_array());
    asking->others = cursor_over(buffer_bytes(ids));
    ask_next_stream(asking);
}

/* Super streams */

struct super_change {
    struct request *req;
    struct topology_caller caller;
    struct access access;
    struct super_stream_op *op;
};

static void super_changed(void *ctx, const struct topology_result *result) {
    struct super_change *change = ctx;
    change->op = NULL;
    if (!result->ok) {
        reply_failure(change->req, &result->error);
        return;
    }
    request_log_action(change->req);
    reply_empty(change->req, 204);
}

static void cancel_super_change(void *ctx) {
    super_stream_cancel(&((struct super_change *)ctx)->op);
}

static struct super_change *super_change_new(struct request *req) {
    struct super_change *change = request_alloc(req, sizeof *change);
    *change = (struct super_change){.req = req,
                                    .caller = topology_change_new(req)->caller,
                                    .access = request_access(req, request_param(req, "vhost"))};
    change->caller.done = super_changed;
    change->caller.context = change;
    request_on_end(req, cancel_super_change, change);
    return change;
}

/* Fills `keys`, which has room for one more than the most partitions, and returns how many. */
static size_t read_keys(struct request *req, struct json_reader *body, struct bytes *keys) {
    struct bytes listed = json_read_text(body, "binding-keys", "");
    int64_t partitions = json_read_int(body, "partitions", 0);
    if ((listed.len > 0) == (partitions != 0))
        json_refuse(body, "partitions",
                    "a number above 0, unless there are 'binding-keys' instead");
    struct buffer *numbers = request_buffer(req);
    for (int64_t i = 0; i < partitions && i <= SUPER_STREAM_MAX_PARTITIONS; i++)
        buffer_printf(numbers, "%" PRId64 ",", i);
    size_t count = 0;
    for (struct bytes rest = listed.len > 0 ? listed : buffer_bytes(numbers);
         rest.len > 0 && count <= SUPER_STREAM_MAX_PARTITIONS;) {
        keys[count] = text_trim(text_take_until(&rest, ','));
        count += keys[count].len > 0;
    }
    return count;
}

/* They are named as in the stream protocol, or with "x-" before. */
static struct bytes read_arguments(struct request *req, struct json_reader *body) {
    struct buffer *given = request_buffer(req), *arguments = request_buffer(req);
    json_read_settings(body, "arguments", given);
    table_put_text(arguments, "x-queue-type", "stream");
    struct field field;
    for (struct bytes rest = buffer_bytes(given); table_next(&rest, &field);) {
        bool has_prefix = bytes_starts_with(field.name, BYTES("x-"));
        stream_put_argument(arguments, bytes_skip(field.name, has_prefix ? 2 : 0), field.value);
    }
    return buffer_bytes(arguments);
}

static void put_super_stream(struct request *req) {
    struct error err;
    struct json_reader body = {.object = request_json(req), .err = &err};
    struct bytes *keys = request_alloc(req, (SUPER_STREAM_MAX_PARTITIONS + 1) * sizeof *keys);
    struct super_stream what = {.name = request_param(req, "name"),
                                .count = read_keys(req, &body, keys),
                                .keys = keys,
                                .arguments = read_arguments(req, &body)};
    struct bytes *partitions = request_alloc(req, (what.count + 1) * sizeof *partitions);
    for (size_t i = 0; i < what.count; i++) {
        struct buffer *name = request_buffer(req);
        write_bytes(name, what.name);
        write_u8(name, '-');
        write_bytes(name, keys[i]);
        partitions[i] = buffer_bytes(name);
    }
    what.partitions = partitions;
    struct bytes node = json_read_text(&body, "node", "");
    if (node.len > 0 && (what.node = peers_find(request_node(req)->peers, node)) == 0)
        json_refuse(&body, "node", "a member of the cluster");
    struct super_change *change = super_change_new(req);
    if (!body.failed)
        change->op = super_stream_create(&change->caller, &change->access, &what, &err);
    if (change->op == NULL)
        reply_failure(req, &err);
}

static void delete_super_stream(struct request *req) {
    struct error err;
    struct super_change *change = super_change_new(req);
    change->op =
        super_stream_delete(&change->caller, &change->access, request_param(req, "name"), &err);
    if (change->op == NULL)
        reply_failure(req, &err);
}

#define STREAM "/api/stream/:vhost/:queue"

static const struct route routes[] = {
    {HTTP_GET, STREAM "/tracking", RIGHT_MANAGEMENT, get_tracking},
    {HTTP_POST, STREAM "/tracking/:reference/reset", RIGHT_MANAGEMENT, reset_offset},
    {HTTP_GET, "/api/stream/groups/:vhost", RIGHT_MANAGEMENT, list_groups},
    {HTTP_GET, "/api/stream/groups/:vhost/:queue/:reference", RIGHT_MONITORING, get_group},
    {HTTP_POST, "/api/stream/groups/:vhost/:queue/:reference/activate", RIGHT_ADMINISTRATOR,
     activate_group},
    {HTTP_PUT, "/api/stream/super-streams/:vhost/:name", RIGHT_MANAGEMENT, put_super_stream},
    {HTTP_DELETE, "/api/stream/super-streams/:vhost/:name", RIGHT_MANAGEMENT, delete_super_stream},
    {0},
};

const struct admin_module streams_module = {.routes = routes, .procedures = stream_procedures};
