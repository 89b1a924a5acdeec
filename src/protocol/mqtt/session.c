/* A session's memory, and its list of subscriptions. */
#include "protocol/mqtt/flow.h"

#include "broker/broker.h"
#include "codec/amqp091/table.h"
#include "protocol/mqtt/job.h"

uint64_t mqtt_service_now_ms(const struct mqtt_service *service) {
    return clock_ms(broker_parts(service->server->broker)->clock);
}

void mqtt_session_key(struct buffer *out, const struct vhost *vhost, struct bytes client_id) {
    out->len = 0;
    write_u64(out, vhost->id);
    table_put_string(out, "client_id", client_id);
}

struct mqtt_session *mqtt_session_new(struct mqtt_service *service, struct vhost *vhost,
                                      struct bytes client_id) {
    struct buffer key = {0};
    mqtt_session_key(&key, vhost, client_id);
    struct mqtt_session *session = memory_alloc(sizeof *session + key.len);
    *session = (struct mqtt_session){.named.name = {(uint8_t *)(session + 1), key.len},
                                     .service = service,
                                     .vhost = vhost,
                                     .claimed_ms = mqtt_service_now_ms(service)};
    bytes_put((uint8_t *)(session + 1), buffer_bytes(&key));
    buffer_free(&key);
    return session;
}

static void drop_orphan(struct client_orphan *orphan) {
    mqtt_session_drop(container_of(orphan, struct job, orphan)->session);
}

void mqtt_session_detach(struct mqtt_session *session) {
    struct connection *connection = session->connection;
    session->connection = NULL;
    connection->session = NULL;
    for_each_subscription (subscription, session)
        tap_remove(session_broker(session), &subscription->tap);
    replays_free(&session->replays);
    flow_detach(session);
    if (connection->client.is_backed_up)
        publishers_release(session->service);
    if (session->flow != NULL)
        connection->client.tally->publishers -= session->flow->has_published;
    if (connection->client.has_exclusive_queues)
        flow_of(session)->exclusive_owner = connection->client.id;

    if (session->job == NULL) {
        job_new(session, NULL)->is_waiting = true;
        job_resume(session, NULL);
    }
    identifiers_abandon_claim(session);
    session->job->orphan.drop = drop_orphan;
    list_push_back(&session->service->server->orphans, &session->job->orphan.in_server);
}

void mqtt_session_drop(struct mqtt_session *session) {
    assert(session->connection == NULL);
    identifiers_release(session);
    job_free(session->job);
    flow_free(session);
    mqtt_subscriptions_clear(session);
    slice_release(&session->will);
    free(session);
}

struct mqtt_subscription *mqtt_subscription_find(const struct mqtt_session *session,
                                                 struct bytes whole) {
    for_each_subscription (subscription, session)
        if (bytes_equal(subscription_whole(subscription), whole))
            return subscription;
    return NULL;
}

static bool is_particular(struct subscription_options options) {
    return options.id != 0 || (options.bits & MQTT_OPTION_QOS) == 2 ||
           (options.bits & (MQTT_OPTION_NO_LOCAL | MQTT_OPTION_RETAIN_AS_PUBLISHED));
}

void mqtt_subscription_set_options(struct mqtt_subscription *subscription,
                                   struct subscription_options options) {
    struct mqtt_session *session = subscription->session;
    session->particular_count -= is_particular(subscription->options);
    session->particular_count += is_particular(options);
    session->has_no_local |= (options.bits & MQTT_OPTION_NO_LOCAL) != 0;
    subscription->options = options;
}

struct mqtt_subscription *mqtt_subscription_add(struct mqtt_session *session, struct bytes whole,
                                                struct subscription_options options) {
    struct mqtt_subscription *subscription = memory_alloc(sizeof *subscription + whole.len);
    *subscription = (struct mqtt_subscription){
        .tap.hear = mqtt_deliver_tapped, .session = session, .whole_len = (uint16_t)whole.len};
    bytes_put(subscription->whole, whole);
    subscription->tap.filter = mqtt_split_filter(subscription_whole(subscription), 0).filter;
    mqtt_subscription_set_options(subscription, options);
    list_push_back(&session->subscriptions, &subscription->in_session);
    session->subscription_count++;
    return subscription;
}

void mqtt_subscription_remove(struct mqtt_subscription *subscription) {
    struct mqtt_session *session = subscription->session;
    tap_remove(session_broker(session), &subscription->tap);
    mqtt_subscription_set_options(subscription, (struct subscription_options){0});
    list_remove(&subscription->in_session);
    session->subscription_count--;
    free(subscription);
}

void mqtt_subscriptions_clear(struct mqtt_session *session) {
    for (struct list_node *n; (n = list_pop_front(&session->subscriptions)) != NULL;)
        mqtt_subscription_remove(container_of(n, struct mqtt_subscription, in_session));
}
