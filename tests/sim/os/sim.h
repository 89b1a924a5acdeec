/* sim.h: simulated machines behind the headers of src/os. Hosts, their disks and the network
 * between them live in one thread, in virtual time, and every choice comes from one seed, so a run
 * can be repeated exactly. A test that includes this header is linked against them.
 *
 *     struct sim *sim = sim_new(seed);
 *     struct sim_host *host = sim_add_host(sim, "a");
 *     struct os *os = sim_boot(host);
 *     ...start some work on os...
 *     assert_true(sim_run_until(sim, is_done, &work, 5000));
 *     os_free(&os);
 *     sim_free(&sim);
 *
 * os_new is a host in a world of its own, and os_run runs the world that its machine is in. */
#pragma once

#include "os/os.h"

struct sim;
struct sim_host;

struct sim *sim_new(uint64_t seed);
void sim_free(struct sim **sim); /* after os_free or sim_abandon of every process */

uint64_t sim_now_us(const struct sim *sim);
uint64_t sim_random(struct sim *sim, uint64_t bound); /* below `bound`, which is not 0 */
bool sim_chance(struct sim *sim, unsigned percent);

/* Writes the logs of processes booted from now on to standard error. So does SIM_LOG=1. */
void sim_show_logs(struct sim *sim);

void sim_run_for(struct sim *sim, uint64_t ms);
/* Asks `is_done` after every turn. False if it still says no after `limit_ms`. */
bool sim_run_until(struct sim *sim, bool (*is_done)(void *ctx), void *ctx, uint64_t limit_ms);
bool sim_run_until_us(struct sim *sim, bool (*is_done)(void *ctx), void *ctx, uint64_t limit_us);

/* ---- Hosts and their processes ---- */

/* Others connect to it by `name`; "localhost" and "127.0.0.1" are a host's names for itself. Its
 * disk starts as an empty "/", which is also the working directory. */
struct sim_host *sim_add_host(struct sim *sim, const char *name);

/* Starts the host's one process, powering the host on if need be. os_free is a clean exit. */
struct os *sim_boot(struct sim_host *host);
struct os *sim_process(const struct sim_host *host); /* NULL after an exit or a crash */
bool sim_has_halted(const struct sim_host *host);    /* its last process called os_halt */

enum sim_crash {
    SIM_KILL,       /* connections are closed, and what was written stays in the page cache */
    SIM_POWER_LOSS, /* peers hear nothing; each unsynced write, size and directory entry is kept,
                     * lost or torn. Synced bytes that were not written to again are safe. */
};

/* The host is free to boot again at once. The old process gets no more turns, and is left with a
 * private copy of the disk and no network. So a test can still tear it down in good order: close
 * things, call os_run if that takes turns, and then os_free, which completes the jobs. */
void sim_crash(struct sim_host *host, enum sim_crash kind);

/* Crashes just before the disk's `count`th next write, sync or other change, in the middle of a job
 * if that is where it falls. A count of 0 disarms it. sim_process tells when it has happened. */
void sim_crash_at_change(struct sim_host *host, unsigned count, enum sim_crash kind);

/* Instead of tearing a crashed or halted process down: tells LeakSanitizer that it, and all that
 * can be reached from `state`, was left behind on purpose. */
void sim_abandon(struct os **os, const void *state);

/* As SIGSTOP and SIGCONT: no turns and no jobs, while its kernel goes on taking connections. */
void sim_pause(struct sim_host *host, bool paused);

/* Change any of these at any time. They belong to the host, and outlive its processes. */
struct sim_conditions {
    uint64_t job_delay_us;       /* a job takes up to this long; 400 at first */
    uint64_t disk_bytes;         /* files that would outgrow it get -ENOSPC; 1 TiB at first */
    uint64_t disk_files;         /* likewise for inodes, unless it is 0, as at first */
    uint64_t open_files;         /* more at once get -EMFILE, unless it is 0, as at first */
    int read_error, write_error; /* while not 0, every such call fails with this errno */
    int sync_error;              /* the same, and what was unsynced never reaches the disk */
    uint64_t resident_bytes;     /* what process.h reports */
    uint64_t memory_limit_bytes;
    int64_t wall_clock_offset_ms;
};
struct sim_conditions *sim_conditions(struct sim_host *host);

struct sim_disk_counts {
    uint64_t writes, written_bytes, syncs, read_bytes;
    uint64_t refusals; /* for lack of space, inodes or descriptors */
};
struct sim_disk_counts sim_disk_counts(const struct sim_host *host);

void sim_replace_disk(struct sim_host *host); /* with an empty one, while no process runs */
void sim_copy_disk(struct sim_host *to, const struct sim_host *from); /* likewise */

/* A copy of the file system as it is. Restoring it, while no process runs, uses it up. */
struct disk *sim_save_disk(const struct sim_host *host);
void sim_restore_disk(struct sim_host *host, struct disk *saved);

/* Loses what some segment has gained since its last sync, unless it is written again. Each
 * descriptor that is open on it now reports the error once, at a sync. False if there is no such
 * segment. */
bool sim_fail_writeback(struct sim_host *host);

uint64_t sim_used_files(const struct sim_host *host); /* inodes */

/* Flips a bit of a file, on the disk and in the page cache. False if there is no such byte. */
bool sim_flip_bit(struct sim_host *host, const char *path, uint64_t offset, unsigned bit);

/* ---- The network ---- */

/* One direction between two hosts. As with TCP, bytes arrive in order and split anywhere, and a cut
 * holds them back until it is mended. */
struct sim_link {
    uint64_t delay_us; /* bytes take up to this long; 200 at first */
    bool is_cut;
};
struct sim_link *sim_link(struct sim_host *from, struct sim_host *to);
void sim_partition(struct sim_host *a, struct sim_host *b, bool is_cut); /* both directions */

/* Breaks the connections between two hosts, losing the bytes that were on their way. */
void sim_reset_connections(struct sim_host *a, struct sim_host *b);
