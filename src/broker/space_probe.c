#include "broker/space_probe.h"

#include "base/memory.h"
#include "os/job.h"

struct space_probe {
    struct job job;
    struct space_probe **owner; /* NULL once it is cancelled */
    struct os *os;
    char *path;
    void (*done)(void *ctx, struct disk_space space);
    void *ctx;
    struct disk_space space;
    int failure;
};

static void run(struct job *job) {
    struct space_probe *probe = container_of(job, struct space_probe, job);
    probe->failure = directory_space(probe->os, probe->path, &probe->space);
}

static void finish(struct job *job) {
    struct space_probe *probe = container_of(job, struct space_probe, job);
    if (probe->owner != NULL)
        *probe->owner = NULL;
    if (probe->owner != NULL && probe->failure == 0)
        probe->done(probe->ctx, probe->space);
    free(probe->path);
    free(probe);
}

void space_probe_start(struct space_probe **probe, struct os *os, const char *path,
                       void (*done)(void *ctx, struct disk_space space), void *ctx) {
    *probe = memory_alloc(sizeof **probe);
    **probe = (struct space_probe){{.run = run, .done = finish}, probe, os,
                                   memory_strdup(path),          done,  .ctx = ctx};
    job_submit(os, JOB_SPACE, &(*probe)->job);
}

void space_probe_cancel(struct space_probe **probe) {
    if (*probe != NULL)
        (*probe)->owner = NULL;
    *probe = NULL;
}
