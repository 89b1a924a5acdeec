/* session.h: a session of AMQP 1.0 and its links, for the files of this folder. It stands on one
 * session of the broker.
 *
 * Links are named for what the client does: it publishes on a **publishing** link, and consumes on
 * a **consuming** one. While a session waits for a queue, the catalog or an authentication back
 * end, it holds its frames in order and the other sessions go on. */
#pragma once

#include "base/ring.h"
#include "broker/session.h"
#include "codec/amqp10/address.h"
#include "protocol/amqp10/container.h"

enum link_node {
    NODE_NONE, /* the broker has detached it, and ignores its frames until the client has too */
    NODE_QUEUE,
    NODE_EXCHANGE,
    NODE_ANONYMOUS, /* each message names its own */
    NODE_REPLIES,   /* direct reply-to, for a consuming link */
    NODE_MANAGEMENT,
};

struct publishing {
    struct exchange *exchange; /* which it may write to, while the catalog's generation is */
    uint64_t generation;       /* this */
    uint32_t unconfirmed;
    /* A message that comes in several transfers. */
    bool is_arriving, is_settled;
    uint32_t delivery_id;
    struct buffer arrived;
};

enum activity { ACTIVITY_UNTOLD, ACTIVITY_WAITING, ACTIVITY_ACTIVE };

struct consuming {
    char tag[sizeof "4294967295"]; /* its consumer's, which is its handle */
    struct bytes arguments;        /* owned */
    struct bytes filters;          /* owned: the encoded map of those in force */
    struct session *replies;       /* of NODE_REPLIES: a session has only one reply address */
    struct ring responses;         /* of NODE_MANAGEMENT: struct slice, each waiting for credit */
    uint64_t queue_id, max_message_size;
    uint32_t unsettled, pending;
    bool has_had_flow, drains, echoes;
    bool has_timed_out, ever_timed_out;
    enum activity activity; /* as the client was last told */
};

struct link {
    struct amqp_session *session;
    uint32_t handle;            /* the broker uses the client's */
    struct bytes name, address; /* owned */
    enum link_node node;
    bool is_consuming, is_dynamic;
    bool is_answered; /* its `attach` has been sent */
    enum amqp10_sender_mode mode;
    struct bytes resource, key; /* owned: the queue or exchange, and the routing key */
    /* A consuming link counts a message when its queue hands it over. */
    uint32_t delivery_count, credit;
    union {
        struct publishing publishing;
        struct consuming consuming;
    };
};

/* What a session waits for. */
struct wait {
    enum { WAIT_NOTHING, WAIT_PERMISSION, WAIT_LINK, WAIT_MANAGEMENT } kind;
    struct link *link;
    struct buffer frame; /* the link's `attach`, or the id of the management request */
    bool is_closed;      /* of the link's `detach` */
    struct topology_op *topology;
    struct inquiry *inquiry;
    uint64_t queue_id; /* of the inquiry */
    const struct management_route *route;
};

struct amqp_session {
    struct container *container;
    uint16_t channel;       /* the broker uses the client's */
    struct session *broker; /* NULL once it has ended; then only the client's `end` counts */
    struct access access;
    struct answers answers;
    bool must_recheck, has_timed_out_links;

    struct link **links; /* by handle; NULL where there is none */
    size_t link_slots;
    uint32_t handle_max;

    struct wait wait;
    struct buffer held; /* the bodies of frames, each a long string */
    size_t held_done;
    bool has_ended; /* on both sides: its task frees it */
    struct task task;

    /* publish.c */
    uint32_t next_incoming_id;
    uint32_t incoming_window; /* what is left of the widest that it has granted */
    bool is_congested;
    struct ring unconfirmed;  /* struct unconfirmed, by number */
    uint64_t confirmed_count; /* of those that have left the ring */
    struct list refusals;
    struct buffer headers;

    /* deliver.c */
    uint32_t next_outgoing_id, next_delivery_id;
    uint32_t remote_incoming_window, remote_outgoing_window;
    struct ring pending; /* struct pending: what waits for the client's window */
    size_t pending_answers;

    /* settle.c */
    struct ring unsettled; /* struct unsettled_run, by delivery id */
    size_t spent_runs;
};

struct arrived_frame {
    struct bytes body;
    struct amqp10_composite performative;
    struct bytes payload;
};

static inline const char *arrived_frame_decode(struct bytes body, struct arrived_frame *out) {
    struct cursor in = cursor_over(body);
    const char *fault = amqp10_read_composite(&in, &out->performative);
    out->body = body;
    out->payload = bytes_skip(body, body.len - in.rest.len);
    return fault;
}

static inline struct client *client_of_session(const struct amqp_session *session) {
    return &session->container->client;
}

static inline struct link *link_at(const struct amqp_session *session, uint64_t handle) {
    return handle < session->link_slots ? session->links[handle] : NULL;
}

/* session.c */

/* False only for a fault of the connection: any other it deals with. */
bool amqp_session_receive(struct container *container, uint16_t channel,
                          const struct arrived_frame *frame, struct fault *fault);
void amqp_session_send(struct amqp_session *session, const struct amqp10_composite *performative);
/* Fills in the fields of the session. */
void amqp_session_send_flow(struct amqp_session *session, struct amqp10_flow flow);
/* Ends the link, which may be NULL, or more, as the fault's scope says. */
void amqp_session_fail(struct amqp_session *session, struct link *link, const struct fault *fault);
void amqp_session_end_wait(struct amqp_session *session);
void amqp_session_wake(struct amqp_session *session);
void amqp_session_stop(struct amqp_session *session);
void amqp_session_free(struct amqp_session *session);

static inline bool amqp_session_is_busy(const struct amqp_session *session) {
    return session->wait.kind != WAIT_NOTHING || session->held.len > 0;
}

/* link.c */

bool link_receive_attach(struct amqp_session *session, const struct arrived_frame *frame,
                         struct link **link, struct fault *fault);
void link_receive_detach(struct link *link, const struct amqp10_detach *detach);
/* The session waits until link_answer or link_fail. */
void link_await(struct link *link, struct bytes attach);
/* The `attach` that link_await was given. */
void link_awaited_attach(const struct link *link, struct amqp10_attach *out);
/* Accepts it, with the broker's terminus: the source of a consuming link, or else the target. */
void link_answer(struct link *link, const struct amqp10_attach *request,
                 const struct amqp10_terminus *terminus, struct bytes capabilities);
void link_fail(struct link *link, const struct fault *fault);
void link_free(struct link *link);
void links_recheck(struct amqp_session *session);

/* dynamic.c */

/* Makes the node of a dynamic terminus, and then answers the link or has it consume. */
bool dynamic_attach(struct link *link, const struct arrived_frame *frame,
                    const struct amqp10_terminus *terminus, struct fault *fault);
/* Says of a terminus what RabbitMQ says. The fields then lie in `out`, which is empty. */
void dynamic_describe(const struct link *link, struct amqp10_terminus *terminus,
                      struct buffer *out);
/* `done` may be NULL. */
struct topology_op *dynamic_delete(struct link *link,
                                   void (*done)(void *, const struct topology_result *));

/* publish.c */

bool publishing_attach(struct link *link, const struct amqp10_attach *attach,
                       const struct amqp10_terminus *target, struct fault *fault);
bool publishing_recheck(struct link *link, struct fault *fault);
bool publishing_receive_transfer(struct link *link, const struct arrived_frame *frame,
                                 struct fault *fault);
void publishing_stop(struct link *link);
void publishing_relieved(void *session);

/* confirm.c */

enum { INCOMING_WINDOW = 16384 };

/* Returns the number to publish the delivery under. */
uint64_t confirm_expect(struct link *link, uint32_t delivery_id);
void confirm_as_released(struct amqp_session *session); /* the last that was expected */
/* Settles a delivery that was not published. */
void confirm_now(struct link *link, uint32_t delivery_id, struct bytes state);
void confirm_as_rejected(struct link *link, uint32_t delivery_id, const struct fault *fault);
void confirm_published(void *session, uint64_t number, bool multiple, bool stored);
void confirm_refused(void *session, const struct refusal_of_run *refusal);
void confirm_renew_credit(struct link *link);
void confirm_send_link_flow(struct link *link);
void confirm_forget_link(struct link *link);
void confirm_stop(struct amqp_session *session);

/* consume.c */

bool consuming_attach(struct link *link, const struct arrived_frame *frame,
                      const struct amqp10_terminus *source, struct fault *fault);
struct queue_def *consuming_readable_queue(struct amqp_session *session, struct bytes name,
                                           struct fault *fault);
/* For a link whose resource is set, and for which the session waits. */
bool consuming_start(struct link *link, struct fault *fault);
bool consuming_start_replies(struct link *link, struct fault *fault);
bool consuming_receive_flow(struct link *link, const struct amqp10_flow *flow, struct fault *fault);
void consuming_resume_timed_out(struct amqp_session *session);
void consuming_stop(struct link *link);
void consuming_answered(void *session, const struct session_answer *answer);
void consuming_delivered(void *session, struct bytes tag, const struct delivery_run *run);
void consuming_reported(void *session, struct bytes tag, const struct consumer_report *report);
void consuming_cancelled(void *session, struct bytes tag, enum cancel_cause cause,
                         const struct error *why);

/* filters.c */

/* Sets the link's consumer arguments, and the filters that are in force. */
void filters_read(struct link *link, struct bytes filters, struct bytes link_properties);

/* deliver.c */

void deliver_transfers(struct link *link, const struct delivery_run *run);
bool deliver_response(struct link *link, struct bytes message, struct fault *fault);
void deliver_waiting_responses(struct link *link); /* as far as its credit goes */
/* Sends the state of a consuming link, after its transfers. */
void deliver_flow(struct link *link, uint64_t available, bool tells_activity);
bool deliver_may_answer(const struct amqp_session *session, struct fault *fault);
void deliver_pending(struct amqp_session *session);
void deliver_update_room(struct amqp_session *session);
void deliver_forget_link(struct link *link);

/* settle.c */

void settle_expect(struct link *link, uint32_t delivery_id, uint64_t tag);
bool settle_receive_disposition(struct amqp_session *session,
                                const struct amqp10_disposition *disposition, struct fault *fault);
void settle_tell_released(struct link *link);
void settle_return_all(struct link *link);

/* management.c */

#define MANAGEMENT_ADDRESS "/management"

bool management_attach(struct link *link, const struct amqp10_attach *attach,
                       const struct amqp10_terminus *terminus, struct fault *fault);
bool management_request(struct link *link, struct bytes message, struct fault *fault);

/* report.c */

void report_sessions(const struct client *client, struct buffer *array);
