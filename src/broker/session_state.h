/* session_state.h: sessions and their subscriptions, for the files of this folder. */
#pragma once

#include "broker/confirms.h"
#include "broker/proxy.h"
#include "broker/session.h"

enum subscription_stage {
    SUBSCRIPTION_STARTING,
    SUBSCRIPTION_RUNNING,
    SUBSCRIPTION_CANCELLING,
    SUBSCRIPTION_ENDED, /* it lasts while it holds messages */
};

/* A consumer, or one get. */
struct subscription {
    struct name_node named; /* by its tag, which a get lacks; in its session until it has ended */
    uint64_t id;
    struct session *session;
    struct proxy *proxy; /* NULL once the queue no longer tracks its messages */
    struct list_node in_proxy, in_session;
    enum subscription_stage stage;
    bool no_ack, exclusive, active, is_direct_reply;
    uint32_t prefetch;
    struct slice arguments;
    uint64_t held;
    struct flow *flow; /* a reference, from its first delivery; or NULL */

    bool has_own_timeout, timed_out;
    bool has_started; /* until its end is reported as an event */
    int64_t own_timeout_ms;

    /* credit.c. The counts start again with each attachment. */
    uint64_t received, received_bytes;
    uint64_t granted; /* on demand: the limit that it has been given */
    struct mail_credit told;
    bool is_credited, drains, awaits_report;
    uint64_t credit, report; /* what is left of session_grant's; the number of the last report */
    struct list_node in_changed, in_wanting, in_waiting_for_room;

    /* A stream's reader. */
    enum stream_start start;
    bool by_time, reads_chunks;
    uint64_t position, lag;
    uint64_t caught_up_to; /* for display; it resumes from `position` */
};

enum { TAKEN_AWAY = 0 }; /* in place of the id of a held message; no queue has such a message */

/* An unacknowledged delivery. */
struct held {
    uint64_t tag, id;
    struct subscription *subscription; /* NULL once it is settled */
    uint64_t delivered_ms : 63;
    uint64_t staged : 1;
};

static const uint64_t SEVERAL_QUEUES = UINT64_MAX;

struct session {
    struct broker *broker;
    struct vhost *vhost; /* NULL once that is deleted */
    uint64_t id;
    const struct session_handler *handler; /* NULL once it is closed */
    void *context;
    struct session_origin origin;
    struct task task;
    struct meter meter;
    struct traffic *traffic;
    struct list notices; /* pending calls to its handler */

    /* flows.c */
    struct publisher publisher;
    struct list flows;
    uint64_t source_queue; /* the id of the one queue that it has taken from, or SEVERAL_QUEUES */
    struct flow *source_flow; /* a reference to the flow from that queue, or NULL */

    /* publish.c */
    struct confirms confirms;
    uint64_t unstored_bytes;
    uint64_t uncounted_confirms; /* those to come that are for kv_write */
    bool was_congested, feeds_stalled_queue;

    /* subscription.c */
    struct name_map consumers;
    struct list subscriptions;

    /* credit.c */
    bool has_room;
    uint32_t shared_prefetch;
    uint64_t shared_held, shared_granted;
    struct list changed, waiting_for_room, wanting;

    /* held.c */
    uint64_t last_tag;
    struct ring held; /* struct held, by tag */
    size_t settled_within;
    struct ring staged; /* struct staged */
    uint64_t staged_through_tag;
    uint64_t listed_for; /* the attachment or search that last listed its held messages */
    struct timer timeout;

    bool is_stranded; /* isolation.c */

    /* pause.c */
    bool is_paused;
    size_t awaited_flushes;

    /* reply.c */
    struct direct_reply *reply;
};

/* session.c */

struct session *session_find(const struct broker *broker, uint64_t id); /* NULL if it is closed */
void sessions_leave_vhost(struct broker *broker, const struct vhost *vhost);
void sessions_free(struct broker *broker);
/* These reach the handler from the session's task. `error` may be NULL. */
void session_answer_later(struct session *session, const struct error *error);
void session_cancel_later(struct session *session, struct bytes tag, enum cancel_cause cause,
                          const struct error *why);

static inline void session_wake(struct session *session) {
    task_schedule(session->broker->loop, &session->task);
}

static inline void session_count(struct session *session, enum counter counter, uint64_t amount) {
    meter_add(&session->meter, session->broker->loop, counter, amount);
    session->traffic->counts[counter] += amount;
}

static inline void session_use_exchange(struct session *session, const struct exchange *exchange) {
    if (session->publisher.exchange_id != exchange->id)
        flows_use_exchange(session, exchange);
}

/* publish.c */

void session_note_stored(struct session *session, const struct publisher_run *run, uint32_t stored);
void session_report_confirms(struct session *session);
/* Fills broker->route. */
void route_published(struct broker *broker, struct exchange *exchange,
                     const struct message *message, bool released);
/* A `record` for that many queues to share, or an empty slice if copying is cheaper. The caller
 * owns it. */
struct slice record_to_share(const struct message *message, size_t queue_count);
void session_enqueue(struct session *session, struct queue_def *const *queues, size_t count,
                     const struct message *message, uint64_t number);
/* Routes a message that the broker has made. It is not counted as published, nor traced. */
void session_publish_own(struct session *session, struct exchange *exchange,
                         const struct message *message);

/* events.c */

void events_note_consumer(const struct subscription *consumer, bool is_created);

/* subscription.c */

struct subscription *subscription_new(struct session *session, struct proxy *proxy,
                                      const struct consume *consume);
void subscription_end(struct subscription *subscription);
void subscription_release(struct subscription *subscription); /* frees it if nothing needs it */
void subscription_abandon(struct subscription *subscription); /* ends it at its queue too */
void subscription_deliver(struct subscription *subscription, const struct mail *mail);
void subscription_count(struct subscription *subscription, enum counter counter, uint32_t amount);
void subscription_receive(struct proxy *proxy, const struct mail *mail);
void subscriptions_resume(struct proxy *proxy);
void subscriptions_sever(struct proxy *proxy, const struct error *why);

/* streams.c */

void reader_deliver_chunk(struct subscription *reader, const struct mail *mail);

/* credit.c */

void credit_changed(struct subscription *subscription);
/* Call when consumers come or go, or an ended one settles: a sole consumer's limit may change. */
void credit_share_changed(struct session *session);
struct mail_credit credit_start(struct subscription *subscription);
void credit_received(struct subscription *subscription, uint64_t count, uint64_t bytes);
void credit_drained(struct subscription *subscription, const struct mail *mail);
void credit_report(struct subscription *subscription, bool is_answer, uint64_t available);
void credit_wanted(struct subscription *subscription);
void credit_end(struct subscription *subscription);

/* held.c */

void held_add(struct subscription *subscription, uint64_t first_tag, uint64_t first_id,
              uint32_t count);
void held_return_all(struct session *session);
void held_on_timeout(struct timer *timer);
uint64_t subscription_timeout_ms(const struct subscription *subscription); /* 0 for none */
void subscriptions_retime(struct proxy *proxy);
void subscriptions_list_held(struct proxy *proxy, struct buffer *runs);

/* reply.c */

bool reply_consume(struct session *session, const struct consume *consume, struct error *err);
void reply_end(struct session *session);
/* False if the key is not the address of a direct reply that may be there. */
bool reply_send(struct session *session, struct bytes key, const struct message *message);
void reply_receive(struct broker *broker, const struct mail *mail);

/* firehose.c: both are for a vhost that is being traced. */

void firehose_publish(struct session *session, const struct message *message); /* after routing */
void firehose_deliver(struct session *session, struct bytes queue, const struct delivery_run *run);
