#include "broker/holdings.h"

#include "broker/session_state.h"

typedef void held_visitor(void *context, struct held *held);

/* A session with several consumers of the queue is searched once. */
static void visit_held(const struct queue_def *queue, held_visitor *visit, void *context) {
    const struct resident *resident = queue->attachment;
    struct proxy *proxy = resident != NULL ? resident->proxies[PROXY_WRITER] : NULL;
    if (proxy == NULL)
        return;
    uint64_t search = broker_next_number(proxy->broker);
    catalog_for_each_linked (struct subscription, subscription, &proxy->subscriptions, in_proxy) {
        struct session *session = subscription->session;
        if (subscription->held == 0 || session->listed_for == search)
            continue;
        session->listed_for = search;
        for (size_t i = 0; i < session->held.count; i++) {
            struct held *held = ring_at(&session->held, i, sizeof *held);
            if (held->subscription != NULL && held->subscription->proxy == proxy &&
                held->id != TAKEN_AWAY)
                visit(context, held);
        }
    }
}

struct listing {
    uint64_t first_id, last_id;
    void (*visit)(void *context, const struct holding *holding);
    void *context;
};

static void list_one(void *context, struct held *held) {
    const struct listing *listing = context;
    const struct session *session = held->subscription->session;
    if (held->id >= listing->first_id && held->id <= listing->last_id)
        listing->visit(listing->context,
                       &(struct holding){held->id,
                                         session->broker->loop->now_ms - held->delivered_ms,
                                         &session->origin, held->subscription->named.name});
}

void holdings_visit(const struct queue_def *queue, uint64_t first_id, uint64_t last_id,
                    void (*visit)(void *context, const struct holding *holding), void *context) {
    visit_held(queue, list_one, &(struct listing){first_id, last_id, visit, context});
}

struct taking {
    uint64_t id;
    bool is_done;
};

/* A move keeps its message, which may be in the destination already. */
static void take_if_chosen(void *context, struct held *held) {
    struct taking *taking = context;
    if (held->id != taking->id || held->subscription->session->origin.connection_name.len == 0)
        return;
    proxy_settle(held->subscription->proxy, held->id, OUTCOME_ORPHANED);
    held->id = TAKEN_AWAY;
    taking->is_done = true;
}

bool holdings_take_away(const struct queue_def *queue, uint64_t message_id) {
    struct taking taking = {.id = message_id};
    visit_held(queue, take_if_chosen, &taking);
    return taking.is_done;
}

bool holdings_cancel(struct subscription *consumer) {
    struct session *session = consumer->session;
    struct proxy *proxy = consumer->proxy;
    if (consumer->stage != SUBSCRIPTION_RUNNING)
        return false;
    struct error why;
    error_set(&why, REPLY_PRECONDITION_FAILED, "an operator has cancelled consumer '%.*s'",
              BYTES_ARG(consumer->named.name));
    session_cancel_later(session, consumer->named.name, CANCEL_BY_OPERATOR, &why);
    bool holds = consumer->held > 0; /* otherwise the next call frees it */
    subscription_abandon(consumer);
    if (!holds || proxy == NULL)
        return true;
    for (size_t i = 0; i < session->held.count && proxy->role == PROXY_WRITER; i++) {
        const struct held *held = ring_at(&session->held, i, sizeof *held);
        if (held->subscription == consumer)
            proxy_settle(proxy, held->id, OUTCOME_ORPHANED);
    }
    list_remove(&consumer->in_proxy);
    consumer->proxy = NULL;
    return true;
}
