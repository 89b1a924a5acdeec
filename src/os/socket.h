/* socket.h: byte streams over TCP, TLS and Unix sockets.
 *
 * All sockets of a node read into one buffer, and output buffers are given back once written, so an
 * idle socket holds none. Each socket is read for a bounded amount per turn, and written once, in
 * the turn's last phase. No event is ever raised from inside one of these calls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/pace.h"
#include "base/slice.h"

struct listener;
struct os;
struct socket;
struct tls_context;
struct tls_session;
struct tls_session_info;

/* For a listener and its sockets. A number of 0 leaves the usual value. */
struct tcp_options {
    uint32_t backlog, send_buffer_bytes, receive_buffer_bytes, type_of_service, priority;
    bool no_delay, keep_alive;
};

/* Where to listen or connect. */
struct endpoint {
    const char *host; /* an address or a name; to listen, NULL is every interface, IPv4 and IPv6 */
    uint16_t port;    /* to listen, 0 picks a free one */
    const char *server_name; /* to connect with TLS: the name to ask for and check, if not `host` */
    const char *path; /* if set, a Unix socket that only its owner can open, instead of the above */
    const struct tcp_options *tcp; /* or NULL; it must outlive the listener */
    bool is_essential; /* its sockets may use the descriptors kept in reserve: for peers, operators
                        */
};

struct address {
    char host[46]; /* numeric, with IPv4 never in its mapped form; empty for a Unix socket */
    uint16_t port;
    bool is_loopback; /* true of a Unix socket too */
};

struct socket_events {
    /* Optional. A socket from socket_connect is established, its TLS handshake included. */
    void (*connected)(void *ctx);
    /* `data` is valid during the call. Returns how much of it was used; the rest comes again, at
     * the front, when more has arrived. The rest is copied, and its bound is the caller's to keep:
     * take a large payload piece by piece. */
    size_t (*received)(void *ctx, struct bytes data);
    /* Optional. The kernel has taken all the output, after socket_await_drain. */
    void (*drained)(void *ctx);
    /* The last event: call socket_close or socket_abort, now or later. `reason` is NULL if the peer
     * ended its stream in good order. Otherwise the connection has failed, output is discarded from
     * here on, and `reason` is valid during the call. */
    void (*closed)(void *ctx, const char *reason);
    /* Optional, in place of `closed` when the peer ends its stream in good order. It may still be
     * reading, so the other events go on; if it has gone, a write brings `closed`. */
    void (*ended)(void *ctx);
    /* After socket_expect_proxy_header: the header has come, and the addresses are now its own. */
    void (*proxied)(void *ctx);
};

/* `accepted` owns the socket, and calls socket_start or socket_abort before it returns. With `tls`,
 * which must outlive the listener, the handshake comes after that and before the first `received`.
 * When descriptors run short, new connections are refused, and a reserve is left for files.
 * A Unix listener replaces a socket file that is in its way, and removes its own when closed. */
struct listener *listener_open(struct os *os, struct endpoint where, struct tls_context *tls,
                               void (*accepted)(void *ctx, struct socket *socket), void *ctx,
                               struct error *err);
void listener_close(struct listener **listener); /* its sockets live on; harmless if NULL */
struct address listener_address(const struct listener *listener);

/* For a socket that has just been accepted: it fails unless it starts, before any TLS, with a
 * header of the PROXY protocol. Its peer then counts as loopback only if the header says so and the
 * proxy itself is. */
void socket_expect_proxy_header(struct socket *socket);

/* Sets who hears of the socket. It may be called again, even from an event, to hand it over. */
void socket_start(struct socket *socket, const struct socket_events *events, void *ctx);

/* Never NULL: a failure comes as `closed`. The name is resolved off the loop, and each of its
 * addresses is tried, without waiting long for one that is silent. Output may be queued at once.
 * There is no timeout but the caller's own. */
struct socket *socket_connect(struct os *os, struct endpoint where, struct tls_context *tls,
                              const struct socket_events *events, void *ctx);

/* One end of a Unix stream pair, to be started with socket_start. The other end, non-blocking, is
 * the caller's to give to a library that does its own I/O. NULL when descriptors have run out. */
struct socket *socket_pair(struct os *os, int *other_fd, struct error *err);

/* Both give the socket up and clear *socket, from an event too; no event follows. socket_close goes
 * on sending the backlog and waits for the peer to close in turn, for at most `deadline_ms`. */
void socket_close(struct socket **socket, uint64_t deadline_ms);
void socket_abort(struct socket **socket);

/* Ends our stream once the backlog is sent, and goes on reading. Send nothing afterwards. */
void socket_end(struct socket *socket);

/* The buffer to append output to. Calling this schedules the write, so call it anew for each run of
 * appends, and do not keep the pointer across a return to the loop. Only append: its length is not
 * the backlog. */
struct buffer *socket_output(struct socket *socket);
void socket_send(struct socket *socket, struct bytes data); /* copies */

/* Sends after what was appended so far, holding a reference of its own in place of a copy. A short
 * slice is copied, which is cheaper. */
void socket_send_slice(struct socket *socket, struct slice slice);

/* Bytes queued and not yet taken by the kernel. It has no bound but the caller's own. */
size_t socket_backlog(const struct socket *socket);

/* Asks for one `drained` event, as soon as the backlog is empty. */
void socket_await_drain(struct socket *socket);

/* No `received` comes while paused, but a dead peer is still reported, and what was not read is
 * then dropped: at once for a reset, and for an orderly close if the pause outlasts it by two
 * seconds. Resuming presents the unused rest again, in a later task, without waiting for more. */
void socket_pause(struct socket *socket);
void socket_resume(struct socket *socket);

struct socket_traffic {
    struct pace received, sent; /* bytes, before encryption */
    uint64_t reads, writes;
};
struct socket_traffic socket_traffic(const struct socket *socket);
struct address socket_local_address(const struct socket *socket);
struct address socket_peer_address(const struct socket *socket);
uint16_t socket_own_port(const struct socket *socket); /* whatever a PROXY header says */

/* NULL without TLS or before its handshake has ended. Valid as long as the socket. */
const struct tls_session_info *socket_tls(struct socket *socket);
struct tls_session *socket_tls_session(struct socket *socket); /* NULL without TLS */
