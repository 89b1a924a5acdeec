/* process.h: the process and its host: signals, other libraries' descriptors, and what it uses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct os;
struct watch;

/* Calls `ready` on the loop, before the turn's tasks, in each turn in which `fd` is readable. The
 * descriptor stays the caller's, and must stay open until the watch is closed. */
struct watch *watch_descriptor(struct os *os, int fd, void (*ready)(void *ctx), void *ctx);

/* Calls `ready` on the loop after the process has been sent the signal. */
struct watch *watch_signal(struct os *os, int signal_number, void (*ready)(void *ctx), void *ctx);

void watch_close(struct watch **watch); /* from `ready` too; harmless if NULL */

/* Each of these asks the kernel, which takes some microseconds. */
uint64_t process_resident_bytes(struct os *os);
uint64_t process_memory_limit_bytes(struct os *os); /* the host's, or its cgroup's if lower */
uint64_t process_cpu_ms(struct os *os);             /* user and system time of all threads */

/* What ulimit -v and -d allow, or UINT64_MAX, and how much of that is taken. They count memory from
 * when it is allocated, resident or not, and an allocation beyond them fails. */
struct memory_cap {
    uint64_t limit_bytes, used_bytes;
};
struct memory_cap process_memory_cap(struct os *os);

/* Hands the allocator's free pages back to the kernel, so that the resident size can fall. */
void process_trim_memory(struct os *os);

struct descriptor_usage {
    uint64_t open, limit;           /* of every kind */
    uint64_t sockets, socket_limit; /* those of socket.h; the gap to `limit` is kept for files */
};
struct descriptor_usage process_descriptors(struct os *os);

/* How many descriptors are kept for the store, at least 24, and for the clients of all ports. */
uint64_t process_file_limit(struct os *os);
uint64_t process_socket_limit(struct os *os);

/* How long turns take, which is how long a ready socket or timer can be kept waiting. */
struct loop_lag {
    uint64_t turns, busy_ns; /* since the start */
    uint64_t recent_max_ns;  /* the longest turn of the last five to ten seconds */
};
struct loop_lag process_loop_lag(struct os *os);

unsigned process_processor_count(struct os *os);
int process_id(struct os *os);

/* Sends a state such as "READY=1" to systemd, if that started the process. */
void process_notify_supervisor(struct os *os, const char *state);
