/* space_probe.h: asks a file system for its free space on a worker, since a busy or remote one can
 * be slow to answer. */
#pragma once

#include "os/file.h"

struct space_probe;

/* `done` is not called if the file system does not answer. Either way *probe is cleared first. */
void space_probe_start(struct space_probe **probe, struct os *os, const char *path,
                       void (*done)(void *ctx, struct disk_space space), void *ctx);
void space_probe_cancel(struct space_probe **probe); /* harmless if *probe is NULL */
