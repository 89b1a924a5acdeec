/* proxy.h: this node's client of one queue. It batches what the node's sessions publish and settle,
 * finds the node that leads the queue, and keeps every request until it is answered, so that a
 * change of leader is only a pause. */
#pragma once

#include "broker/state.h"
#include "message/message.h"
#include "queue/settings/settings.h"

struct proxy;
struct request;

/* Exactly one of `answer` and `failure` is set. A failure may be reported re-entrantly, so the
 * callback must then not call a session's handler. */
typedef void request_done(struct proxy *proxy, const struct request *request,
                          const struct mail *answer, const struct error *failure);

struct request {
    struct mail mail;
    request_done *done; /* may be NULL */
    void *context;
    uint64_t made_ms;
    bool is_over;
};

/* Consecutive messages of a batch that one session published through one exchange. */
struct publisher_run {
    uint64_t session, first_number; /* the number is 0 without confirms */
    uint32_t count, record_bytes;
    uint64_t publisher; /* its number */
    struct flow *flow;  /* a reference, until the batch is sent; or NULL */
};

struct open_batch {
    struct buffer records;
    struct publisher_run *runs;
    size_t run_count, run_capacity;
    struct mail_enqueue contents;
    int64_t delay_ms; /* of all its messages, if it is for a delayed exchange */
};

enum proxy_state { PROXY_DETACHED, PROXY_ATTACHING, PROXY_ATTACHED };

struct proxy {
    struct broker *broker;
    struct resident *resident;
    struct queue_def *def;
    enum proxy_role role;
    enum proxy_state state;
    uint32_t target, hint;
    uint64_t attachment;
    unsigned attempts;
    /* A replica may still list consumers or unacknowledged messages of this node. */
    bool owes_reclaim;
    bool has_reclaimed;
    bool had_consumers; /* or gets */
    bool is_deleted;
    struct task task;
    struct timer timer;

    struct ring requests;      /* struct request, by sequence */
    struct list subscriptions; /* also those that have ended and still hold messages */
    int64_t consumer_timeout_ms;
    bool single_active_consumer;

    /* stalls.c */
    uint64_t unstored_bytes, waiting_since_ms;
    struct list_node in_stalls;
    bool is_stalled;

    /* flows.c */
    struct list flows;
    struct flow *last_flow; /* a reference */
    uint64_t last_publisher;

    /* proxy_batches.c */
    uint8_t max_priority;
    bool is_ordered;
    uint32_t batch_messages;    /* at most */
    struct open_batch *batches; /* one for each lane in use */
    size_t batch_count, batch_capacity;
    size_t usual_batch_bytes;
    struct buffer settled;
    struct settled_run settling;
};

struct proxy *proxy_new(struct broker *broker, struct queue_def *def, enum proxy_role role);

static inline struct proxy *proxy_for(struct broker *broker, struct queue_def *def,
                                      enum proxy_role role) {
    const struct resident *resident = def->attachment;
    bool exists = resident != NULL && resident->proxies[role] != NULL;
    return exists ? resident->proxies[role] : proxy_new(broker, def, role);
}

/* Ends its requests and subscriptions. Publishes count as stored if the queue was deleted. */
void proxy_free(struct proxy **proxy, bool deleted);

/* Takes the payload. It goes after all that was published and settled before. */
void proxy_request(struct proxy *proxy, struct mail mail, request_done *done, void *context);
/* Likewise, but it is dropped unless the proxy is attached, and gets no answer. */
void proxy_tell(struct proxy *proxy, struct mail mail);
/* As proxy_request, but does not call proxy_seal first. */
void proxy_queue_request(struct proxy *proxy, struct mail mail, request_done *done, void *context);

/* Fails the requests that `picks` chooses, oldest first. The queue may have received them
 * already. */
void proxy_fail_requests(struct proxy *proxy,
                         bool (*picks)(struct proxy *proxy, const struct request *request,
                                       void *context),
                         void *context, const struct error *why);

void proxy_receive(struct proxy *proxy, const struct mail *mail);
bool proxy_summoned(struct proxy *proxy, uint32_t leader); /* false if it need not attach */
/* Call when the local replica has learnt of another leader. */
void proxy_reconsider(struct proxy *proxy);
void proxy_node_changed(struct proxy *proxy, uint32_t node, enum node_change change);
void proxy_definition_changed(struct proxy *proxy);
/* Sets *err to the text of a refusal. Always returns false. */
bool proxy_refusal(const struct proxy *proxy, enum refusal refusal, struct error *err);

/* stalls.c: called when a batch becomes a request, and when that request ends. */

void stalls_note_sent(struct proxy *proxy, size_t record_bytes);
void stalls_note_ended(struct proxy *proxy, size_t record_bytes, bool was_answered);

/* proxy_batches.c */

/* From this size on, a message that has a `record` is shared instead of copied. A batch of its own
 * costs about as much as copying this many bytes. */
enum { SHARED_RECORD_BYTES = 1024 };

/* record->len is the size of the message's record. record->data is NULL for the first queue; the
 * call points it at the encoded copy, which later queues copy instead of encoding again. */
void proxy_publish(struct proxy *proxy, const struct message *message, struct bytes *record,
                   const struct publisher *publisher, uint64_t number);
void proxy_seal(struct proxy *proxy); /* turns all that is open into requests */

static inline void proxy_settle(struct proxy *proxy, uint64_t id, enum outcome outcome) {
    struct settled_run *run = &proxy->settling;
    if (run->count > 0 && run->first_id + run->count == id && run->outcome == outcome) {
        run->count++;
        return;
    }
    if (run->count > 0)
        write_settled_run(&proxy->settled, *run);
    *run = (struct settled_run){.first_id = id, .count = 1, .outcome = outcome};
    task_schedule(proxy->broker->loop, &proxy->task);
}
