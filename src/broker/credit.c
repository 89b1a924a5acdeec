/* credit.c: tells queues how much each consumer may be sent: its prefetch in messages, and a window
 * in bytes that moves only while the socket has room.
 *
 * Consumers that share a prefetch get credit on demand. Their queue asks when it has messages, and
 * returns what it cannot use, so an empty queue never holds credit that another needs. */
#include "broker/session_state.h"

#include "base/numbers.h"

enum { SESSION_WINDOW_BYTES = 1024 * 1024, SMALLEST_WINDOW_BYTES = 32 * 1024 };

static uint64_t window_bytes(const struct session *session) {
    return max_u64(SESSION_WINDOW_BYTES / max_u64(session->consumers.count, 1),
                   SMALLEST_WINDOW_BYTES);
}

static bool needs_window(const struct subscription *subscription) {
    return subscription->told.limit_bytes <
           subscription->received_bytes + window_bytes(subscription->session) / 2;
}

static uint64_t own_limit(const struct subscription *subscription) {
    if (subscription->is_credited || subscription->reads_chunks)
        return add_saturating(subscription->received, subscription->credit);
    if (subscription->no_ack || subscription->prefetch == 0)
        return UINT64_MAX;
    return subtract_saturating(subscription->received + subscription->prefetch, subscription->held);
}

/* The limit of a session's only consumer, which gets the whole shared prefetch without asking. */
static uint64_t shared_limit(const struct subscription *subscription) {
    const struct session *session = subscription->session;
    uint64_t room = subtract_saturating(session->shared_prefetch, session->shared_held);
    return subscription->no_ack && room > 0 ? UINT64_MAX : subscription->received + room;
}

static struct mail_credit credit_due(const struct subscription *subscription) {
    const struct session *session = subscription->session;
    struct mail_credit credit = subscription->told;
    bool shares =
        session->shared_prefetch > 0 && queue_traits(subscription->proxy->def)->shares_prefetch;
    credit.on_demand = shares && session->consumers.count > 1;
    credit.limit = credit.on_demand ? subscription->granted : own_limit(subscription);
    if (shares && !credit.on_demand)
        credit.limit = min_u64(credit.limit, shared_limit(subscription));
    credit.report = subscription->awaits_report ? subscription->report : credit.report;
    credit.drains = subscription->drains;
    credit.wants_counts = subscription->is_credited;
    if (session->is_paused) {
        credit.limit = 0;
        credit.on_demand = false;
    }
    if (!subscription->no_ack)
        credit.settled = subtract_saturating(subscription->received, subscription->held);
    if (session->has_room && needs_window(subscription))
        credit.limit_bytes = subscription->received_bytes + window_bytes(session);
    return credit;
}

/* Keeps the session's sum of what has been granted and not yet used. */
static void set_counts(struct subscription *subscription, uint64_t received, uint64_t granted) {
    struct session *session = subscription->session;
    session->shared_granted -= subtract_saturating(subscription->granted, subscription->received);
    subscription->received = received;
    subscription->granted = granted;
    session->shared_granted += subtract_saturating(granted, received);
    if (!list_is_empty(&session->wanting))
        session_wake(session);
}

void credit_changed(struct subscription *subscription) {
    if (subscription->stage != SUBSCRIPTION_RUNNING || subscription->proxy == NULL ||
        list_is_linked(&subscription->in_changed))
        return;
    list_push_back(&subscription->session->changed, &subscription->in_changed);
    session_wake(subscription->session);
}

void credit_share_changed(struct session *session) {
    if (session->shared_prefetch > 0 && session->consumers.count > 0)
        credit_changed(session_next_subscription(session, NULL));
    session_wake(session);
}

struct mail_credit credit_start(struct subscription *subscription) {
    credit_share_changed(subscription->session);
    set_counts(subscription, 0, 0);
    subscription->received_bytes = 0;
    subscription->told = (struct mail_credit){0};
    subscription->told = credit_due(subscription);
    credit_changed(subscription);
    return subscription->told;
}

void credit_received(struct subscription *subscription, uint64_t count, uint64_t bytes) {
    set_counts(subscription, subscription->received + count, subscription->granted);
    subscription->received_bytes += bytes;
    subscription->credit = subtract_saturating(subscription->credit, count);
    if (bytes == 0 || needs_window(subscription))
        credit_changed(subscription);
}

void credit_report(struct subscription *subscription, bool is_answer, uint64_t available) {
    const struct session *session = subscription->session;
    if (subscription->is_credited && session->handler->reported != NULL)
        session->handler->reported(
            session->context, subscription->named.name,
            &(struct consumer_report){is_answer, available,
                                      subscription->proxy->single_active_consumer,
                                      subscription->active});
}

/* What the queue has voided is granted again, unless this ends the consumer's latest drain. */
void credit_drained(struct subscription *subscription, const struct mail *mail) {
    bool is_answer = subscription->awaits_report && mail->drained.report == subscription->report;
    set_counts(subscription, max_u64(subscription->received, mail->drained.limit),
               subscription->granted);
    credit_changed(subscription);
    if (!is_answer)
        return;
    subscription->credit = subscription->drains ? 0 : subscription->credit;
    subscription->awaits_report = subscription->drains = false;
    credit_report(subscription, true, mail->drained.available);
}

void session_grant(struct subscription *subscription, const struct grant_of_credit *grant) {
    subscription->credit = grant->credit;
    subscription->drains = grant->drains;
    subscription->awaits_report |= grant->wants_report;
    subscription->report += subscription->awaits_report;
    credit_changed(subscription);
}

void credit_wanted(struct subscription *subscription) {
    if (!list_is_linked(&subscription->in_wanting))
        list_push_back(&subscription->session->wanting, &subscription->in_wanting);
    session_wake(subscription->session);
}

void credit_end(struct subscription *subscription) {
    list_remove(&subscription->in_changed);
    list_remove(&subscription->in_wanting);
    list_remove(&subscription->in_waiting_for_room);
    set_counts(subscription, subscription->received, 0);
    credit_share_changed(subscription->session);
}

/* A consumer at its own limit is skipped: its queue asks again after its next ack. */
static void grant_shared(struct session *session) {
    while (!list_is_empty(&session->wanting)) {
        uint64_t room = subtract_saturating(session->shared_prefetch,
                                            session->shared_held + session->shared_granted);
        if (room == 0)
            return;
        struct subscription *subscription =
            container_of(list_pop_front(&session->wanting), struct subscription, in_wanting);
        uint64_t share = max_u64(room / session->consumers.count, 1);
        uint64_t granted = min_u64(subscription->received + share, own_limit(subscription));
        set_counts(subscription, subscription->received, max_u64(granted, subscription->granted));
        credit_changed(subscription);
    }
}

void session_flush_credit(struct session *session) {
    grant_shared(session);
    for (struct list_node *n; (n = list_pop_front(&session->changed)) != NULL;) {
        struct subscription *subscription = container_of(n, struct subscription, in_changed);
        struct mail_credit told = subscription->told;
        struct mail_credit due = subscription->told = credit_due(subscription);
        if (needs_window(subscription) && !list_is_linked(&subscription->in_waiting_for_room))
            list_push_back(&session->waiting_for_room, &subscription->in_waiting_for_room);
        if (due.limit == told.limit && due.limit_bytes == told.limit_bytes &&
            due.settled == told.settled && due.on_demand == told.on_demand &&
            due.report == told.report)
            continue;
        struct mail mail = {.kind = MAIL_CREDIT, .consumer = subscription->id};
        mail.credit = due;
        proxy_tell(subscription->proxy, mail);
    }
}

void session_set_room(struct session *session, bool has_room) {
    session->has_room = has_room;
    for (struct list_node *n; has_room && (n = list_pop_front(&session->waiting_for_room)) != NULL;)
        credit_changed(container_of(n, struct subscription, in_waiting_for_room));
}

void session_set_shared_prefetch(struct session *session, uint32_t prefetch) {
    session->shared_prefetch = prefetch;
    for (struct subscription *s = NULL; (s = session_next_subscription(session, s)) != NULL;)
        credit_changed(s);
    session_flush_credit(session); /* before whatever the client publishes next */
}

void session_set_running_prefetch(struct session *session, uint32_t prefetch) {
    for (struct subscription *s = NULL; (s = session_next_subscription(session, s)) != NULL;) {
        s->prefetch = prefetch;
        credit_changed(s);
    }
    session_flush_credit(session);
}
