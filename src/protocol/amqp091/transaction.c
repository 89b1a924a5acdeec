/* The tx class. As in RabbitMQ, a transaction is a batch that waits for its commit: a crash may
 * leave part of it. The session keeps its acknowledgements, and the channel its publishes.
 *
 * A large commit is routed in slices, as fast as its queues store them. Once begun it is finished,
 * even if its channel closes. */
#include "base/numbers.h"
#include "broker/broker.h"
#include "message/admission.h"
#include "protocol/amqp091/channel.h"

#include <inttypes.h>

static const uint64_t TRANSACTION_LIMIT = GIB;

enum {
    SLICE_MESSAGES = 16 * 1024,
    SLICE_BYTES = 8 * 1024 * 1024,      /* counting each queue's copy */
    BUSY_NODE_BYTES = 32 * 1024 * 1024, /* on their way to queues: a slice ends early */
    ORPHAN_POLL_MS = 5,
};

/* The rest of a commit whose channel has closed. */
struct orphan {
    struct client_orphan base;
    struct client_server *server;
    struct bytes vhost_name;
    uint64_t vhost_id;
    struct buffer publishes;
    struct cursor rest;
    struct timer timer;
};

static struct connection *owner_of(struct transaction *transaction) {
    return container_of(transaction, struct channel, transaction)->connection;
}

bool transaction_add(struct transaction *transaction, const struct message *message, bool mandatory,
                     struct error *err) {
    size_t size = sizeof(uint8_t) + message_record_size(message);
    if (transaction->publishes.len + size > TRANSACTION_LIMIT)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "transaction is larger than %" PRIu64 " bytes: commit more often",
                         TRANSACTION_LIMIT);
    if (!client_add_unrouted(&owner_of(transaction)->client, size, err))
        return false;
    write_u8(&transaction->publishes, mandatory);
    write_message(&transaction->publishes, message);
    transaction->count++;
    return true;
}

struct commit_slice {
    const struct broker *broker;
    uint64_t taken, unstored_before;
};

/* False when the slice is over. It has at least one message. */
static bool take_publish(struct commit_slice *slice, struct cursor *rest, struct message *message,
                         bool *mandatory) {
    uint64_t unstored = broker_unstored_bytes(slice->broker);
    if (slice->taken == 0)
        slice->unstored_before = unstored;
    else if (slice->taken == SLICE_MESSAGES || unstored > slice->unstored_before + SLICE_BYTES ||
             broker_moving_bytes(slice->broker) > BUSY_NODE_BYTES)
        return false;
    if (!cursor_has_more(rest))
        return false;
    slice->taken++;
    *mandatory = read_u8(rest);
    *message = (struct message){0};
    read_message(rest, message);
    message_rescan(message);
    return true;
}

/* Orphans */

static void orphan_free(struct orphan *orphan) {
    timer_stop(orphan->server->loop, &orphan->timer);
    orphan->server->unrouted_bytes -= orphan->publishes.len;
    list_remove(&orphan->base.in_server);
    buffer_free(&orphan->publishes);
    bytes_free(&orphan->vhost_name);
    free(orphan);
}

static void drop_orphan(struct client_orphan *base) {
    orphan_free(container_of(base, struct orphan, base));
}

/* The session is closed at once, since nobody waits for these publishes. */
static void route_orphan_slice(struct orphan *orphan, struct vhost *vhost) {
    static const struct session_handler handler = {0};
    struct broker *broker = orphan->server->broker;
    struct session *session = session_open(broker, vhost, &handler, NULL);
    struct message message = {0};
    bool mandatory;
    struct commit_slice slice = {.broker = broker};
    while (take_publish(&slice, &orphan->rest, &message, &mandatory)) {
        struct exchange *exchange = vhost_find_exchange(vhost, message.exchange);
        if (exchange != NULL)
            session_publish(session, exchange, &(struct publish){.message = &message});
    }
    session_close(&session);
}

/* Ignores the memory alarm: finishing the commit is what frees the memory. */
static void continue_orphan(struct timer *timer) {
    struct orphan *orphan = container_of(timer, struct orphan, timer);
    struct client_server *server = orphan->server;
    struct vhost *vhost = catalog_find_vhost(server->catalog, orphan->vhost_name);
    if (vhost == NULL || vhost->id != orphan->vhost_id || !cursor_has_more(&orphan->rest)) {
        orphan_free(orphan);
        return;
    }
    if (broker_moving_bytes(server->broker) < BUSY_NODE_BYTES &&
        !(alarms_in_cluster(server->options.alarms) & ALARM_DISK))
        route_orphan_slice(orphan, vhost);
    timer_start(server->loop, timer, ORPHAN_POLL_MS);
}

static void orphan_commit(struct transaction *transaction) {
    struct connection *connection = owner_of(transaction);
    struct client_server *server = connection->client.server;
    struct orphan *orphan = memory_alloc(sizeof *orphan);
    *orphan = (struct orphan){.base.drop = drop_orphan,
                              .server = server,
                              .vhost_name = bytes_copy(connection->client.vhost_name),
                              .vhost_id = transaction->vhost_id,
                              .publishes = transaction->publishes,
                              .rest = transaction->unrouted,
                              .timer.run = continue_orphan};
    transaction->publishes = (struct buffer){0};
    server->unrouted_bytes += orphan->publishes.len;
    list_push_back(&server->orphans, &orphan->base.in_server);
    timer_start(server->loop, &orphan->timer, 0);
}

/* Commits */

static void drop_publishes(struct transaction *transaction) {
    client_drop_unrouted(&owner_of(transaction)->client, transaction->publishes.len);
    if (cursor_has_more(&transaction->unrouted))
        orphan_commit(transaction);
    buffer_free(&transaction->publishes);
    *transaction = (struct transaction){.was_refused = transaction->was_refused};
}

void transaction_clear(struct transaction *transaction) {
    drop_publishes(transaction);
    transaction->was_refused = false;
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

static void route_slice(struct channel *channel) {
    struct transaction *transaction = &channel->transaction;
    struct connection *connection = channel->connection;
    struct message message = {0};
    bool mandatory;
    transaction->sliced_in_turn = connection->client.server->loop->turn;
    struct commit_slice slice = {.broker = connection->client.server->broker};
    while (take_publish(&slice, &transaction->unrouted, &message, &mandatory))
        publish_route(channel, vhost_find_exchange(connection->client.vhost, message.exchange),
                      &message, mandatory);
    if (!cursor_has_more(&transaction->unrouted))
        drop_publishes(transaction);
}

bool serve_tx_commit(struct call *call) {
    struct channel *channel = call->channel;
    struct transaction *transaction = &channel->transaction;
    if (!check_transacted(call))
        return false;
    transaction->unrouted = cursor_over(buffer_bytes(&transaction->publishes));
    transaction->vhost_id = channel->connection->client.vhost->id;
    route_slice(channel);
    channel_wait(call);
    channel_wake(channel);
    return true;
}

/* True once all is routed. A congested channel is woken when it is relieved. */
static bool route_more(struct channel *channel) {
    struct transaction *transaction = &channel->transaction;
    struct loop *loop = channel->connection->client.server->loop;
    if (cursor_has_more(&transaction->unrouted) && !channel->settings.is_congested &&
        transaction->sliced_in_turn != loop->turn)
        route_slice(channel);
    if (cursor_has_more(&transaction->unrouted) && !channel->settings.is_congested)
        task_postpone(loop, &channel->resumer);
    return !cursor_has_more(&transaction->unrouted);
}

/* The acknowledgements wait for the publishes, so that a worker which takes a message and publishes
 * its result in one transaction can never lose both. */
void transaction_poll(struct channel *channel) {
    if (channel->pending.request != METHOD_TX_COMMIT || !route_more(channel) ||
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
