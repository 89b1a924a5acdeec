/* socket_private.h: what the files behind socket.h share. */
#pragma once

#include "base/loop.h"
#include "os/output.h"
#include "os/tls_session.h"
#include "os/wire.h"

struct socket_set {
    struct os *os;
    struct loop *loop;
    struct buffer input;      /* what the socket being read has received */
    struct buffer ciphertext; /* the same before decryption */
    struct spare_buffers spares;
    struct list unanswered; /* sockets that were read in this turn and not written since */
    struct list given_up;   /* sockets that have no owner any more */
    size_t closed_in_turn;
};

enum socket_state {
    SOCKET_CONNECTING, /* waiting for the wire */
    SOCKET_GREETING,   /* an outgoing socket whose owner has not heard `connected` yet */
    SOCKET_OPEN,
};

struct socket_encryption {
    struct tls_session *session; /* NULL while `step` has it */
    struct handshake_step *step;
    struct output ciphertext;
};

struct socket_proxy {
    bool has_header;
    struct buffer received; /* until then */
    struct address local, peer;
};

struct socket {
    struct socket_set *set;
    struct wire *wire; /* NULL once the socket only waits to be freed */
    struct socket_encryption *tls;
    struct socket_proxy *proxy;         /* or NULL */
    const struct socket_events *events; /* NULL once the owner is to hear nothing more */
    void *ctx;

    struct buffer rest; /* received, and not yet used by the owner */
    struct output output;
    char *failure;
    struct socket_traffic traffic;

    struct task notice; /* raises the events that the wire does not, and frees the socket */
    struct task flush;
    struct timer deadline; /* of a graceful close, or of a pause after the peer has closed */
    struct list_node in_unanswered, in_given_up;

    enum socket_state state;
    unsigned watched; /* a set of wire_event */
    bool paused;
    bool rest_is_due; /* the owner has resumed, and not seen the rest since */
    bool input_ended, output_ended;
    bool has_told_end, must_end_output;
    bool blocked; /* until the wire is writable */
    bool awaits_drain, has_drained;
    bool may_delay_acks; /* we have written, so TCP holds acknowledgements back for a reply */
};

static inline bool socket_is_given_up(const struct socket *s) {
    return list_is_linked(&s->in_given_up);
}

static inline bool socket_awaits_worker(const struct socket *s) {
    return s->tls != NULL && s->tls->step != NULL;
}

void socket_fail(struct socket *s, const char *reason); /* only the first reason counts */
void socket_settle(struct socket *s);                   /* after any change to its state */

bool socket_read(struct socket *s); /* true if anything came */
void socket_present_rest(struct socket *s);
void socket_note_decrypted(struct socket *s, enum tls_outcome outcome, const struct error *err);
void socket_write(struct socket *s);
void socket_discard_output(struct socket *s);

void handshake_start_step(struct socket *s, struct bytes received);
void handshake_abandon(struct socket *s); /* a step that is under way frees the session */
