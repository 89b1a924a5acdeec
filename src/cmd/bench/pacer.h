/* pacer.h: the schedule of a fixed rate. The loop's timers count in milliseconds, which is longer
 * than the latencies measured, so this has a kernel timer of its own. */
#pragma once

#include "cmd/bench/driver.h"

struct pacer {
    uint64_t rate, start_ns;
    int descriptor;
    struct watch *watch;
    uint64_t armed_ns; /* 0 while disarmed */
};

/* `due` is called in every turn from the time set with pacer_wake_at, until that is called anew. */
bool pacer_start(struct pacer *pacer, struct driver *driver, uint64_t rate, void (*due)(void *ctx),
                 void *ctx);
void pacer_stop(struct pacer *pacer); /* harmless on a zeroed one */

uint64_t pacer_due_ns(const struct pacer *pacer, uint64_t message); /* counted from 0 */
void pacer_wake_at(struct pacer *pacer, uint64_t time_ns);          /* 0 is never */
