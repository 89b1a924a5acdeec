#include "store/disposal.h"

#include "os/file.h"
#include "store/disk_job.h"

enum { MOST_SPARES = 4, SPARE_LIFETIME_MS = 500 };

static bool unlink_on_worker(struct store *store, struct disk_failure *failure) {
    (void)failure; /* a file that is left is in no ledger, so the next start deletes it */
    for (size_t i = 0; i < store->unlink_now.count; i++)
        (void)file_remove(store->os,
                          path_of_file(store->options.directory, store->unlink_now.items[i]).text);
    return true;
}

static void unlink_more(struct store *store) {
    file_ids_free(&store->unlink_now);
    store->unlink_now = store->unlink_next;
    store->unlink_next = (struct file_ids){0};
    if (store->unlink_now.count > 0)
        disk_job_start(&store->unlinking);
}

void disposal_unlink(struct store *store, const struct file_ids *files) {
    for (size_t i = 0; i < files->count; i++)
        file_ids_add(&store->unlink_next, files->items[i]);
    if (!store->unlinking.busy)
        unlink_more(store);
}

void disposal_keep_spares(struct store *store, const struct file_ids *files) {
    size_t most = store->stats.full || store->closing ? 0 : MOST_SPARES;
    size_t kept = 0;
    for (; kept < files->count && store->spares.count < most; kept++)
        file_ids_add(&store->spares, files->items[kept]);
    if (kept > 0)
        timer_start(store->loop, &store->spares_timer, SPARE_LIFETIME_MS);
    if (kept < files->count)
        disposal_unlink(
            store, &(struct file_ids){.items = files->items + kept, .count = files->count - kept});
}

struct file_id disposal_take_spare(struct store *store) {
    /* A checkpoint may be writing to a spare, under the name that it had. */
    if (store->spares.count == 0 || store->checkpoint.plan.rewrites.count > 0)
        return (struct file_id){0};
    return store->spares.items[--store->spares.count];
}

void disposal_drop_spares(struct store *store) {
    disposal_unlink(store, &store->spares);
    file_ids_free(&store->spares);
    timer_stop(store->loop, &store->spares_timer);
}

static void on_spares_unused(struct timer *timer) {
    disposal_drop_spares(container_of(timer, struct store, spares_timer));
}

void disposal_init(struct store *store) {
    disk_job_init(&store->unlinking, store, JOB_DISK, unlink_on_worker, unlink_more);
    store->spares_timer.run = on_spares_unused;
}
