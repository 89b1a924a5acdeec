/* os.h: the machine that one node runs on. The headers of this folder are the seam between the
 * broker and the world: the linker puts either Linux or the simulator behind them. Everything is
 * called from the loop's thread unless it says otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct error;
struct loop;
struct os;

/* NULL, with the reason in `err`, if the kernel refuses. Raises the soft limit on descriptors to
 * the hard one, and ignores SIGPIPE and SIGXFSZ so that both become errors. */
struct os *os_new(struct error *err);

/* Waits for the jobs that were submitted and runs their completions, then drops the sockets that
 * are still closing. Close every other socket, listener and watch first. */
void os_free(struct os **os);

/* The node's loop, which the machine owns. Its clocks are set once per turn. */
struct loop *os_loop(struct os *os);

/* Sends the loop's log to standard error. Lines that its reader is too slow for are dropped. */
void os_log_to_standard_error(struct os *os);

/* Runs turns until os_stop. It may be called again afterwards. */
void os_run(struct os *os);
void os_stop(struct os *os);

/* Lets the loop poll for up to this long instead of sleeping, while events come that often. It
 * starts at 0, which is never. */
void os_set_busy_poll(struct os *os, uint64_t limit_us);

/* Ends the node at once, as a crash would: for a failed sync, after which nothing may be trusted.
 * Log the reason first. */
_Noreturn void os_halt(struct os *os);

/* A monotonic clock read now, for measuring. Any thread may call it. */
uint64_t os_clock_ns(struct os *os);

/* Unpredictable bytes, fit for keys and salts. */
void os_random(struct os *os, void *out, size_t len);
uint64_t os_random_u64(struct os *os);
