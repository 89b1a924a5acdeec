/* world.h: what the files of the simulated machine share. */
#pragma once

#include "base/loop.h"
#include "base/numbers.h"
#include "sim/os/sim.h"

#include <setjmp.h>

enum { SIM_MAX_HOSTS = 16, US_PER_MS = 1000 };

struct sim {
    uint64_t random_state;
    /* The network's timers. Its clock is the world's, and counts microseconds. */
    struct loop agenda;
    struct sim_host *hosts[SIM_MAX_HOSTS];
    size_t host_count;
    struct list connections;
    struct os *in_turn; /* the process whose code is running, and where os_halt leaves it for */
    jmp_buf halted;
    struct os *lingering; /* a crashed process that is being torn down with os_run */
    bool shows_logs;
};

struct sim_host {
    struct sim *sim;
    char *name;
    size_t number;
    struct os *process;
    struct disk *disk;
    struct sim_conditions conditions;
    struct sim_link links[SIM_MAX_HOSTS]; /* by the number of the host they lead to */
    struct sim_disk_counts counts;
    unsigned changes_until_crash;
    enum sim_crash coming_crash;
    uint64_t powered_since_us;
    uint16_t last_port;
    bool is_off, has_halted;
};

struct os {
    struct loop loop;
    struct sim *sim;
    struct sim_host *host;
    struct disk *disk; /* the host's, or its own after a crash */
    struct socket_set *sockets;
    struct list wires, listeners, jobs;
    struct list due_wires;    /* taken out of `wires` until their event of this turn */
    uint64_t journal_free_us; /* when the journal's lane will have finished what it was given */
    uint64_t clock_offset_us; /* monotonic clocks of different boots have nothing in common */
    uint64_t busy_until_us;
    bool has_network_news;
    bool is_paused, is_stopping, owns_world;
};

static inline bool os_has_crashed(const struct os *os) {
    return os->host->process != os;
}

void os_set_clocks(struct os *os);
uint64_t os_next_turn_us(const struct os *os); /* UINT64_MAX if it waits for nothing but news */
void os_take_turn(struct os *os);

uint64_t jobs_next_due_us(const struct os *os);
void jobs_advance(struct os *os, uint64_t until_us);

void network_raise_events(struct os *os);
void network_drop_process(struct os *os, enum sim_crash kind);
void network_free(struct sim *sim);
