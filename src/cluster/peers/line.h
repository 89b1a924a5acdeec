/* line.h: one connection between two nodes, carrying frames.
 *
 * It runs over TLS 1.3. Each end first sends a greeting of fixed size, with the protocol's version
 * and a nonce. The dialer then proves that it knows the secret, with an HMAC over both greetings
 * and the TLS session, and the other end answers with its own, or with zeros to refuse. That is
 * what admits a node that has a certificate. No frame is read before the proof has been checked.
 *
 * While the secret is being changed a node has two, and proves both. One in common is enough. */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"
#include "os/socket.h"
#include "os/tls.h"

enum { LINE_VERSION = 2, LINE_GREETING_SIZE = 40, LINE_PROOF_SIZE = 32, LINE_HEADER_SIZE = 10 };

struct line_secrets {
    struct bytes items[TLS_SECRETS_MAX];
    size_t count;
};

struct line_frame {
    uint8_t kind, service; /* kind 0 is the line's own */
    struct bytes head;
    struct slice body;
};

struct peer_line;

struct line_events {
    void (*proven)(void *ctx); /* frames may be sent from here on */
    void (*received)(void *ctx, const struct line_frame *frame); /* borrowed */
    /* The last event: call line_close. `refused` tells a wrong secret, certificate or protocol from
     * a connection that merely broke. */
    void (*failed)(void *ctx, const char *reason, bool refused);
};

/* Takes over an accepted socket, or dials. `secrets` and `tls` must outlive the line. */
struct peer_line *line_accept(struct os *os, struct socket *socket,
                              const struct line_secrets *secrets);
struct peer_line *line_dial(struct os *os, struct endpoint where, struct tls_context *tls,
                            const struct line_secrets *secrets);
void line_watch(struct peer_line *line, const struct line_events *events, void *ctx);

/* Both clear *line, are harmless if it is NULL, and may be called from an event. */
void line_close(struct peer_line **line);
void line_close_after_sending(struct peer_line **line);

/* After the secrets have changed. False if the peer has proven none of those that are left. */
bool line_prove_again(struct peer_line *line);

void line_send(struct peer_line *line, struct line_frame frame);
struct socket *line_socket(const struct peer_line *line);

/* Counts one tick of silence, and returns how many have passed since a byte arrived. */
unsigned line_tick(struct peer_line *line);
