#include "cmd/bench/driver.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "os/os.h"
#include "os/process.h"

#include <signal.h>

static void on_signal(void *ctx) {
    struct driver *driver = ctx;
    driver->interrupted = true;
    driver_wake(driver);
}

static void on_watchdog(struct timer *timer) {
    struct driver *driver = container_of(timer, struct driver, watchdog);
    uint64_t quiet_ms = driver->loop->now_ms - driver->active_ms;
    if (quiet_ms < driver->timeout_ms) {
        timer_start(driver->loop, timer, driver->timeout_ms - quiet_ms);
        return;
    }
    driver->stalled = true;
    driver_wake(driver);
}

bool driver_init(struct driver *driver, uint64_t timeout_ms, struct error *err) {
    *driver = (struct driver){.os = os_new(err), .timeout_ms = timeout_ms};
    if (driver->os == NULL)
        return false;
    driver->loop = os_loop(driver->os);
    driver->watchdog.run = on_watchdog;
    driver->signals[0] = watch_signal(driver->os, SIGINT, on_signal, driver);
    driver->signals[1] = watch_signal(driver->os, SIGTERM, on_signal, driver);
    return true;
}

void driver_free(struct driver *driver) {
    for (size_t i = 0; i < ARRAY_LEN(driver->signals); i++)
        watch_close(&driver->signals[i]);
    os_free(&driver->os);
}

enum wake_reason driver_run(struct driver *driver, bool patient) {
    if (driver->failed)
        return WAKE_FAILED;
    driver->stalled = driver->interrupted = false;
    driver_note_progress(driver);
    if (!patient)
        timer_start(driver->loop, &driver->watchdog, driver->timeout_ms);
    os_run(driver->os);
    timer_stop(driver->loop, &driver->watchdog);
    if (driver->failed)
        return WAKE_FAILED;
    return driver->interrupted ? WAKE_INTERRUPTED : driver->stalled ? WAKE_STALLED : WAKE_CALLED;
}

bool driver_await(struct driver *driver, const char *what) {
    enum wake_reason reason = driver_run(driver, false);
    if (reason == WAKE_STALLED)
        return driver_fail(driver, "waited %g s for %s", (double)driver->timeout_ms / 1000, what);
    if (reason == WAKE_INTERRUPTED && driver->defers_interrupt) {
        driver->defers_interrupt = false;
        return true;
    }
    if (reason == WAKE_INTERRUPTED)
        return driver_fail(driver, "interrupted while waiting for %s", what);
    return reason == WAKE_CALLED;
}

void driver_wake(struct driver *driver) {
    os_stop(driver->os);
}

bool driver_fail(struct driver *driver, const char *format, ...) {
    if (driver->failed)
        return false;
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    error_set(&driver->failure, REPLY_PLAIN, "%s", (const char *)text.data);
    buffer_free(&text);
    driver->failed = true;
    driver_wake(driver);
    return false;
}
