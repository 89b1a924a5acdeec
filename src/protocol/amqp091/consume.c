/* Consumers, gets and acknowledgements: the methods that the session carries out. */
#include "os/os.h"
#include "protocol/amqp091/channel.h"

#include <inttypes.h>

bool serve_basic_qos(struct call *call) {
    const struct method *request = call->request;
    struct channel *channel = call->channel;
    struct connection *connection = channel->connection;
    if (request->prefetch_size != 0)
        return error_set(&call->error, REPLY_NOT_IMPLEMENTED, "prefetch_size!=0 (%u)",
                         request->prefetch_size);
    if (request->global && connection->client.server->options.permit_global_qos) {
        session_set_shared_prefetch(channel->session, request->prefetch_count);
        return true;
    }
    if (request->global)
        connection_log(
            connection, LEVEL_WARNING,
            "channel %u: global prefetch is denied by deprecated_features.permit.global_qos, so "
            "the limit applies to each consumer",
            channel->number);
    channel->settings.prefetch = request->prefetch_count;
    session_set_shared_prefetch(channel->session, 0);
    if (connection->traits & TRAIT_ADJUSTS_PREFETCH)
        session_set_running_prefetch(channel->session, request->prefetch_count);
    return true;
}

/* The caller owns the result. */
static struct bytes invent_consumer_tag(struct os *os) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    uint8_t tag[31] = "amq.ctag-";
    size_t prefix = strlen((const char *)tag);
    os_random(os, tag + prefix, sizeof tag - prefix);
    for (size_t i = prefix; i < sizeof tag; i++)
        tag[i] = (uint8_t)alphabet[tag[i] % (sizeof alphabet - 1)];
    return bytes_copy((struct bytes){tag, sizeof tag});
}

bool serve_basic_consume(struct call *call) {
    const struct method *request = call->request;
    struct channel *channel = call->channel;
    struct client_server *server = channel->connection->client.server;
    if (request->consumer_tag.len > 0 &&
        session_find_subscription(channel->session, request->consumer_tag) != NULL)
        return error_set(&call->error, REPLY_NOT_ALLOWED, "attempt to reuse consumer tag '%.*s'",
                         BYTES_ARG(request->consumer_tag));
    if (session_facts(channel->session).consumers >= server->options.consumer_max_per_channel)
        return error_set(&call->error, REPLY_NOT_ALLOWED,
                         "reached maximum (%" PRIu64 ") of consumers per channel",
                         server->options.consumer_max_per_channel);

    struct queue_def *queue = NULL;
    struct bytes name = request->queue.len > 0 ? request->queue : channel->settings.last_queue;
    if (!bytes_is(name, DIRECT_REPLY_QUEUE)) {
        queue = call_readable_queue(call);
        if (queue == NULL)
            return false;
    }
    channel_wait(call);
    channel->pending.consumer_tag = request->consumer_tag.len > 0
                                        ? bytes_copy(request->consumer_tag)
                                        : invent_consumer_tag(server->os);
    struct consume consume = {.tag = channel->pending.consumer_tag,
                              .no_ack = request->no_ack,
                              .exclusive = request->exclusive,
                              .prefetch = channel->settings.prefetch,
                              .arguments = request->arguments};
    return session_consume(channel->session, queue, &consume, &call->error);
}

bool serve_basic_cancel(struct call *call) {
    struct channel *channel = call->channel;
    struct bytes tag = call->request->consumer_tag;
    struct subscription *subscription = session_find_subscription(channel->session, tag);
    call->reply.consumer_tag = tag;
    if (subscription != NULL) {
        channel_wait(call);
        channel->pending.consumer_tag = bytes_copy(tag);
        session_cancel(channel->session, subscription);
    }
    return true;
}

bool serve_basic_get(struct call *call) {
    /* The client left while this get was held, so its message would be lost. */
    if (call->channel->connection->client.is_cut_off) {
        call->reply.id = METHOD_NONE;
        return true;
    }
    struct queue_def *queue = call_readable_queue(call);
    if (queue == NULL)
        return false;
    channel_wait(call);
    return session_get(call->channel->session, queue, call->request->no_ack, &call->error);
}

void consume_answered(void *context, const struct session_answer *answer) {
    struct channel *channel = context;
    if (answer->error == NULL && answer->got != NULL) {
        deliver_got(channel, answer->got, answer->messages_left);
        channel->pending.reply = METHOD_NONE;
    }
    channel_answer(channel, answer->error,
                   &(struct method){.consumer_tag = channel->pending.consumer_tag});
}

void consume_cancelled(void *context, struct bytes consumer_tag, enum cancel_cause cause,
                       const struct error *why) {
    struct channel *channel = context;
    if (consumer_tag.len > 0 && (channel->connection->traits & TRAIT_HEARS_CANCEL))
        channel_send(channel, &(struct method){.id = METHOD_BASIC_CANCEL,
                                               .consumer_tag = consumer_tag,
                                               .no_wait = true});
    else if (cause != CANCEL_QUEUE_GONE)
        channel_fail(channel, why, METHOD_NONE);
}

void channel_recheck_consumers(struct channel *channel) {
    channel->settings.exchange_generation = 0;
    channel->must_recheck = false;
    if (channel->state != CHANNEL_OPEN)
        return;
    for (struct subscription *subscription = NULL;
         (subscription = session_next_subscription(channel->session, subscription)) != NULL;) {
        const struct queue_def *queue = subscription_facts(subscription).queue;
        struct error err;
        if (queue == NULL ||
            access_check(&channel->access, ACCESS_READ, RESOURCE_QUEUE, queue->name, &err))
            continue;
        if (err.code != REPLY_UNDECIDED) {
            channel_fail(channel, &err, METHOD_NONE);
            return;
        }
        channel->must_recheck = true;
    }
}

bool consume_settle(struct channel *channel, uint64_t tag, bool multiple, enum settlement how,
                    struct error *err) {
    return channel->settings.mode == PUBLISH_TRANSACTED
               ? session_stage(channel->session, tag, multiple, how, err)
               : session_settle(channel->session, tag, multiple, how, err);
}

bool serve_basic_nack(struct call *call) {
    const struct method *request = call->request;
    return consume_settle(call->channel, request->delivery_tag, request->multiple,
                          request->requeue ? SETTLE_REQUEUE : SETTLE_DISCARD, &call->error);
}

bool serve_basic_reject(struct call *call) {
    const struct method *request = call->request;
    return consume_settle(call->channel, request->delivery_tag, false,
                          request->requeue ? SETTLE_REQUEUE_FAILED : SETTLE_DISCARD, &call->error);
}

bool serve_basic_recover(struct call *call) {
    if (!call->request->requeue)
        return error_set(&call->error, REPLY_NOT_IMPLEMENTED, "requeue=false");
    return session_settle(call->channel->session, 0, true, SETTLE_REQUEUE, &call->error);
}
