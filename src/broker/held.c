/* held.c: a session's unacknowledged deliveries: their tags, settling them now or at a commit, and
 * timing out the consumers that hold them too long. */
#include "broker/session_state.h"

#include "base/numbers.h"

#include <inttypes.h>

enum { COMPACT_AFTER = 64, SHORTEST_TIMEOUT_CHECK_MS = 100 };

struct staged {
    uint64_t tag;
    enum settlement how;
};

static struct held *held_at(const struct session *session, size_t position) {
    return ring_at(&session->held, position, sizeof(struct held));
}

uint64_t subscription_timeout_ms(const struct subscription *subscription) {
    if (subscription->proxy == NULL)
        return 0;
    int64_t timeout_ms = subscription->has_own_timeout ? subscription->own_timeout_ms
                                                       : subscription->proxy->consumer_timeout_ms;
    return timeout_ms > 0 ? (uint64_t)timeout_ms : 0;
}

static void check_timeouts_within(struct session *session, uint64_t delay_ms) {
    struct loop *loop = session->broker->loop;
    if (!timer_is_running(&session->timeout) ||
        session->timeout.due_ms > add_saturating(loop->now_ms, delay_ms))
        timer_start(loop, &session->timeout, delay_ms);
}

static bool shares_prefetch(const struct subscription *subscription) {
    return subscription->named.name.len > 0; /* a get has no tag */
}

void held_add(struct subscription *subscription, uint64_t first_tag, uint64_t first_id,
              uint32_t count) {
    struct session *session = subscription->session;
    for (uint32_t i = 0; i < count; i++)
        *(struct held *)ring_push(&session->held, sizeof(struct held)) =
            (struct held){.tag = first_tag + i,
                          .id = first_id + i,
                          .subscription = subscription,
                          .delivered_ms = session->broker->loop->now_ms};
    subscription->held += count;
    session->shared_held += shares_prefetch(subscription) ? count : 0;
    if (count > 0 && subscription_timeout_ms(subscription) > 0)
        check_timeouts_within(session, subscription_timeout_ms(subscription));
}

/* The position of the first delivery with at least that tag. */
static size_t position_of(const struct session *session, uint64_t tag) {
    if (session->held.count == 0 || tag <= held_at(session, 0)->tag)
        return 0;
    size_t low = 0;
    size_t high = min_u64(session->held.count, tag - held_at(session, 0)->tag);
    if (held_at(session, high - 1)->tag < tag) /* tags without gaps, as is usual */
        return high;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (held_at(session, middle)->tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void tell_queue(const struct held *held, enum settlement how) {
    static const enum outcome outcomes[] = {
        [SETTLE_ACK] = OUTCOME_ACK,           [SETTLE_DISCARD] = OUTCOME_DISCARD,
        [SETTLE_REQUEUE] = OUTCOME_REQUEUE,   [SETTLE_REQUEUE_FAILED] = OUTCOME_REQUEUE_FAILED,
        [SETTLE_PUT_BACK] = OUTCOME_PUT_BACK, [SETTLE_SHOWN] = OUTCOME_ORPHANED,
        [SETTLE_MOVED] = OUTCOME_MOVED};
    struct proxy *proxy = held->subscription->proxy;
    if (proxy != NULL && proxy->role == PROXY_WRITER) /* for a stream, an ack only returns credit */
        proxy_settle(proxy, held->id, outcomes[how]);
}

static void settle(struct session *session, struct held *held, enum settlement how) {
    struct subscription *subscription = held->subscription;
    tell_queue(held, how);
    held->subscription = NULL;
    session->settled_within++;
    session->shared_held -= shares_prefetch(subscription);
    subscription->held--;
    if (subscription->stage == SUBSCRIPTION_ENDED) {
        credit_share_changed(session);
        subscription_release(subscription);
    } else {
        credit_changed(subscription);
    }
}

/* Removes settled deliveries: at the front at once, and elsewhere once they are the majority. */
static void compact(struct session *session) {
    struct ring *ring = &session->held;
    for (; ring->count > 0 && held_at(session, 0)->subscription == NULL; ring_drop_front(ring, 1))
        session->settled_within--;
    if (session->settled_within > COMPACT_AFTER && session->settled_within > ring->count / 2) {
        size_t kept = 0;
        for (size_t i = 0; i < ring->count; i++)
            if (held_at(session, i)->subscription != NULL)
                *held_at(session, kept++) = *held_at(session, i);
        ring->count = kept;
        session->settled_within = 0;
    }
    if (ring->count == 0)
        ring_trim(ring, sizeof(struct held));
}

struct positions {
    size_t first, end;
};

static bool is_open(const struct held *held) {
    return held->subscription != NULL && !held->staged;
}

static bool find(const struct session *session, uint64_t tag, bool multiple,
                 struct positions *found, struct error *err) {
    size_t at = position_of(session, tag);
    *found =
        (struct positions){multiple ? position_of(session, session->staged_through_tag + 1) : at,
                           tag == 0 ? session->held.count : at + 1};
    if ((multiple && tag == 0) || (at < session->held.count && held_at(session, at)->tag == tag &&
                                   is_open(held_at(session, at))))
        return true;
    return error_set(err, REPLY_PRECONDITION_FAILED, "unknown delivery tag %" PRIu64, tag);
}

/* For a session that takes from several queues. Call it before they are settled. */
static void count_acks_by_queue(struct session *session, struct positions found) {
    const struct loop *loop = session->broker->loop;
    for (size_t i = found.first; i < found.end; i++)
        if (is_open(held_at(session, i)))
            flow_add(held_at(session, i)->subscription->flow, loop, COUNT_ACK, 1);
}

static uint32_t settle_all(struct session *session, struct positions found, enum settlement how) {
    size_t before = session->settled_within;
    if (session->source_queue == SEVERAL_QUEUES && how == SETTLE_ACK)
        count_acks_by_queue(session, found);
    for (size_t i = found.first; i < found.end; i++)
        if (is_open(held_at(session, i)))
            settle(session, held_at(session, i), how);
    uint32_t count = (uint32_t)(session->settled_within - before);
    if (how == SETTLE_ACK)
        session_count(session, COUNT_ACK, count);
    compact(session);
    return count;
}

bool session_settle(struct session *session, uint64_t tag, bool multiple, enum settlement how,
                    struct error *err) {
    struct positions found;
    if (!find(session, tag, multiple, &found, err))
        return false;
    settle_all(session, found, how);
    return true;
}

/* For a message that is settled next. */
static void annotate(struct proxy *proxy, uint64_t id, struct bytes annotations) {
    enum { MOST_SETTLED_BYTES = 1024 * 1024 };
    if (proxy->settled.len > MOST_SETTLED_BYTES)
        proxy_seal(proxy);
    write_settled_run(&proxy->settled, (struct settled_run){id, 1, OUTCOME_ANNOTATE});
    write_long_string(&proxy->settled, annotations);
}

uint32_t session_settle_run(struct session *session, uint64_t first_tag, uint32_t count,
                            enum settlement how, struct bytes annotations) {
    if (annotations.len == 0)
        return settle_all(session,
                          (struct positions){position_of(session, first_tag),
                                             position_of(session, first_tag + count)},
                          how);
    uint32_t settled = 0;
    for (uint64_t tag = first_tag; tag < first_tag + count; tag++) {
        if (!session_holds(session, tag))
            continue;
        size_t at = position_of(session, tag);
        struct proxy *proxy = held_at(session, at)->subscription->proxy;
        if (proxy != NULL && proxy->role == PROXY_WRITER)
            annotate(proxy, held_at(session, at)->id, annotations);
        settled += settle_all(session, (struct positions){at, at + 1}, how);
    }
    return settled;
}

bool session_holds(const struct session *session, uint64_t tag) {
    size_t at = position_of(session, tag);
    return at < session->held.count && held_at(session, at)->tag == tag &&
           is_open(held_at(session, at));
}

bool session_stage(struct session *session, uint64_t tag, bool multiple, enum settlement how,
                   struct error *err) {
    struct positions found;
    if (!find(session, tag, multiple, &found, err))
        return false;
    for (size_t i = found.first; i < found.end; i++) {
        struct held *held = held_at(session, i);
        if (is_open(held))
            *(struct staged *)ring_push(&session->staged, sizeof(struct staged)) =
                (struct staged){held->tag, how};
        held->staged = true;
        if (multiple)
            session->staged_through_tag = held->tag;
    }
    return true;
}

static void end_transaction(struct session *session, bool commit) {
    for (size_t i = 0; i < session->staged.count; i++) {
        const struct staged *staged = ring_at(&session->staged, i, sizeof *staged);
        struct held *held = held_at(session, position_of(session, staged->tag));
        held->staged = false;
        if (commit && staged->how == SETTLE_ACK) {
            session_count(session, COUNT_ACK, 1);
            if (session->source_queue == SEVERAL_QUEUES)
                flow_add(held->subscription->flow, session->broker->loop, COUNT_ACK, 1);
        }
        if (commit)
            settle(session, held, staged->how);
    }
    ring_free(&session->staged);
    session->staged_through_tag = 0;
    compact(session);
}

void session_commit_staged(struct session *session) {
    end_transaction(session, true);
}

void session_rollback_staged(struct session *session) {
    end_transaction(session, false);
}

void held_return_all(struct session *session) {
    for (size_t i = 0; i < session->held.count; i++)
        if (held_at(session, i)->subscription != NULL)
            settle(session, held_at(session, i),
                   session->broker->stopping || session->is_stranded ? SETTLE_REQUEUE
                                                                     : SETTLE_REQUEUE_FAILED);
    ring_free(&session->held);
    ring_free(&session->staged);
    timer_stop(session->broker->loop, &session->timeout);
}

bool session_oldest_held(const struct session *session, struct held_message *oldest) {
    for (size_t i = 0; i < session->held.count; i++) {
        const struct held *held = held_at(session, i);
        if (held->subscription != NULL && held->subscription->proxy != NULL &&
            (held->id != TAKEN_AWAY || held->subscription->proxy->role == PROXY_READER)) {
            *oldest =
                (struct held_message){.tag = held->tag,
                                      .age_ms = session->broker->loop->now_ms - held->delivered_ms,
                                      .timeout_ms = subscription_timeout_ms(held->subscription),
                                      .queue = held->subscription->proxy->def,
                                      .consumer_tag = held->subscription->named.name};
            return true;
        }
    }
    return false;
}

static void time_out(struct subscription *subscription) {
    struct session *session = subscription->session;
    uint64_t timeout_ms = subscription_timeout_ms(subscription);
    logger_write(&session->broker->loop->logger, LEVEL_WARNING,
                 "consumer '%.*s' of %s on %.*s did not acknowledge a delivery within %" PRIu64
                 " ms, so its messages go back",
                 BYTES_ARG(subscription->named.name), queue_label(subscription->proxy->def).text,
                 BYTES_ARG(session->origin.connection_name), timeout_ms);
    struct error why;
    error_set(&why, REPLY_PRECONDITION_FAILED,
              "delivery acknowledgement on channel %u timed out. Timeout value used: %" PRIu64
              " ms. This timeout value can be configured, see consumers doc guide to learn more",
              session->origin.channel, timeout_ms);
    if (subscription->stage == SUBSCRIPTION_CANCELLING)
        session_answer_later(session, NULL);
    else if (subscription->stage == SUBSCRIPTION_RUNNING || !shares_prefetch(subscription))
        session_cancel_later(session, subscription->named.name, CANCEL_TIMED_OUT, &why);
    subscription->timed_out = true;
    subscription_abandon(subscription);
}

/* Requeues the deliveries of consumers that time out. The tags stay valid, so that the client may
 * still settle them. */
void held_on_timeout(struct timer *timer) {
    struct session *session = container_of(timer, struct session, timeout);
    uint64_t now_ms = session->broker->loop->now_ms;
    for (size_t i = 0; i < session->held.count; i++) {
        const struct held *held = held_at(session, i);
        struct subscription *subscription = held->subscription;
        if (subscription == NULL || subscription_timeout_ms(subscription) == 0)
            continue;
        uint64_t due_ms = add_saturating(held->delivered_ms, subscription_timeout_ms(subscription));
        if (!subscription->timed_out && due_ms <= now_ms) /* this is the oldest that it holds */
            time_out(subscription);
        if (subscription->timed_out)
            tell_queue(held, SETTLE_REQUEUE);
        else
            check_timeouts_within(session, max_u64(due_ms - now_ms, SHORTEST_TIMEOUT_CHECK_MS));
    }
    for (struct list_node *n = list_first(&session->subscriptions); n != NULL;
         n = list_next(&session->subscriptions, n)) {
        struct subscription *subscription = container_of(n, struct subscription, in_session);
        if (subscription->timed_out) {
            list_remove(&subscription->in_proxy);
            subscription->proxy = NULL;
        }
    }
}

void subscriptions_retime(struct proxy *proxy) {
    for (struct list_node *n = list_first(&proxy->subscriptions); n != NULL;
         n = list_next(&proxy->subscriptions, n))
        check_timeouts_within(container_of(n, struct subscription, in_proxy)->session, 0);
}

static void list_held_of(const struct session *session, const struct proxy *proxy,
                         struct buffer *runs) {
    struct settled_run run = {0};
    for (size_t i = 0; i < session->held.count; i++) {
        const struct held *held = held_at(session, i);
        if (held->subscription == NULL || held->subscription->proxy != proxy)
            continue;
        if (run.count > 0 && run.first_id + run.count != held->id) {
            write_settled_run(runs, run);
            run.count = 0;
        }
        run.first_id = held->id - run.count++;
    }
    if (run.count > 0)
        write_settled_run(runs, run);
}

void subscriptions_list_held(struct proxy *proxy, struct buffer *runs) {
    for (struct list_node *n = list_first(&proxy->subscriptions); n != NULL;
         n = list_next(&proxy->subscriptions, n)) {
        const struct subscription *subscription = container_of(n, struct subscription, in_proxy);
        if (subscription->held > 0 && subscription->session->listed_for != proxy->attachment) {
            subscription->session->listed_for = proxy->attachment;
            list_held_of(subscription->session, proxy, runs);
        }
    }
}
