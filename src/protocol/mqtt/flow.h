/* flow.h: a session's messages in both directions.
 *
 * Whatever waits for a queue or a key-value log to store something is an `action`. Actions are
 * taken in the order in which they were made, so acknowledgements keep the order of their packets.
 */
#pragma once

#include "broker/session.h"
#include "protocol/mqtt/session.h"

enum action_kind {
    ACTION_PUBACK,
    ACTION_PUBREC,
    ACTION_REFUSAL, /* a PUBREC that frees its packet identifier */
    ACTION_PUBCOMP,
    ACTION_RETAIN,  /* a failure is that of the next action too */
    ACTION_ROUTE,   /* the oldest of `unrouted` has its row */
    ACTION_SEND,    /* the oldest packet of `unsent` may go */
    ACTION_RELEASE, /* the row says that the client has the message */
    ACTION_REPLAY,  /* a page of retained messages is in the session's queue */
    ACTION_JOB,     /* its job goes on */
    ACTION_NONE,
};

struct action {
    uint64_t number; /* of the publish or write that it waits for, or else of the last before it */
    uint16_t id;
    uint8_t kind, reason;
    bool is_decided, has_failed;
    bool frees_serial; /* see IDENTITY_WINDOW */
};

/* A PUBLISH at QoS 2 from the client, until its PUBREL. The numbers are written to disk. */
struct receipt {
    struct message_identity identity; /* only in a stored session */
    enum receipt_state {
        RECEIPT_INTENDED = 1, /* some queues may have it */
        RECEIPT_ROUTED,
    } state;
    bool is_under_way; /* in this connection, so its PUBREC is to come */
};

enum queue_kind { QUEUE_OF_QOS_0, QUEUE_OF_QOS_1, QUEUE_OF_GROUP };

/* A queue that the session consumes from. */
struct source {
    uint64_t queue_id;
    enum queue_kind kind;
    struct subscription_options options; /* of a group's subscription */
};

/* A PUBLISH to the client, until its packet identifier is free. The numbers are written to disk. */
struct sent {
    struct list_node in_flow;
    enum sent_state {
        SENT_AT_QOS_1 = 1,
        SENT_AT_QOS_2,
        SENT_RELEASED, /* the client has sent PUBREC */
        SENT_COMPLETE, /* and PUBCOMP. Its row stays until the queue has stored the ack */
    } state;
    uint16_t id;
    bool has_row, fills_window;
    bool is_settling; /* the flow's inquiry was made after its ack */
    uint64_t order;   /* rises with each message of the session */
    uint64_t tag;     /* of its delivery; 0 while the session does not hold that */
    uint64_t message_id;
    struct source source;
    struct slice record; /* of a stored session's message from a group, at QoS 2 */
};

/* Deliveries that wait for the client's window. */
struct waiting {
    struct slice records;
    uint64_t tag, message_id; /* of the first */
    struct source source;
    uint16_t resent_id; /* or 0 */
    bool is_redelivered;
};

struct flow {
    struct mqtt_session *session;
    struct session *core;
    uint64_t token;           /* begins the session's record while this node holds it */
    uint64_t exclusive_owner; /* the connection whose exclusive queue is left to delete, or 0 */

    struct ring actions;
    uint64_t last_number;
    bool is_congested, awaits_routing;
    struct list_node in_held; /* see held_publishers */

    /* publish.c */
    struct access access;
    struct access_client access_client;
    struct exchange *exchange; /* which it may publish to, as of these two generations */
    uint64_t catalog_generation, principal_generation;
    struct id_map aliases;  /* of struct block, with the topic */
    struct id_map receipts; /* by packet identifier */
    struct ring unrouted;   /* struct unrouted */
    uint64_t producer, last_serial;
    uint64_t quiet_until_ms; /* in the log, about refusals */
    uint32_t open_serials;
    bool has_published;

    /* deliver.c */
    struct id_map sources; /* by queue id */
    struct ring waiting;
    struct ring unsent; /* struct slice: packets that wait for a row, and those behind them */
    struct list sent;   /* oldest first */
    struct id_map sent_by_id;
    uint32_t window_used;
    uint16_t last_id;
    uint64_t last_order;
    struct task pump;
    struct sent *retaken;     /* whose message is being fetched again */
    struct inquiry *settling; /* waits until a queue has stored the acks of `settling_queue_id` */
    uint64_t settling_queue_id;
    uint32_t complete_count;
};

/* flow.c */

struct flow *flow_open(struct mqtt_session *session);
static inline struct flow *flow_of(struct mqtt_session *session) {
    return session->flow != NULL ? session->flow : flow_open(session);
}
void flow_detach(struct mqtt_session *session); /* its connection has gone */
/* Ends its consumers, returns what they hold, and forgets its actions. It can still write. */
void flow_reset(struct mqtt_session *session);
void flow_free(struct mqtt_session *session);

/* Returns the number for the publish or write that the action waits for. */
uint64_t flow_expect(struct flow *flow, struct action action);
/* For an action that waits only for those before it. */
void flow_append(struct flow *flow, struct action action);

/* publish.c */

/* False leaves the packet unused. */
bool mqtt_publish_receive(struct mqtt_session *session, const struct mqtt_packet *packet);
void mqtt_publish_release(struct mqtt_session *session, uint16_t id);
void mqtt_publish_take_action(struct flow *flow, const struct action *action);
/* Makes a message of a PUBLISH or a will. It lies in the service's scratch. */
struct message message_of_publish(struct mqtt_service *service,
                                  const struct mqtt_settings *settings,
                                  const struct mqtt_publish *publish, struct bytes publisher);
bool may_leave_will(struct access *access, const struct mqtt_settings *settings,
                    const struct vhost *vhost, struct bytes record, struct error *err);
/* False if the will, which may be empty, would be retained beyond the limits. */
bool has_room_for_will(const struct mqtt_settings *settings, const struct vhost *vhost,
                       struct bytes record, struct error *err);
void mqtt_publish_will(
    struct mqtt_session *session); /* if it has one, which it then no longer has */
void publishers_release(struct mqtt_service *service);
void mqtt_publish_forget(struct flow *flow);

/* deliver.c */

struct outgoing mqtt_outgoing_of(struct mqtt_service *service, const struct message *message);
bool mqtt_deliver_tapped(struct tap *tap, const struct message *message, uint64_t serial);
void mqtt_deliver_replayed(struct mqtt_session *session,
                           const struct outgoing *outgoing); /* at QoS 0 */
void mqtt_deliver_run(struct flow *flow, const struct source *source,
                      const struct delivery_run *run, uint16_t resent_id);
void mqtt_deliver_pump(struct task *task);
void mqtt_deliver_unsent(struct flow *flow);

/* acks.c: what becomes of a PUBLISH to the client */

struct sent *sent_add(struct flow *flow, uint16_t id);
void sent_remove(struct flow *flow, struct sent *sent);
void sent_settle(struct flow *flow, struct sent *sent, enum settlement how);
void acks_receive(struct mqtt_session *session, enum mqtt_type type, const struct mqtt_ack *ack);
void acks_take_action(struct flow *flow, const struct action *action);
void acks_return_unsent(struct flow *flow);
void acks_forget(struct flow *flow);

/* retained.c */

/* False if the limits leave no room for the message. */
bool retained_has_room(const struct mqtt_settings *settings, const struct queue_def *log,
                       struct bytes topic, const struct message *message);
void retained_write(struct flow *flow, struct queue_def *log, const struct message *message,
                    uint64_t number);

void replays_open(struct mqtt_session *session); /* before a subscription takes effect */
void replays_add(struct mqtt_session *session, struct bytes filter,
                 struct subscription_options options);
void replays_prefetch(struct mqtt_session *session); /* a step of the job, before the SUBACK */
void replays_start(struct mqtt_session *session);    /* after the SUBACK */
void replays_go_on(struct mqtt_session *session);
void replays_page_stored(struct mqtt_session *session);
/* Called for each message that goes to the client while there are replays. False for a replayed one
 * that a newer has overtaken. */
bool replays_admit(struct mqtt_session *session, const struct mqtt_head *head);
void replays_free(struct replays **replays);
