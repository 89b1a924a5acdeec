/* Transfers to the client. They go straight to the socket while its session window is open, and
 * otherwise wait here, in order, while their queues are told that there is no room. */
#include "base/numbers.h"
#include "message/amqp10.h"
#include "protocol/amqp10/session.h"

#include <inttypes.h>

enum { SMALLEST_UNCOPIED_BODY = 8 * 1024, MOST_PENDING_ANSWERS = 1024 };

/* A message, or what is left of it. */
struct outgoing {
    struct link *link;
    uint64_t tag; /* 0 if the broker's session expects no settlement */
    struct bytes head;
    struct slice body; /* its block may be NULL */
    bool is_begun;
    uint32_t delivery_id;
};

struct pending {
    struct outgoing message; /* whose head is empty, and whose body is owned */
    bool is_answer;          /* to a management request or a flow */
    bool is_flow, tells_activity;
    struct amqp10_flow flow;
};

static struct pending *pending_at(const struct amqp_session *session, size_t position) {
    return ring_at(&session->pending, position, sizeof(struct pending));
}

void deliver_update_room(struct amqp_session *session) {
    if (session->broker == NULL)
        return;
    bool has_room = !client_of_session(session)->is_backed_up && session->pending.count == 0;
    session_set_room(session->broker, has_room);
    for (size_t i = 0; i < session->link_slots; i++) {
        const struct link *link = session->links[i];
        if (link != NULL && link->is_consuming && link->consuming.replies != NULL)
            session_set_room(link->consuming.replies, has_room);
    }
}

static struct bytes take_front(struct bytes *rest, size_t most) {
    struct bytes front = {rest->data, min_u64(rest->len, most)};
    *rest = bytes_skip(*rest, front.len);
    return front;
}

static void begin_delivery(struct outgoing *message) {
    struct link *link = message->link;
    message->is_begun = true;
    message->delivery_id = link->session->next_delivery_id++;
    if (link->mode != SENDER_SETTLED)
        settle_expect(link, message->delivery_id, message->tag);
    else if (message->tag != 0)
        session_settle_run(link->session->broker, message->tag, 1, SETTLE_ACK, (struct bytes){0});
}

/* Returns false if the window closed before the last one. */
static bool send_transfers(struct outgoing *message) {
    struct amqp_session *session = message->link->session;
    struct socket *socket = client_of_session(session)->socket;
    size_t most = session->container->frame_max_out - AMQP10_TRANSFER_OVERHEAD;
    for (bool more = true; more;) {
        if (session->remote_incoming_window == 0)
            return false;
        if (!message->is_begun)
            begin_delivery(message);
        struct bytes head = take_front(&message->head, most);
        struct bytes body = take_front(&message->body.bytes, most - head.len);
        more = message->head.len + message->body.bytes.len > 0;
        bool copies = message->body.block == NULL || body.len < SMALLEST_UNCOPIED_BODY;
        uint8_t *at = buffer_extend(socket_output(socket),
                                    AMQP10_TRANSFER_OVERHEAD + head.len + (copies ? body.len : 0));
        struct amqp10_plain_transfer transfer = {session->channel, message->link->handle,
                                                 message->delivery_id,
                                                 message->link->mode == SENDER_SETTLED, more};
        at = bytes_put(amqp10_store_transfer(at, &transfer, head.len + body.len), head);
        if (copies)
            bytes_put(at, body);
        else
            socket_send_slice(socket, (struct slice){message->body.block, body});
        session->remote_incoming_window--;
        session->next_outgoing_id++;
    }
    return true;
}

static void add_pending(struct link *link, struct pending pending) {
    struct amqp_session *session = link->session;
    pending.message.link = link;
    *(struct pending *)ring_push(&session->pending, sizeof pending) = pending;
    link->consuming.pending++;
    session->pending_answers += pending.is_answer;
    if (session->pending.count == 1)
        deliver_update_room(session);
}

static void send_message(struct outgoing *message, bool is_answer) {
    struct link *link = message->link;
    link->delivery_count++;
    link->credit -= link->credit > 0;
    if (link->session->pending.count == 0 && send_transfers(message))
        return;
    struct buffer rest = {0};
    write_bytes(&rest, message->head);
    write_bytes(&rest, message->body.bytes);
    message->head = (struct bytes){0};
    message->body = buffer_take(&rest);
    add_pending(link, (struct pending){.message = *message, .is_answer = is_answer});
}

static bool check_size(const struct link *link, size_t size, struct fault *fault) {
    uint64_t limit = link->consuming.max_message_size;
    return limit == 0 || size <= limit ||
           fault_set(fault, FAULT_LINK, CONDITION_TOO_LARGE,
                     "message size (%zu bytes) > maximum message size (%" PRIu64 " bytes)", size,
                     limit);
}

static bool awaits_settlement(const struct link *link) {
    return link->node == NODE_QUEUE &&
           (link->mode != SENDER_SETTLED || link->consuming.max_message_size != 0);
}

static void refuse_rest(struct link *link, const struct delivery_run *run, uint32_t position,
                        const struct fault *fault) {
    struct session *broker = link->session->broker;
    bool holds = awaits_settlement(link);
    link_fail(link, fault);
    if (!holds)
        return;
    uint64_t tag = run->first_tag + position;
    session_settle_run(broker, tag, 1, SETTLE_REQUEUE_FAILED, (struct bytes){0});
    session_settle_run(broker, tag + 1, run->count - position - 1, SETTLE_SHOWN, (struct bytes){0});
}

void deliver_transfers(struct link *link, const struct delivery_run *run) {
    struct client *client = client_of_session(link->session);
    struct buffer annotations = {0};
    struct conversion conversion = {0};
    struct cursor records = cursor_over(run->records.bytes);
    for (uint32_t i = 0; i < run->count; i++) {
        struct message message;
        struct fault fault;
        read_message(&records, &message);
        const uint8_t *stored_body = message.body.data;
        delivery_run_annotate(run, i, &message, &annotations);
        amqp10_deliverable(
            &message, (struct amqp10_delivery){run->redelivered, run->delivery_count}, &conversion);
        if (!check_size(link, message.properties.len + message.body.len, &fault)) {
            refuse_rest(link, run, i, &fault);
            break;
        }
        struct block *block = message.body.data == stored_body ? run->records.block : NULL;
        send_message(&(struct outgoing){.link = link,
                                        .tag = awaits_settlement(link) ? run->first_tag + i : 0,
                                        .head = message.properties,
                                        .body = {block, message.body}},
                     false);
    }
    buffer_free(&annotations);
    conversion_free(&conversion);
    client_wrote(client, 0);
}

bool deliver_may_answer(const struct amqp_session *session, struct fault *fault) {
    return session->pending_answers < MOST_PENDING_ANSWERS ||
           fault_set(fault, FAULT_SESSION, CONDITION_LIMIT,
                     "%d answers wait for the client's window or credit", MOST_PENDING_ANSWERS);
}

static struct slice take_response(struct link *link) {
    struct ring *responses = &link->consuming.responses;
    struct slice response = *(struct slice *)ring_at(responses, 0, sizeof response);
    ring_drop_front(responses, 1);
    link->session->pending_answers--;
    return response;
}

void deliver_waiting_responses(struct link *link) {
    while (link->credit > 0 && link->consuming.responses.count > 0) {
        struct slice response = take_response(link);
        send_message(&(struct outgoing){.link = link, .head = response.bytes}, true);
        client_wrote(client_of_session(link->session), response.bytes.len);
        slice_release(&response);
    }
}

bool deliver_response(struct link *link, struct bytes message, struct fault *fault) {
    if (!check_size(link, message.len, fault))
        return false;
    *(struct slice *)ring_push(&link->consuming.responses, sizeof(struct slice)) =
        slice_copy(message);
    link->session->pending_answers++;
    deliver_waiting_responses(link);
    return true;
}

static void send_flow(const struct link *link, const struct pending *pending) {
    struct amqp10_flow flow = pending->flow;
    struct buffer properties = {0};
    if (pending->tells_activity) {
        size_t map = amqp10_open(&properties);
        amqp10_put_symbol(&properties, "rabbitmq:active");
        amqp10_put_number(&properties, AMQP10_BOOL, link->consuming.activity == ACTIVITY_ACTIVE);
        amqp10_close(&properties, map, AMQP10_MAP, 2);
    }
    flow.properties = buffer_bytes(&properties);
    amqp_session_send_flow(link->session, flow);
    buffer_free(&properties);
}

void deliver_flow(struct link *link, uint64_t available, bool tells_activity) {
    struct pending pending = {
        .is_answer = true,
        .is_flow = true,
        .tells_activity = tells_activity,
        .flow = {.handle = amqp10_some(link->handle),
                 .delivery_count = amqp10_some(link->delivery_count),
                 .link_credit = amqp10_some(link->credit),
                 .available = amqp10_some((uint32_t)min_u64(available, UINT32_MAX)),
                 .drain = link->consuming.drains && link->credit == 0}};
    if (link->consuming.pending > 0)
        add_pending(link, pending);
    else
        send_flow(link, &pending);
}

static void finish_pending(struct pending *pending) {
    struct link *link = pending->message.link;
    slice_release(&pending->message.body);
    link->consuming.pending--;
    link->session->pending_answers -= pending->is_answer;
}

void deliver_pending(struct amqp_session *session) {
    if (session->pending.count == 0)
        return;
    for (; session->pending.count > 0; ring_drop_front(&session->pending, 1)) {
        struct pending *pending = pending_at(session, 0);
        if (pending->is_flow)
            send_flow(pending->message.link, pending);
        else if (!send_transfers(&pending->message))
            break;
        finish_pending(pending);
    }
    client_wrote(client_of_session(session), 0);
    if (session->pending.count == 0) {
        ring_free(&session->pending);
        deliver_update_room(session);
    }
}

void deliver_forget_link(struct link *link) {
    struct amqp_session *session = link->session;
    while (link->consuming.responses.count > 0) {
        struct slice response = take_response(link);
        slice_release(&response);
    }
    ring_free(&link->consuming.responses);
    if (link->consuming.pending == 0)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < session->pending.count; i++) {
        struct pending *pending = pending_at(session, i);
        if (pending->message.link != link) {
            *pending_at(session, kept++) = *pending;
            continue;
        }
        if (pending->message.tag != 0 && session->broker != NULL)
            session_settle_run(session->broker, pending->message.tag, 1, SETTLE_SHOWN,
                               (struct bytes){0});
        finish_pending(pending);
    }
    session->pending.count = kept;
    if (session->broker != NULL)
        deliver_pending(session);
    deliver_update_room(session);
}
