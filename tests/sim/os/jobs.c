/* A job runs, all at once, some time after it is submitted, and completes some time after that. */
#include "os/job.h"
#include "sim/os/world.h"

struct pending_job {
    struct job *job;
    uint64_t run_us, done_us;
    bool has_run;
    struct list_node in_os;
};

static struct pending_job *pending_of(struct list_node *node) {
    return container_of(node, struct pending_job, in_os);
}

static uint64_t due_us(const struct pending_job *pending) {
    return pending->has_run ? pending->done_us : pending->run_us;
}

void job_submit(struct os *os, enum job_lane lane, struct job *job) {
    uint64_t half_us = os->host->conditions.job_delay_us / 2 + 1;
    uint64_t start_us = max_u64(sim_now_us(os->sim), lane == JOB_JOURNAL ? os->journal_free_us : 0);
    struct pending_job *pending = memory_zalloc(sizeof *pending);
    pending->job = job;
    pending->run_us = start_us + 1 + sim_random(os->sim, half_us);
    pending->done_us = pending->run_us + sim_random(os->sim, half_us);
    if (lane == JOB_JOURNAL)
        os->journal_free_us = pending->done_us;
    list_push_back(&os->jobs, &pending->in_os);
}

uint64_t jobs_next_due_us(const struct os *os) {
    uint64_t next_us = UINT64_MAX;
    for (struct list_node *n = list_first(&os->jobs); n != NULL; n = list_next(&os->jobs, n))
        next_us = min_u64(next_us, due_us(pending_of(n)));
    return next_us;
}

void jobs_advance(struct os *os, uint64_t until_us) {
    struct list_node *next = list_first(&os->jobs);
    while (next != NULL) {
        struct pending_job *pending = pending_of(next);
        struct job *job = pending->job;
        if (!pending->has_run && pending->run_us <= until_us) {
            pending->has_run = true;
            job->run(job);
        }
        next = list_next(&os->jobs, next);
        if (pending->done_us <= until_us) {
            list_remove(&pending->in_os);
            free(pending);
            job->done(job);
        }
    }
}
