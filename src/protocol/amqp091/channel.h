/* channel.h: one channel of a connection. Private to this folder.
 *
 * A channel serves its methods strictly in order. While one waits for the catalog or a queue, the
 * channel holds the frames that follow, and the connection's other channels go on. */
#pragma once

#include "broker/session.h"
#include "broker/topology.h"
#include "codec/amqp091/frame.h"
#include "protocol/amqp091/connection.h"

enum channel_state {
    CHANNEL_CLOSED,  /* it exists only to hold or serve frames */
    CHANNEL_OPEN,    /* it has a session exactly while it is in this state */
    CHANNEL_CLOSING, /* the broker has sent channel.close */
};

enum publish_mode { PUBLISH_PLAIN, PUBLISH_CONFIRMED, PUBLISH_TRANSACTED };

/* What lasts from channel.open to channel.close, and starts as zeroes. */
struct channel_settings {
    enum publish_mode mode;
    uint16_t prefetch;       /* for the consumers to come */
    uint64_t last_published; /* the number that the session confirms it by */
    bool has_published, is_congested;
    struct bytes last_queue; /* owned; what an empty queue name stands for */

    /* Caches the last exchange that passed the publish permission check. Valid until the catalog's
     * generation or the user's rights change. */
    struct exchange *exchange;
    uint64_t exchange_generation;
};

struct transaction {
    struct buffer publishes; /* each a byte for `mandatory`, then a record */
    uint64_t count;

    /* While it is being committed. */
    struct cursor unrouted; /* the rest of `publishes` */
    uint64_t vhost_id, sliced_in_turn;
    bool was_refused; /* by a queue */
};

/* What a channel waits on while a permission is undecided. The frame that needs it is held. */
#define AWAITING_PERMISSION METHOD_ACCESS_REQUEST

/* The method that a channel waits on. */
struct pending {
    enum method_id request;    /* METHOD_NONE if there is none */
    enum method_id reply;      /* METHOD_NONE if the client wants none */
    struct bytes consumer_tag; /* owned */
    struct topology_op *topology;
    struct inquiry *inquiry;
};

struct channel {
    struct connection *connection;
    uint16_t number;
    enum channel_state state;
    struct session *session;
    struct arrival *arrival; /* the publish whose frames are still coming, or NULL */
    size_t arrived_bytes;    /* of that publish */
    struct channel_settings settings;
    struct transaction transaction;
    struct pending pending;
    struct access access;
    struct answers answers;
    bool must_recheck;  /* recheck its consumers when the answers arrive */
    struct buffer held; /* frames, of which the first `held_done` bytes have been served */
    size_t held_done;
    struct task resumer;
};

/* A method being served. Its handler either fails with `error`, or fills in the arguments of
 * `reply`, or calls channel_wait and later channel_answer. */
struct call {
    struct channel *channel;
    const struct method *request;
    struct method reply;
    struct error error;
};

/* RabbitMQ lets a frame pass frame_max by its overhead, and some clients rely on that. */
static inline size_t connection_max_payload(const struct connection *connection) {
    return connection->frame_max;
}

static inline bool connection_has_room(const struct connection *connection) {
    return !connection->client.is_backed_up && connection->state == CONNECTION_RUNNING;
}

/* Cancels a pending purge or delete once its client has gone: others may publish in the belief that
 * it failed. */
void channel_call_off_destruction(struct channel *channel);

static inline bool channel_is_busy(const struct channel *channel) {
    return channel->pending.request != METHOD_NONE || channel->held.len > 0;
}

/* channel.c */

/* Takes a method, header or body frame, and perhaps further frames of its channel off *rest. */
void channel_receive(struct connection *connection, const struct frame *frame, struct bytes *rest);
/* Where the channel of that number is in connection->channels, or would be. */
size_t channel_position(const struct connection *connection, uint32_t number);
void channel_send(struct channel *channel, const struct method *method);
/* Closes the channel, or for some codes the connection. `cause` may be METHOD_NONE. */
void channel_fail(struct channel *channel, const struct error *err, enum method_id cause);
/* Ends all the channel's activity, and sends nothing to the client. */
void channel_stop(struct channel *channel);
void channel_free(struct channel *channel);
void channel_set_room(struct channel *channel, bool has_room);
/* Schedules the channel to serve the frames that it holds. */
void channel_wake(struct channel *channel);
void channel_wait(struct call *call);
/* Ends the wait with `err`, or if that is NULL with the arguments of `reply`. */
void channel_answer(struct channel *channel, const struct error *err, struct method *reply);

/* declare.c: queues, exchanges and bindings */

/* The queue that the request names, if this connection may read from it. */
struct queue_def *call_readable_queue(struct call *call);
bool serve_exchange_declare(struct call *call);
bool serve_exchange_delete(struct call *call);
bool serve_exchange_binding(struct call *call);
bool serve_queue_declare(struct call *call);
bool serve_queue_delete(struct call *call);
bool serve_queue_binding(struct call *call);
bool serve_queue_purge(struct call *call);

/* publish.c */

/* `publish` is `method` decoded. Takes its header and body off *rest too, if they are there in one
 * frame each, and perhaps further messages. */
bool publish_begin(struct channel *channel, struct bytes method,
                   const struct basic_publish *publish, struct bytes *rest, struct error *err);
/* The next frame while channel->arrival is set. */
bool publish_continue(struct channel *channel, const struct frame *frame, struct error *err);
void publish_abandon(struct channel *channel);
/* Routes a message that has passed every check. `exchange` is NULL if it has gone since. */
void publish_route(struct channel *channel, struct exchange *exchange,
                   const struct message *message, bool mandatory);
void publish_confirmed(void *context, uint64_t number, bool multiple, bool stored);
/* Whether a confirm or the answer to a commit has yet to be made, or to leave the socket. */
bool publish_owes_answer(const struct channel *channel);
void publish_relieved(void *context);
bool serve_confirm_select(struct call *call);

/* transaction.c */

bool transaction_add(struct transaction *transaction, const struct message *message, bool mandatory,
                     struct error *err);
void transaction_clear(struct transaction *transaction);
/* Continues a pending tx.commit, and answers it once all queues have stored its messages. */
void transaction_poll(struct channel *channel);
bool serve_tx_select(struct call *call);
bool serve_tx_commit(struct call *call);
bool serve_tx_rollback(struct call *call);

/* consume.c */

bool consume_settle(struct channel *channel, uint64_t tag, bool multiple, enum settlement how,
                    struct error *err);
void consume_answered(void *context, const struct session_answer *answer);
void consume_cancelled(void *context, struct bytes consumer_tag, enum cancel_cause cause,
                       const struct error *why);
/* Closes the channel if it consumes from a queue that its user may no longer read. */
void channel_recheck_consumers(struct channel *channel);
bool serve_basic_qos(struct call *call);
bool serve_basic_consume(struct call *call);
bool serve_basic_cancel(struct call *call);
bool serve_basic_get(struct call *call);
bool serve_basic_nack(struct call *call);
bool serve_basic_reject(struct call *call);
bool serve_basic_recover(struct call *call);

/* deliver.c: messages on their way to the client */

void deliver_run(void *context, struct bytes consumer_tag, const struct delivery_run *run);
void deliver_got(struct channel *channel, const struct delivery_run *run, uint64_t messages_left);
void deliver_return(struct channel *channel, const struct message *message);
