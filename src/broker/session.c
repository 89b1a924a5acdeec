/* session.c: opening and closing a session, and the task that calls its handler. */
#include "broker/session_state.h"

struct notice {
    struct list_node in_session;
    bool is_answer, has_error;
    struct bytes tag;
    enum cancel_cause cause;
    struct error error;
};

struct session *session_find(const struct broker *broker, uint64_t id) {
    struct session *session = id_map_get(&broker->sessions, id);
    return session != NULL && session->handler != NULL ? session : NULL;
}

static struct notice *add_notice(struct session *session, const struct error *error) {
    struct notice *notice = memory_zalloc(sizeof *notice);
    notice->has_error = error != NULL;
    if (error != NULL)
        notice->error = *error;
    list_push_back(&session->notices, &notice->in_session);
    session_wake(session);
    return notice;
}

void session_answer_later(struct session *session, const struct error *error) {
    add_notice(session, error)->is_answer = true;
}

void session_cancel_later(struct session *session, struct bytes tag, enum cancel_cause cause,
                          const struct error *why) {
    struct notice *notice = add_notice(session, why);
    notice->tag = bytes_copy(tag);
    notice->cause = cause;
}

static void report_notices(struct session *session) {
    for (struct list_node *n; (n = list_pop_front(&session->notices)) != NULL;) {
        struct notice *notice = container_of(n, struct notice, in_session);
        const struct error *error = notice->has_error ? &notice->error : NULL;
        if (session->handler != NULL && notice->is_answer)
            session->handler->answered(session->context, &(struct session_answer){.error = error});
        else if (session->handler != NULL)
            session->handler->cancelled(session->context, notice->tag, notice->cause, error);
        bytes_free(&notice->tag);
        free(notice);
    }
}

static void session_free(struct session *session) {
    report_notices(session);
    task_cancel(&session->task);
    id_map_remove(&session->broker->sessions, session->id);
    confirms_free(&session->confirms);
    meter_free(&session->meter);
    free(session);
}

static void run(struct task *task) {
    struct session *session = container_of(task, struct session, task);
    if (session->handler == NULL) {
        session_free(session);
        return;
    }
    flows_catch_up_acks(session);
    session_flush_credit(session);
    session_report_confirms(session);
    report_notices(session);
}

struct session *session_open(struct broker *broker, struct vhost *vhost,
                             const struct session_handler *handler, void *context) {
    struct session *session = memory_alloc(sizeof *session);
    *session = (struct session){.broker = broker,
                                .vhost = vhost,
                                .id = broker_next_number(broker),
                                .handler = handler,
                                .context = context,
                                .task = {.run = run, .phase = PHASE_MAIL},
                                .traffic = &broker->totals.own,
                                .meter = {.parent = vhost_meter(broker, vhost)},
                                .consumers = {.key = &broker->loop->hash_key},
                                .has_room = true,
                                .timeout = {.run = held_on_timeout}};
    session->publisher = (struct publisher){.session = session->id, .number = session->id};
    id_map_put(&broker->sessions, session->id, session);
    return session;
}

/* Its task frees it, since this may be called from inside one of its handlers. */
void session_close(struct session **handle) {
    struct session *session = *handle;
    if (session == NULL)
        return;
    *handle = NULL;
    session->handler = NULL;
    /* End the consumers first, or the requeued messages would be delivered to them. */
    for (struct list_node *n = list_first(&session->subscriptions), *next; n != NULL; n = next) {
        next = list_next(&session->subscriptions, n);
        subscription_abandon(container_of(n, struct subscription, in_session));
    }
    held_return_all(session);
    assert(list_is_empty(&session->subscriptions));
    flows_end_session(session);
    session->traffic = &session->broker->totals.own;
    session_wake(session);
}

void session_set_origin(struct session *session, struct session_origin origin) {
    session->origin = origin;
}

struct session_origin session_origin(const struct session *session) {
    return session->origin;
}

void session_set_traffic(struct session *session, struct traffic *traffic) {
    assert(session->consumers.count == 0);
    session->traffic = traffic;
}

uint32_t session_queue_leader(const struct queue_def *queue) {
    const struct resident *resident = queue->attachment;
    const struct proxy *proxy = resident == NULL ? NULL : resident->proxies[PROXY_WRITER];
    return proxy != NULL && proxy->state == PROXY_ATTACHED ? proxy->target : queue->home;
}

struct session_facts session_facts(struct session *session) {
    return (struct session_facts){.consumers = session->consumers.count,
                                  .unacked = session->held.count - session->settled_within,
                                  .unconfirmed = session->confirms.unanswered,
                                  .staged = session->staged.count,
                                  .shared_prefetch = session->shared_prefetch,
                                  .meter = &session->meter};
}

void sessions_leave_vhost(struct broker *broker, const struct vhost *vhost) {
    size_t position = 0;
    for (struct session *session; (session = id_map_next(&broker->sessions, &position)) != NULL;) {
        if (session->vhost == vhost) {
            session->vhost = NULL;
            session->meter.parent = &broker->meter;
        }
    }
}

void sessions_free(struct broker *broker) {
    size_t count = broker->sessions.count;
    void **sessions = id_map_values(&broker->sessions);
    for (size_t i = 0; i < count; i++) {
        assert(((struct session *)sessions[i])->handler == NULL);
        session_free(sessions[i]);
    }
    free(sessions);
    id_map_free(&broker->sessions);
    id_map_free(&broker->subscriptions);
}
