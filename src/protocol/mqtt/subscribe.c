/* SUBSCRIBE and UNSUBSCRIBE, a filter at a time, and the permissions that subscriptions need. */
#include "base/topic.h"
#include "protocol/mqtt/queues.h"
#include "protocol/mqtt/stored.h"

/* Permissions */

static bool may_read_topic(struct mqtt_session *session, struct access *access,
                           struct bytes filter) {
    const struct mqtt_settings *settings = settings_of(session->connection);
    struct error *err = &session->job->error;
    struct bytes name = bytes_of(settings->exchange);
    if (!access_check(access, ACCESS_READ, RESOURCE_EXCHANGE, name, err))
        return false;
    const struct exchange *exchange = vhost_require_exchange(session->vhost, name, err);
    if (exchange == NULL)
        return false;
    if (exchange->routes_as != EXCHANGE_TOPIC)
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "%s, of mqtt.exchange, is not of type topic",
                         exchange_label(exchange).text);
    struct buffer *key = &session->service->key;
    key->len = 0;
    topic_put_key(key, filter, settings->sparkplug);
    return access_check_topic(access, ACCESS_READ, exchange, buffer_bytes(key), err);
}

/* A tap needs the rights on the queue that RabbitMQ would have made for it. */
static bool may_use_queue(struct mqtt_session *session, struct access *access,
                          enum access_right right) {
    struct job *job = session->job;
    return access_check(access, right, RESOURCE_QUEUE, buffer_bytes(&job->queue), &job->error);
}

static bool may_keep_subscriptions(struct mqtt_session *session, struct access *access) {
    for_each_subscription (subscription, session) {
        job_choose_queue_of(subscription);
        if (!may_use_queue(session, access, ACCESS_READ) ||
            !may_read_topic(session, access, subscription->tap.filter))
            return false;
    }
    return true;
}

void mqtt_check_subscriptions(struct mqtt_session *session) {
    struct job *job = session->job;
    session->owes_check = false;
    if (session->connection == NULL)
        return;
    struct access access = job_access(session);
    bool has_own_will = session->connection->is_accepted && session->will.bytes.len > 0;
    if (has_own_will && !may_leave_will(&access, settings_of(session->connection), session->vhost,
                                        session->will.bytes, &job->error)) {
        if (job_is_undecided(session, mqtt_check_subscriptions))
            return;
        slice_release(&session->will);
    }
    if (!may_keep_subscriptions(session, &access) &&
        !job_is_undecided(session, mqtt_check_subscriptions))
        mqtt_connection_fail_with(session->connection, &job->error);
}

void mqtt_subscriptions_check(struct mqtt_session *session) {
    session->owes_check = true;
    if (session->job != NULL)
        return;
    job_new(session, NULL)->is_waiting = true;
    job_resume(session, NULL);
    mqtt_session_throttle(session);
}

/* The answer */

static void answer(struct mqtt_session *session) {
    struct job *job = session->job;
    struct connection *connection = session->connection;
    if (connection == NULL)
        return;
    struct output_mark mark = output_begin(connection);
    mqtt_put_suback(mark.out, connection->version,
                    job->rest.has_options ? MQTT_SUBACK : MQTT_UNSUBACK, job->rest.id,
                    buffer_bytes(&job->reasons));
    output_end(connection, mark, true);
    if (job->was_refused && settings_of(connection)->disconnect_on_unauthorized)
        mqtt_connection_fail(connection, MQTT_NOT_AUTHORIZED, "a subscription was refused");
    else
        replays_start(session);
}

static void prefetch_retained(struct mqtt_session *session) {
    job_call(session, replays_prefetch, answer);
}

static job_step check_filter, unsubscribe;

static void take_next_filter(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->connection == NULL)
        return;
    if (mqtt_next_filter(&job->rest, &job->filter)) {
        job->subscription = mqtt_subscription_find(session, job->filter.whole);
        job_go(session, job->rest.has_options ? check_filter : unsubscribe);
        return;
    }
    if (job->has_new_taps)
        job->poll = taps_announce(session_broker(session), job_on_poll, session);
    (job->poll != NULL ? job_wait : job_go)(session, prefetch_retained);
}

static void conclude(struct mqtt_session *session, uint8_t reason) {
    write_u8(&session->job->reasons, reason);
    job_go(session, take_next_filter);
}

static void refuse(struct mqtt_session *session, enum mqtt_reason reason) {
    struct job *job = session->job;
    if (session->connection != NULL)
        client_log(&session->connection->client, LEVEL_WARNING, "cannot %ssubscribe '%.*s': %s",
                   job->rest.has_options ? "" : "un", BYTES_ARG(job->filter.whole),
                   error_detail(&job->error));
    job->was_refused |= reason == MQTT_NOT_AUTHORIZED;
    conclude(session, reason);
}

/* Subscribing */

static bool is_tap(const struct mqtt_session *session, const struct mqtt_subscription *subscription,
                   struct subscription_options options) {
    return !session->is_stored && !subscription_is_shared(subscription) &&
           !(options.bits & MQTT_OPTION_QOS);
}

static void grant(struct mqtt_session *session) {
    struct job *job = session->job;
    uint8_t bits = job->filter.options;
    if (!job->ok) {
        refuse(session, MQTT_UNSPECIFIED);
        return;
    }
    if (job->filter.group.len == 0 && !(bits & MQTT_OPTION_RETAINED_NEVER) &&
        (job->is_new || !(bits & MQTT_OPTION_RETAINED_IF_NEW)))
        replays_add(session, job->filter.filter, job->subscription->options);
    conclude(session, bits & MQTT_OPTION_QOS);
}

/* A subscription whose QoS changes between 0 and more is in both places for a moment, so that it
 * misses no message. */
static void leave_old_place(struct mqtt_session *session) {
    struct job *job = session->job;
    bool was_at_qos_0 = !(job->old_options.bits & MQTT_OPTION_QOS);
    job_go(session, grant);
    if (job->is_new || job->filter.group.len > 0 ||
        was_at_qos_0 == !(job->filter.options & MQTT_OPTION_QOS))
        return;
    if (is_tap(session, job->subscription, job->old_options)) {
        tap_remove(session_broker(session), &job->subscription->tap);
        return;
    }
    job_choose_queue(session, was_at_qos_0 ? QUEUE_OF_QOS_0 : QUEUE_OF_QOS_1, (struct bytes){0});
    job_call(session, mqtt_queue_unbind, grant);
}

static void refuse_as_failed(struct mqtt_session *session) {
    refuse(session, MQTT_UNSPECIFIED);
}

static void after_binding(struct mqtt_session *session) {
    struct job *job = session->job;
    job_go(session, job->ok ? leave_old_place : refuse_as_failed);
    if (job->ok)
        return;
    if (!job->is_new)
        mqtt_subscription_set_options(job->subscription, job->old_options);
    else if (subscription_is_shared(job->subscription))
        job_call(session, mqtt_queue_leave_group, refuse_as_failed);
    else
        mqtt_subscription_remove(job->subscription);
}

static void bind_queue(struct mqtt_session *session) {
    if (session->job->ok)
        job_call(session, mqtt_queue_bind, after_binding);
    else
        job_go(session, after_binding);
}

static void prepare_queue(struct mqtt_session *session) {
    if (session->job->ok)
        job_call(session, mqtt_queue_prepare, bind_queue);
    else
        job_go(session, after_binding);
}

static void subscribe(struct mqtt_session *session) {
    struct job *job = session->job;
    struct subscription_options options = {job->rest.subscription_id, job->filter.options};
    job->ok = true;
    job->is_new = job->subscription == NULL;
    if (job->is_new)
        job->subscription = mqtt_subscription_add(session, job->filter.whole, options);
    job->old_options = job->subscription->options;
    mqtt_subscription_set_options(job->subscription, options);
    replays_open(session);

    struct tap *tap = &job->subscription->tap;
    if (is_tap(session, job->subscription, options)) {
        struct bytes exchange = bytes_of(settings_of(session->connection)->exchange);
        job->has_new_taps |= tap->exchange == NULL;
        if (tap->exchange == NULL) {
            tap_remove(session_broker(session), tap); /* its exchange may have been deleted */
            tap_add(session_broker(session), tap, vhost_find_exchange(session->vhost, exchange));
        }
        job_go(session, leave_old_place);
    } else if (session->is_stored && job->filter.group.len > 0) {
        stored_write_share(session, job->filter.whole, buffer_bytes(&job->queue), &options,
                           (struct action){.kind = ACTION_JOB});
        job_wait(session, prepare_queue);
    } else {
        job_go(session, prepare_queue);
    }
}

static void check_filter(struct mqtt_session *session) {
    struct job *job = session->job;
    if (session->connection == NULL)
        return;
    uint32_t most = settings_of(session->connection)->max_subscriptions;
    if (job->subscription == NULL && session->subscription_count >= most) {
        error_set(&job->error, REPLY_PLAIN, "it has mqtt.max_subscriptions (%u) already", most);
        refuse(session, MQTT_QUOTA_EXCEEDED);
        return;
    }
    enum queue_kind own = job->filter.options & MQTT_OPTION_QOS ? QUEUE_OF_QOS_1 : QUEUE_OF_QOS_0;
    job_choose_queue(session, job->filter.group.len > 0 ? QUEUE_OF_GROUP : own, job->filter.whole);
    struct access access = job_access(session);
    if (may_use_queue(session, &access, ACCESS_CONFIGURE) &&
        may_use_queue(session, &access, ACCESS_WRITE) &&
        may_use_queue(session, &access, ACCESS_READ) &&
        may_read_topic(session, &access, job->filter.filter))
        job_go(session, subscribe);
    else if (!job_is_undecided(session, check_filter))
        refuse(session,
               job->error.code == REPLY_ACCESS_REFUSED ? MQTT_NOT_AUTHORIZED : MQTT_UNSPECIFIED);
}

/* Unsubscribing */

static void after_unsubscribing(struct mqtt_session *session) {
    struct job *job = session->job;
    if (!job->ok && session->connection != NULL && session->connection->version != MQTT_5) {
        mqtt_connection_fail_with(session->connection, &job->error); /* an UNSUBACK cannot say so */
    } else if (!job->ok) {
        refuse(session, MQTT_UNSPECIFIED);
    } else {
        if (job->subscription != NULL)
            mqtt_subscription_remove(job->subscription);
        conclude(session, MQTT_SUCCESS);
    }
}

/* A stored member's row must be gone before the UNSUBACK. */
static void await_writes(struct mqtt_session *session) {
    if (session->is_stored)
        flow_append(flow_of(session), (struct action){.kind = ACTION_JOB});
    (session->is_stored ? job_wait : job_go)(session, after_unsubscribing);
}

static void unsubscribe(struct mqtt_session *session) {
    struct job *job = session->job;
    job->ok = true;
    if (job->subscription == NULL) {
        conclude(session, MQTT_NO_SUBSCRIPTION);
    } else if (subscription_is_shared(job->subscription)) {
        job_call(session, mqtt_queue_leave_group, await_writes);
    } else if (is_tap(session, job->subscription, job->subscription->options)) {
        job_go(session, after_unsubscribing);
    } else {
        job_choose_queue_of(job->subscription);
        job_call(session, mqtt_queue_unbind, after_unsubscribing);
    }
}

void mqtt_subscribe_receive(struct mqtt_session *session, const struct mqtt_packet *packet) {
    struct mqtt_subscribe request;
    const char *fault = mqtt_decode_subscribe(packet, session->connection->version, &request);
    if (fault != NULL) {
        mqtt_connection_fail(session->connection, MQTT_MALFORMED, "bad %sSUBSCRIBE: %s",
                             packet->type == MQTT_SUBSCRIBE ? "" : "UN", fault);
        return;
    }
    struct job *job = job_new(session, take_next_filter);
    job->packet = slice_copy(request.filters);
    job->rest = request;
    job->rest.filters = job->packet.bytes;
    job_run(session);
}
