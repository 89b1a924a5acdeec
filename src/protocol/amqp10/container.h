/* container.h: the connection of one AMQP 1.0 container, for the files of this folder. */
#pragma once

#include "client/client.h"
#include "client/heartbeat.h"
#include "codec/amqp10/frame.h"
#include "protocol/amqp10/fault.h"

struct amqp_session;

enum container_state {
    CONTAINER_AWAITING_SASL_HEADER,
    CONTAINER_AUTHENTICATING,
    CONTAINER_AWAITING_HEADER,
    CONTAINER_OPENING,
    CONTAINER_RUNNING,
    CONTAINER_RELEASING, /* its exclusive queues are being deleted; `close` is sent after that */
    CONTAINER_CLOSED,    /* it waits for the client to hang up */
    CONTAINER_GONE,      /* its task frees it */
};

struct container {
    struct client client;
    enum container_state state;
    struct bytes challenged; /* owned: the mechanism whose response is awaited */

    /* From `open`. */
    struct bytes id, properties; /* owned; the properties as a field table */
    uint32_t frame_max_in, frame_max_out;
    uint16_t channel_max;
    struct heartbeat heartbeat;

    struct amqp_session **sessions; /* by channel; NULL where there is none */
    size_t session_slots;
    uint32_t session_count;

    size_t held_bytes; /* of the frames that its sessions hold */
    unsigned congested_sessions;
    bool is_alarmed;
    size_t bytes_in_alarm; /* of transfers that were on their way when the alarm began */
    bool holds_close;      /* the client's `close` waits for the frames that its sessions hold */
    bool has_waited_to_close;

    bool has_overflowed; /* a frame did not fit frame_max_out */
    struct buffer farewell;
    struct topology_op *release;
    struct task task;
};

static inline struct container *container_of_client(const struct client *client) {
    return container_of(client, struct container, client);
}

/* container.c. Ending a connection stops its sessions, which frees their links. */

struct client *container_create(void);
void container_free(struct client *client);
void container_send(struct container *container, uint16_t channel,
                    const struct amqp10_composite *performative);
void container_fail(struct container *container, const struct fault *fault);
void container_hang_up(struct container *container);
/* False if the `close` must come again, since sessions still hold earlier frames. */
bool container_receive_close(struct container *container, struct bytes reason);
/* Call when held_bytes, congested_sessions or a session's being busy has changed. */
void container_throttle(struct container *container);

/* opening.c. After FAULT_UNDECIDED the client is paused, and the frame comes again. */

void opening_receive_header(struct container *container, struct bytes header);
bool opening_receive(struct container *container, const struct amqp10_composite *performative,
                     struct fault *fault);
void opening_send_open(struct container *container);

/* input.c */

size_t container_received(struct client *client, struct bytes data);
