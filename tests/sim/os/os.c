/* A simulated process: its turns, and its life from boot to exit or crash. */
#include "os/wire.h"
#include "sim/os/disk.h"
#include "sim/os/world.h"

#include <sanitizer/lsan_interface.h>
#include <stdio.h>

#pragma weak __lsan_ignore_object

#define WORLD_START_MS UINT64_C(1767225600000) /* 2026-01-01 */
enum { MAX_TURN_US = 40, LONGEST_RUN_MS = 24 * 3600 * 1000 };

struct loop *os_loop(struct os *os) {
    return &os->loop;
}

struct socket_set *os_sockets(struct os *os) {
    return os->sockets;
}

uint64_t os_clock_ns(struct os *os) {
    return (sim_now_us(os->sim) + os->clock_offset_us) * 1000;
}

void os_random(struct os *os, void *out, size_t len) {
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)out)[i] = (uint8_t)sim_random(os->sim, 256);
}

void os_set_clocks(struct os *os) {
    uint64_t now_us = sim_now_us(os->sim);
    os->loop.now_ms = (now_us + os->clock_offset_us) / US_PER_MS;
    os->loop.wall_ms =
        WORLD_START_MS + now_us / US_PER_MS + (uint64_t)os->host->conditions.wall_clock_offset_ms;
}

uint64_t os_next_turn_us(const struct os *os) {
    if (os->is_paused)
        return UINT64_MAX;
    int64_t timeout_ms = loop_timeout_ms(&os->loop);
    if (os->has_network_news || timeout_ms == 0)
        return os->busy_until_us;
    uint64_t due_us = jobs_next_due_us(os);
    if (timeout_ms > 0)
        due_us = min_u64(due_us, (os->loop.now_ms + (uint64_t)timeout_ms) * US_PER_MS -
                                     os->clock_offset_us);
    return max_u64(due_us, os->busy_until_us);
}

void os_take_turn(struct os *os) {
    struct sim *sim = os->sim;
    os_set_clocks(os);
    os->busy_until_us = sim_now_us(sim) + 1 + sim_random(sim, MAX_TURN_US);
    sim->in_turn = os;
    if (setjmp(sim->halted) == 0) {
        jobs_advance(os, sim_now_us(sim));
        network_raise_events(os);
        loop_run_turn(&os->loop);
        socket_set_end_turn(os->sockets);
    }
    sim->in_turn = NULL;
}

static bool is_stopping(void *os) {
    return ((struct os *)os)->is_stopping;
}

void os_run(struct os *os) {
    os->sim->lingering = os_has_crashed(os) ? os : NULL;
    bool stopped = sim_run_until(os->sim, is_stopping, os, LONGEST_RUN_MS);
    assert(stopped && "nothing called os_stop in a day of virtual time");
    os->sim->lingering = NULL;
    os->is_stopping = false;
}

void os_set_busy_poll(struct os *os, uint64_t limit_us) {
    (void)os, (void)limit_us; /* waking takes no virtual time */
}

void os_stop(struct os *os) {
    os->is_stopping = true;
}

void os_halt(struct os *os) {
    assert(os->sim->in_turn == os && "a process halted outside its turn");
    if (!os_has_crashed(os)) {
        sim_crash(os->host, SIM_KILL);
        os->host->has_halted = true;
    }
    longjmp(os->sim->halted, 1);
}

static void show_log_line(void *ctx, struct bytes line) {
    const struct os *os = ctx;
    if (!os_has_crashed(os))
        (void)fprintf(stderr, "%s: %.*s", os->host->name, BYTES_ARG(line));
}

struct os *sim_boot(struct sim_host *host) {
    assert(host->process == NULL);
    struct os *os = memory_alloc(sizeof *os);
    *os = (struct os){
        .sim = host->sim,
        .host = host,
        .disk = host->disk,
        .clock_offset_us = (1 + sim_random(host->sim, 1000000)) * US_PER_MS,
    };
    host->process = os;
    if (host->is_off)
        host->powered_since_us = sim_now_us(host->sim);
    host->is_off = host->has_halted = false;
    uint64_t key = os_random_u64(os);
    loop_init(&os->loop, (struct hash_key){key, ~key});
    if (host->sim->shows_logs) {
        os->loop.logger.level = LEVEL_DEBUG;
        os->loop.logger.write = show_log_line;
        os->loop.logger.context = os;
    }
    os_set_clocks(os);
    os->sockets = socket_set_new(os);
    return os;
}

struct os *os_new(struct error *err) {
    (void)err;
    struct os *os = sim_boot(sim_add_host(sim_new(0), "localhost"));
    os->owns_world = true;
    return os;
}

void os_free(struct os **owner) {
    struct os *os = *owner;
    if (os == NULL)
        return;
    while (!list_is_empty(&os->jobs))
        jobs_advance(os, jobs_next_due_us(os));
    socket_set_free(&os->sockets);
    assert(list_is_empty(&os->wires) && list_is_empty(&os->listeners));
    if (os_has_crashed(os))
        disk_free(os->disk);
    else
        os->host->process = NULL;
    if (os->owns_world)
        sim_free(&os->sim);
    loop_free(&os->loop);
    free(os);
    *owner = NULL;
}

struct os *sim_process(const struct sim_host *host) {
    return host->process;
}

bool sim_has_halted(const struct sim_host *host) {
    return host->has_halted;
}

void sim_crash(struct sim_host *host, enum sim_crash kind) {
    struct os *os = host->process;
    host->process = NULL;
    host->changes_until_crash = 0;
    if (os != NULL) {
        os->is_paused = false;
        network_drop_process(os, kind);
        host->disk = disk_copy(os->disk);
    }
    if (kind == SIM_POWER_LOSS) {
        host->is_off = true;
        disk_lose_power(host->disk, host->sim);
    }
}

void sim_crash_at_change(struct sim_host *host, unsigned count, enum sim_crash kind) {
    host->changes_until_crash = count;
    host->coming_crash = kind;
}

void sim_abandon(struct os **os, const void *state) {
    assert(os_has_crashed(*os));
    disk_free((*os)->disk);
    if (__lsan_ignore_object != NULL) {
        __lsan_ignore_object(*os);
        __lsan_ignore_object(state);
    }
    *os = NULL;
}

void sim_pause(struct sim_host *host, bool paused) {
    if (host->process != NULL)
        host->process->is_paused = paused;
}
