#include "os/linux/dial.h"

#include "os/job.h"

#include <arpa/inet.h>
#include <unistd.h>

struct dial {
    struct os *os;
    char *host, *path;
    uint16_t port;
    void (*done)(void *ctx, int fd, const char *failure); /* NULL once cancelled */
    void *ctx;

    struct job lookup;
    bool is_looking_up; /* then the fields below are the worker's */
    struct addrinfo *addresses, *next;
    const char *failure;

    struct task step;
    int fd;
    uv_poll_t *poll; /* of the attempt under way */
};

static void stop_polling(struct dial *dial) {
    if (dial->poll != NULL) {
        dial->poll->data = dial->poll;
        uv_close((uv_handle_t *)dial->poll, free_handle_owner);
    }
    dial->poll = NULL;
}

static void abandon_attempt(struct dial *dial) {
    stop_polling(dial);
    if (dial->fd >= 0)
        close(dial->fd);
    dial->fd = -1;
}

static void dial_free(struct dial *dial) {
    abandon_attempt(dial);
    task_cancel(&dial->step);
    if (dial->addresses != NULL)
        freeaddrinfo(dial->addresses);
    free(dial->host);
    free(dial->path);
    free(dial);
}

static void finish(struct dial *dial) {
    stop_polling(dial);
    int fd = dial->fd;
    dial->fd = -1;
    dial->done(dial->ctx, fd, dial->failure);
    dial_free(dial);
}

static void fail_attempt(struct dial *dial, int number) {
    dial->failure = strerror(number);
    abandon_attempt(dial);
    task_schedule(&dial->os->loop, &dial->step);
}

static void on_attempt_ended(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct dial *dial = poll->data;
    os_begin_turn(dial->os);
    int number = 0;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    if (number == 0)
        finish(dial);
    else
        fail_attempt(dial, number);
}

static void attempt_address(struct dial *dial, const struct addrinfo *address) {
    dial->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dial->fd < 0 ||
        (connect(dial->fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS)) {
        fail_attempt(dial, errno);
        return;
    }
    dial->poll = memory_alloc(sizeof *dial->poll);
    uv_poll_init(&dial->os->uv, dial->poll, dial->fd);
    dial->poll->data = dial;
    uv_poll_start(dial->poll, UV_WRITABLE, on_attempt_ended);
}

static void attempt_path(struct dial *dial) { /* which succeeds or fails at once */
    dial->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int failure = dial->fd < 0 ? -errno : address_use_path(dial->fd, dial->path, false);
    if (failure != 0) {
        dial->failure = strerror(-failure);
        abandon_attempt(dial);
    }
}

static void step(struct task *task) {
    struct dial *dial = container_of(task, struct dial, step);
    const struct addrinfo *address = dial->next;
    if (address != NULL) {
        dial->next = address->ai_next;
        attempt_address(dial, address);
        return;
    }
    if (dial->path != NULL)
        attempt_path(dial);
    finish(dial);
}

static void look_up(struct job *job) {
    struct dial *dial = container_of(job, struct dial, lookup);
    dial->failure = address_resolve(dial->host, dial->port, &dial->addresses);
    dial->next = dial->addresses;
}

static void on_looked_up(struct job *job) {
    struct dial *dial = container_of(job, struct dial, lookup);
    dial->is_looking_up = false;
    if (dial->done == NULL)
        dial_free(dial);
    else
        task_schedule(&dial->os->loop, &dial->step);
}

static bool is_numeric(const char *host) {
    struct in6_addr ignored;
    return inet_pton(AF_INET, host, &ignored) == 1 || inet_pton(AF_INET6, host, &ignored) == 1;
}

struct dial *dial_start(struct os *os, struct endpoint where,
                        void (*done)(void *ctx, int fd, const char *failure), void *ctx) {
    struct dial *dial = memory_alloc(sizeof *dial);
    *dial = (struct dial){
        .os = os,
        .host = memory_strdup(where.host != NULL ? where.host : "localhost"),
        .path = where.path != NULL ? memory_strdup(where.path) : NULL,
        .port = where.port,
        .done = done,
        .ctx = ctx,
        .lookup = {.run = look_up, .done = on_looked_up},
        .step = {.run = step, .phase = PHASE_CLIENT},
        .fd = -1,
    };
    if (dial->path == NULL && !is_numeric(dial->host)) {
        dial->is_looking_up = true;
        job_submit(os, JOB_LOOKUP, &dial->lookup);
        return dial;
    }
    if (dial->path == NULL)
        look_up(&dial->lookup);
    task_schedule(&os->loop, &dial->step);
    return dial;
}

void dial_cancel(struct dial *dial) {
    dial->done = NULL;
    if (!dial->is_looking_up)
        dial_free(dial);
}
