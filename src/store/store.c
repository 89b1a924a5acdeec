#include "store/store.h"

#include "os/file.h"
#include "os/os.h"
#include "os/process.h"
#include "store/checkpoint.h"
#include "store/commit.h"
#include "store/disk_job.h"
#include "store/disposal.h"
#include "store/reader.h"
#include "store/room.h"
#include "store/scrub.h"
#include "store/sharing.h"

#include <errno.h>

/* For the journals, the lock, readers, the scrub and directories. */
enum { OTHER_DESCRIPTORS = 16 };

static uint64_t or_default(uint64_t value, uint64_t otherwise) {
    return value != 0 ? value : otherwise;
}

static struct store *store_new(struct os *os, const struct store_options *options) {
    struct store *store = memory_zalloc(sizeof *store);
    store->os = os;
    store->loop = os_loop(os);
    store->options = (struct store_options){
        .directory = memory_strdup(options->directory),
        .segment_bytes = or_default(options->segment_bytes, 8 * MIB),
        .journal_bytes = or_default(options->journal_bytes, 16 * MIB),
        .volatile_bytes = or_default(options->volatile_bytes, 24 * MIB),
        .cache_bytes = or_default(options->cache_bytes, 8 * MIB),
        .reserve_bytes = or_default(options->reserve_bytes, 32 * MIB),
        .scrub_interval_ms = options->scrub_interval_ms,
    };
    store->next_file_number = 1;
    store->writer.journal = (struct journal){
        .os = os,
        .directory = store->options.directory,
        .usual_bytes = store->options.journal_bytes,
    };
    /* A checkpoint holds as many again. */
    store->writer.open_limit =
        min_u64((process_file_limit(os) - OTHER_DESCRIPTORS) / 2, WRITER_MOST_OPEN_FILES);
    commit_init(store);
    checkpoint_init(store);
    disposal_init(store);
    reader_init(store);
    scrub_init(store);
    return store;
}

static void store_free(struct store *store) {
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;)
        disk_log_free(log);
    id_map_free(&store->logs);
    id_map_free(&store->segments);

    struct timer *timers[] = {&store->lazy_timer, &store->committing.retry,
                              &store->load_timer, &store->checkpointing.retry,
                              &store->room.poll,  &store->busy_timer,
                              &store->quiet_timer};
    for (size_t i = 0; i < ARRAY_LEN(timers); i++)
        timer_stop(store->loop, timers[i]);
    task_cancel(&store->commit_task);
    scrub_free(store);

    sharing_forget_bodies(store);
    batch_free(&store->commits[0].batch);
    batch_free(&store->commits[1].batch);
    buffer_free(&store->checkpoint.manifest);
    file_ids_free(&store->checkpoint.files);
    sync_plan_free(&store->checkpoint.plan);
    file_ids_free(&store->unlink_now);
    file_ids_free(&store->unlink_next);
    writer_close(&store->writer);
    file_close(&store->lock);
    free((char *)store->options.directory);
    free(store);
}

static bool lock_directory(struct store *store, struct error *err) {
    const char *directory = store->options.directory;
    int result = strlen(directory) > DIRECTORY_MAX ? -ENAMETOOLONG : 0;
    if (result == 0)
        result = directory_create(store->os, directory);
    if (result == 0 || result == -EEXIST)
        result = file_open(store->os, path_in(directory, "lock").text, FILE_WRITE | FILE_CREATE,
                           &store->lock);
    if (result == 0)
        result = file_lock(store->lock);
    if (result == -EWOULDBLOCK)
        return error_set(err, REPLY_PLAIN, "the data directory %s is in use by another broker",
                         directory);
    return result == 0 || error_set(err, REPLY_PLAIN, "cannot use the data directory %s: %s",
                                    directory, file_error_text(result));
}

struct store *store_open(struct os *os, const struct store_options *options, struct error *err) {
    struct store *store = store_new(os, options);
    if (lock_directory(store, err) && store_recover(store, err)) {
        room_init(store);
        return store;
    }
    store_free(store);
    return NULL;
}

/* After a last checkpoint the next start has no journal to replay. */
static void finish_closing(struct store *store) {
    bool flushed = commit_flush(store);
    disposal_drop_spares(store);
    disk_job_complete(&store->unlinking);
    struct journal_position next = store->writer.journal.next;
    if (flushed && disk_job_complete(&store->checkpointing) &&
        store->checkpoint.sequence != next.sequence) {
        checkpoint_prepare(store, next);
        checkpoint_start(store);
        disk_job_complete(&store->checkpointing);
    }
    store_free(store);
}

void store_close(struct store **closed) {
    struct store *store = *closed;
    *closed = NULL;
    if (store == NULL)
        return;
    store->closing = true;
    store->watcher = NULL;
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;)
        log->local.watcher = NULL;
    if (store->job_count == 0)
        finish_closing(store);
}

void store_submit(struct store *store, enum job_lane lane, struct job *job) {
    store->job_count++;
    job_submit(store->os, lane, job);
}

void store_job_ended(struct store *store) {
    if (--store->job_count == 0 && store->closing)
        finish_closing(store);
}

struct disk_log *store_require_log(struct store *store, uint64_t id) {
    struct disk_log *log = id_map_get(&store->logs, id);
    if (log == NULL) {
        log = disk_log_new(store, id, ROLE_DURABLE);
        id_map_put(&store->logs, id, log);
    }
    return log;
}

void store_destroy_log(struct store *store, uint64_t id) {
    struct disk_log *log = id_map_remove(&store->logs, id);
    if (log != NULL)
        disk_log_destroy(log);
}

static int compare_ids(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

uint64_t *store_list_logs(const struct store *store, size_t *count) {
    uint64_t *ids = memory_alloc((store->logs.count + 1) * sizeof *ids);
    size_t position = 0;
    *count = 0;
    for (const struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;)
        if (log->id != SHARED_LOG)
            ids[(*count)++] = log->id;
    qsort(ids, *count, sizeof *ids, compare_ids);
    return ids;
}

void store_report_damage(struct store *store, const char *path, const char *finding) {
    store->stats.damaged_files++;
    logger_write(&store->loop->logger, LEVEL_ERROR, "damaged file: %s %s", path, finding);
}

struct store_stats store_stats(const struct store *store) {
    struct store_stats stats = store->stats;
    stats.logs = store->logs.count;
    stats.files = store->segments.count;
    stats.memory_bytes = store->run_bytes + store->index_bytes;
    for (size_t i = 0; i < ARRAY_LEN(store->tail_bytes); i++)
        stats.memory_bytes += store->tail_bytes[i];
    return stats;
}

bool store_is_stalled(const struct store *store) {
    enum { STALLED_AFTER_MS = 5000 };
    return store->sealed_ms != 0 && !store->stats.full &&
           store->loop->now_ms - store->sealed_ms >= STALLED_AFTER_MS;
}

bool store_is_full(const struct store *store) {
    return store->stats.full;
}

bool store_is_low(const struct store *store) {
    return store->stats.low;
}

void store_watch(struct store *store, struct task *task) {
    store->watcher = task;
}
