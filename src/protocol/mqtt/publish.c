/* What a client publishes, and its will.
 *
 * A stored session's message at QoS 2 first gets a row with an identity, and is routed when that is
 * stored. If the client sends it again before the row says that all queues have it, it is routed
 * again under the same identity, which the queues that have it recognise. */
#include "base/topic.h"
#include "os/os.h"
#include "protocol/mqtt/job.h"
#include "protocol/mqtt/stored.h"

struct unrouted {
    struct slice record;
    struct message_identity identity;
};

static const struct action nothing = {.kind = ACTION_NONE};

struct message message_of_publish(struct mqtt_service *service,
                                  const struct mqtt_settings *settings,
                                  const struct mqtt_publish *publish, struct bytes publisher) {
    struct mqtt_property expiry = {0};
    bool has_expiry = publish->properties.len > 0 &&
                      mqtt_property_find(publish->properties, MQTT_MESSAGE_EXPIRY, &expiry);
    service->key.len = service->head.len = 0;
    topic_put_key(&service->key, publish->topic, settings->sparkplug);
    mqtt_head_write(
        &service->head,
        &(struct mqtt_head){.qos = publish->qos,
                            .retain = publish->retain,
                            .published_ms = has_expiry ? mqtt_service_now_ms(service) : 0,
                            .publisher = publisher,
                            .topic = publish->topic});
    struct mqtt_property property;
    for (struct bytes rest = publish->properties;
         rest.len > 0 && mqtt_property_next(&rest, &property);)
        if (property.id != MQTT_MESSAGE_EXPIRY && property.id != MQTT_TOPIC_ALIAS &&
            property.id != MQTT_WILL_DELAY)
            write_bytes(&service->head, property.encoded);
    return (struct message){.format = FORMAT_MQTT,
                            .properties = buffer_bytes(&service->head),
                            .body = publish->payload,
                            .exchange = bytes_of(settings->exchange),
                            .routing_key = topic_key_cut(buffer_bytes(&service->key)),
                            .persistent = publish->qos > 0,
                            .has_ttl = has_expiry,
                            .ttl_ms = expiry.number * UINT64_C(1000)};
}

/* `then` follows when the queues have it, and the retained messages; or NULL. */
static void route(struct flow *flow, struct exchange *exchange, struct message *message,
                  bool retain, bool has_properties, const struct action *then) {
    struct mqtt_session *session = flow->session;
    struct queue_def *log = retain ? vhost_find_kv(session->vhost, RETAINED_LOG) : NULL;
    if (log != NULL)
        retained_write(flow, log, message,
                       then != NULL ? flow_expect(flow, (struct action){.kind = ACTION_RETAIN})
                                    : 0);
    struct publish publish = {message, .number = then != NULL ? flow_expect(flow, *then) : 0};
    bool is_routed;
    session->service->publisher = session;
    if (has_properties) { /* an exchange further on may route by headers */
        struct message_view view = {0};
        message_complete(message, &message_formats, &view);
        is_routed = session_publish(flow->core, exchange, &publish);
        view_free(&view);
    } else {
        is_routed = session_publish(flow->core, exchange, &publish);
    }
    session->service->publisher = NULL;
    if (!is_routed && then != NULL) {
        struct action *last = ring_at(&flow->actions, flow->actions.count - 1, sizeof *last);
        last->reason = MQTT_NO_SUBSCRIBERS;
    }
    if (session_is_congested(flow->core) || list_is_linked(&flow->in_held)) {
        flow->is_congested = session_is_congested(flow->core);
        mqtt_session_throttle(session);
    }
}

static void route_stored(struct flow *flow, struct message *message, const struct action *then) {
    struct exchange *exchange = vhost_find_exchange(flow->session->vhost, message->exchange);
    struct mqtt_head head = mqtt_head_read(message->properties);
    if (exchange != NULL) {
        route(flow, exchange, message, head.retain, head.properties.len > 0, then);
    } else if (then != NULL) {
        struct action failed = *then;
        failed.has_failed = true;
        flow_append(flow, failed);
    }
}

void publishers_release(struct mqtt_service *service) {
    for (struct list_node *n; (n = list_pop_front(&service->held_publishers)) != NULL;)
        mqtt_session_throttle(container_of(n, struct flow, in_held)->session);
}

/* Topic permissions see all of a key that is too long for routing. */
static bool check_topic(struct access *access, const struct exchange *exchange,
                        const struct message *message, struct bytes whole_key, struct error *err) {
    return access_check_publish(access, exchange, message, err) &&
           (whole_key.len == message->routing_key.len ||
            access_check_topic(access, ACCESS_WRITE, exchange, whole_key, err));
}

static bool check_retained_room(const struct mqtt_settings *settings, const struct vhost *vhost,
                                struct bytes topic, const struct message *message,
                                struct error *err) {
    return retained_has_room(settings, vhost_find_kv(vhost, RETAINED_LOG), topic, message) ||
           error_set(
               err, REPLY_PLAIN,
               "vhost '%.*s' has reached mqtt.max_retained_messages or mqtt.max_retained_bytes",
               BYTES_ARG(vhost->name));
}

/* Wills */

static struct message message_in(struct bytes record) {
    struct cursor in = cursor_over(record);
    struct message message = {0};
    read_message(&in, &message);
    return message;
}

bool may_leave_will(struct access *access, const struct mqtt_settings *settings,
                    const struct vhost *vhost, struct bytes record, struct error *err) {
    struct message will = message_in(record);
    const struct exchange *exchange =
        access_writable_exchange(access, vhost, will.exchange, REPLY_ACCESS_REFUSED, err);
    struct buffer whole_key = {0};
    topic_put_key(&whole_key, mqtt_head_read(will.properties).topic, settings->sparkplug);
    bool ok =
        exchange != NULL && check_topic(access, exchange, &will, buffer_bytes(&whole_key), err);
    buffer_free(&whole_key);
    return ok;
}

bool has_room_for_will(const struct mqtt_settings *settings, const struct vhost *vhost,
                       struct bytes record, struct error *err) {
    struct message will = message_in(record);
    if (will.body.len == 0)
        return true;
    struct mqtt_head head = mqtt_head_read(will.properties);
    return !head.retain || check_retained_room(settings, vhost, head.topic, &will, err);
}

void mqtt_publish_will(struct mqtt_session *session) {
    if (session->will.bytes.len == 0)
        return;
    struct message will = message_in(session->will.bytes);
    struct mqtt_head head = mqtt_head_read(will.properties);
    head.published_ms = will.has_ttl ? mqtt_service_now_ms(session->service) : 0;
    struct buffer properties = {0};
    mqtt_head_write(&properties, &head);
    will.properties = buffer_bytes(&properties);
    route_stored(flow_of(session), &will, NULL);
    buffer_free(&properties);
    slice_release(&session->will);
}

/* Acknowledgements */

static void acknowledge(struct flow *flow, enum mqtt_type type, const struct action *action) {
    struct connection *connection = flow->session->connection;
    if (action->has_failed && connection != NULL && connection->version != MQTT_5)
        mqtt_connection_fail(connection, MQTT_BROKER_ERROR,
                             "a queue has not stored its message, which MQTT 3 cannot tell it");
    else
        mqtt_connection_send_ack(connection, type, action->id,
                                 action->has_failed ? MQTT_BROKER_ERROR : action->reason);
}

static void resume_input(struct flow *flow) {
    if (flow->awaits_routing) {
        flow->awaits_routing = false;
        mqtt_session_throttle(flow->session);
    }
}

static void route_oldest(struct flow *flow, const struct action *action) {
    struct unrouted oldest = *(struct unrouted *)ring_at(&flow->unrouted, 0, sizeof oldest);
    ring_drop_front(&flow->unrouted, 1);
    struct message message = message_in(oldest.record.bytes);
    message.identity = &oldest.identity;
    if (action->has_failed)
        mqtt_connection_fail(flow->session->connection, MQTT_BROKER_ERROR,
                             "its session's state could not be stored");
    else
        route_stored(
            flow, &message,
            &(struct action){.kind = ACTION_PUBREC, .id = action->id, .frees_serial = true});
    slice_release(&oldest.record);
    if (flow->unrouted.count == 0)
        resume_input(flow);
}

/* A refusal frees the packet identifier, so its row must be gone before the client hears of it. A
 * client before 5.0 is not told and sends the message again, so there the row stays. */
static void after_routing(struct flow *flow, const struct action *action) {
    struct connection *connection = flow->session->connection;
    struct receipt *receipt = id_map_get(&flow->receipts, action->id);
    bool has_row = action->frees_serial && receipt != NULL;
    flow->open_serials -= action->frees_serial;
    resume_input(flow);
    if (!action->has_failed && receipt != NULL && receipt->is_under_way) {
        *receipt = (struct receipt){receipt->identity, RECEIPT_ROUTED, false};
        if (has_row)
            stored_write_receipt(flow, action->id, receipt, nothing);
    } else if (action->has_failed && connection != NULL && connection->version == MQTT_5) {
        free(id_map_remove(&flow->receipts, action->id));
        if (has_row) {
            stored_write_receipt(flow, action->id, NULL,
                                 (struct action){.kind = ACTION_REFUSAL,
                                                 .id = action->id,
                                                 .reason = MQTT_BROKER_ERROR});
            return;
        }
    }
    acknowledge(flow, MQTT_PUBREC, action);
}

void mqtt_publish_take_action(struct flow *flow, const struct action *action) {
    if (action->kind == ACTION_PUBACK)
        acknowledge(flow, MQTT_PUBACK, action);
    else if (action->kind == ACTION_ROUTE)
        route_oldest(flow, action);
    else if (action->kind == ACTION_PUBREC)
        after_routing(flow, action);
    else if (action->has_failed)
        mqtt_connection_fail(flow->session->connection, MQTT_BROKER_ERROR,
                             "its session's state could not be stored");
    else
        acknowledge(flow, action->kind == ACTION_REFUSAL ? MQTT_PUBREC : MQTT_PUBCOMP, action);
}

void mqtt_publish_release(struct mqtt_session *session, uint16_t id) {
    struct flow *flow = flow_of(session);
    struct receipt *receipt = id_map_remove(&flow->receipts, id);
    struct action complete = {.kind = ACTION_PUBCOMP,
                              .id = id,
                              .reason = receipt != NULL ? MQTT_SUCCESS : MQTT_UNKNOWN_PACKET_ID};
    if (receipt != NULL && session->is_stored)
        stored_write_receipt(flow, id, NULL, complete);
    else
        flow_append(flow, complete);
    free(receipt);
}

void mqtt_publish_forget(struct flow *flow) {
    struct id_map *maps[] = {&flow->aliases, &flow->receipts};
    for (size_t i = 0; i < ARRAY_LEN(maps); i++) {
        size_t position = 0;
        for (void *owned; (owned = id_map_next(maps[i], &position)) != NULL;)
            free(owned);
        id_map_free(maps[i]);
    }
    for (size_t i = 0; i < flow->unrouted.count; i++)
        slice_release(
            &((struct unrouted *)ring_at(&flow->unrouted, i, sizeof(struct unrouted)))->record);
    ring_free(&flow->unrouted);
}

/* Receiving */

static void receive_at_qos_2(struct flow *flow, const struct mqtt_publish *publish,
                             struct message *message) {
    struct receipt *receipt = id_map_get(&flow->receipts, publish->id);
    struct action received = {.kind = ACTION_PUBREC, .id = publish->id};
    if (receipt != NULL && (receipt->state == RECEIPT_ROUTED || !flow->session->is_stored)) {
        flow_append(flow, received);
        return;
    }
    if (receipt != NULL && receipt->is_under_way)
        return;
    if (receipt == NULL) {
        while (flow->producer == 0)
            os_random(flow->session->service->server->os, &flow->producer, sizeof flow->producer);
        receipt = memory_alloc(sizeof *receipt);
        *receipt = (struct receipt){{flow->producer, ++flow->last_serial, false},
                                    .state = RECEIPT_INTENDED};
        id_map_put(&flow->receipts, publish->id, receipt);
    }
    receipt->is_under_way = true;
    if (!flow->session->is_stored) {
        route(flow, flow->exchange, message, publish->retain, publish->properties.len > 0,
              &received);
        return;
    }
    struct buffer record = {0};
    write_message(&record, message);
    *(struct unrouted *)ring_push(&flow->unrouted, sizeof(struct unrouted)) =
        (struct unrouted){buffer_take(&record), receipt->identity};
    flow->open_serials++;
    stored_write_receipt(flow, publish->id, receipt,
                         (struct action){.kind = ACTION_ROUTE, .id = publish->id});
}

static bool resolve_alias(struct flow *flow, struct mqtt_publish *publish) {
    struct connection *connection = flow->session->connection;
    struct mqtt_property alias;
    if (!mqtt_property_find(publish->properties, MQTT_TOPIC_ALIAS, &alias))
        return publish->topic.len > 0 || mqtt_connection_fail(connection, MQTT_PROTOCOL_ERROR,
                                                              "bad PUBLISH: it has no topic");
    if (alias.number == 0 || alias.number > settings_of(connection)->topic_alias_maximum)
        return mqtt_connection_fail(
            connection, MQTT_BAD_TOPIC_ALIAS,
            "the topic alias %u is not from 1 to mqtt.topic_alias_maximum (%u)", alias.number,
            settings_of(connection)->topic_alias_maximum);
    if (publish->topic.len > 0) {
        free(id_map_remove(&flow->aliases, alias.number));
        id_map_put(&flow->aliases, alias.number, slice_copy(publish->topic).block);
        return true;
    }
    const struct block *topic = id_map_get(&flow->aliases, alias.number);
    if (topic == NULL)
        return mqtt_connection_fail(connection, MQTT_PROTOCOL_ERROR,
                                    "the topic alias %u stands for no topic yet", alias.number);
    publish->topic = (struct bytes){topic->data, topic->capacity};
    return true;
}

static bool check_rights(struct flow *flow, const struct message *message, struct error *err) {
    const struct client *client = &flow->session->connection->client;
    struct bytes whole_key = buffer_bytes(&flow->session->service->key);
    if (flow->exchange == NULL || flow->catalog_generation != client->server->catalog->generation ||
        flow->principal_generation != client->principal->generation) {
        flow->exchange = access_writable_exchange(&flow->access, client->vhost, message->exchange,
                                                  REPLY_ACCESS_REFUSED, err);
        flow->catalog_generation = client->server->catalog->generation;
        flow->principal_generation = client->principal->generation;
    }
    return flow->exchange != NULL &&
           check_topic(&flow->access, flow->exchange, message, whole_key, err);
}

/* A refusal frees the packet identifier. A receipt that outlived it would have the next message
 * with that identifier taken for a repeat, and dropped. */
static void refuse_at_qos_2(struct flow *flow, uint16_t id, enum mqtt_reason reason) {
    struct receipt *receipt = id_map_get(&flow->receipts, id);
    struct action refusal = {.kind = ACTION_REFUSAL, .id = id, .reason = reason};
    if (receipt == NULL) {
        flow_append(flow, refusal);
    } else if (receipt->state == RECEIPT_ROUTED) { /* it was accepted the first time */
        flow_append(flow, (struct action){.kind = ACTION_PUBREC, .id = id});
    } else if (!receipt->is_under_way) { /* so it comes from a stored session's row */
        free(id_map_remove(&flow->receipts, id));
        stored_write_receipt(flow, id, NULL, refusal);
    }
}

static void refuse(struct flow *flow, const struct mqtt_publish *publish, enum mqtt_reason reason,
                   const struct error *err) {
    struct connection *connection = flow->session->connection;
    bool can_tell = connection->version == MQTT_5 && publish->qos > 0;
    bool stays = reason == MQTT_NOT_AUTHORIZED
                     ? !settings_of(connection)->disconnect_on_unauthorized
                     : reason == MQTT_QUOTA_EXCEEDED;
    if (!stays || (!can_tell && publish->qos > 0)) {
        mqtt_connection_fail(connection, reason, "%s", error_detail(err));
        return;
    }
    uint64_t now_ms = session_loop(flow->session)->now_ms;
    if (now_ms >= flow->quiet_until_ms)
        client_log(&connection->client, LEVEL_WARNING, "refused a message: %s", error_detail(err));
    flow->quiet_until_ms = now_ms + 1000;
    if (can_tell && publish->qos == 2)
        refuse_at_qos_2(flow, publish->id, reason);
    else if (can_tell)
        flow_append(flow,
                    (struct action){.kind = ACTION_PUBACK, .id = publish->id, .reason = reason});
}

static void fail_unless_declared(struct mqtt_session *session) {
    if (!session->job->ok)
        mqtt_connection_fail_with(session->connection, &session->job->error);
}

static void declare_retained_log(struct mqtt_session *session) {
    struct topology_caller caller = job_caller(session);
    session->job->op = kv_declare(&caller, RETAINED_LOG);
    job_wait(session, fail_unless_declared);
}

/* No message may overtake one that waits for its row. */
static bool must_wait_for_routing(const struct flow *flow, uint8_t qos) {
    return qos == 2 ? flow->open_serials >= IDENTITY_WINDOW : flow->unrouted.count > 0;
}

enum verdict_on_publish { PUBLISH_LATER, PUBLISH_REFUSED, PUBLISH_NOW };

static enum verdict_on_publish admit(struct flow *flow, const struct mqtt_publish *publish,
                                     const struct message *message) {
    struct mqtt_session *session = flow->session;
    struct client *client = &session->connection->client;
    struct error err;
    if (!check_rights(flow, message, &err)) {
        if (err.code == REPLY_UNDECIDED) {
            client_await_answers(client);
            return PUBLISH_LATER;
        }
        refuse(flow, publish, mqtt_reason_for(&err), &err);
        return PUBLISH_REFUSED;
    }
    if (client->answers.queries.count > 0)
        answers_trim(&client->answers);
    if (!publish->retain || publish->payload.len == 0)
        return PUBLISH_NOW;
    if (vhost_find_kv(session->vhost, RETAINED_LOG) == NULL) {
        job_new(session, declare_retained_log);
        job_run(session);
        return PUBLISH_LATER;
    }
    if (check_retained_room(settings_of(session->connection), session->vhost, publish->topic,
                            message, &err))
        return PUBLISH_NOW;
    refuse(flow, publish, MQTT_QUOTA_EXCEEDED, &err);
    return PUBLISH_REFUSED;
}

bool mqtt_publish_receive(struct mqtt_session *session, const struct mqtt_packet *packet) {
    struct connection *connection = session->connection;
    struct client *client = &connection->client;
    struct mqtt_publish publish;
    const char *fault = mqtt_decode_publish(packet, connection->version, &publish);
    if (fault != NULL)
        return mqtt_connection_fail(connection, MQTT_MALFORMED, "bad PUBLISH: %s", fault);
    if (publish.payload.len > client->server->options.max_message_size)
        return mqtt_connection_fail(connection, MQTT_TOO_LARGE,
                                    "a message of %zu bytes is larger than max_message_size",
                                    publish.payload.len);
    struct flow *flow = flow_of(session);
    if (must_wait_for_routing(flow, publish.qos)) {
        flow->awaits_routing = true;
        mqtt_session_throttle(session);
        return false;
    }
    if (!client_may_publish(client) ||
        ((publish.properties.len > 0 || publish.topic.len == 0) && !resolve_alias(flow, &publish)))
        return false;

    struct message message =
        message_of_publish(session->service, settings_of(connection), &publish,
                           session->has_no_local ? session_client_id(session) : (struct bytes){0});
    enum verdict_on_publish verdict = admit(flow, &publish, &message);
    if (verdict != PUBLISH_NOW)
        return verdict == PUBLISH_REFUSED;
    client->tally->publishers += !flow->has_published;
    flow->has_published = true;
    client_count_size(client, publish.payload.len);
    struct action acknowledged = {.kind = ACTION_PUBACK, .id = publish.id};
    if (publish.qos == 2)
        receive_at_qos_2(flow, &publish, &message);
    else
        route(flow, flow->exchange, &message, publish.retain, publish.properties.len > 0,
              publish.qos > 0 ? &acknowledged : NULL);
    return true;
}
