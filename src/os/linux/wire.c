#include "os/wire.h"

#include "os/linux/dial.h"

#include <netinet/tcp.h>
#include <unistd.h>

struct wire {
    struct os *os;
    struct socket *socket;
    struct dial *dial; /* while connecting */
    const char *failure;
    int fd;               /* -1 until connected; `poll` is in use from then on */
    unsigned descriptors; /* how many it counts as, against the limit */
    union socket_address peer;
    uv_poll_t poll;
};

static bool is_tcp(const struct wire *wire) {
    return wire->peer.any.sa_family != AF_UNIX;
}

static void enable(const struct wire *wire, int level, int option) {
    setsockopt(wire->fd, level, option, &(int){1}, sizeof(int));
}

struct wire *wire_new(struct os *os) {
    struct wire *wire = memory_alloc(sizeof *wire);
    *wire = (struct wire){.os = os, .fd = -1, .descriptors = 1};
    os->socket_count++;
    return wire;
}

void wire_adopt(struct wire *wire, int fd, const union socket_address *peer) {
    wire->fd = fd;
    wire->peer = *peer;
    if (is_tcp(wire)) {
        enable(wire, IPPROTO_TCP, TCP_NODELAY);
        enable(wire, SOL_SOCKET, SO_KEEPALIVE); /* for clients that turn heartbeats off */
    }
    uv_poll_init(&wire->os->uv, &wire->poll, fd);
    wire->poll.data = wire;
}

void wire_attach(struct wire *wire, struct socket *socket) {
    wire->socket = socket;
}

static void on_event(uv_poll_t *poll, int status, int events) {
    struct wire *wire = poll->data;
    os_begin_turn(wire->os);
    socket_wire_ready(wire->socket, (status < 0 ? WIRE_BROKEN : 0) |
                                        (events & UV_READABLE ? WIRE_READABLE : 0) |
                                        (events & UV_WRITABLE ? WIRE_WRITABLE : 0) |
                                        (events & UV_DISCONNECT ? WIRE_ENDED : 0));
}

void wire_watch(struct wire *wire, unsigned events) {
    if (wire->fd >= 0)
        uv_poll_start(&wire->poll,
                      (events & WIRE_READABLE ? UV_READABLE : 0) |
                          (events & WIRE_WRITABLE ? UV_WRITABLE : 0) |
                          (events & WIRE_ENDED ? UV_DISCONNECT : 0),
                      on_event);
}

static void on_dialled(void *ctx, int fd, const char *failure) {
    struct wire *wire = ctx;
    wire->dial = NULL;
    if (fd >= 0) {
        union socket_address peer = {0};
        getpeername(fd, &peer.any, &(socklen_t){sizeof peer});
        wire_adopt(wire, fd, &peer);
    } else {
        wire->failure = failure;
    }
    socket_wire_ready(wire->socket, fd >= 0 ? WIRE_WRITABLE : WIRE_BROKEN);
}

struct wire *wire_connect(struct os *os, struct endpoint where) {
    struct wire *wire = wire_new(os);
    wire->dial = dial_start(os, where, on_dialled, wire);
    return wire;
}

struct socket *socket_pair(struct os *os, int *other_fd, struct error *err) {
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0) {
        error_set(err, REPLY_PLAIN, "cannot make a pair of sockets: %s", strerror(errno));
        return NULL;
    }
    struct wire *wire = wire_new(os);
    wire_adopt(wire, fds[0], &(union socket_address){.any.sa_family = AF_UNIX});
    *other_fd = fds[1];
    wire->descriptors++;
    os->socket_count++;
    return socket_accept(os, wire, NULL);
}

ssize_t wire_read(struct wire *wire, void *out, size_t len) {
    return negated_errno_if_failed(recv(wire->fd, out, len, 0));
}

ssize_t wire_write(struct wire *wire, const struct bytes *parts, size_t count) {
    wire->os->polling.has_written = true;
    if (count == 1)
        return negated_errno_if_failed(send(wire->fd, parts->data, parts->len, MSG_NOSIGNAL));
    struct iovec vector[WIRE_MAX_PARTS];
    for (size_t i = 0; i < count; i++)
        vector[i] = (struct iovec){(void *)parts[i].data, parts[i].len};
    struct msghdr message = {.msg_iov = vector, .msg_iovlen = count};
    return negated_errno_if_failed(sendmsg(wire->fd, &message, MSG_NOSIGNAL));
}

void wire_acknowledge(struct wire *wire) {
    if (is_tcp(wire))
        enable(wire, IPPROTO_TCP, TCP_QUICKACK);
}

void wire_end(struct wire *wire) {
    shutdown(wire->fd, SHUT_WR);
}

const char *wire_failure(struct wire *wire) {
    if (wire->failure != NULL)
        return wire->failure;
    int number = 0;
    getsockopt(wire->fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    return strerror(number != 0 ? number : ECONNRESET);
}

void wire_close(struct wire *wire) {
    wire->os->socket_count -= wire->descriptors;
    if (wire->dial != NULL)
        dial_cancel(wire->dial);
    if (wire->fd < 0) {
        free(wire);
        return;
    }
    uv_close((uv_handle_t *)&wire->poll, free_handle_owner);
    close(wire->fd);
}

struct address wire_local_address(const struct wire *wire) {
    return address_of_descriptor(wire->fd);
}

struct address wire_peer_address(const struct wire *wire) {
    return address_describe(&wire->peer);
}
