#include "base/numbers.h"
#include "os/linux/cgroup.h"
#include "os/linux/machine.h"
#include "os/process.h"
#include "os/wire.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

enum {
    NS_PER_MS = 1000 * 1000,
    MOST_POLLS_SKIPPED = 64,
    LAG_WINDOW_MS = 5000,
};

static uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + (uint64_t)now.tv_nsec;
}

uint64_t os_clock_ns(struct os *os) {
    (void)os;
    return clock_ns(CLOCK_MONOTONIC);
}

void os_random(struct os *os, void *out, size_t len) {
    (void)os;
    if (uv_random(NULL, NULL, out, len, 0, NULL) != 0)
        abort();
}

static void set_clocks(struct os *os, uint64_t now_ns) {
    os->loop.now_ms = now_ns / NS_PER_MS;
    os->loop.wall_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
}

void os_begin_turn(struct os *os) {
    if (os->turn_start_ns != 0)
        return;
    os->turn_start_ns = os_clock_ns(os);
    set_clocks(os, os->turn_start_ns);
}

static void record_lag(struct os *os, uint64_t took_ns) {
    uint64_t window = os->loop.now_ms / LAG_WINDOW_MS;
    if (window != os->lag_window) {
        os->longest_ns[1] = window == os->lag_window + 1 ? os->longest_ns[0] : 0;
        os->longest_ns[0] = 0;
        os->lag_window = window;
    }
    os->longest_ns[0] = max_u64(os->longest_ns[0], took_ns);
    os->busy_ns += took_ns;
}

struct loop_lag process_loop_lag(struct os *os) {
    record_lag(os, 0);
    return (struct loop_lag){os->loop.turn, os->busy_ns,
                             max_u64(os->longest_ns[0], os->longest_ns[1])};
}

static void finish_turn(struct os *os) {
    os_begin_turn(os);
    loop_run_turn(&os->loop);
    socket_set_end_turn(os->sockets);
    uint64_t now_ns = os_clock_ns(os);
    record_lag(os, now_ns - os->turn_start_ns);
    os->loop.now_ms = now_ns / NS_PER_MS; /* the sleep is measured from here */
    os->turn_start_ns = 0;
}

/* libuv runs timers before it sleeps as well as after, and would sleep on without this. */
static void on_alarm(uv_timer_t *alarm) {
    uv_stop(alarm->loop);
}

/* Returns whether something happened. It gives way to any other thread that wants the processor.
 * Half the limit is enough, since the waits that led here included the time to wake up. */
static bool poll_briefly(struct os *os, uint64_t began_ns) {
    do {
        uv_run(&os->uv, UV_RUN_NOWAIT);
        if (os->turn_start_ns != 0)
            return true;
        sched_yield();
    } while (os_clock_ns(os) - began_ns < os->polling.limit_ns / 2);
    return false;
}

static void sleep_for(struct os *os, int64_t timeout_ms) {
    if (timeout_ms > 0) {
        uv_update_time(&os->uv);
        uv_timer_start(&os->alarm, on_alarm, (uint64_t)timeout_ms, 0);
    } else {
        uv_timer_stop(&os->alarm);
    }
    uv_run(&os->uv, timeout_ms == 0 ? UV_RUN_NOWAIT : UV_RUN_ONCE);
}

void os_set_busy_poll(struct os *os, uint64_t limit_us) {
    /* Polling can take a whole processor, and a group that has spent its quota is stopped. */
    if (limit_us > 0 && cgroup_millicores(os) < 2000) {
        logger_write(&os->loop.logger, LEVEL_INFO,
                     "the loop does not poll (loop.busy_poll_us), because the cgroup's quota is "
                     "less than two processors");
        limit_us = 0;
    }
    os->polling = (struct polling){.limit_ns = limit_us * 1000};
}

/* Waking a processor from sleep is most of a round trip. So while each request comes close behind
 * the reply to the last, the loop waits for the next awake, and less and less often when that is in
 * vain. Nobody waits for a turn that writes nothing, such as one that reads an ack. */
static void take_turn(struct os *os) {
    struct polling *polling = &os->polling;
    int64_t timeout_ms = loop_timeout_ms(&os->loop);
    uint64_t began_ns = os_clock_ns(os);
    bool polls = timeout_ms != 0 && polling->exchanges > polling->skipped;
    bool has_caught = polls && poll_briefly(os, began_ns);
    if (!has_caught)
        sleep_for(os, timeout_ms);
    bool was_brief = os->turn_start_ns - began_ns < polling->limit_ns;
    finish_turn(os);
    bool was_in_vain = polls && !(has_caught && polling->has_written);
    if (was_in_vain)
        polling->skipped = min_u64(polling->skipped * 2 + 2, MOST_POLLS_SKIPPED);
    else if (polls)
        polling->skipped /= 2;
    if (timeout_ms != 0)
        polling->exchanges =
            was_brief && polling->has_written && !was_in_vain ? polling->exchanges + 1 : 0;
    polling->has_written = false;
}

void os_run(struct os *os) {
    set_clocks(os, os_clock_ns(os));
    while (!os->is_stopping)
        take_turn(os);
    os->is_stopping = false;
}

void os_stop(struct os *os) {
    os->is_stopping = true;
}

void os_halt(struct os *os) {
    standard_error_finish(os);
    _exit(EXIT_FAILURE);
}

struct loop *os_loop(struct os *os) {
    return &os->loop;
}

struct socket_set *os_sockets(struct os *os) {
    return os->sockets;
}

/* Batches of up to some megabytes come and go in every turn. By default the allocator hands that
 * memory back each time, and faulting it in again costs more than copying the messages. */
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, (int)(4 * MIB));
    mallopt(M_TRIM_THRESHOLD, (int)(16 * MIB));
}

struct os *os_new(struct error *err) {
    struct os *os = memory_zalloc(sizeof *os);
    int failure = uv_loop_init(&os->uv);
    if (failure == 0 && (os->workers = workers_new(os)) == NULL) {
        failure = -errno;
        uv_loop_close(&os->uv);
    }
    if (failure != 0) {
        error_set(err, REPLY_PLAIN, "cannot start the event loop: %s", strerror(-failure));
        free(os);
        return NULL;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    keep_freed_memory();
    descriptors_claim(os);
    os->statm_fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    uv_timer_init(&os->uv, &os->alarm);
    loop_init(&os->loop, (struct hash_key){os_random_u64(os), os_random_u64(os)});
    set_clocks(os, os_clock_ns(os));
    os->sockets = socket_set_new(os);
    return os;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void os_free(struct os **owner) {
    struct os *os = *owner;
    if (os == NULL)
        return;
    workers_free(os->workers);
    socket_set_free(&os->sockets);
    uv_walk(&os->uv, close_handle, NULL);
    uv_run(&os->uv, UV_RUN_DEFAULT);
    uv_loop_close(&os->uv);
    close(os->spare_fd);
    close(os->statm_fd);
    standard_error_finish(os);
    loop_free(&os->loop);
    free(os);
    *owner = NULL;
}
