#include "store/disk_job.h"

#include "os/file.h"
#include "os/os.h"
#include "store/room.h"

#include <errno.h>

enum { RETRY_MS = 50 };

static void report(const struct chore *chore, const char *consequence) {
    const struct disk_failure *failure = &chore->failure;
    logger_write(&chore->store->loop->logger, LEVEL_ERROR, "cannot %s %s: %s; %s",
                 failure->in_sync ? "sync" : "write", failure->path.text,
                 file_error_text(failure->code), consequence);
}

static bool lacks_space(const struct disk_failure *failure) {
    return !failure->in_sync && (failure->code == -ENOSPC || failure->code == -EDQUOT);
}

static bool lacks_descriptors(const struct disk_failure *failure) {
    return !failure->in_sync && (failure->code == -EMFILE || failure->code == -ENFILE);
}

static void handle_failure(struct chore *chore) {
    struct store *store = chore->store;
    /* After a failed sync the kernel may have dropped the bytes, and a second sync would lie. */
    if (!lacks_space(&chore->failure) && !lacks_descriptors(&chore->failure)) {
        report(chore, "stopping, so that nothing is confirmed that may not be on disk");
        if (!store->closing)
            os_halt(store->os);
        return;
    }
    if (lacks_space(&chore->failure) && !store->stats.full)
        room_run_out(store);
    else
        report(chore, "trying again");
    timer_start(store->loop, &chore->retry, RETRY_MS);
}

static void run_on_worker(struct job *job) {
    struct chore *chore = container_of(job, struct chore, job);
    chore->failure.code = 0;
    chore->work(chore->store, &chore->failure);
}

static void conclude(struct chore *chore) {
    if (chore->failure.code != 0) {
        handle_failure(chore);
        return;
    }
    chore->busy = false;
    chore->finish(chore->store);
}

static void on_done(struct job *job) {
    struct chore *chore = container_of(job, struct chore, job);
    conclude(chore);
    store_job_ended(chore->store);
}

static void on_retry(struct timer *timer) {
    chore_start(container_of(timer, struct chore, retry));
}

void chore_init(struct chore *chore, struct store *store, enum job_lane lane,
                bool (*work)(struct store *store, struct disk_failure *failure),
                void (*finish)(struct store *store)) {
    chore->job = (struct job){.run = run_on_worker, .done = on_done};
    chore->retry.run = on_retry;
    chore->store = store;
    chore->lane = lane;
    chore->work = work;
    chore->finish = finish;
}

void chore_start(struct chore *chore) {
    chore->busy = true;
    if (!chore->store->closing)
        store_submit(chore->store, chore->lane, &chore->job);
}

bool chore_complete(struct chore *chore) {
    /* A second failure in a row is final; the first may have freed the reserve. */
    for (unsigned failures = 0; chore->busy && failures < 2;) {
        if (chore->failure.code != 0 && chore->failure.in_sync)
            return false;
        run_on_worker(&chore->job);
        failures += chore->failure.code != 0;
        conclude(chore);
    }
    return !chore->busy;
}
