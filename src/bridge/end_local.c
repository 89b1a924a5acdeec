/* An end in this broker: a session, with the checks that a client's channel would make. */
#include "bridge/author.h"
#include "bridge/end.h"
#include "bridge/state.h"
#include "broker/alarms.h"
#include "broker/broker.h"
#include "broker/cluster_name.h"
#include "broker/session.h"
#include "broker/topology.h"
#include "cluster/peers/peers.h"
#include "codec/amqp091/frame.h"
#include "message/deaths.h"
#include "message/format.h"

#include <inttypes.h>

enum { DEFAULT_PREFETCH = 1000 };

struct local {
    struct end end;
    struct bridges *bridges;
    struct access access;
    struct answers answers;
    struct task step;
    bool is_closing, is_asking, has_room;

    struct session *session;
    struct topology_op *op;
    uint64_t connection;    /* the owner of its exclusive queue; 0 until it asks for one */
    struct buffer deferred; /* a request that waits for the next step */

    uint32_t prefetch;
    struct bytes source, tag; /* of its consumer; owned */
    uint64_t published;
    uint64_t queue_id; /* of the one queue that it publishes to; else 0 */
    struct message_view view;
};

/* Fails the end, unless the check only waits for a back end. Returns false. */
static bool refuse(struct local *local, const struct error *err) {
    return err->code != REPLY_UNDECIDED && end_finish(&local->end, err);
}

static void answer(struct local *local, const struct method *reply, const struct error *err) {
    bool was_asking = local->is_asking;
    local->is_asking = false;
    if (was_asking)
        local->end.options.events->answered(local->end.options.context, reply, err);
}

static void on_session_answer(void *context, const struct session_answer *result) {
    struct local *local = context;
    if (result->error != NULL)
        end_finish(&local->end, result->error);
    else
        answer(local, &(struct method){0}, NULL);
}

static void on_topology_answer(void *context, const struct topology_result *result) {
    struct local *local = context;
    struct method reply = {.queue = result->queue,
                           .message_count = (uint32_t)result->messages,
                           .consumer_count = (uint32_t)result->consumers};
    local->op = NULL;
    answer(local, result->ok ? &reply : NULL, &result->error);
}

static void on_delivered(void *context, struct bytes tag, const struct delivery_run *run) {
    (void)tag;
    struct local *local = context;
    struct cursor records = cursor_over(run->records.bytes);
    for (uint32_t i = 0; i < run->count && !local->end.is_closed; i++) {
        struct message message;
        struct bytes record = records.rest;
        read_message(&records, &message);
        record.len -= records.rest.len;
        struct parcel parcel = {.record = run->records.block != NULL
                                              ? slice_of(run->records.block, record)
                                              : slice_copy(record),
                                .tag = run->first_tag + i,
                                .next_offset = run->from_stream ? run->first_offset + i + 1 : 0,
                                .redelivered = run->redelivered};
        local->end.options.events->delivered(local->end.options.context, &parcel);
    }
}

/* A publish to a queue that is deleted meanwhile is confirmed, but the message is not there. */
static bool check_queue(const struct local *local, struct error *err) {
    return local->queue_id == 0 ||
           catalog_queue_by_id(local->bridges->catalog, local->queue_id) != NULL ||
           error_set(err, REPLY_NOT_FOUND, "the queue was deleted");
}

static void on_confirmed(void *context, uint64_t number, bool multiple, bool stored) {
    struct local *local = context;
    const struct end_options *options = &local->end.options;
    struct error err;
    if (check_queue(local, &err))
        options->events->confirmed(options->context, multiple ? 0 : number, number, stored);
    else
        end_finish(&local->end, &err);
}

static void on_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                         const struct error *why) {
    (void)tag;
    struct error gone;
    error_set(&gone, REPLY_PLAIN, "the queue was deleted or is unavailable");
    if (cause != CANCEL_PUBLISH_DROPPED)
        end_finish(context, why != NULL ? why : &gone);
}

static void on_relieved(void *context) {
    const struct end_options *options = &((struct end *)context)->options;
    options->events->writable(options->context);
}

static bool log_in(struct local *local, struct error *err) {
    const struct end_options *options = &local->end.options;
    struct auth *auth = local->bridges->options.auth;
    if (local->access.unrestricted || local->access.principal != NULL)
        return true;
    if (options->uri->user != NULL)
        local->access.principal =
            auth_log_in(auth, &local->answers,
                        &(struct credentials){bytes_of(options->uri->user),
                                              bytes_of(options->uri->password), .is_local = true},
                        err);
    else
        local->access.principal = author_log_in(auth, &local->answers, options->author, err);
    return local->access.principal != NULL;
}

static void open_session(struct local *local) {
    static const struct session_handler handler = {.confirmed = on_confirmed,
                                                   .delivered = on_delivered,
                                                   .answered = on_session_answer,
                                                   .cancelled = on_cancelled,
                                                   .relieved = on_relieved};
    const struct bridge_options *node = &local->bridges->options;
    struct error err;
    if (!log_in(local, &err) || !access_check_vhost(&local->access, &err)) {
        refuse(local, &err);
        return;
    }
    struct vhost *vhost = catalog_find_vhost(local->access.catalog, local->access.vhost);
    local->end.vhost = vhost;
    local->end.cluster_name = broker_cluster_name(node->broker);
    local->session = session_open(node->broker, vhost, &handler, local);
    end_opened(&local->end);
}

static struct topology_caller caller_of(struct local *local) {
    return (struct topology_caller){local->bridges->options.broker,
                                    local->access.vhost,
                                    local->access.principal,
                                    local->access.unrestricted,
                                    local->connection,
                                    on_topology_answer,
                                    local,
                                    .actor.protocol = "shovel or federation"};
}

static struct topology_op *change_topology(struct local *local, const struct method *m) {
    if (m->exclusive && local->connection == 0)
        local->connection = local->bridges->next_connection++;
    struct topology_caller caller = caller_of(local);
    struct binding_declaration between = {m->source, m->destination, true, m->routing_key,
                                          m->arguments};
    switch (m->id) {
    case METHOD_QUEUE_DECLARE:
        return topology_declare_queue(
            &caller,
            &(struct queue_declaration){m->queue, .passive = m->passive, .durable = m->durable,
                                        .exclusive = m->exclusive, .auto_delete = m->auto_delete,
                                        .arguments = m->arguments});
    case METHOD_QUEUE_DELETE:
        return topology_delete_queue(&caller, m->queue, m->if_unused, m->if_empty);
    case METHOD_QUEUE_BIND:
        return topology_bind(&caller, &(struct binding_declaration){m->exchange, m->queue, false,
                                                                    m->routing_key, m->arguments});
    case METHOD_EXCHANGE_DECLARE:
        return topology_declare_exchange(
            &caller, &(struct exchange_declaration){m->exchange, m->type, m->passive, m->durable,
                                                    m->auto_delete, m->internal, m->arguments});
    case METHOD_EXCHANGE_DELETE:
        return topology_delete_exchange(&caller, m->exchange, m->if_unused);
    case METHOD_EXCHANGE_BIND:
        return topology_bind(&caller, &between);
    default:
        assert(m->id == METHOD_EXCHANGE_UNBIND);
        return topology_unbind(&caller, &between);
    }
}

/* False while a back end has yet to answer. */
static bool consume(struct local *local, const struct method *method) {
    const struct peers *peers = local->bridges->peers;
    struct queue_owner self = {peers_self(peers), peers_incarnation(peers), local->connection};
    struct error err;
    struct queue_def *queue =
        access_readable_queue(&local->access, local->end.vhost, method->queue, self, &err);
    bytes_free(&local->source);
    bytes_free(&local->tag);
    local->source = bytes_copy(method->queue);
    local->tag = bytes_copy(method->consumer_tag.len > 0 ? method->consumer_tag : BYTES("link"));
    struct consume consume = {local->tag, .prefetch = local->prefetch,
                              .arguments = method->arguments};
    if (queue != NULL && session_consume(local->session, queue, &consume, &err))
        return true;
    refuse(local, &err);
    return local->end.is_closed;
}

static void serve_deferred(struct local *local) {
    struct method method;
    struct error err;
    struct buffer request = local->deferred;
    local->deferred = (struct buffer){0};
    method_decode((struct bytes){request.data + FRAME_PREFIX_SIZE, request.len - FRAME_OVERHEAD},
                  &method, &err);
    if (method.id == METHOD_BASIC_QOS)
        local->prefetch = method.prefetch_count != 0 ? method.prefetch_count : DEFAULT_PREFETCH;
    if (method.id == METHOD_BASIC_QOS || method.id == METHOD_CONFIRM_SELECT)
        answer(local, &method, NULL);
    else if (method.id == METHOD_BASIC_CANCEL)
        session_cancel(local->session, session_find_subscription(local->session, local->tag));
    else if (method.id != METHOD_BASIC_CONSUME)
        local->op = change_topology(local, &method);
    else if (!consume(local, &method))
        write_bytes(&local->deferred, buffer_bytes(&request));
    buffer_free(&request);
}

static void step(struct task *task) {
    struct local *local = container_of(task, struct local, step);
    if (local->is_closing || local->end.is_closed)
        end_finish(&local->end, NULL);
    else if (!local->end.is_open)
        open_session(local);
    else if (local->deferred.len > 0)
        serve_deferred(local);
    else
        on_relieved(local);
}

static void on_rights_answered(struct task *task) {
    step(&container_of(task, struct local, answers.resume)->step);
}

static struct end *open_local(const struct end_options *options) {
    struct local *local = memory_alloc(sizeof *local);
    *local = (struct local){
        .end = {.type = &local_end, .options = *options},
        .bridges = options->bridges,
        .access = {options->bridges->catalog, .vhost = uri_vhost(options->uri),
                   .answers = &local->answers,
                   .unrestricted = options->author.len == 0 && options->uri->user == NULL},
        .answers.resume.run = on_rights_answered,
        .step.run = step,
        .has_room = true};
    task_schedule(local->bridges->loop, &local->step);
    return &local->end;
}

static void request(struct end *end, const struct method *method) {
    struct local *local = (struct local *)end;
    local->is_asking = true;
    method_put(&local->deferred, 0, method);
    task_schedule(local->bridges->loop, &local->step);
}

static bool publish_to_queue(struct local *local, const struct publish *publish, struct bytes name,
                             struct error *err) {
    struct queue_def *queue =
        access_check(&local->access, ACCESS_WRITE, RESOURCE_EXCHANGE, BYTES(""), err)
            ? vhost_require_queue(local->end.vhost, name, err)
            : NULL;
    if (queue == NULL || (queue->id != local->queue_id && !check_queue(local, err)))
        return false;
    local->queue_id = queue->id;
    session_publish_to(local->session, queue, publish);
    return true;
}

static bool publish_to_exchange(struct local *local, const struct publish *publish,
                                struct error *err) {
    const struct message *message = publish->message;
    struct exchange *exchange = access_writable_exchange(
        &local->access, local->end.vhost, message->exchange, REPLY_ACCESS_REFUSED, err);
    if (exchange == NULL || !access_check_publish(&local->access, exchange, message, err))
        return false;
    session_publish(local->session, exchange, publish);
    return true;
}

static bool publish(struct end *end, struct message *message, struct bytes queue) {
    struct local *local = (struct local *)end;
    struct alarms *alarms = local->bridges->alarms;
    uint64_t most = local->bridges->options.max_message_size;
    struct error err;
    end->blocked =
        alarms_in_cluster(alarms) != 0 ? "this cluster has a memory or disk alarm" : NULL;
    /* A failure would return the messages, and a quorum queue drops those that return too often. */
    if (end->options.keeps_route && message->body.len > most)
        end->blocked = "the next message is larger than this broker's max_message_size";
    if (end->blocked != NULL || session_is_congested(local->session))
        return false;
    if (message->body.len > most) {
        error_set(&err, REPLY_PLAIN,
                  "the next message has %zu bytes, and max_message_size is %" PRIu64,
                  message->body.len, most);
        return refuse(local, &err);
    }
    if (end->options.user_id.len > 0 &&
        !access_check_user_id(&local->access, end->options.user_id, &err))
        return refuse(local, &err);
    if (queue.len > 0 && !end->options.keeps_route) {
        message->exchange = BYTES("");
        message->routing_key = queue;
    }
    message_complete(message, &message_formats, &local->view);
    death_note_move(message);
    struct publish publish = {message, end->options.confirms ? local->published + 1 : 0, false};
    if (!(queue.len > 0 ? publish_to_queue(local, &publish, queue, &err)
                        : publish_to_exchange(local, &publish, &err)))
        return refuse(local, &err);
    local->published++;
    alarms_count_published(alarms, message_record_size(message));
    return true;
}

static void acknowledge(struct end *end, uint64_t tag) {
    struct error err;
    if (!session_settle(((struct local *)end)->session, tag, true, SETTLE_ACK, &err))
        end_finish(end, &err);
}

static void set_room(struct end *end, bool has_room) {
    struct local *local = (struct local *)end;
    if (local->has_room != has_room)
        session_set_room(local->session, has_room);
    local->has_room = has_room;
}

static void check(struct end *end) {
    struct local *local = (struct local *)end;
    struct error err;
    if (!end->is_open || local->is_closing)
        return;
    if (session_is_stranded(local->session)) {
        error_set(&err, REPLY_PLAIN, "this node has lost contact with the cluster");
        refuse(local, &err);
    } else if (!access_check_vhost(&local->access, &err) ||
               (local->source.len > 0 &&
                !access_check(&local->access, ACCESS_READ, RESOURCE_QUEUE, local->source, &err))) {
        refuse(local, &err);
    } else if (end->blocked != NULL) {
        task_schedule(local->bridges->loop, &local->step);
    }
    answers_trim(&local->answers);
}

static void close_session(struct local *local) {
    struct error err;
    topology_cancel(&local->op);
    if (local->session == NULL)
        return;
    struct subscription *consumer = session_next_subscription(local->session, NULL);
    if (consumer != NULL && !local->is_asking)
        session_abandon(consumer);
    session_settle(local->session, 0, true, SETTLE_REQUEUE, &err);
    session_close(&local->session);
    if (local->connection != 0) {
        struct topology_caller caller = caller_of(local);
        caller.done = NULL;
        topology_release_connection(&caller);
    }
}

static void close_local(struct end *end) {
    struct local *local = (struct local *)end;
    close_session(local);
    local->is_closing = true;
    task_schedule(local->bridges->loop, &local->step);
}

static void free_local(struct end *end) {
    struct local *local = (struct local *)end;
    close_session(local);
    task_cancel(&local->step);
    answers_clear(&local->answers);
    principal_release(&local->access.principal);
    buffer_free(&local->deferred);
    bytes_free(&local->source);
    bytes_free(&local->tag);
    bytes_free(&end->cluster_name);
    view_free(&local->view);
    free(local);
}

const struct end_type local_end = {open_local, request, publish,     acknowledge,
                                   set_room,   check,   close_local, free_local};
