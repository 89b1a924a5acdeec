/* The tx class. As in RabbitMQ, a transaction is a batch that waits for its commit: it is not
 * atomic across queues. The session keeps its acknowledgements, and the channel its publishes. */
#include "amqp/admission.h"
#include "base/numbers.h"
#include "client/channel.h"

#include <inttypes.h>

static const uint64_t TRANSACTION_LIMIT = GIB;

static struct connection *connection_of(struct transaction *transaction) {
    return container_of(transaction, struct channel, transaction)->connection;
}

bool transaction_add(struct transaction *transaction, const struct message *message, bool mandatory,
                     struct error *err) {
    size_t size = sizeof(uint8_t) + message_record_size(message);
    if (transaction->publishes.len + size > TRANSACTION_LIMIT)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "transaction is larger than %" PRIu64 " bytes: commit more often",
                         TRANSACTION_LIMIT);
    if (!connection_add_unrouted(connection_of(transaction), size, err))
        return false;
    write_u8(&transaction->publishes, mandatory);
    write_message(&transaction->publishes, message);
    transaction->count++;
    return true;
}

void transaction_clear(struct transaction *transaction) {
    connection_drop_unrouted(connection_of(transaction), transaction->publishes.len);
    buffer_free(&transaction->publishes);
    *transaction = (struct transaction){0};
}

bool serve_tx_select(struct call *call) {
    struct channel_settings *settings = &call->channel->settings;
    if (settings->mode == PUBLISH_CONFIRMED)
        return error_set(&call->error, REPLY_PRECONDITION_FAILED,
                         "cannot switch from confirm to tx mode");
    settings->mode = PUBLISH_TRANSACTED;
    return true;
}

static bool check_transacted(struct call *call) {
    return call->channel->settings.mode == PUBLISH_TRANSACTED ||
           error_set(&call->error, REPLY_PRECONDITION_FAILED, "channel is not transactional");
}

bool serve_tx_commit(struct call *call) {
    struct channel *channel = call->channel;
    if (!check_transacted(call))
        return false;
    for (struct cursor c = cursor_over(buffer_bytes(&channel->transaction.publishes));
         cursor_has_more(&c);) {
        bool mandatory = read_u8(&c);
        struct message message = {0};
        read_message(&c, &message);
        message_rescan(&message);
        publish_route(channel, vhost_find_exchange(channel->connection->vhost, message.exchange),
                      &message, mandatory);
    }
    transaction_clear(&channel->transaction);
    channel_wait(call);
    channel_wake(channel);
    return true;
}

/* The acknowledgements wait for the publishes, so that a worker which takes a message and publishes
 * its result in one transaction can never lose both. */
void transaction_poll(struct channel *channel) {
    if (channel->pending.request != METHOD_TX_COMMIT ||
        session_facts(channel->session).unconfirmed > 0)
        return;
    if (channel->transaction.was_refused) {
        struct error err;
        error_set(&err, REPLY_PRECONDITION_FAILED, "partial tx completion");
        channel_answer(channel, &err, NULL);
        return;
    }
    session_commit_staged(channel->session);
    channel_answer(channel, NULL, &(struct method){0});
}

bool serve_tx_rollback(struct call *call) {
    if (!check_transacted(call))
        return false;
    transaction_clear(&call->channel->transaction);
    session_rollback_staged(call->channel->session);
    return true;
}
