/* An address that drops packets must not hide the next one, so attempts start a moment apart and
 * run side by side until one succeeds, as in RFC 8305. */
#include "os/linux/dial.h"

#include "os/job.h"

#include <arpa/inet.h>
#include <unistd.h>

enum { ATTEMPT_DELAY_MS = 250 };

struct attempt {
    struct dial *dial;
    int fd;
    uv_poll_t poll;
    struct list_node in_dial;
};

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
    struct timer delay;
    struct list attempts;
};

/* Returns its descriptor, still open. */
static int end_attempt(struct attempt *attempt) {
    list_remove(&attempt->in_dial);
    uv_close((uv_handle_t *)&attempt->poll, free_handle_owner);
    return attempt->fd;
}

static void dial_free(struct dial *dial) {
    for (struct list_node *n; (n = list_first(&dial->attempts)) != NULL;)
        close(end_attempt(container_of(n, struct attempt, in_dial)));
    timer_stop(&dial->os->loop, &dial->delay);
    task_cancel(&dial->step);
    if (dial->addresses != NULL)
        freeaddrinfo(dial->addresses);
    free(dial->host);
    free(dial->path);
    free(dial);
}

static void finish(struct dial *dial, int fd) {
    dial->done(dial->ctx, fd, dial->failure);
    dial_free(dial);
}

static void note_failure(struct dial *dial, int fd, int number) {
    dial->failure = strerror(number);
    if (fd >= 0)
        close(fd);
}

static void on_attempt_ended(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct attempt *attempt = poll->data;
    struct dial *dial = attempt->dial;
    os_begin_turn(dial->os);
    int fd = end_attempt(attempt);
    int number = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    if (number == 0) {
        finish(dial, fd);
        return;
    }
    note_failure(dial, fd, number);
    task_schedule(&dial->os->loop, &dial->step);
}

static void attempt_address(struct dial *dial, const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS)) {
        note_failure(dial, fd, errno);
        task_schedule(&dial->os->loop, &dial->step);
        return;
    }
    struct attempt *attempt = memory_alloc(sizeof *attempt);
    *attempt = (struct attempt){.dial = dial, .fd = fd};
    list_push_back(&dial->attempts, &attempt->in_dial);
    uv_poll_init(&dial->os->uv, &attempt->poll, fd);
    attempt->poll.data = attempt;
    uv_poll_start(&attempt->poll, UV_WRITABLE, on_attempt_ended);
    timer_start(&dial->os->loop, &dial->delay, ATTEMPT_DELAY_MS);
}

static int connect_path(struct dial *dial) { /* which succeeds or fails at once */
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int failure = fd < 0 ? -errno : address_use_path(fd, dial->path, false);
    if (failure == 0)
        return fd;
    note_failure(dial, fd, -failure);
    return -1;
}

static void step(struct task *task) {
    struct dial *dial = container_of(task, struct dial, step);
    const struct addrinfo *address = dial->next;
    if (address != NULL) {
        dial->next = address->ai_next;
        attempt_address(dial, address);
    } else if (list_is_empty(&dial->attempts)) {
        finish(dial, dial->path != NULL ? connect_path(dial) : -1);
    }
}

static void on_delay_over(struct timer *timer) {
    struct dial *dial = container_of(timer, struct dial, delay);
    task_schedule(&dial->os->loop, &dial->step);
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
        .delay = {.run = on_delay_over},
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
