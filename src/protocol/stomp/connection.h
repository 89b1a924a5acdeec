/* connection.h: a STOMP connection, which is one session, and what this folder's files share.
 *
 * Frames are served in order. One that must wait, as for a queue to be declared, stays in the input
 * and is served again when the wait is over. `progress` tells its handler which steps it has made.
 */
#pragma once

#include "base/ring.h"
#include "broker/session.h"
#include "broker/topology.h"
#include "client/client.h"
#include "client/heartbeat.h"
#include "codec/stomp/destination.h"
#include "codec/stomp/frame.h"
#include "message/view.h"
#include "protocol/stomp/settings.h"

enum { STOMP_MAX_SUBSCRIPTIONS = 10000, STOMP_MAX_TRANSACTIONS = 1000, STOMP_CHANNEL = 1 };
enum { RANDOM_NAME_BYTES = 22 };

#define ID_SEPARATOR "@@" /* in a message-id, between consumer tag, session and delivery tag */

enum stomp_state {
    STOMP_GREETING,
    STOMP_RUNNING,
    STOMP_FINISHING, /* no frame is served any more, and the last receipts are awaited */
    STOMP_RELEASING, /* its session is closed, and its exclusive queues are being deleted */
    STOMP_GONE,
};

enum stomp_step {
    STEP_DECLARE = 1 << 0,
    STEP_DECLARE_OWN = 1 << 1, /* the queue behind a subscription or a temporary destination */
    STEP_BIND = 1 << 2,
    STEP_CONSUME = 1 << 3,
    STEP_CANCEL = 1 << 4,
    STEP_DELETE = 1 << 5,
    STEP_COMMIT = 1 << 6,
};

/* Of the frame at the front of the input. */
struct stomp_progress {
    unsigned steps; /* a set of stomp_step: those begun, of which only the last can be unfinished */
    struct topology_op *topology;
    struct bytes queue;   /* owned: the name that the last declaration gave, or the one to delete */
    bool is_queue_new;    /* it was made for a subscription that has not begun yet */
    struct bytes receipt; /* owned: that of a SUBSCRIBE, while its consumer starts */
    struct error *error;  /* owned: why the last step failed */
};

enum ack_mode { ACK_AUTO, ACK_CUMULATIVE, ACK_INDIVIDUAL };

struct stomp_subscription {
    struct name_node
        named;          /* owns the consumer tag: "T_" and the id, or "Q_" and the destination */
    struct bytes queue; /* owned */
    enum ack_mode mode;
    bool is_topic;
    bool has_ended;      /* it is kept while `unacked` is not empty */
    struct ring unacked; /* with ACK_CUMULATIVE: runs of its delivery tags */
};

/* Receipts go out in the order of their frames, each once every publish before it is confirmed. */
struct stomp_receipts {
    uint64_t decided;     /* the publishes up to this number have been answered */
    struct ring outcomes; /* a byte for each later one */
    struct buffer queued; /* records, of which those before `sent_bytes` are done with */
    size_t sent_bytes;
    bool has_told_refusal; /* since the last receipt */
};

struct stomp {
    struct client client;
    const struct stomp_settings *settings;
    enum stomp_state state;
    struct stomp_reader reader;
    struct stomp_progress progress;
    char session_id[sizeof "session-" + RANDOM_NAME_BYTES];
    struct bytes client_properties; /* owned */
    struct heartbeat heartbeat;

    struct session *session;
    struct access access;
    struct answers recheck; /* for its consumers, after its rights have changed */
    struct name_map subscriptions, transactions;
    struct name_map declared; /* the queues of its /queue destinations */

    struct stomp_receipts receipts;
    struct stomp_transaction *committing;
    struct exchange *exchange; /* the last that it published to */
    uint64_t exchange_generation;
    bool has_published, is_congested;

    struct bytes unused_queue; /* owned: made for a subscription that failed */
    struct buffer farewell;    /* the last frame */
    struct task closer;
};

/* A frame being served. */
struct stomp_call {
    struct stomp *stomp;
    const struct stomp_frame *frame;
    struct bytes receipt; /* its `data` is NULL for none, or once the handler has taken it over */
    const char *summary;  /* of a refusal; NULL stands for the name of the error's code */
    struct error error;
    bool is_fatal; /* a refusal without a summary always is */
};

enum stomp_outcome { STOMP_DONE, STOMP_WAITING, STOMP_REFUSED };

static inline struct stomp *stomp_of(const struct client *client) {
    return container_of(client, struct stomp, client);
}

static inline struct loop *stomp_loop(const struct stomp *stomp) {
    return stomp->client.server->loop;
}

/* connection.c */

struct client *stomp_create(void);
void stomp_free(struct client *client);
void stomp_disconnected(struct client *client, const char *reason);
/* Sends the receipts that are due, and then `farewell`, and closes. */
void stomp_finish(struct stomp *stomp);
void stomp_receipts_are_sent(struct stomp *stomp);
/* Sends an ERROR and closes, without waiting for confirms. */
void stomp_fail(struct client *client, const struct error *reason);

/* Ends and counts a frame that answers the client, which began at `start` in the socket's output.
 */
void stomp_sent(struct stomp *stomp, size_t start);

static inline enum websocket_kind stomp_websocket_kind(const struct stomp *stomp) {
    return stomp->settings->sends_binary ? WEBSOCKET_BINARY : WEBSOCKET_TEXT;
}

struct stomp_error {
    const char *summary; /* NULL for the name of the code */
    const struct error *error;
    struct stomp_header about; /* the frame or subscription that it answers, if its value is set */
};

void stomp_send_error(struct stomp *stomp, struct stomp_error error);
void stomp_finish_with_error(struct stomp *stomp, struct stomp_error error);

/* input.c */

size_t stomp_received(struct client *client, struct bytes data);
/* An ERROR after which the connection stays open, unless call->is_fatal is set. */
__attribute__((format(printf, 3, 4))) enum stomp_outcome
stomp_refuse(struct stomp_call *call, const char *summary, const char *format, ...);
/* Each is false after stomp_refuse. An absent number leaves *out alone. */
bool stomp_read_destination(struct stomp_call *call, struct destination *out);
bool stomp_read_number(struct stomp_call *call, const char *name, uint64_t most, uint64_t *out);

static inline bool stomp_has_made(const struct stomp *stomp, enum stomp_step step) {
    return (stomp->progress.steps & step) != 0;
}

/* Holds the input until stomp_step_done. `topology` is the step's operation, or NULL. */
enum stomp_outcome stomp_await(struct stomp *stomp, enum stomp_step step,
                               struct topology_op *topology);
void stomp_step_done(struct stomp *stomp, const struct error *error);
struct topology_caller stomp_caller(struct stomp *stomp); /* which calls stomp_step_done */
void stomp_forget_progress(struct stomp *stomp);

/* login.c */

enum stomp_outcome stomp_serve_connect(struct stomp_call *call);
enum stomp_outcome stomp_connect_implicitly(struct stomp_call *call);
const char *stomp_version_name(enum stomp_version version);

/* queues.c */

/* Each is done once the queue exists. The second leaves its name in progress.queue. */
enum stomp_outcome stomp_declare_named(struct stomp_call *call, struct bytes name);
enum stomp_outcome stomp_declare_own(struct stomp_call *call,
                                     const struct destination *destination);
void stomp_forget_declared(struct stomp *stomp);
bool stomp_asks_for_durable(const struct stomp_frame *frame);
/* The exchange that a destination stands for. */
struct bytes stomp_exchange_of(const struct stomp *stomp, const struct destination *destination);
/* Appends a prefix, and then 16 bytes as RANDOM_NAME_BYTES letters. */
void stomp_put_name(struct buffer *out, const char *prefix, const uint8_t bytes[16]);

/* send.c */

enum stomp_outcome stomp_serve_send(struct stomp_call *call);
/* With `is_vouched_for`, later receipts wait for its confirm. They always do if it has a receipt.
 */
void stomp_publish(struct stomp *stomp, struct exchange *exchange, const struct message *message,
                   struct bytes receipt, bool is_vouched_for);
void stomp_relieved(void *context);

/* receipts.c */

uint64_t stomp_number_publish(struct stomp *stomp, struct bytes receipt);
void stomp_send_receipt(struct stomp *stomp, struct bytes receipt); /* in its turn */
void stomp_put_receipt(struct buffer *out, enum stomp_version version, struct bytes receipt);
/* Stops reading while its session is congested, or too many receipts wait. */
void stomp_throttle(struct stomp *stomp);
void stomp_confirmed(void *context, uint64_t number, bool multiple, bool stored);

static inline bool stomp_awaits_confirms(const struct stomp *stomp) {
    return stomp->receipts.outcomes.count > 0;
}

/* subscribe.c */

enum stomp_outcome stomp_serve_subscribe(struct stomp_call *call);
enum stomp_outcome stomp_serve_unsubscribe(struct stomp_call *call);
/* Done once the connection consumes from that temporary destination, whose queue it then names. */
enum stomp_outcome stomp_open_temp_queue(struct stomp_call *call,
                                         const struct destination *destination,
                                         struct bytes *queue);
struct stomp_subscription *stomp_find_subscription(const struct stomp *stomp, struct bytes tag);
void stomp_end_subscription(struct stomp *stomp, struct stomp_subscription *subscription);
void stomp_free_subscriptions(struct stomp *stomp);
void stomp_consumer_answered(void *context, const struct session_answer *answer);
void stomp_cancelled(void *context, struct bytes tag, enum cancel_cause cause,
                     const struct error *why);
void stomp_recheck_consumers(struct stomp *stomp);

/* deliver.c */

void stomp_delivered(void *context, struct bytes tag, const struct delivery_run *run);

/* The headers that stand for a message's properties, in the order in which they are sent. */
struct stomp_property {
    struct bytes header;
    enum view_field field;
};
enum { STOMP_PROPERTIES = 12 };
extern const struct stomp_property stomp_properties[STOMP_PROPERTIES];
enum view_field stomp_field_of(struct bytes header); /* or VIEW_FIELDS */

/* acks.c */

struct stomp_ack {
    struct bytes consumer_tag;
    uint64_t delivery_tag;
    enum settlement how;
};

enum stomp_outcome stomp_serve_ack(struct stomp_call *call); /* and NACK */
void stomp_note_unacked(struct stomp_subscription *subscription, const struct delivery_run *run);
/* With `is_staged`, until session_commit_staged. */
bool stomp_settle(struct stomp *stomp, struct stomp_ack ack, bool is_staged, struct error *err);

/* transaction.c */

enum stomp_outcome stomp_serve_begin(struct stomp_call *call);
enum stomp_outcome stomp_serve_commit(struct stomp_call *call);
enum stomp_outcome stomp_serve_abort(struct stomp_call *call);
/* For a frame with a `transaction` header. */
enum stomp_outcome stomp_defer_send(struct stomp_call *call, const struct message *message);
enum stomp_outcome stomp_defer_ack(struct stomp_call *call, struct stomp_ack ack);
/* After a confirm or the end of congestion. `refused` is the highest number just refused, or 0. */
void stomp_advance_commit(struct stomp *stomp, uint64_t refused);
/* Publishes the rest of a commit that is under way, and drops every transaction. */
void stomp_end_transactions(struct stomp *stomp);
void stomp_count_uncommitted(const struct stomp *stomp, struct channel_facts *facts);
