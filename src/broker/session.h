/* session.h: what a channel, or an operator action, needs to publish and to consume, wherever the
 * queues are. A session numbers its deliveries, applies prefetch and tracks confirms. It checks no
 * permissions and does not know who owns an exclusive queue: its caller does.
 *
 * Handlers run from the loop, never inside a call to a session, and may call the session or close
 * it. Definitions and exchanges are borrowed for the call only. */
#pragma once

#include "base/error.h"
#include "message/annotations.h"
#include "queue/meter.h"

struct broker;
struct chunk_delivery;
struct chunk_reading;
struct chunk_receipt;
struct exchange;
struct queue_def;
struct session;
struct subscription;
struct traffic;
struct vhost;

#define DIRECT_REPLY_QUEUE "amq.rabbitmq.reply-to"

/* Consecutive deliveries to one consumer, with tags from first_tag on. */
struct delivery_run {
    struct slice records; /* `count` of them, for read_message; borrowed for the call */
    uint32_t count;
    uint64_t first_tag;
    bool redelivered;
    /* For delivery_run_annotate. A stream's offsets count up from first_offset. */
    uint32_t acquired_count, delivery_count;
    bool from_stream;
    uint64_t first_offset;
};

/* Adds the run's annotations, if it has any, to its message at `position`. They lie in `out`. */
static inline void delivery_run_annotate(const struct delivery_run *run, uint32_t position,
                                         struct message *message, struct buffer *out) {
    if (run->from_stream || run->acquired_count > 0 || run->delivery_count > 0)
        annotate_delivery(message,
                          &(struct delivery_annotations){run->acquired_count, run->delivery_count,
                                                         run->from_stream,
                                                         run->first_offset + position},
                          out);
}

/* The outcome of session_consume, session_cancel, session_get or session_take. */
struct session_answer {
    const struct error *error;      /* NULL if it worked */
    const struct delivery_run *got; /* get and take: one message, or NULL if there was none */
    uint64_t messages_left;         /* get */
};

enum cancel_cause {
    CANCEL_QUEUE_GONE,
    CANCEL_TIMED_OUT,
    CANCEL_BY_OPERATOR,     /* in all else the same as a timeout */
    CANCEL_PUBLISH_DROPPED, /* with no tag: one without a number, so no nack can say so */
};

struct refusal_of_run {
    const struct queue_def *queue;
    const struct error *why; /* NULL if the queue itself refused */
    uint64_t first_number;   /* 0 if the publishes have no numbers */
    uint32_t count;
};

struct consumer_report {
    bool is_answer;     /* to the latest session_grant that wanted one; else its activity changed */
    uint64_t available; /* in an answer: how many messages wait */
    bool is_single, is_active; /* the queue has a single active consumer, and this is it */
};

struct session_handler {
    /* Each numbered publish is answered exactly once. `multiple` covers every lower number that has
     * not been answered yet, as in basic.ack. */
    void (*confirmed)(void *context, uint64_t number, bool multiple, bool stored);
    /* Optional. Names each queue that did not store a publish, before `confirmed`. It must not call
     * the session. */
    void (*refused)(void *context, const struct refusal_of_run *refusal);
    /* Never before the consumer's session_consume is answered, nor after its session_cancel is. */
    void (*delivered)(void *context, struct bytes consumer_tag, const struct delivery_run *run);
    void (*answered)(void *context, const struct session_answer *answer);
    /* The consumer has ended. After a timeout its messages have gone back, and settling their tags
     * does nothing. If the client cannot be told of a timeout, or the tag is empty because the
     * message came from a get, close the channel with `why`. */
    void (*cancelled)(void *context, struct bytes consumer_tag, enum cancel_cause cause,
                      const struct error *why);
    /* Optional, for credited consumers. It follows the deliveries that came before it. */
    void (*reported)(void *context, struct bytes consumer_tag,
                     const struct consumer_report *report);
    /* Publishing may resume, after session_is_congested has returned true. */
    void (*relieved)(void *context);

    /* Only for the callers of streams.h. The first may run inside a call, and must not call the
     * session. */
    void (*chunk_stored)(void *context, const struct chunk_receipt *receipt, bool is_stored);
    void (*chunk_delivered)(void *context, struct bytes consumer_tag,
                            const struct chunk_delivery *delivery);
};

/* Close the sessions of a vhost when the catalog says that it is about to be removed. */
struct session *session_open(struct broker *broker, struct vhost *vhost,
                             const struct session_handler *handler, void *context);
/* Ends its consumers and returns what is unacknowledged, as failed deliveries. What it published
 * still reaches the queues. No handler runs afterwards. */
void session_close(struct session **session);

/* For sessions that are about to be closed: permanently stops deliveries to their consumers. Call
 * it until it returns true, when the deliveries in flight have arrived. */
bool sessions_pause(struct broker *broker);
/* Answers every publish now, with a nack for those that still wait for a queue. Close the session
 * next. */
void session_nack_unanswered(struct session *session);

/* For when the node is isolated (cluster/peers/peers.h): marks the sessions that depend on other
 * nodes. Close those at once, since their messages are about to be redelivered elsewhere. */
void sessions_mark_stranded(struct broker *broker, bool is_outnumbered);
bool session_is_stranded(const struct session *session);

/* The client that the firehose and events name for a session. The texts must outlive the session.
 */
struct session_origin {
    struct bytes connection_name, user;
    uint16_t channel;
    uint64_t connection; /* this node's id for it */
};

void session_set_origin(struct session *session, struct session_origin origin);
struct session_origin session_origin(const struct session *session);
/* Counts its messages and consumers in `traffic` (broker/stats.h), until it is closed. */
void session_set_traffic(struct session *session, struct traffic *traffic);

/* Publishing */

/* From this size on, queues always share a message's `record`, so supplying one saves a copy. */
enum { LARGE_RECORD_BYTES = 32 * 1024 };

struct publish {
    const struct message *message;
    /* 0, or the number to confirm it by: 1 for the session's first, and each one higher. */
    uint64_t number;
    bool mandatory; /* only decides which counter an unroutable message raises */
};

/* Routes a message. Returns false if it reached no queue; it is confirmed all the same. */
bool session_publish(struct session *session, struct exchange *exchange,
                     const struct publish *publish);
/* The same, to one queue without routing. */
void session_publish_to(struct session *session, struct queue_def *queue,
                        const struct publish *publish);
/* Runs `confirmed` now, in place of later in the turn, for the publishes that are decided. */
void session_flush_confirms(struct session *session);
/* True while too much of what it published is on its way to a disk or a peer: stop reading until
 * `relieved` runs. It is cheap enough to ask after every publish. */
bool session_is_congested(struct session *session);
/* What to put in place of a reply_to of DIRECT_REPLY_QUEUE; empty if the session does not consume
 * from that. */
struct bytes session_reply_address(const struct session *session);
/* For a passive declare of a name that starts with DIRECT_REPLY_QUEUE ".". An address on another
 * node counts as there while that node is up. */
bool session_reply_address_exists(const struct session *session, struct bytes address);

/* Consuming. Only one of the calls that end in `answered` may be under way at a time. If one
 * returns false, it has set *err and there is no answer. */

struct consume {
    struct bytes tag; /* not empty, and not in use in this session */
    bool no_ack, exclusive;
    bool is_credited;       /* it gets only what session_grant allows, and has no prefetch */
    uint32_t prefetch;      /* 0 for no limit */
    struct bytes arguments; /* the fields of a valid table; checked here */
    const struct chunk_reading *chunks; /* NULL, unless it reads a stream by chunks: streams.h */
};

/* A NULL queue stands for DIRECT_REPLY_QUEUE. */
bool session_consume(struct session *session, struct queue_def *queue,
                     const struct consume *consume, struct error *err);
void session_cancel(struct session *session, struct subscription *subscription);
/* Ends a consumer at once, with no answer. What it holds stays to be settled. */
void session_abandon(struct subscription *subscription);

struct grant_of_credit {
    uint64_t credit; /* how many more it may get, in place of what was left */
    /* `reported` is to run. With `drains` it does so when the credit is used up or the queue has no
     * more, and the rest of the credit is then void. */
    bool wants_report, drains;
};

/* For a credited consumer whose session_consume has been answered. It outlasts a change of leader.
 */
void session_grant(struct subscription *subscription, const struct grant_of_credit *grant);

bool session_get(struct session *session, struct queue_def *queue, bool no_ack, struct error *err);
/* Cancels a pending get, and returns whether there was one. It is not answered, and its message is
 * requeued. */
bool session_call_off_get(struct session *session);
/* Gets the one ready or delayed message that a browse found (inquiry.h), to be settled by its tag.
 * It does not count as a delivery. Several takes may be under way, and get their messages in order.
 */
bool session_take(struct session *session, struct queue_def *queue, uint64_t message_id,
                  struct error *err);

/* basic.qos with global set: a limit on what all its consumers hold together; 0 for none. */
void session_set_shared_prefetch(struct session *session, uint32_t prefetch);
/* Changes the prefetch of the consumers that are running, as py-amqp expects. */
void session_set_running_prefetch(struct session *session, uint32_t prefetch);
/* Sends the credit that settlements have freed now, instead of later in the turn, so that the
 * queues use it before they serve the next request. */
void session_flush_credit(struct session *session);
/* Pass false when the socket's backlog is large, and true when it has drained. A few hundred KiB in
 * flight may still be delivered. A session starts with room. */
void session_set_room(struct session *session, bool has_room);

enum settlement {
    SETTLE_ACK,
    SETTLE_DISCARD,        /* reject or nack without requeue */
    SETTLE_REQUEUE,        /* nack with requeue, and recover */
    SETTLE_REQUEUE_FAILED, /* reject with requeue: it counts against the delivery limit */
    SETTLE_PUT_BACK,       /* undoes a session_take: the message is ready, and no count rises */
    SETTLE_SHOWN,          /* the same, but it is marked as redelivered */
    SETTLE_MOVED,          /* ends a session_take: another queue has the message now */
};

/* Tag 0 with `multiple` means all. An unknown tag gives 406. */
bool session_settle(struct session *session, uint64_t tag, bool multiple, enum settlement how,
                    struct error *err);
/* Settles those of `count` consecutive tags that are open, and returns how many were. `annotations`
 * (message/annotations.h) are first added to each message. */
uint32_t session_settle_run(struct session *session, uint64_t first_tag, uint32_t count,
                            enum settlement how, struct bytes annotations);
bool session_holds(const struct session *session, uint64_t tag);
/* As session_settle, in a transaction: checked now, and applied by session_commit_staged or undone
 * by session_rollback_staged. */
bool session_stage(struct session *session, uint64_t tag, bool multiple, enum settlement how,
                   struct error *err);
void session_commit_staged(struct session *session);
void session_rollback_staged(struct session *session);

/* Looking at a session */

struct session_facts {
    uint64_t consumers, unacked, unconfirmed, staged;
    uint32_t shared_prefetch;
    struct meter *meter;
};

struct subscription_facts {
    struct consume consume;
    const struct queue_def *queue; /* NULL for direct reply-to */
    bool active;                   /* false while it waits behind a single active consumer */
    uint64_t unacked;
    uint64_t timeout_ms;  /* 0 for none */
    uint64_t next_offset; /* of a stream's reader */
    uint64_t offset_lag; /* messages yet to be sent to it; on a node with no replica, as of its last
                            delivery */
};

struct held_message {
    uint64_t tag, age_ms;
    uint64_t timeout_ms; /* 0 for none */
    const struct queue_def *queue;
    struct bytes consumer_tag; /* empty after a get */
};

/* The node that leads the queue, as far as this one knows. */
uint32_t session_queue_leader(const struct queue_def *queue);
struct session_facts session_facts(struct session *session);
struct subscription_facts subscription_facts(const struct subscription *subscription);
struct subscription *session_find_subscription(const struct session *session, struct bytes tag);
/* The first after NULL, and NULL after the last. */
struct subscription *session_next_subscription(const struct session *session,
                                               const struct subscription *previous);
bool session_oldest_held(const struct session *session, struct held_message *oldest);
