/* pause.c: stops deliveries before a node closes its clients on purpose. A message that was on its
 * way to a closed session would go back marked as redelivered, though no client had seen it. */
#include "broker/session_state.h"

static void on_flushed(struct proxy *proxy, const struct request *request,
                       const struct mail *answer, const struct error *failure) {
    (void)answer, (void)failure;
    struct session *session = session_find(proxy->broker, request->mail.flush.session);
    if (session != NULL)
        session->awaited_flushes--;
}

static void pause_session(struct session *session) {
    session->is_paused = true;
    for (struct subscription *s = NULL; (s = session_next_subscription(session, s)) != NULL;)
        credit_changed(s);
    session_flush_credit(session);
    for (struct subscription *s = NULL; (s = session_next_subscription(session, s)) != NULL;) {
        if (s->proxy == NULL || s->proxy->role != PROXY_WRITER)
            continue;
        session->awaited_flushes++;
        proxy_request(s->proxy, (struct mail){.kind = MAIL_FLUSH, .flush.session = session->id},
                      on_flushed, NULL);
    }
}

bool sessions_pause(struct broker *broker) {
    bool is_quiet = true;
    size_t position = 0;
    for (struct session *session; (session = id_map_next(&broker->sessions, &position)) != NULL;) {
        if (session->handler == NULL || session->consumers.count == 0)
            continue;
        if (!session->is_paused)
            pause_session(session);
        is_quiet &= session->awaited_flushes == 0;
    }
    return is_quiet;
}
