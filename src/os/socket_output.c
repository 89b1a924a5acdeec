/* Queueing a socket's output and writing it. */
#include "base/numbers.h"
#include "os/socket_private.h"
#include "os/tls_session.h"

#include <errno.h>

enum {
    MIN_SHARED_SLICE = 2 * KIB, /* below this, a part of its own costs more than a copy */
    ENCRYPTED_PER_WRITE = 256 * KIB,
    RECORD_BYTES = 16 * KIB, /* the most that TLS allows */
};

struct buffer *socket_output(struct socket *s) {
    task_schedule(s->set->loop, &s->flush);
    return output_buffer(&s->output, &s->set->spares);
}

void socket_send(struct socket *s, struct bytes data) {
    write_bytes(socket_output(s), data);
}

void socket_send_slice(struct socket *s, struct slice slice) {
    if (slice.bytes.len < MIN_SHARED_SLICE || slice.block == NULL) {
        socket_send(s, slice.bytes);
        return;
    }
    task_schedule(s->set->loop, &s->flush);
    output_add_slice(&s->output, slice);
}

size_t socket_backlog(const struct socket *s) {
    return output_len(&s->output) + (s->tls != NULL ? output_len(&s->tls->ciphertext) : 0);
}

void socket_await_drain(struct socket *s) {
    s->awaits_drain = true;
    task_schedule(s->set->loop, &s->flush);
}

void socket_discard_output(struct socket *s) {
    output_clear(&s->output, &s->set->spares);
    if (s->tls != NULL)
        output_clear(&s->tls->ciphertext, &s->set->spares);
}

static bool can_write(const struct socket *s) {
    return s->state != SOCKET_CONNECTING && s->failure == NULL && !s->blocked;
}

/* Writes until `out` is empty or the wire takes no more, and returns how much that was. */
static size_t write_wire(struct socket *s, struct output *out) {
    size_t total = 0;
    while (can_write(s) && output_len(out) > 0) {
        struct bytes parts[WIRE_MAX_PARTS];
        size_t count = output_gather(out, parts, ARRAY_LEN(parts));
        ssize_t taken = wire_write(s->wire, parts, count);
        if (taken < 0 && taken != -EAGAIN) {
            socket_fail(s, strerror((int)-taken));
            break;
        }
        size_t len = taken < 0 ? 0 : (size_t)taken;
        output_advance(out, len, &s->set->spares);
        total += len;
        s->traffic.writes++;
        s->blocked = output_len(out) > 0 && (len == 0 || count < ARRAY_LEN(parts));
        s->may_delay_acks = true;
        if (!s->blocked)
            list_remove(&s->in_unanswered);
    }
    return total;
}

/* A record costs more than copying it does, so short parts are joined to fill one. Whole records of
 * a long part are taken where they lie. */
static struct bytes next_records(const struct output *out, uint8_t joined[RECORD_BYTES]) {
    struct bytes parts[2 * RECORD_BYTES / MIN_SHARED_SLICE + 2];
    size_t count = output_gather(out, parts, ARRAY_LEN(parts));
    size_t len = min_u64(parts[0].len, ENCRYPTED_PER_WRITE);
    if (count == 1 || len >= RECORD_BYTES)
        return (struct bytes){parts[0].data, count == 1 ? len : len - len % RECORD_BYTES};
    len = 0;
    for (size_t i = 0; i < count && len < RECORD_BYTES; i++) {
        size_t taken = min_u64(parts[i].len, RECORD_BYTES - len);
        memcpy(joined + len, parts[i].data, taken);
        len += taken;
    }
    return (struct bytes){joined, len};
}

static void encrypt_some(struct socket *s) {
    struct buffer *ciphertext = output_buffer(&s->tls->ciphertext, &s->set->spares);
    uint8_t joined[RECORD_BYTES];
    while (ciphertext->len < ENCRYPTED_PER_WRITE && output_len(&s->output) > 0) {
        struct bytes part = next_records(&s->output, joined);
        struct error err;
        if (!tls_session_encrypt(s->tls->session, part, &err)) {
            socket_fail(s, err.text);
            return;
        }
        pace_add(&s->traffic.sent, s->set->loop->now_ms, part.len);
        output_advance(&s->output, part.len, &s->set->spares);
    }
}

static void write_encrypted(struct socket *s) {
    write_wire(s, &s->tls->ciphertext);
    while (can_write(s) && output_len(&s->output) > 0 && tls_session_is_ready(s->tls->session)) {
        encrypt_some(s);
        write_wire(s, &s->tls->ciphertext);
    }
}

static void end_output(struct socket *s) {
    if (s->tls != NULL) {
        tls_session_end(s->tls->session);
        write_wire(s, &s->tls->ciphertext);
    }
    if (can_write(s)) {
        wire_end(s->wire);
        s->output_ended = true;
    }
}

void socket_write(struct socket *s) {
    if (socket_awaits_worker(s)) { /* its step ends with another flush */
        write_wire(s, &s->tls->ciphertext);
        return;
    }
    if (s->tls != NULL)
        write_encrypted(s);
    else
        pace_add(&s->traffic.sent, s->set->loop->now_ms, write_wire(s, &s->output));
    if (s->failure == NULL && !s->output_ended && socket_backlog(s) > 0)
        return;
    socket_discard_output(s);
    if (s->must_end_output && !s->output_ended && can_write(s))
        end_output(s);
    if (s->awaits_drain && s->events != NULL && s->failure == NULL) {
        s->awaits_drain = false;
        s->has_drained = true;
        task_postpone(s->set->loop, &s->notice); /* or a fast reader would never let a turn end */
    }
}
