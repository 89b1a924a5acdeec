/* wire.h: one connection between two nodes, carrying frames.
 *
 * Each end first sends a greeting of fixed size, with the protocol's version and a nonce. The
 * dialer then proves that it knows the secret, with an HMAC over both greetings, and the other end
 * answers with its own. Nothing from the peer is interpreted before its proof has been checked. */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"
#include "os/socket.h"

enum { WIRE_VERSION = 1, WIRE_GREETING_SIZE = 40, WIRE_PROOF_SIZE = 32, WIRE_HEADER_SIZE = 10 };

struct wire_frame {
    uint8_t kind, service;
    struct bytes head;
    struct slice body;
};

struct wire;

struct wire_events {
    void (*proven)(void *ctx); /* frames may be sent from here on */
    void (*received)(void *ctx, const struct wire_frame *frame); /* borrowed */
    void (*drained)(void *ctx);
    /* The last event: call wire_close. `refused` tells a wrong secret or protocol from a
     * connection that merely broke. */
    void (*failed)(void *ctx, const char *reason, bool refused);
};

/* Takes over an accepted socket, or dials. `secret` must outlive the wire. */
struct wire *wire_accept(struct os *os, struct socket *socket, struct bytes secret);
struct wire *wire_dial(struct os *os, struct endpoint where, struct tls_context *tls,
                       struct bytes secret);
void wire_watch(struct wire *wire, const struct wire_events *events, void *ctx);

/* Both clear *wire, are harmless if it is NULL, and may be called from an event. */
void wire_close(struct wire **wire);
void wire_close_after_sending(struct wire **wire);

void wire_send(struct wire *wire, struct wire_frame frame);
struct socket *wire_socket(const struct wire *wire);

/* Counts one tick of silence, and returns how many have passed since a byte arrived. */
unsigned wire_tick(struct wire *wire);
