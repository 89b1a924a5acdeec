/* The TLS handshake of a client's socket. Signing and verifying take about a millisecond, so each
 * step runs on a worker. The step owns the session meanwhile, and the socket is not read. */
#include "os/job.h"
#include "os/socket_private.h"

#include <stdatomic.h>

struct handshake_step {
    struct job job;
    struct socket *socket;    /* NULL once it has been disconnected */
    atomic_bool is_abandoned; /* the same, for the worker */
    struct tls_session *session;
    struct buffer received, plain, reply;
    enum tls_outcome outcome;
    struct error err;
};

static void run_step(struct job *job) {
    struct handshake_step *step = container_of(job, struct handshake_step, job);
    if (!atomic_load(&step->is_abandoned))
        step->outcome = tls_session_decrypt(step->session, buffer_bytes(&step->received),
                                            &step->plain, &step->err);
}

static void hand_back(struct handshake_step *step, struct socket *s) {
    s->tls->step = NULL;
    s->tls->session = step->session;
    tls_session_write_to(step->session, &s->tls->ciphertext.appended);
    write_bytes(&s->tls->ciphertext.appended, buffer_bytes(&step->reply));
    socket_note_decrypted(s, step->outcome, &step->err);
    pace_add(&s->traffic.received, s->set->loop->now_ms, step->plain.len);
    if (step->plain.len > 0) {
        write_bytes(&s->rest, buffer_bytes(&step->plain));
        socket_present_rest(s);
    }
    socket_settle(s);
}

static void finish_step(struct job *job) {
    struct handshake_step *step = container_of(job, struct handshake_step, job);
    if (step->socket != NULL)
        hand_back(step, step->socket);
    else
        tls_session_free(step->session);
    buffer_free(&step->received);
    buffer_free(&step->plain);
    buffer_free(&step->reply);
    free(step);
}

void handshake_start_step(struct socket *s, struct bytes received) {
    struct handshake_step *step = s->tls->step = memory_alloc(sizeof *step);
    *step = (struct handshake_step){
        .job = {.run = run_step, .done = finish_step}, .socket = s, .session = s->tls->session};
    s->tls->session = NULL;
    write_bytes(&step->received, received);
    tls_session_write_to(step->session, &step->reply);
    job_submit(s->set->os, JOB_HANDSHAKE, &step->job);
}

void handshake_abandon(struct socket *s) {
    if (!socket_awaits_worker(s))
        return;
    s->tls->step->socket = NULL;
    atomic_store(&s->tls->step->is_abandoned, true);
    s->tls->step = NULL;
}
