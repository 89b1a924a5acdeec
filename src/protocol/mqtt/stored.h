/* stored.h: the rows of a stored session in its vhost's SESSIONS_LOG.
 *
 *     "s" client id, NUL                  its record
 *     "s" client id, NUL, "i", u16 id     a receipt: a message from the client at QoS 2
 *     "s" client id, NUL, "o", u16 id     a message to the client that it has not acknowledged
 *     "s" client id, NUL, "u", filter     a shared subscription
 *     "g" queue name, NUL, client id      the same, for finding a group's members
 *     "d" u64 cluster time, client id     its will or its expiry is due then
 *
 * Its other subscriptions are the bindings of its queues. The record starts with a token that each
 * holder draws afresh, and which guards all other writes, so a node that was cut off cannot change
 * a session that has moved on. */
#pragma once

#include "protocol/mqtt/flow.h"

#define SESSION_ROWS BYTES("s")
#define DUE_ROWS BYTES("d")

struct session_record {
    uint64_t token;
    uint32_t node; /* the last holder */
    uint64_t incarnation;
    uint64_t left_ms; /* cluster time; 0 while it is held */
    uint64_t due_ms;  /* of its "d" row; 0 without one */
    uint32_t expiry_s, will_delay_s;
    uint16_t last_id;
    uint8_t queues; /* a bit for each enum queue_kind that it has */
    struct bytes will;
    bool was_taken_over;
};

bool read_session_record(struct bytes value, struct session_record *record);
/* Whether the key is a record's, and whose. */
bool stored_is_record(struct bytes key, struct bytes *client_id);
/* True if the node that holds the session is known to have lost it. */
bool stored_holder_is_gone(const struct peers *peers, const struct session_record *record);
void stored_put_prefix(struct buffer *out, struct bytes client_id);
void stored_put_due_key(struct buffer *out, uint64_t due_ms, struct bytes client_id);
void stored_put_group_prefix(struct buffer *out, struct bytes queue);

/* False unless the row, whose key is given without its session's prefix, is a shared
 * subscription. */
bool stored_read_share(struct bytes key, struct bytes value, struct bytes *whole,
                       struct subscription_options *options);
/* Each takes in one of the session's rows, and passes over those of another kind. */
void stored_load_share(struct mqtt_session *session, struct bytes key, struct bytes value);
void stored_load_message(struct mqtt_session *session, struct bytes key, struct bytes value);

/* Each of these writes, and has `then` follow; that may be ACTION_NONE. */

/* With a `left_ms` of 0 it takes the session, and is not guarded. */
void stored_write_record(struct mqtt_session *session, uint64_t left_ms, struct action then);
/* NULL deletes. */
void stored_write_receipt(struct flow *flow, uint16_t id, const struct receipt *receipt,
                          struct action then);
void stored_write_sent(struct flow *flow, struct sent *sent, struct action then);
void stored_delete_sent(struct flow *flow, struct sent *sent);
/* NULL options delete. */
void stored_write_share(struct mqtt_session *session, struct bytes whole, struct bytes queue,
                        const struct subscription_options *options, struct action then);
void stored_delete_key(struct mqtt_session *session, struct bytes key);
void stored_delete_all(struct mqtt_session *session, struct action then);
