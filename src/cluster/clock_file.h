/* clock_file.h: the file `clock`, from which a node that starts learns how long it was stopped. */
#pragma once

#include "os/boot.h"

/* One moment, on every clock that outlives the process. */
struct moment {
    uint64_t cluster_ms, wall_ms;
    struct boot boot;
};

/* What a node that starts can tell of cluster time. */
struct estimate {
    uint64_t least_ms;  /* a lower bound that holds whatever the date says */
    uint64_t likely_ms; /* if its date is right, and was when the file was written */
};

struct estimate clock_file_estimate(struct os *os, const char *data_dir, uint64_t wall_ms);

/* It blocks. Returns 0 or a negative errno. An older moment serves as well as a newer one until the
 * date is set, so after a failure it is enough to try again later. */
int clock_file_save(struct os *os, const char *data_dir, const struct moment *moment);
