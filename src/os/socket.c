/* The life of a socket: opening, the events that it raises, and closing. */
#include "base/memory.h"
#include "os/os.h"
#include "os/socket_private.h"
#include "os/tls_session.h"

/* Long enough for back-pressure to pass, so that a client's last messages are read even though it
 * has gone; short enough that dead clients do not pile up behind an alarm. */
enum { PAUSE_AFTER_END_MS = 2000 };

/* Closing a connection takes tens of microseconds, and thousands can end at once. */
enum { CLOSES_PER_TURN = 32 };

static void disconnect(struct socket *s) {
    if (s->wire != NULL)
        wire_close(s->wire);
    s->wire = NULL;
    handshake_abandon(s);
    list_remove(&s->in_unanswered);
    timer_stop(s->set->loop, &s->deadline);
    task_cancel(&s->flush);
    socket_discard_output(s);
    task_schedule(s->set->loop, &s->notice);
}

static void socket_free(struct socket *s) {
    disconnect(s);
    task_cancel(&s->notice);
    list_remove(&s->in_given_up);
    if (s->tls != NULL && s->tls->session != NULL)
        tls_session_free(s->tls->session);
    free(s->tls);
    if (s->proxy != NULL)
        buffer_free(&s->proxy->received);
    free(s->proxy);
    buffer_free(&s->rest);
    free(s->failure);
    free(s);
}

static unsigned events_to_watch(const struct socket *s) {
    if (s->failure != NULL)
        return 0;
    if (s->state == SOCKET_CONNECTING)
        return WIRE_WRITABLE;
    unsigned events = s->blocked ? WIRE_WRITABLE : 0;
    if (s->input_ended || socket_awaits_worker(s))
        return events;
    if (!s->paused)
        return events | WIRE_READABLE;
    return timer_is_running(&s->deadline) ? events : events | WIRE_ENDED;
}

/* Only a socket whose peer has gone, and that has nothing left to send, is kept waiting. */
static bool postpone_closing(struct socket *s) {
    if (!socket_is_given_up(s) || s->set->closed_in_turn < CLOSES_PER_TURN ||
        (s->failure == NULL && (!s->input_ended || socket_backlog(s) > 0)))
        return false;
    task_postpone(s->set->loop, &s->flush);
    return true;
}

void socket_settle(struct socket *s) {
    if (s->wire == NULL)
        return;
    if (socket_is_given_up(s) && (s->failure != NULL || (s->input_ended && s->output_ended)) &&
        !postpone_closing(s)) {
        s->set->closed_in_turn++;
        disconnect(s);
        return;
    }
    unsigned events = events_to_watch(s);
    if (events != s->watched)
        wire_watch(s->wire, events);
    s->watched = events;
    if (s->events != NULL && (s->failure != NULL || s->input_ended))
        task_schedule(s->set->loop, &s->notice);
}

void socket_fail(struct socket *s, const char *reason) {
    if (s->failure == NULL)
        s->failure = memory_strdup(reason);
    socket_discard_output(s);
}

static void report_closed(struct socket *s) {
    const struct socket_events *events = s->events;
    s->events = NULL;
    s->input_ended = true;
    socket_settle(s);
    events->closed(s->ctx, s->failure);
}

static void report_end(struct socket *s) {
    s->has_told_end = s->events->ended != NULL;
    if (s->has_told_end)
        s->events->ended(s->ctx);
    else
        report_closed(s);
}

static void outwait_pause(struct socket *s) {
    if (!timer_is_running(&s->deadline))
        timer_start(s->set->loop, &s->deadline, PAUSE_AFTER_END_MS);
}

static void report_end_if_reached(struct socket *s) {
    if (socket_awaits_worker(s))
        return;
    if (s->failure != NULL) {
        /* Input that arrived before the failure often gives its reason, or holds a client's last
         * publishes. */
        if (!s->paused && s->state == SOCKET_OPEN && socket_read(s))
            task_postpone(s->set->loop, &s->notice);
        else
            report_closed(s);
    } else if (!s->input_ended || s->has_told_end) {
        return;
    } else if (s->paused) {
        outwait_pause(s);
    } else if (!s->rest_is_due) {
        report_end(s);
    }
}

static void run_notice(struct task *task) {
    struct socket *s = container_of(task, struct socket, notice);
    if (s->wire == NULL) {
        socket_free(s);
        return;
    }
    if (s->events != NULL && s->rest_is_due && !s->paused)
        socket_present_rest(s);
    if (s->events != NULL && s->has_drained) {
        s->has_drained = false;
        if (s->events->drained != NULL)
            s->events->drained(s->ctx);
    }
    if (s->events != NULL)
        report_end_if_reached(s);
}

static void run_flush(struct task *task) {
    struct socket *s = container_of(task, struct socket, flush);
    if (!postpone_closing(s))
        socket_write(s);
    socket_settle(s);
}

static void on_deadline(struct timer *timer) {
    struct socket *s = container_of(timer, struct socket, deadline);
    if (socket_is_given_up(s))
        disconnect(s);
    else if (s->events != NULL)
        report_closed(s);
}

static void on_established(struct socket *s) {
    s->state = SOCKET_GREETING;
    task_schedule(s->set->loop, &s->flush);
    if (s->tls != NULL)
        tls_session_greet(s->tls->session);
}

static void announce_if_connected(struct socket *s) {
    if (s->state != SOCKET_GREETING || (s->tls != NULL && !tls_session_is_ready(s->tls->session)))
        return;
    s->state = SOCKET_OPEN;
    if (s->events != NULL && s->events->connected != NULL)
        s->events->connected(s->ctx);
    socket_present_rest(s);
}

void socket_wire_ready(struct socket *s, unsigned events) {
    if (events & WIRE_BROKEN) {
        socket_fail(s, wire_failure(s->wire));
    } else if (s->state == SOCKET_CONNECTING) {
        on_established(s);
    } else {
        if (events & WIRE_WRITABLE) {
            s->blocked = false;
            task_schedule(s->set->loop, &s->flush);
        }
        if ((events & WIRE_READABLE) && !s->paused)
            socket_read(s);
        else if ((events & WIRE_ENDED) && s->paused)
            outwait_pause(s);
    }
    announce_if_connected(s);
    socket_settle(s);
}

static struct socket *socket_new(struct os *os, struct wire *wire, enum socket_state state) {
    struct socket *s = memory_alloc(sizeof *s);
    *s = (struct socket){
        .set = os_sockets(os),
        .wire = wire,
        .state = state,
        .notice = {.run = run_notice, .phase = PHASE_CLIENT},
        .flush = {.run = run_flush, .phase = PHASE_WRITE},
        .deadline = {.run = on_deadline},
    };
    wire_attach(wire, s);
    return s;
}

static void encrypt(struct socket *s, struct tls_context *tls, const char *server_name) {
    if (tls == NULL)
        return;
    s->tls = memory_zalloc(sizeof *s->tls);
    s->tls->session = tls_session_new(tls, server_name, &s->tls->ciphertext.appended);
}

struct socket *socket_accept(struct os *os, struct wire *wire, struct tls_context *tls) {
    struct socket *s = socket_new(os, wire, SOCKET_OPEN);
    encrypt(s, tls, NULL);
    return s;
}

struct socket *socket_connect(struct os *os, struct endpoint where, struct tls_context *tls,
                              const struct socket_events *events, void *ctx) {
    struct socket *s = socket_new(os, wire_connect(os, where), SOCKET_CONNECTING);
    const char *name = where.server_name != NULL ? where.server_name : where.host;
    encrypt(s, tls, name != NULL ? name : "localhost");
    socket_start(s, events, ctx);
    return s;
}

void socket_expect_proxy_header(struct socket *s) {
    s->proxy = memory_alloc(sizeof *s->proxy);
    *s->proxy = (struct socket_proxy){.local = wire_local_address(s->wire),
                                      .peer = wire_peer_address(s->wire)};
}

void socket_start(struct socket *s, const struct socket_events *events, void *ctx) {
    s->events = events;
    s->ctx = ctx;
    socket_settle(s);
}

static struct socket *give_up(struct socket **socket) {
    struct socket *s = *socket;
    *socket = NULL;
    if (s != NULL) {
        s->events = NULL;
        s->paused = false;
        s->must_end_output = true;
        list_push_back(&s->set->given_up, &s->in_given_up);
    }
    return s;
}

void socket_close(struct socket **socket, uint64_t deadline_ms) {
    struct socket *s = give_up(socket);
    if (s == NULL)
        return;
    timer_start(s->set->loop, &s->deadline, deadline_ms);
    task_schedule(s->set->loop, &s->flush);
    socket_settle(s);
}

void socket_abort(struct socket **socket) {
    struct socket *s = give_up(socket);
    if (s != NULL)
        disconnect(s);
}

void socket_end(struct socket *s) {
    s->must_end_output = true;
    task_schedule(s->set->loop, &s->flush);
}

void socket_pause(struct socket *s) {
    s->paused = true;
    /* Left to the end of the turn, so that a pause which does not last costs no system call. */
    task_schedule(s->set->loop, &s->flush);
}

void socket_resume(struct socket *s) {
    if (!s->paused)
        return;
    s->paused = false;
    s->rest_is_due = true;
    timer_stop(s->set->loop, &s->deadline);
    task_schedule(s->set->loop, &s->notice);
    task_schedule(s->set->loop, &s->flush);
}

struct socket_traffic socket_traffic(const struct socket *s) {
    return s->traffic;
}

struct address socket_local_address(const struct socket *s) {
    return s->proxy != NULL ? s->proxy->local : wire_local_address(s->wire);
}

uint16_t socket_own_port(const struct socket *s) {
    return wire_local_address(s->wire).port;
}

struct address socket_peer_address(const struct socket *s) {
    return s->proxy != NULL ? s->proxy->peer : wire_peer_address(s->wire);
}

const struct tls_session_info *socket_tls(struct socket *s) {
    struct tls_session *session = socket_tls_session(s);
    return session != NULL ? tls_session_describe(session) : NULL;
}

struct tls_session *socket_tls_session(struct socket *s) {
    return s->tls != NULL ? s->tls->session : NULL;
}

struct socket_set *socket_set_new(struct os *os) {
    struct socket_set *set = memory_zalloc(sizeof *set);
    set->os = os;
    set->loop = os_loop(os);
    return set;
}

void socket_set_free(struct socket_set **set) {
    struct list_node *node;
    while ((node = list_pop_front(&(*set)->given_up)) != NULL)
        socket_free(container_of(node, struct socket, in_given_up));
    buffer_free(&(*set)->input);
    buffer_free(&(*set)->ciphertext);
    spare_buffers_free(&(*set)->spares);
    free(*set);
    *set = NULL;
}
