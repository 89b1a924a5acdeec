/* load.h: what the parts of one run share. */
#pragma once

#include "cmd/bench/results.h"
#include "cmd/bench/topology.h"

struct load {
    const struct bench_options *options;
    struct driver driver;
    struct target target, consumer_target;
    struct topology topology;
    struct pattern pattern;
    struct buffer body; /* with a zero stamp, for a dialect */
    struct results results;
    struct traffic *traffic;
    struct task advance; /* scheduled whenever counts have changed or a socket has room */
};

static inline void load_advance(struct load *load) {
    task_schedule(load->driver.loop, &load->advance);
}
