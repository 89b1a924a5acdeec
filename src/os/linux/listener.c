#include "base/numbers.h"
#include "os/linux/machine.h"
#include "os/wire.h"

#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BACKLOG = 65535, /* the kernel lowers it to net.core.somaxconn */
    ACCEPTS_PER_TURN = 16,
    RETRY_MS = 100,
};

struct listener {
    struct os *os;
    int fd; /* -1 once closed */
    char *path;
    enum socket_rank rank;
    struct tls_context *tls;
    const struct tcp_options *tcp;
    void (*accepted)(void *ctx, struct socket *socket);
    void *ctx;
    uv_poll_t poll;
    struct timer retry;
};

static void on_incoming(uv_poll_t *poll, int status, int events);

static void on_retry(struct timer *timer) {
    struct listener *listener = container_of(timer, struct listener, retry);
    uv_poll_start(&listener->poll, UV_READABLE, on_incoming);
}

static void refuse(struct listener *listener, int fd) {
    close(fd);
    logger_write(&listener->os->loop.logger, LEVEL_WARNING,
                 "refused a connection: out of file descriptors, with %" PRIu64
                 " sockets open and a limit of %" PRIu64 " files (ulimit -n)",
                 listener->os->socket_count, listener->os->descriptor_limit);
}

/* A connection that cannot be accepted would hang in the backlog and keep the loop spinning. */
static void recover_from_shortage(struct listener *listener) {
    struct os *os = listener->os;
    close(os->spare_fd);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0) {
        refuse(listener, fd);
    } else if (errno != EAGAIN) {
        uv_poll_stop(&listener->poll);
        timer_start(&os->loop, &listener->retry, RETRY_MS);
    }
    os->spare_fd = open("/", O_PATH | O_CLOEXEC);
}

static void set_option(int fd, int level, int option, uint32_t value) {
    setsockopt(fd, level, option, &(int){(int)value}, sizeof(int));
}

/* Its sockets inherit the buffers. A second listen changes only the backlog. */
static void tune_listener(int fd, const struct tcp_options *tcp) {
    if (tcp->send_buffer_bytes != 0)
        set_option(fd, SOL_SOCKET, SO_SNDBUF, tcp->send_buffer_bytes);
    if (tcp->receive_buffer_bytes != 0)
        set_option(fd, SOL_SOCKET, SO_RCVBUF, tcp->receive_buffer_bytes);
    if (tcp->backlog != 0)
        listen(fd, (int)tcp->backlog);
}

/* The first two undo what wire_adopt sets. */
static void tune_socket(int fd, const struct tcp_options *tcp) {
    if (!tcp->no_delay)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
    if (!tcp->keep_alive)
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 0);
    if (tcp->type_of_service != 0) {
        set_option(fd, IPPROTO_IP, IP_TOS, tcp->type_of_service);
        set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, tcp->type_of_service);
    }
    if (tcp->priority != 0)
        set_option(fd, SOL_SOCKET, SO_PRIORITY, tcp->priority);
}

static bool accept_one(struct listener *listener) {
    union socket_address peer = {0};
    int fd =
        accept4(listener->fd, &peer.any, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
            recover_from_shortage(listener);
        return false;
    }
    if (!descriptors_admit(listener->os, listener->rank)) {
        refuse(listener, fd);
        return true;
    }
    struct wire *wire = wire_new(listener->os);
    wire_adopt(wire, fd, &peer);
    if (listener->tcp != NULL)
        tune_socket(fd, listener->tcp);
    listener->accepted(listener->ctx, socket_accept(listener->os, wire, listener->tls));
    return true;
}

static void on_incoming(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct listener *listener = poll->data;
    os_begin_turn(listener->os);
    /* A connection may displace another, some of whose descriptors stay open until the turn ends.
     */
    uint64_t most = min_u64(ACCEPTS_PER_TURN, listener->os->essential_sockets / 4);
    for (uint64_t i = 0; i < most && listener->fd >= 0; i++)
        if (!accept_one(listener))
            break;
}

/* The next three return a listening descriptor or a negative errno. */
static int finish_listening(int fd, int bound) {
    int failure = bound < 0 ? bound : (int)negated_errno_if_failed(listen(fd, BACKLOG));
    if (failure == 0)
        return fd;
    close(fd);
    return failure;
}

static int listen_on_address(const struct sockaddr *address, socklen_t len) {
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    return finish_listening(fd, (int)negated_errno_if_failed(bind(fd, address, len)));
}

static int listen_on_path(const char *path) {
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    fchmod(fd, S_IRUSR | S_IWUSR); /* bind makes the file with this mode, so it is never open */
    return finish_listening(fd, address_use_path(fd, path, true));
}

static int listen_everywhere(uint16_t port) {
    union socket_address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    union socket_address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    int fd = listen_on_address(&v6.any, sizeof v6.v6);
    return fd == -EAFNOSUPPORT ? listen_on_address(&v4.any, sizeof v4.v4) : fd;
}

/* Of a name's addresses, the one for IPv4 is the one that every client tries. */
static int listen_on_one_of(const struct addrinfo *addresses) {
    const struct addrinfo *chosen = addresses;
    for (const struct addrinfo *next = chosen->ai_next; next != NULL; next = next->ai_next)
        if (chosen->ai_family != AF_INET && next->ai_family == AF_INET)
            chosen = next;
    return listen_on_address(chosen->ai_addr, chosen->ai_addrlen);
}

/* Returns NULL, or why it failed. */
static const char *listen_on(struct endpoint where, int *fd) {
    if (where.path != NULL) {
        *fd = listen_on_path(where.path);
    } else if (where.host == NULL) {
        *fd = listen_everywhere(where.port);
    } else {
        struct addrinfo *addresses;
        const char *failure = address_resolve(where.host, where.port, &addresses);
        if (failure != NULL)
            return failure;
        *fd = listen_on_one_of(addresses);
        freeaddrinfo(addresses);
    }
    return *fd < 0 ? strerror(-*fd) : NULL;
}

struct listener *listener_open(struct os *os, struct endpoint where, struct tls_context *tls,
                               void (*accepted)(void *ctx, struct socket *socket), void *ctx,
                               struct error *err) {
    int fd = -1;
    const char *failure = listen_on(where, &fd);
    if (failure != NULL) {
        if (where.path != NULL)
            error_set(err, REPLY_PLAIN, "cannot listen on %s: %s", where.path, failure);
        else
            error_set(err, REPLY_PLAIN, "cannot listen on %s:%u: %s",
                      where.host != NULL ? where.host : "*", where.port, failure);
        return NULL;
    }
    if (where.tcp != NULL)
        tune_listener(fd, where.tcp);
    struct listener *listener = memory_alloc(sizeof *listener);
    *listener = (struct listener){
        .os = os,
        .fd = fd,
        .path = where.path != NULL ? memory_strdup(where.path) : NULL,
        .rank = !where.is_essential  ? RANK_CLIENT
                : where.path == NULL ? RANK_PEER
                                     : RANK_OPERATOR,
        .tls = tls,
        .tcp = where.tcp,
        .accepted = accepted,
        .ctx = ctx,
        .retry = {.run = on_retry},
    };
    uv_poll_init(&os->uv, &listener->poll, fd);
    listener->poll.data = listener;
    uv_poll_start(&listener->poll, UV_READABLE, on_incoming);
    return listener;
}

void listener_close(struct listener **owner) {
    struct listener *listener = *owner;
    if (listener == NULL)
        return;
    timer_stop(&listener->os->loop, &listener->retry);
    uv_close((uv_handle_t *)&listener->poll, free_handle_owner);
    close(listener->fd);
    listener->fd = -1;
    if (listener->path != NULL)
        unlink(listener->path);
    free(listener->path);
    *owner = NULL;
}

struct address listener_address(const struct listener *listener) {
    return address_of_descriptor(listener->fd);
}
