/* Reading a socket and presenting the bytes to its owner. */
#include "base/numbers.h"
#include "os/proxy_header.h"
#include "os/socket_private.h"
#include "os/tls_session.h"

#include <errno.h>

#ifndef SOCKET_READ_KIB
#define SOCKET_READ_KIB 256
#endif

enum {
    /* One read per socket and turn, of at most this: a flood delays the others by about the time it
     * takes to route that much, and the buffer stays in the processor's cache. */
    READ_BYTES = SOCKET_READ_KIB * KIB,
    /* A longer rest is extended in place, or waiting for a huge frame would copy its start again
     * and again. */
    MAX_MOVED_REST = 64 * KIB,
};

/* Afterwards, whatever the owner did not use of `input` is the socket's rest. */
static void present(struct socket *s, struct buffer *input) {
    size_t used = 0;
    if (s->events != NULL && s->state == SOCKET_OPEN && !s->paused) {
        s->rest_is_due = false;
        if (input->len > 0)
            used = s->events->received(s->ctx, buffer_bytes(input));
    }
    assert(used <= input->len);
    if (s->events == NULL || used == input->len)
        buffer_free(&s->rest);
    else if (input == &s->rest)
        buffer_drop_front(input, used);
    else
        write_bytes(&s->rest, bytes_skip(buffer_bytes(input), used));
}

void socket_present_rest(struct socket *s) {
    present(s, &s->rest);
}

static struct buffer *choose_input(struct socket *s) {
    if (s->rest.len > MAX_MOVED_REST)
        return &s->rest;
    struct buffer *shared = &s->set->input;
    shared->len = 0;
    write_bytes(shared, buffer_bytes(&s->rest));
    s->rest.len = 0;
    return shared;
}

static bool read_wire(struct socket *s, struct buffer *into) {
    ssize_t got = wire_read(s->wire, buffer_reserve(into, READ_BYTES), READ_BYTES);
    if (got > 0) {
        into->len += (size_t)got;
        s->traffic.reads++;
    } else if (got != -EAGAIN) {
        s->input_ended = true;
        if (got < 0)
            socket_fail(s, strerror((int)-got));
    }
    return got > 0;
}

void socket_note_decrypted(struct socket *s, enum tls_outcome outcome, const struct error *err) {
    s->input_ended |= outcome != TLS_GOES_ON;
    if (outcome == TLS_FAILED) {
        socket_write(s); /* the alert, which tells the peer why */
        socket_fail(s, err->text);
    } else {
        task_schedule(s->set->loop, &s->flush); /* the handshake, or what has waited for it */
    }
}

/* Outgoing sockets and peers are few, and a peer must not wait behind thousands of clients. */
static bool is_client_handshake(const struct socket *s) {
    return s->state == SOCKET_OPEN && !tls_session_is_ready(s->tls->session) &&
           !tls_session_is_for_peers(s->tls->session);
}

static bool read_encrypted(struct socket *s, struct buffer *into) {
    struct buffer *ciphertext = &s->set->ciphertext;
    ciphertext->len = 0;
    if (!read_wire(s, ciphertext))
        return false;
    if (is_client_handshake(s)) {
        handshake_start_step(s, buffer_bytes(ciphertext));
        return true;
    }
    struct error err;
    enum tls_outcome outcome =
        tls_session_decrypt(s->tls->session, buffer_bytes(ciphertext), into, &err);
    socket_note_decrypted(s, outcome, &err);
    return true;
}

static void accept_proxy_header(struct socket *s, const struct proxy_header *header,
                                struct bytes rest) {
    struct socket_proxy *proxy = s->proxy;
    bool is_loopback = proxy->peer.is_loopback && header->source.is_loopback;
    if (header->has_addresses) {
        proxy->local = header->destination;
        proxy->peer = header->source;
    }
    proxy->peer.is_loopback = is_loopback;
    proxy->has_header = true;
    if (s->events != NULL)
        s->events->proxied(s->ctx);
    if (rest.len > 0 && s->tls != NULL) {
        handshake_start_step(s, rest);
    } else if (rest.len > 0) {
        pace_add(&s->traffic.received, s->set->loop->now_ms, rest.len);
        write_bytes(&s->rest, rest);
        socket_present_rest(s);
    }
}

/* A sound header counts as no traffic, so that a health check is a connection that sent nothing. */
static bool read_proxy_header(struct socket *s) {
    struct buffer *fresh = &s->set->ciphertext, *received = &s->proxy->received;
    fresh->len = 0;
    if (!read_wire(s, fresh))
        return false;
    write_bytes(received, buffer_bytes(fresh));
    struct proxy_header header;
    struct error err;
    switch (proxy_header_parse(buffer_bytes(received), &header, &err)) {
    case PROXY_HEADER_SHORT:
        return true;
    case PROXY_HEADER_WHOLE:
        accept_proxy_header(s, &header, bytes_skip(buffer_bytes(received), header.size));
        break;
    case PROXY_HEADER_BAD:
        pace_add(&s->traffic.received, s->set->loop->now_ms, received->len);
        s->input_ended = true;
        socket_fail(s, err.text);
        break;
    }
    buffer_free(received);
    return true;
}

bool socket_read(struct socket *s) {
    if (s->input_ended || socket_awaits_worker(s))
        return false;
    if (s->proxy != NULL && !s->proxy->has_header)
        return read_proxy_header(s);
    struct buffer *input = choose_input(s);
    size_t before = input->len;
    bool came = s->tls != NULL ? read_encrypted(s, input) : read_wire(s, input);
    pace_add(&s->traffic.received, s->set->loop->now_ms, input->len - before);
    if (came && s->may_delay_acks && !list_is_linked(&s->in_unanswered))
        list_push_back(&s->set->unanswered, &s->in_unanswered);
    if (input->len > before)
        present(s, input);
    else if (input != &s->rest && before > 0)
        write_bytes(&s->rest, buffer_bytes(input));
    return came;
}

/* A client with Nagle's algorithm holds a small write back until its last one is acknowledged, and
 * TCP waits 40 ms for a reply to carry that. Where the turn made no reply, none is coming soon. */
void socket_set_end_turn(struct socket_set *set) {
    set->closed_in_turn = 0;
    struct list_node *node;
    while ((node = list_pop_front(&set->unanswered)) != NULL) {
        struct socket *s = container_of(node, struct socket, in_unanswered);
        wire_acknowledge(s->wire);
        s->may_delay_acks = false;
    }
}
