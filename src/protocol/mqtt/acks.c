/* What a client answers to a PUBLISH.
 *
 * A stored session's message at QoS 2 has a row from before its PUBLISH until its queue has stored
 * the ack. The row says "released" before the PUBREL goes out, so no PUBLISH ever follows that. */
#include "protocol/mqtt/stored.h"

struct sent *sent_add(struct flow *flow, uint16_t id) {
    struct sent *sent = memory_alloc(sizeof *sent);
    *sent = (struct sent){.id = id};
    list_push_back(&flow->sent, &sent->in_flow);
    id_map_put(&flow->sent_by_id, id, sent);
    return sent;
}

static void leave_window(struct flow *flow, struct sent *sent) {
    flow->window_used -= sent->fills_window;
    sent->fills_window = false;
    if (flow->waiting.count > 0 || flow->session->replays != NULL)
        task_schedule(session_loop(flow->session), &flow->pump);
}

void sent_remove(struct flow *flow, struct sent *sent) {
    leave_window(flow, sent);
    flow->complete_count -= sent->state == SENT_COMPLETE;
    list_remove(&sent->in_flow);
    id_map_remove(&flow->sent_by_id, sent->id);
    slice_release(&sent->record);
    free(sent);
}

void sent_settle(struct flow *flow, struct sent *sent, enum settlement how) {
    struct error unused;
    if (sent->tag != 0)
        session_settle(flow->core, sent->tag, false, how, &unused);
    sent->tag = 0;
}

static void await_stored_acks(struct flow *flow);

/* After a failure the rows stay, and the next connection finishes with them. */
static void on_acks_stored(void *context, const struct inquiry_answer *answer) {
    struct flow *flow = context;
    flow->settling = NULL;
    bool is_stored =
        answer->error == NULL || catalog_queue_by_id(flow->session->service->server->catalog,
                                                     flow->settling_queue_id) == NULL;
    for (struct list_node *n = list_first(&flow->sent), *next; n != NULL; n = next) {
        struct sent *sent = container_of(n, struct sent, in_flow);
        next = list_next(&flow->sent, n);
        if (!sent->is_settling)
            continue;
        if (is_stored)
            stored_delete_sent(flow, sent);
        sent_remove(flow, sent);
    }
    if (is_stored)
        await_stored_acks(flow);
    else
        mqtt_connection_fail_with(flow->session->connection, answer->error);
}

/* A queue answers a declaration only when the acks before it are committed. */
static void await_stored_acks(struct flow *flow) {
    if (flow->settling != NULL || flow->complete_count == 0)
        return;
    flow->settling_queue_id = 0;
    catalog_for_each_linked (struct sent, sent, &flow->sent, in_flow) {
        if (sent->state == SENT_COMPLETE && flow->settling_queue_id == 0)
            flow->settling_queue_id = sent->source.queue_id;
        sent->is_settling =
            sent->state == SENT_COMPLETE && sent->source.queue_id == flow->settling_queue_id;
    }
    struct mqtt_session *session = flow->session;
    struct queue_def *queue =
        catalog_queue_by_id(session->service->server->catalog, flow->settling_queue_id);
    if (queue != NULL)
        flow->settling =
            inquiry_start(session_broker(session), queue, &(struct question){.kind = ASK_DECLARE},
                          on_acks_stored, flow);
    else
        on_acks_stored(flow, &(struct inquiry_answer){0});
}

static void complete(struct flow *flow, struct sent *sent) {
    if (sent->state == SENT_AT_QOS_1 || !sent->has_row) {
        stored_delete_sent(flow, sent);
        sent_remove(flow, sent);
        return;
    }
    sent->state = SENT_COMPLETE;
    flow->complete_count++;
    leave_window(flow, sent);
    await_stored_acks(flow);
}

static void release(struct flow *flow, struct sent *sent) {
    struct action then = {.kind = ACTION_RELEASE, .id = sent->id};
    bool is_news = sent->state != SENT_RELEASED;
    sent->state = SENT_RELEASED;
    slice_release(&sent->record);
    if (!sent->has_row)
        acks_take_action(flow, &then);
    else if (is_news)
        stored_write_sent(flow, sent, then);
    else
        flow_append(flow, then);
}

void acks_take_action(struct flow *flow, const struct action *action) {
    struct connection *connection = flow->session->connection;
    struct sent *sent = action->id != 0 ? id_map_get(&flow->sent_by_id, action->id) : NULL;
    if (action->has_failed)
        mqtt_connection_fail(connection, MQTT_BROKER_ERROR,
                             "its session's state could not be stored");
    else if (sent != NULL && (action->kind == ACTION_RELEASE || sent->record.bytes.len > 0))
        sent_settle(flow, sent, SETTLE_ACK);
    if (action->kind == ACTION_SEND)
        mqtt_deliver_unsent(flow);
    else
        mqtt_connection_send_ack(flow->session->connection, MQTT_PUBREL, action->id, MQTT_SUCCESS);
}

/* A client that answers with a failure has refused the message, which is then dead-lettered. */
void acks_receive(struct mqtt_session *session, enum mqtt_type type, const struct mqtt_ack *ack) {
    struct flow *flow = session->flow;
    struct sent *sent = flow != NULL ? id_map_get(&flow->sent_by_id, ack->id) : NULL;
    bool is_refusal = ack->reason >= MQTT_UNSPECIFIED;
    if (sent == NULL || sent->state == SENT_COMPLETE) {
        if (type == MQTT_PUBREC && !is_refusal)
            mqtt_connection_send_ack(session->connection, MQTT_PUBREL, ack->id,
                                     MQTT_UNKNOWN_PACKET_ID);
    } else if ((type == MQTT_PUBACK) != (sent->state == SENT_AT_QOS_1) ||
               (type == MQTT_PUBCOMP && sent->state != SENT_RELEASED)) {
        mqtt_connection_fail(session->connection, MQTT_PROTOCOL_ERROR,
                             "its answer to the packet %u is of the wrong type", ack->id);
    } else if (type == MQTT_PUBREC && !is_refusal) {
        release(flow, sent);
    } else {
        sent_settle(flow, sent, is_refusal && type != MQTT_PUBCOMP ? SETTLE_DISCARD : SETTLE_ACK);
        complete(flow, sent);
    }
}

/* The client has not seen these, so they go back as they were. */
void acks_return_unsent(struct flow *flow) {
    for (size_t i = 0; i < flow->waiting.count; i++) {
        const struct waiting *waiting = ring_at(&flow->waiting, i, sizeof *waiting);
        struct cursor in = cursor_over(waiting->records.bytes);
        struct message message;
        struct error unused;
        for (uint64_t tag = waiting->tag; tag != 0 && read_message(&in, &message); tag++)
            session_settle(flow->core, tag, false, SETTLE_PUT_BACK, &unused);
    }
}

void acks_forget(struct flow *flow) {
    inquiry_cancel(&flow->settling);
    for (size_t i = 0; i < flow->waiting.count; i++)
        slice_release(
            &((struct waiting *)ring_at(&flow->waiting, i, sizeof(struct waiting)))->records);
    ring_free(&flow->waiting);
    for (size_t i = 0; i < flow->unsent.count; i++)
        slice_release(ring_at(&flow->unsent, i, sizeof(struct slice)));
    ring_free(&flow->unsent);
    for (struct list_node *n; (n = list_pop_front(&flow->sent)) != NULL;)
        sent_remove(flow, container_of(n, struct sent, in_flow));
    id_map_free(&flow->sent_by_id);
    size_t position = 0;
    for (struct source *source; (source = id_map_next(&flow->sources, &position)) != NULL;)
        free(source);
    id_map_free(&flow->sources);
    flow->retaken = NULL;
}
