/* driver.h: lets straight-line code wait on the event loop, and keeps a run's first failure.
 *
 *     while (!done)
 *         if (!driver_await(driver, "an answer"))
 *             return false;
 */
#pragma once

#include "base/error.h"
#include "base/loop.h"

struct driver {
    struct os *os;
    struct loop *loop;
    uint64_t timeout_ms;
    uint64_t active_ms; /* when something last moved */
    bool failed, stalled, interrupted;
    bool defers_interrupt; /* driver_await lets one signal pass, and clears this to say so */
    struct error failure;
    struct timer watchdog;
    struct watch *signals[2];
};

bool driver_init(struct driver *driver, uint64_t timeout_ms, struct error *err);
void driver_free(struct driver *driver);

enum wake_reason { WAKE_CALLED, WAKE_FAILED, WAKE_STALLED, WAKE_INTERRUPTED };

/* Runs the loop until driver_wake, a failure or a signal, or unless `patient` until nothing has
 * moved for the timeout. */
enum wake_reason driver_run(struct driver *driver, bool patient);

/* The same, where anything but driver_wake is a failure to get `what`. */
bool driver_await(struct driver *driver, const char *what);

void driver_wake(struct driver *driver);

static inline void driver_note_progress(struct driver *driver) {
    driver->active_ms = driver->loop->now_ms;
}

/* Always returns false. */
__attribute__((format(printf, 2, 3))) bool driver_fail(struct driver *driver, const char *format,
                                                       ...);
