/* machine.h: what the files of the Linux backend share. */
#pragma once

#include "base/loop.h"
#include "os/os.h"
#include "os/socket.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <uv.h>

struct wire;

struct os {
    struct loop loop;
    uv_loop_t uv;
    uv_timer_t alarm; /* ends the sleep when the loop's first timer is due */
    bool is_stopping;
    struct polling {
        uint64_t limit_ns;
        uint64_t exchanges; /* turns in a row that each began soon after the last, and wrote */
        uint64_t skipped;   /* how many of those it takes before the loop polls again */
        bool has_written;   /* to a socket, in this turn */
    } polling;

    uint64_t turn_start_ns; /* 0 between turns */
    uint64_t busy_ns;
    uint64_t lag_window;    /* the number of the current window */
    uint64_t longest_ns[2]; /* turn, in the current window and the one before */

    struct workers *workers;
    struct socket_set *sockets;
    struct log_writer *log_writer; /* NULL if the loop writes the log itself */
    int statm_fd;                  /* kept open, so that measuring memory needs no descriptor */

    uint64_t descriptor_limit, file_limit;
    uint64_t socket_count, socket_limit; /* in descriptors */
    uint64_t essential_sockets;          /* that may be open beyond socket_limit */
    int spare_fd; /* given up for a moment to refuse a connection when none is left */
};

/* Sets the loop's clocks, unless this turn has already. Every callback from libuv starts with it.
 */
void os_begin_turn(struct os *os);

static inline int64_t negated_errno_if_failed(int64_t result) {
    return result < 0 ? -errno : result;
}

/* A close callback for a handle whose `data` is the allocation that holds it. */
static inline void free_handle_owner(uv_handle_t *handle) {
    free(handle->data);
}

/* Returns 0 or an errno, which thread_require logs before it halts. */
int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);
void thread_require(struct os *os, int failure);

/* Gives the log's last lines a moment to be written. */
void standard_error_finish(struct os *os);

enum socket_rank { RANK_CLIENT, RANK_PEER, RANK_OPERATOR };

void descriptors_claim(struct os *os);
bool descriptors_admit(const struct os *os, enum socket_rank rank); /* one more socket */

struct workers *workers_new(struct os *os); /* NULL, with errno set, on failure */
void workers_free(struct workers *workers); /* after every job has completed */

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct address address_describe(const union socket_address *address);
struct address address_of_descriptor(int fd);

/* May block. Returns NULL, or why there is no address. The caller frees *found. */
const char *address_resolve(const char *host, uint16_t port, struct addrinfo **found);

/* Binds or connects a Unix socket, however long its path. Returns 0 or a negative errno. */
int address_use_path(int fd, const char *path, bool to_listen);

struct wire *wire_new(struct os *os);
void wire_adopt(struct wire *wire, int fd, const union socket_address *peer);
