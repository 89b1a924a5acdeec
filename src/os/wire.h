/* wire.h: what socket.h needs of a backend: a connection that behaves like a non-blocking
 * descriptor. Buffering, pausing, closing and TLS are built on it once, for Linux and the simulator
 * alike. Only os/ and the simulator include it. */
#pragma once

#include <sys/types.h>

#include "os/socket.h"

struct socket_set;
struct wire;

enum wire_event {
    WIRE_READABLE = 1 << 0,
    WIRE_WRITABLE = 1 << 1,
    WIRE_ENDED = 1 << 2,  /* the peer has closed, perhaps behind bytes that are still unread */
    WIRE_BROKEN = 1 << 3, /* comes unasked, and is the last event */
};

enum { WIRE_MAX_PARTS = 256 };

/* ---- Provided by the backend ---- */

struct socket_set *os_sockets(struct os *os);

/* Its first event is WIRE_WRITABLE once it is established, or WIRE_BROKEN. */
struct wire *wire_connect(struct os *os, struct endpoint where);
void wire_attach(struct wire *wire, struct socket *socket);

/* Has socket_wire_ready called in each turn in which one of `events` holds. */
void wire_watch(struct wire *wire, unsigned events);

/* Both return a count of bytes or a negative errno, -EAGAIN included. A read of 0 is the end. */
ssize_t wire_read(struct wire *wire, void *out, size_t len);
ssize_t wire_write(struct wire *wire, const struct bytes *parts, size_t count);

/* Acknowledges what was read now, instead of waiting for a reply to carry the acknowledgement. */
void wire_acknowledge(struct wire *wire);
void wire_end(struct wire *wire);            /* ends our half of the stream */
const char *wire_failure(struct wire *wire); /* why it is broken */
void wire_close(struct wire *wire);          /* from an event too; no event follows */
struct address wire_local_address(const struct wire *wire);
struct address wire_peer_address(const struct wire *wire);

/* ---- Provided to the backend ---- */

/* What the sockets of one node share. Freeing it drops those that are still closing. */
struct socket_set *socket_set_new(struct os *os);
void socket_set_free(struct socket_set **set);
void socket_set_end_turn(struct socket_set *set); /* after each loop_run_turn */

/* Takes over an established wire, as the server if there is `tls`. */
struct socket *socket_accept(struct os *os, struct wire *wire, struct tls_context *tls);
void socket_wire_ready(struct socket *socket, unsigned events);
