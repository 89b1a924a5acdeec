#include "store/disk_job.h"

#include "os/file.h"
#include "os/os.h"
#include "store/room.h"

#include <errno.h>

enum { RETRY_MS = 50 };

static void report(const struct disk_job *disk_job, const char *consequence) {
    const struct disk_failure *failure = &disk_job->failure;
    logger_write(&disk_job->store->loop->logger, LEVEL_ERROR, "cannot %s %s: %s; %s",
                 failure->in_sync ? "sync" : "write", failure->path.text,
                 file_error_text(failure->code), consequence);
}

static bool lacks_space(const struct disk_failure *failure) {
    return !failure->in_sync && (failure->code == -ENOSPC || failure->code == -EDQUOT);
}

static bool lacks_descriptors(const struct disk_failure *failure) {
    return !failure->in_sync && (failure->code == -EMFILE || failure->code == -ENFILE);
}

static void handle_failure(struct disk_job *disk_job) {
    struct store *store = disk_job->store;
    /* A failed sync is fatal: the kernel may have dropped the bytes, and a retry would report
     * success. */
    if (!lacks_space(&disk_job->failure) && !lacks_descriptors(&disk_job->failure)) {
        report(disk_job, "stopping, so that nothing is confirmed that may not be on disk");
        if (!store->closing)
            os_halt(store->os);
        return;
    }
    if (lacks_space(&disk_job->failure) && !store->stats.full)
        room_run_out(store);
    else
        report(disk_job, "trying again");
    timer_start(store->loop, &disk_job->retry, RETRY_MS);
}

static void run_on_worker(struct job *job) {
    struct disk_job *disk_job = container_of(job, struct disk_job, job);
    assert(disk_job->failure.code == 0 || !disk_job->failure.in_sync); /* see handle_failure */
    disk_job->failure.code = 0;
    disk_job->work(disk_job->store, &disk_job->failure);
}

static void conclude(struct disk_job *disk_job) {
    assert(disk_job->busy);
    if (disk_job->failure.code != 0) {
        handle_failure(disk_job);
        return;
    }
    disk_job->busy = false;
    disk_job->finish(disk_job->store);
}

static void on_done(struct job *job) {
    struct disk_job *disk_job = container_of(job, struct disk_job, job);
    conclude(disk_job);
    store_job_ended(disk_job->store);
}

static void on_retry(struct timer *timer) {
    disk_job_start(container_of(timer, struct disk_job, retry));
}

void disk_job_init(struct disk_job *disk_job, struct store *store, enum job_lane lane,
                   bool (*work)(struct store *store, struct disk_failure *failure),
                   void (*finish)(struct store *store)) {
    disk_job->job = (struct job){.run = run_on_worker, .done = on_done};
    disk_job->retry.run = on_retry;
    disk_job->store = store;
    disk_job->lane = lane;
    disk_job->work = work;
    disk_job->finish = finish;
}

void disk_job_start(struct disk_job *disk_job) {
    disk_job->busy = true;
    if (!disk_job->store->closing)
        store_submit(disk_job->store, disk_job->lane, &disk_job->job);
}

bool disk_job_complete(struct disk_job *disk_job) {
    /* A second failure in a row is final; the first may have freed the reserve. */
    for (unsigned failures = 0; disk_job->busy && failures < 2;) {
        if (disk_job->failure.code != 0 && disk_job->failure.in_sync)
            return false;
        run_on_worker(&disk_job->job);
        failures += disk_job->failure.code != 0;
        conclude(disk_job);
    }
    return !disk_job->busy;
}
