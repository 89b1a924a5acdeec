/* publish.c: a session's publishes: routing, handing them to proxies, confirms and congestion. */
#include "broker/session_state.h"

#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/taps.h"

enum {
    SESSION_UNSTORED_BYTES = 8 * 1024 * 1024,
    NODE_UNSTORED_BYTES = 16 * 1024 * 1024,
    /* A light publisher is not held up for the sake of others. */
    ALWAYS_ALLOWED_BYTES = 64 * 1024,
    /* Copying into batches is quicker, so a record that is not large is shared only beyond this. */
    MOST_COPIED_BYTES = 1024 * 1024,
};

static void count_passage(struct broker *broker, struct exchange *exchange, size_t passed_to) {
    struct meter *meter = exchange_meter(exchange);
    meter_add(meter, broker->loop, COUNT_PUBLISH, 1);
    meter_add(meter, broker->loop, COUNT_ROUTED, passed_to);
}

void route_published(struct broker *broker, struct exchange *exchange,
                     const struct message *message, bool released) {
    route_message(
        &broker->route, broker->parts.catalog,
        &(struct route_request){.exchange = exchange, .message = message, .released = released});
    const struct route_result *route = &broker->route;
    if (!released) /* it was counted when it was delayed */
        count_passage(broker, exchange, route->count + route->tap_count);
    for (size_t i = 0; i < route->hop_count; i++)
        count_passage(broker, route->hops[i].exchange, route->hops[i].passed_to);
}

struct slice record_to_share(const struct message *message, size_t queue_count) {
    size_t size = message_record_size(message);
    if (queue_count == 0 || size < SHARED_RECORD_BYTES ||
        (size < LARGE_RECORD_BYTES && size * queue_count < MOST_COPIED_BYTES))
        return (struct slice){0};
    struct buffer whole = {0};
    write_message(&whole, message);
    return buffer_take(&whole);
}

static void hand_to_proxies(struct session *session, struct queue_def *const *queues, size_t count,
                            const struct message *message, size_t size, uint64_t number) {
    struct bytes record = {.len = size};
    for (size_t i = 0; i < count; i++) {
        struct proxy *proxy = proxy_for(session->broker, queues[i], PROXY_WRITER);
        proxy_publish(proxy, message, &record, &session->publisher, number);
        session->feeds_stalled_queue |= proxy->is_stalled;
    }
}

void session_enqueue(struct session *session, struct queue_def *const *queues, size_t count,
                     const struct message *message, uint64_t number) {
    size_t size = message_record_size(message);
    if (size < SHARED_RECORD_BYTES || message->record.block != NULL) {
        hand_to_proxies(session, queues, count, message, size, number);
    } else {
        struct message shared = *message;
        shared.record = record_to_share(message, count);
        hand_to_proxies(session, queues, count, &shared, size, number);
        slice_release(&shared.record);
    }
    session->unstored_bytes += size * count;
    if (count > 1) /* one copy was counted when it arrived */
        alarms_count_published(session->broker->parts.alarms, size * (count - 1));

    if (number != 0) {
        confirms_expect(&session->confirms, number, (uint32_t)count);
        if (count == 0)
            session_wake(session);
    }
}

static enum counter unroutable_counter(const struct publish *publish) {
    return publish->mandatory ? COUNT_RETURN_UNROUTABLE : COUNT_DROP_UNROUTABLE;
}

static void count_publish(struct session *session, const struct publish *publish, size_t reached) {
    session_count(session, COUNT_PUBLISH, 1);
    session_count(session, COUNT_ROUTED, reached);
    if (publish->number != 0)
        session_count(session, COUNT_PUBLISH_CONFIRMING, 1);
    if (reached == 0) {
        session_count(session, unroutable_counter(publish), 1);
        flow_add(session->publisher.flow, session->broker->loop, unroutable_counter(publish), 1);
        flows_catch_up(session);
    }
}

void session_publish_own(struct session *session, struct exchange *exchange,
                         const struct message *message) {
    struct broker *broker = session->broker;
    route_published(broker, exchange, message, false);
    history_record(broker, exchange, message, false);
    session_use_exchange(session, exchange);
    session_enqueue(session, broker->route.queues, broker->route.count, message, 0);
    taps_deliver(broker, message);
}

static bool route_and_enqueue(struct session *session, struct exchange *exchange,
                              const struct publish *publish) {
    struct broker *broker = session->broker;
    const struct route_result *route = &broker->route;
    const struct message *message = publish->message;
    session_use_exchange(session, exchange);
    route_published(broker, exchange, message, false);
    if (route->hop_count > 0 || exchange->routes_as == EXCHANGE_RECENT_HISTORY)
        history_record(broker, exchange, message, false);
    session_enqueue(session, route->queues, route->count, message, publish->number);
    size_t reached = route->count;
    for (size_t i = 0; i < route->unknown_count; i++)
        reached += reply_send(session, route->unknown_keys[i], message);

    if (reached > route->count)
        meter_add(exchange_meter(exchange), broker->loop, COUNT_ROUTED, reached - route->count);
    if (route->tap_count > 0 && (message->identity == NULL || !message->identity->is_repeat))
        taps_deliver(broker, message);
    reached += route->tap_count;
    count_publish(session, publish, reached);
    if (reached == 0) {
        meter_add(exchange_meter(exchange), broker->loop, unroutable_counter(publish), 1);
        unroutable_note(broker, exchange, message);
    }
    if (exchange->vhost->tracing)
        firehose_publish(session, message);
    return reached > 0;
}

/* Not inlined, so that its frame costs nothing where no stamp is asked for. */
__attribute__((noinline)) static bool
publish_stamped(struct session *session, struct exchange *exchange, struct publish publish) {
    const struct broker *broker = session->broker;
    struct stamping stamping = {0};
    publish.message =
        message_stamp(publish.message, &broker->parts.stamps, broker->loop->wall_ms, &stamping);
    bool is_routed = route_and_enqueue(session, exchange, &publish);
    stamping_free(&stamping);
    return is_routed;
}

bool session_publish(struct session *session, struct exchange *exchange,
                     const struct publish *publish) {
    if (stamps_are_on(&session->broker->parts.stamps))
        return publish_stamped(session, exchange, *publish);
    return route_and_enqueue(session, exchange, publish);
}

void session_publish_to(struct session *session, struct queue_def *queue,
                        const struct publish *publish) {
    session_use_exchange(session, queue->vhost->default_exchange);
    session_enqueue(session, &queue, 1, publish->message, publish->number);
    count_publish(session, publish, 1);
}

uint64_t broker_unstored_bytes(const struct broker *broker) {
    return broker->unstored_bytes;
}

uint64_t broker_moving_bytes(const struct broker *broker) {
    return subtract_saturating(broker->unstored_bytes, broker->stalls.bytes);
}

/* Bytes that wait for a stalled queue block only the sessions that publish to it. */
static bool is_congested(const struct session *session) {
    const struct broker *broker = session->broker;
    if (session->unstored_bytes <= ALWAYS_ALLOWED_BYTES)
        return false;
    return session->unstored_bytes > SESSION_UNSTORED_BYTES ||
           (session->feeds_stalled_queue ? broker->unstored_bytes : broker_moving_bytes(broker)) >
               NODE_UNSTORED_BYTES;
}

bool session_is_congested(struct session *session) {
    session->was_congested |= is_congested(session);
    return session->was_congested;
}

void session_note_stored(struct session *session, const struct publisher_run *run,
                         uint32_t stored) {
    session->unstored_bytes -= run->record_bytes;
    session->feeds_stalled_queue &= session->unstored_bytes > 0;
    if (run->first_number != 0) {
        confirms_note(&session->confirms, run->first_number, stored, true);
        confirms_note(&session->confirms, run->first_number + stored, run->count - stored, false);
    }
    if (run->first_number != 0 || session->was_congested)
        session_wake(session);
}

void session_flush_confirms(struct session *session) {
    struct confirm confirm;
    for (uint64_t before = session->confirms.unanswered;
         session->handler != NULL && confirms_next(&session->confirms, &confirm);
         before = session->confirms.unanswered) {
        uint64_t count = before - session->confirms.unanswered;
        uint64_t uncounted = min_u64(count, session->uncounted_confirms);
        session->uncounted_confirms -= uncounted;
        if (uncounted > 0)
            flows_note_confirm(session, (struct confirm){confirm.number, confirm.multiple, false},
                               uncounted);
        flows_note_confirm(session, confirm, count - uncounted);
        if (confirm.stored && session->meter.counts[COUNT_PUBLISH] > 0)
            session_count(session, COUNT_CONFIRM, count - uncounted);
        session->handler->confirmed(session->context, confirm.number, confirm.multiple,
                                    confirm.stored);
    }
}

void session_nack_unanswered(struct session *session) {
    confirms_give_up(&session->confirms);
    session_flush_confirms(session);
}

void session_report_confirms(struct session *session) {
    session_flush_confirms(session);
    if (session->handler != NULL && session->was_congested && !is_congested(session)) {
        session->was_congested = false;
        session->handler->relieved(session->context);
    }
}
