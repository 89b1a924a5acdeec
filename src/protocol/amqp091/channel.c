#include "protocol/amqp091/channel.h"

#include "broker/inquiry.h"

static void permissions_answered(struct task *task);

static bool serve_open(struct call *call) {
    static const struct session_handler handler = {
        .confirmed = publish_confirmed,
        .delivered = deliver_run,
        .answered = consume_answered,
        .cancelled = consume_cancelled,
        .relieved = publish_relieved,
    };
    struct channel *channel = call->channel;
    struct connection *connection = channel->connection;
    if (channel->state == CHANNEL_OPEN)
        return error_set(&call->error, REPLY_CHANNEL_ERROR, "second 'channel.open' seen");
    if (connection->channel_max != 0 && connection->channel_count > connection->channel_max)
        return error_set(
            &call->error, REPLY_NOT_ALLOWED,
            "number of channels opened (%zu) has reached the negotiated channel_max (%u)",
            connection->channel_count - 1, connection->channel_max);
    channel->session =
        client_open_session(&connection->client, channel->number, &handler, channel, &call->error);
    if (channel->session == NULL)
        return false;
    channel->access = client_access(&connection->client, &channel->answers);
    channel->answers.resume.run = permissions_answered;
    channel->state = CHANNEL_OPEN;
    channel_set_room(channel, connection_has_room(connection));
    return true;
}

static void end_wait(struct channel *channel) {
    topology_cancel(&channel->pending.topology);
    inquiry_cancel(&channel->pending.inquiry);
    bytes_free(&channel->pending.consumer_tag);
    channel->pending = (struct pending){0};
    channel_wake(channel);
    connection_channel_progressed(channel->connection);
}

static void permissions_answered(struct task *task) {
    struct channel *channel = container_of(task, struct channel, answers.resume);
    if (channel->must_recheck)
        channel_recheck_consumers(channel);
    if (channel->pending.request == AWAITING_PERMISSION)
        end_wait(channel);
}

/* Returns false if the frame has not failed, but must be served again once `err` is decided. */
static bool fail_or_wait(struct channel *channel, const struct error *err, enum method_id cause) {
    if (err->code == REPLY_UNDECIDED) {
        channel->pending.request = AWAITING_PERMISSION;
        return false;
    }
    channel_fail(channel, err, cause);
    return true;
}

static bool destroys_messages(enum method_id request) {
    return request == METHOD_QUEUE_PURGE || request == METHOD_QUEUE_DELETE ||
           request == METHOD_EXCHANGE_DELETE;
}

void channel_call_off_destruction(struct channel *channel) {
    enum method_id request = channel->pending.request;
    if (destroys_messages(request) ||
        (request == METHOD_BASIC_GET && session_call_off_get(channel->session)))
        end_wait(channel);
}

static void forget_arrived(struct channel *channel) {
    client_drop_unrouted(&channel->connection->client, channel->arrived_bytes);
    channel->arrived_bytes = 0;
}

void channel_stop(struct channel *channel) {
    struct connection *connection = channel->connection;
    bool was_open = channel->state == CHANNEL_OPEN;
    channel->state = CHANNEL_CLOSED;
    if (!was_open)
        return;
    end_wait(channel);
    publish_abandon(channel);
    answers_clear(&channel->answers);
    forget_arrived(channel);
    publish_relieved(channel);
    transaction_clear(&channel->transaction);
    client_close_session(&connection->client, &channel->session);
    connection->client.tally->publishers -= channel->settings.has_published;
    bytes_free(&channel->settings.last_queue);
    channel->settings = (struct channel_settings){0};
}

static bool serve_close(struct call *call) {
    channel_stop(call->channel);
    return true;
}

static bool serve_flow(struct call *call) {
    call->reply.active = true;
    return call->request->active || error_set(&call->error, REPLY_NOT_IMPLEMENTED, "active=false");
}

/* A relic of AMQP 0-8 that some clients still send. */
static bool serve_access_request(struct call *call) {
    call->reply.ticket = 1;
    return true;
}

/* The answer to the broker's basic.cancel, whose consumer has already ended. */
static bool serve_basic_cancel_ok(struct call *call) {
    (void)call;
    return true;
}

/* basic.publish and basic.ack are missing because they take a shortcut: see serve_frame. */
static const struct service {
    enum method_id request, reply;
    bool (*serve)(struct call *call);
} services[] = {
    {METHOD_BASIC_NACK, METHOD_NONE, serve_basic_nack},
    {METHOD_BASIC_REJECT, METHOD_NONE, serve_basic_reject},
    {METHOD_BASIC_GET, METHOD_BASIC_GET_EMPTY, serve_basic_get},
    {METHOD_BASIC_QOS, METHOD_BASIC_QOS_OK, serve_basic_qos},
    {METHOD_BASIC_CONSUME, METHOD_BASIC_CONSUME_OK, serve_basic_consume},
    {METHOD_BASIC_CANCEL, METHOD_BASIC_CANCEL_OK, serve_basic_cancel},
    {METHOD_BASIC_CANCEL_OK, METHOD_NONE, serve_basic_cancel_ok},
    {METHOD_BASIC_RECOVER, METHOD_BASIC_RECOVER_OK, serve_basic_recover},
    {METHOD_BASIC_RECOVER_ASYNC, METHOD_NONE, serve_basic_recover},
    {METHOD_CHANNEL_OPEN, METHOD_CHANNEL_OPEN_OK, serve_open},
    {METHOD_CHANNEL_CLOSE, METHOD_CHANNEL_CLOSE_OK, serve_close},
    {METHOD_CHANNEL_FLOW, METHOD_CHANNEL_FLOW_OK, serve_flow},
    {METHOD_ACCESS_REQUEST, METHOD_ACCESS_REQUEST_OK, serve_access_request},
    {METHOD_EXCHANGE_DECLARE, METHOD_EXCHANGE_DECLARE_OK, serve_exchange_declare},
    {METHOD_EXCHANGE_DELETE, METHOD_EXCHANGE_DELETE_OK, serve_exchange_delete},
    {METHOD_EXCHANGE_BIND, METHOD_EXCHANGE_BIND_OK, serve_exchange_binding},
    {METHOD_EXCHANGE_UNBIND, METHOD_EXCHANGE_UNBIND_OK, serve_exchange_binding},
    {METHOD_QUEUE_DECLARE, METHOD_QUEUE_DECLARE_OK, serve_queue_declare},
    {METHOD_QUEUE_DELETE, METHOD_QUEUE_DELETE_OK, serve_queue_delete},
    {METHOD_QUEUE_BIND, METHOD_QUEUE_BIND_OK, serve_queue_binding},
    {METHOD_QUEUE_UNBIND, METHOD_QUEUE_UNBIND_OK, serve_queue_binding},
    {METHOD_QUEUE_PURGE, METHOD_QUEUE_PURGE_OK, serve_queue_purge},
    {METHOD_CONFIRM_SELECT, METHOD_CONFIRM_SELECT_OK, serve_confirm_select},
    {METHOD_TX_SELECT, METHOD_TX_SELECT_OK, serve_tx_select},
    {METHOD_TX_COMMIT, METHOD_TX_COMMIT_OK, serve_tx_commit},
    {METHOD_TX_ROLLBACK, METHOD_TX_ROLLBACK_OK, serve_tx_rollback},
};

static bool dispatch(struct call *call) {
    const struct method *request = call->request;
    if (call->channel->state == CHANNEL_CLOSED && request->id != METHOD_CHANNEL_OPEN)
        return error_set(&call->error, REPLY_CHANNEL_ERROR, "expected 'channel.open'");
    for (const struct service *service = services; service < services + ARRAY_LEN(services);
         service++) {
        if (service->request == request->id) {
            call->reply.id = request->no_wait ? METHOD_NONE : service->reply;
            return service->serve(call);
        }
    }
    return error_set(&call->error, REPLY_COMMAND_INVALID, "unimplemented method");
}

/* Until the client has read channel.close it goes on sending, and may be closing too. */
static void serve_while_closing(struct channel *channel, enum method_id id) {
    if (id == METHOD_CHANNEL_CLOSE)
        channel_send(channel, &(struct method){.id = METHOD_CHANNEL_CLOSE_OK});
    else if (id == METHOD_CHANNEL_CLOSE_OK)
        channel->state = CHANNEL_CLOSED;
}

static bool serve_method(struct channel *channel, struct bytes payload) {
    struct method request;
    struct call call = {.channel = channel, .request = &request};
    connection_send_deferred(channel->connection);
    bool ok = method_decode(payload, &request, &call.error);
    if (ok && channel->connection->client.is_cut_off && destroys_messages(request.id))
        return true; /* as in channel_call_off_destruction */
    if (ok && channel->state == CHANNEL_CLOSING)
        serve_while_closing(channel, request.id);
    else if (!ok || !dispatch(&call))
        return fail_or_wait(channel, &call.error, request.id);
    else if (channel->pending.request == METHOD_NONE && call.reply.id != METHOD_NONE)
        channel_send(channel, &call.reply);
    return true;
}

static bool serve_content(struct channel *channel, const struct frame *frame, struct error *err) {
    if (!client_add_unrouted(&channel->connection->client, frame->payload.len, err))
        return false;
    channel->arrived_bytes += frame->payload.len;
    bool ok = publish_continue(channel, frame, err);
    if (!ok && err->code == REPLY_UNDECIDED) {
        client_drop_unrouted(&channel->connection->client, frame->payload.len);
        channel->arrived_bytes -= frame->payload.len;
    }
    if (channel->arrival == NULL)
        forget_arrived(channel);
    return ok;
}

/* Returns false, having taken nothing off *rest, if the frame waits for a permission. */
static bool serve_frame(struct channel *channel, const struct frame *frame, struct bytes *rest) {
    struct error err;
    struct basic_publish publish;
    struct basic_ack ack;
    bool is_open = channel->state == CHANNEL_OPEN;
    if (channel->arrival != NULL) {
        if (!serve_content(channel, frame, &err))
            return fail_or_wait(channel, &err, METHOD_BASIC_PUBLISH);
    } else if (frame->type != FRAME_METHOD) {
        error_set(&err, REPLY_UNEXPECTED_FRAME,
                  "expected method frame, got non method frame instead");
        if (channel->state != CHANNEL_CLOSING)
            channel_fail(channel, &err, METHOD_NONE);
    } else if (is_open && method_decode_publish(frame->payload, &publish)) {
        if (!publish_begin(channel, frame->payload, &publish, rest, &err))
            return fail_or_wait(channel, &err, METHOD_BASIC_PUBLISH);
    } else if (is_open && method_decode_ack(frame->payload, &ack)) {
        if (!consume_settle(channel, ack.delivery_tag, ack.multiple, SETTLE_ACK, &err))
            channel_fail(channel, &err, METHOD_BASIC_ACK);
    } else {
        return serve_method(channel, frame->payload);
    }
    return true;
}

static void free_if_closed(struct channel *channel) {
    if (channel->state == CHANNEL_CLOSED && !channel_is_busy(channel))
        channel_free(channel);
}

/* A connection that is closing does not wait for queues, which may never answer. */
static bool may_serve_held(const struct channel *channel) {
    return channel->pending.request == METHOD_NONE &&
           !(channel->settings.is_congested && channel->connection->state == CONNECTION_RUNNING) &&
           channel->connection->state <= CONNECTION_DRAINING &&
           !client_is_swamped(&channel->connection->client);
}

static void resume(struct task *task) {
    struct channel *channel = container_of(task, struct channel, resumer);
    struct connection *connection = channel->connection;
    transaction_poll(channel);

    struct bytes waiting = bytes_skip(buffer_bytes(&channel->held), channel->held_done);
    struct bytes rest = waiting;
    struct bytes next = rest;
    for (struct frame frame;
         may_serve_held(channel) && frame_next(&next, SIZE_MAX, &frame) == FRAME_COMPLETE &&
         serve_frame(channel, &frame, &next);
         rest = next)
        answers_trim(&channel->answers);
    channel->held_done += waiting.len - rest.len;
    connection->held_bytes -= waiting.len - rest.len;

    if (rest.len == 0) {
        buffer_free(&channel->held);
        channel->held_done = 0;
        connection_channel_progressed(connection);
    } else if (channel->held_done > rest.len) {
        buffer_drop_front(&channel->held, channel->held_done);
        channel->held_done = 0;
    }
    connection_throttle(connection);
    free_if_closed(channel);
}

void channel_wake(struct channel *channel) {
    if (channel_is_busy(channel))
        task_schedule(channel->connection->client.server->loop, &channel->resumer);
}

size_t channel_position(const struct connection *connection, uint32_t number) {
    size_t low = 0;
    size_t high = connection->channel_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (connection->channels[middle]->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct channel *find_or_make(struct connection *connection, uint16_t number) {
    size_t position = channel_position(connection, number);
    if (position < connection->channel_count && connection->channels[position]->number == number)
        return connection->channels[position];

    struct channel *channel = memory_alloc(sizeof *channel);
    *channel = (struct channel){.connection = connection,
                                .number = number,
                                .resumer = {.run = resume, .phase = PHASE_CLIENT}};
    connection->channels = array_reserve(connection->channels, &connection->channel_capacity,
                                         connection->channel_count + 1, sizeof channel);
    struct channel **slot = &connection->channels[position];
    memmove(slot + 1, slot, (connection->channel_count++ - position) * sizeof *slot);
    *slot = channel;
    return channel;
}

void channel_free(struct channel *channel) {
    assert(channel->state == CHANNEL_CLOSED);
    struct connection *connection = channel->connection;
    size_t position = channel_position(connection, channel->number);
    struct channel **slot = &connection->channels[position];
    memmove(slot, slot + 1, (--connection->channel_count - position) * sizeof *slot);
    connection->last_channel = NULL;
    task_cancel(&channel->resumer);
    buffer_free(&channel->held);
    free(channel);
}

void channel_receive(struct connection *connection, const struct frame *frame, struct bytes *rest) {
    struct channel *channel = connection->last_channel;
    if (channel == NULL || channel->number != frame->channel)
        channel = connection->last_channel = find_or_make(connection, frame->channel);
    if (channel_is_busy(channel) || !serve_frame(channel, frame, rest)) {
        frame_put(&channel->held, frame->type, frame->channel, frame->payload);
        connection->held_bytes += FRAME_OVERHEAD + frame->payload.len;
        connection_throttle(connection);
    } else {
        free_if_closed(channel);
    }
}

void channel_send(struct channel *channel, const struct method *method) {
    connection_send(channel->connection, channel->number, method);
}

static bool has_no_reply(enum method_id id) {
    return id == METHOD_BASIC_PUBLISH || id == METHOD_BASIC_ACK || id == METHOD_BASIC_NACK ||
           id == METHOD_BASIC_REJECT;
}

void channel_fail(struct channel *channel, const struct error *err, enum method_id cause) {
    struct connection *connection = channel->connection;
    if (reply_code_closes_connection(err->code)) {
        connection_fail(connection, err, cause);
        return;
    }
    connection_log(connection, LEVEL_WARNING, "channel %u closed%s%s: %s", channel->number,
                   cause == METHOD_NONE ? "" : " because of ",
                   cause == METHOD_NONE ? "" : method_name(cause), err->text);
    struct method close = close_method(METHOD_CHANNEL_CLOSE, err, cause);
    /* Code that was written against RabbitMQ expects the error from its next call. If the close
     * overtakes that call, its library throws something else, such as "already closed". */
    if (has_no_reply(cause))
        connection_defer(connection, channel->number, &close);
    else
        channel_send(channel, &close);
    channel_stop(channel);
    channel->state = CHANNEL_CLOSING;
}

void channel_set_room(struct channel *channel, bool has_room) {
    if (channel->session != NULL)
        session_set_room(channel->session, has_room);
}

void channel_wait(struct call *call) {
    /* Otherwise the result would depend on whether earlier acks arrived in the same read. */
    session_flush_credit(call->channel->session);
    call->channel->pending.request = call->request->id;
    call->channel->pending.reply = call->reply.id;
}

void channel_answer(struct channel *channel, const struct error *err, struct method *reply) {
    if (err != NULL) {
        channel_fail(channel, err, channel->pending.request);
        return;
    }
    reply->id = channel->pending.reply;
    if (reply->id != METHOD_NONE)
        channel_send(channel, reply);
    end_wait(channel);
}
