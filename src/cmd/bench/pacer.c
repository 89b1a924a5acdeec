#include "cmd/bench/pacer.h"

#include "os/os.h"
#include "os/process.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define SECOND_NS UINT64_C(1000000000)

bool pacer_start(struct pacer *pacer, struct driver *driver, uint64_t rate, void (*due)(void *ctx),
                 void *ctx) {
    int descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (descriptor < 0)
        return driver_fail(driver, "cannot make a timer: %s", strerror(errno));
    *pacer = (struct pacer){.rate = rate,
                            .start_ns = os_clock_ns(driver->os),
                            .descriptor = descriptor,
                            .watch = watch_descriptor(driver->os, descriptor, due, ctx)};
    return true;
}

void pacer_stop(struct pacer *pacer) {
    if (pacer->watch == NULL)
        return;
    watch_close(&pacer->watch);
    close(pacer->descriptor);
}

uint64_t pacer_due_ns(const struct pacer *pacer, uint64_t message) {
    return pacer->start_ns + message / pacer->rate * SECOND_NS +
           message % pacer->rate * SECOND_NS / pacer->rate;
}

void pacer_wake_at(struct pacer *pacer, uint64_t time_ns) {
    if (time_ns == pacer->armed_ns)
        return;
    pacer->armed_ns = time_ns;
    /* Setting the timer also forgets that it has expired, so it is never read. */
    struct itimerspec when = {
        .it_value = {(time_t)(time_ns / SECOND_NS), (long)(time_ns % SECOND_NS)}};
    timerfd_settime(pacer->descriptor, TFD_TIMER_ABSTIME, &when, NULL);
}
