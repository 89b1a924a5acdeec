/* PUBLISH to a client: straight from a tap, or from its queues as its window allows. */
#include "base/numbers.h"
#include "base/topic.h"
#include "protocol/mqtt/stored.h"

struct outgoing mqtt_outgoing_of(struct mqtt_service *service, const struct message *message) {
    struct outgoing outgoing = {.has_expiry = message->has_ttl};
    if (message->format == FORMAT_MQTT) {
        outgoing.head = mqtt_head_read(message->properties);
        outgoing.payload = message->body;
    } else {
        struct message converted = *message;
        message_convert(&converted, &message_formats, FORMAT_MQTT, &service->conversion);
        outgoing.head = mqtt_head_read(converted.properties);
        outgoing.payload = converted.body;
    }
    outgoing.head.topic = message_topic(message, &service->topic);
    if (!message->has_ttl)
        return outgoing;
    uint64_t since_ms = outgoing.head.published_ms;
    uint64_t waited_ms =
        since_ms != 0 ? subtract_saturating(mqtt_service_now_ms(service), since_ms) : 0;
    outgoing.is_expired = waited_ms >= max_u64(message->ttl_ms, 1000);
    outgoing.expiry_s =
        (uint32_t)subtract_saturating((message->ttl_ms + 999) / 1000, waited_ms / 1000);
    return outgoing;
}

/* How a message goes to one client. Its further properties lie in the service's `more`. */
struct terms {
    uint8_t qos;
    bool retain, is_wanted;
};

static void add_subscription(struct terms *terms, struct buffer *more,
                             struct subscription_options options, const struct mqtt_head *head) {
    terms->qos = (uint8_t)max_u64(terms->qos, options.bits & MQTT_OPTION_QOS);
    terms->retain |= head->retain && (options.bits & MQTT_OPTION_RETAIN_AS_PUBLISHED);
    terms->is_wanted = true;
    if (options.id != 0)
        mqtt_put_number(more, MQTT_SUBSCRIPTION_ID, options.id);
}

/* One copy serves all the subscriptions that match and share its queue. A message that matches
 * none any more, or that another binding has brought, is delivered too. */
static struct terms match_subscriptions(struct mqtt_session *session, enum queue_kind kind,
                                        const struct mqtt_head *head) {
    struct terms terms = {0};
    bool is_own =
        head->publisher.len > 0 && bytes_equal(head->publisher, session_client_id(session));
    bool has_matched = false;
    for_each_subscription (subscription, session) {
        struct subscription_options options = subscription->options;
        if ((kind == QUEUE_OF_QOS_0) != !(options.bits & MQTT_OPTION_QOS) ||
            subscription_is_shared(subscription) ||
            !topic_matches(subscription->tap.filter, head->topic))
            continue;
        has_matched = true;
        if (!is_own || !(options.bits & MQTT_OPTION_NO_LOCAL))
            add_subscription(&terms, &session->service->more, options, head);
    }
    return has_matched ? terms : (struct terms){kind == QUEUE_OF_QOS_1, .is_wanted = true};
}

static inline struct terms terms_of(struct mqtt_session *session, const struct source *source,
                                    const struct outgoing *outgoing) {
    struct buffer *more = &session->service->more;
    const struct mqtt_head *head = &outgoing->head;
    struct terms terms = {0};
    more->len = 0;
    if (outgoing->has_expiry)
        mqtt_put_number(more, MQTT_MESSAGE_EXPIRY, outgoing->expiry_s);
    if (head->is_replayed && source->kind != QUEUE_OF_GROUP)
        add_subscription(&terms, more,
                         (struct subscription_options){head->subscription_id,
                                                       head->qos | MQTT_OPTION_RETAIN_AS_PUBLISHED},
                         head);
    else if (source->kind == QUEUE_OF_GROUP)
        add_subscription(&terms, more, source->options, head);
    else if (session->particular_count > 0)
        terms = match_subscriptions(session, source->kind, head);
    else
        terms = (struct terms){source->kind == QUEUE_OF_QOS_1, .is_wanted = true};
    terms.qos = (uint8_t)min_u64(terms.qos, head->qos);
    return terms;
}

static struct mqtt_publish packet_of(const struct outgoing *outgoing, struct terms terms) {
    return (struct mqtt_publish){terms.qos, terms.retain, .topic = outgoing->head.topic,
                                 outgoing->head.properties, outgoing->payload};
}

/* A message that is too large for a client counts as delivered to it. Mosquitto 2.0 leaves a
 * packet's first byte out of its size, and its tests demand that. send_again counts it, so a client
 * that objects is not sent the message twice. */
static bool is_for_client(struct mqtt_session *session, const struct outgoing *outgoing,
                          const struct mqtt_publish *packet) {
    const struct connection *connection = session->connection;
    return (session->replays == NULL || replays_admit(session, &outgoing->head)) &&
           !outgoing->is_expired &&
           mqtt_publish_size(connection->version, packet, buffer_bytes(&session->service->more)) <=
               connection->max_packet_size + 1;
}

static void send_now(struct mqtt_session *session, const struct mqtt_publish *packet) {
    struct connection *connection = session->connection;
    struct output_mark mark = output_begin(connection);
    mqtt_put_publish(mark.out, connection->version, packet, buffer_bytes(&session->service->more));
    output_end(connection, mark, false);
}

/* Without a queue */

static bool send_at_qos_0(struct mqtt_session *session, const struct outgoing *outgoing) {
    static const struct source tap = {.kind = QUEUE_OF_QOS_0};
    struct terms terms = terms_of(session, &tap, outgoing);
    struct mqtt_publish packet = packet_of(outgoing, terms);
    if (!terms.is_wanted || !is_for_client(session, outgoing, &packet))
        return false;
    send_now(session, &packet);
    session->connection->client.tally->traffic.counts[COUNT_DELIVER_NO_ACK]++;
    return true;
}

/* With a limit of 0 nothing is dropped, and an MQTT publisher of this node waits instead. */
static bool may_overrun(struct mqtt_session *session) {
    struct mqtt_service *service = session->service;
    struct client *client = &session->connection->client;
    uint32_t limit = settings_of(session->connection)->mailbox_soft_limit;
    struct mqtt_session *publisher = service->publisher;
    if (limit == 0 && publisher != NULL && publisher != session && publisher->connection != NULL &&
        !list_is_linked(&publisher->flow->in_held))
        list_push_back(&service->held_publishers, &publisher->flow->in_held);
    if (limit == 0 || session->overrun < limit) {
        session->overrun++;
        return true;
    }
    client->tally->dropped++;
    if (session->dropped++ == 0)
        client_log(client, LEVEL_WARNING,
                   "reads too slowly, so messages at QoS 0 are dropped (mqtt.mailbox_soft_limit "
                   "is %u)",
                   limit);
    return false;
}

bool mqtt_deliver_tapped(struct tap *tap, const struct message *message, uint64_t serial) {
    struct mqtt_session *session = container_of(tap, struct mqtt_subscription, tap)->session;
    struct mqtt_service *service = session->service;
    if (session->tapped_serial == serial)
        return false;
    session->tapped_serial = serial;
    if (session->connection->client.is_backed_up && !may_overrun(session))
        return false;
    if (service->tapped_serial != serial)
        service->tapped = mqtt_outgoing_of(service, message);
    service->tapped_serial = serial;
    return send_at_qos_0(session, &service->tapped);
}

void mqtt_deliver_replayed(struct mqtt_session *session, const struct outgoing *outgoing) {
    send_at_qos_0(session, outgoing);
}

/* From a queue */

void mqtt_deliver_run(struct flow *flow, const struct source *source,
                      const struct delivery_run *run, uint16_t resent_id) {
    struct sent *sent = resent_id != 0 ? id_map_get(&flow->sent_by_id, resent_id) : NULL;
    if (sent != NULL) {
        sent->tag = run->first_tag;
        if (sent->state >= SENT_RELEASED || sent->record.bytes.len > 0) {
            sent_settle(flow, sent, SETTLE_ACK); /* the ack was lost with its node */
            return;
        }
    }
    *(struct waiting *)ring_push(&flow->waiting, sizeof(struct waiting)) =
        (struct waiting){slice_retain(run->records),
                         run->first_tag,
                         run->first_offset,
                         *source,
                         resent_id,
                         run->redelivered};
    task_schedule(session_loop(flow->session), &flow->pump);
}

void mqtt_deliver_unsent(struct flow *flow) {
    struct slice packet = *(struct slice *)ring_at(&flow->unsent, 0, sizeof packet);
    struct connection *connection = flow->session->connection;
    ring_drop_front(&flow->unsent, 1);
    if (connection != NULL) {
        struct output_mark mark = output_begin(connection);
        write_bytes(mark.out, packet.bytes);
        output_end(connection, mark, false);
    }
    slice_release(&packet);
}

/* A stored session's message at QoS 2 goes only when its row is stored, and none overtakes it. */
static void send_in_order(struct flow *flow, const struct mqtt_publish *packet, struct sent *sent) {
    struct mqtt_session *session = flow->session;
    bool needs_row = packet->qos == 2 && session->is_stored && !sent->has_row;
    if (!needs_row && flow->unsent.count == 0) {
        send_now(session, packet);
        return;
    }
    struct buffer encoded = {0};
    mqtt_put_publish(&encoded, session->connection->version, packet,
                     buffer_bytes(&session->service->more));
    *(struct slice *)ring_push(&flow->unsent, sizeof(struct slice)) = buffer_take(&encoded);
    if (needs_row)
        stored_write_sent(flow, sent, (struct action){.kind = ACTION_SEND, .id = sent->id});
    else
        flow_append(flow, (struct action){.kind = ACTION_SEND});
}

static void fill_window(struct flow *flow, struct sent *sent) {
    flow->window_used += !sent->fills_window;
    sent->fills_window = true;
}

static bool has_window(const struct flow *flow) {
    return flow->window_used < flow->session->connection->window &&
           flow->sent_by_id.count < UINT16_MAX;
}

static uint16_t next_free_id(struct flow *flow) {
    do
        flow->last_id = flow->last_id % UINT16_MAX + 1;
    while (id_map_get(&flow->sent_by_id, flow->last_id) != NULL);
    return flow->last_id;
}

/* Each of these two is false if the message must wait. */
static bool send_again(struct flow *flow, const struct waiting *waiting,
                       const struct message *message) {
    struct mqtt_session *session = flow->session;
    struct sent *sent = id_map_get(&flow->sent_by_id, waiting->resent_id);
    if (sent == NULL || sent->state == SENT_COMPLETE) /* the client has answered meanwhile */
        return true;
    if (sent->state == SENT_RELEASED) {
        if (message == NULL)
            mqtt_connection_send_ack(session->connection, MQTT_PUBREL, sent->id, MQTT_SUCCESS);
        return true;
    }
    if (flow->window_used >= session->connection->window)
        return false;
    assert(message != NULL); /* without one, it has been released */
    struct outgoing outgoing = mqtt_outgoing_of(session->service, message);
    struct mqtt_publish packet =
        packet_of(&outgoing, terms_of(session, &waiting->source, &outgoing));
    packet.qos = sent->state == SENT_AT_QOS_1 ? 1 : 2;
    packet.id = sent->id;
    packet.dup = true;
    if (mqtt_publish_size(session->connection->version, &packet,
                          buffer_bytes(&session->service->more)) >
        session->connection->max_packet_size) {
        acks_receive(session, packet.qos == 1 ? MQTT_PUBACK : MQTT_PUBREC,
                     &(struct mqtt_ack){.id = sent->id});
        return true;
    }
    fill_window(flow, sent);
    send_in_order(flow, &packet, sent);
    return true;
}

static bool send_first_time(struct flow *flow, const struct waiting *waiting,
                            const struct message *message, struct bytes record) {
    struct mqtt_session *session = flow->session;
    struct outgoing outgoing = mqtt_outgoing_of(session->service, message);
    struct terms terms = terms_of(session, &waiting->source, &outgoing);
    if (terms.qos > 0 && !has_window(flow))
        return false;
    struct mqtt_publish packet = packet_of(&outgoing, terms);
    bool is_sent = terms.is_wanted && is_for_client(session, &outgoing, &packet);
    struct sent *sent = NULL;
    if (is_sent && terms.qos > 0) {
        sent = sent_add(flow, next_free_id(flow));
        sent->state = terms.qos == 1 ? SENT_AT_QOS_1 : SENT_AT_QOS_2;
        sent->order = ++flow->last_order;
        sent->tag = waiting->tag;
        sent->message_id = waiting->message_id;
        sent->source = waiting->source;
        if (terms.qos == 2 && session->is_stored && waiting->source.kind == QUEUE_OF_GROUP)
            sent->record = slice_copy(record);
        fill_window(flow, sent);
        packet.id = sent->id;
        packet.dup =
            terms.qos == 1 && waiting->is_redelivered && waiting->source.kind != QUEUE_OF_GROUP;
    } else {
        struct error unused;
        if (terms.is_wanted && terms.qos > 0) /* it counts as sent */
            next_free_id(flow);
        session_settle(flow->core, waiting->tag, false, SETTLE_ACK, &unused);
    }
    if (is_sent)
        send_in_order(flow, &packet, sent);
    return true;
}

static bool send_next(struct flow *flow, struct waiting *waiting) {
    struct cursor in = cursor_over(waiting->records.bytes);
    struct message message = {0};
    bool has_message = read_message(&in, &message);
    struct bytes record = {waiting->records.bytes.data, waiting->records.bytes.len - in.rest.len};
    if (waiting->resent_id != 0 ? !send_again(flow, waiting, has_message ? &message : NULL)
                                : has_message && !send_first_time(flow, waiting, &message, record))
        return false;
    waiting->records.bytes = has_message ? in.rest : (struct bytes){0};
    waiting->tag++;
    waiting->message_id++;
    if (waiting->records.bytes.len == 0) {
        slice_release(&waiting->records);
        ring_drop_front(&flow->waiting, 1);
    }
    return true;
}

void mqtt_deliver_pump(struct task *task) {
    struct flow *flow = container_of(task, struct flow, pump);
    struct mqtt_session *session = flow->session;
    while (session->connection != NULL && session->connection->is_accepted &&
           flow->waiting.count > 0 &&
           send_next(flow, ring_at(&flow->waiting, 0, sizeof(struct waiting))))
        continue;
    if (session->replays != NULL)
        replays_go_on(session);
}
