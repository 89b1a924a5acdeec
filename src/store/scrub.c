#include "store/scrub.h"

#include "os/file.h"
#include "store/disposal.h"
#include "store/flaw.h"
#include "store/segment.h"

enum {
    /* Limits the check of old segments: a backlog may take minutes to read, and the queue has no
     * leader meanwhile. */
    BACKLOG_TIMEOUT_MS = 1000,
    RETRY_MS = 250,
    FIRST_ROUND_AFTER_MS = 60 * 1000,
    ROUND_BYTES_PER_MS = 8 * 1024,
    ROUND_MS_PER_FILE = 2,
};

static void advance(struct store *store);

static struct store *store_of(struct scrub *scrub) {
    return container_of(scrub, struct store, scrub);
}

/* On a worker */

static void verify_on_worker(struct job *job) {
    struct scrub *scrub = container_of(job, struct scrub, job);
    struct store *store = store_of(scrub);
    const char *directory = store->options.directory;
    scrub->verdict = file_verify(store->os, directory, scrub->file, scrub->end);
    struct file *file;
    if (scrub->drops_cache &&
        file_open(store->os, path_of_file(directory, scrub->file).text, FILE_READ, &file) == 0) {
        file_drop_cache(file);
        file_close(&file);
    }
}

/* Checks. Logs take turns, and each is read from its snapshot and newest segment backwards. */

static struct segment *next_unchecked(const struct disk_log *log) {
    if (log->is_snapshot_unchecked)
        return log->snapshot;
    size_t position = segment_position(log, log->unchecked_last);
    if (position < log->segment_count && log->segments[position]->first <= log->unchecked_last)
        return log->segments[position];
    return position > 0 ? log->segments[position - 1] : NULL;
}

static void end_check(struct disk_log *log) {
    log->unchecked_last = 0;
    log->checks_everything = false;
    list_remove(&log->in_checks);
    log_notify(&log->local);
}

static void queue_check(struct disk_log *log) {
    struct scrub *scrub = &log->store->scrub;
    bool is_in_tail = log->is_snapshot_unchecked || log->unchecked_last > log->label.index;
    list_remove(&log->in_checks);
    list_push_back(is_in_tail || log->checks_everything ? &scrub->tails : &scrub->backlogs,
                   &log->in_checks);
}

static struct disk_log *first_in(const struct list *logs) {
    return list_is_empty(logs) ? NULL : container_of(list_first(logs), struct disk_log, in_checks);
}

static void note_checked(struct segment *segment) {
    struct disk_log *log = segment->log;
    if (segment == log->snapshot)
        log->is_snapshot_unchecked = false;
    else
        log->unchecked_last = min_u64(log->unchecked_last, segment->first - 1);
    if (next_unchecked(log) != NULL)
        queue_check(log);
    else
        end_check(log);
}

static struct segment *next_to_check(struct store *store) {
    struct scrub *scrub = &store->scrub;
    while (store->loop->now_ms >= scrub->backlogs_until_ms && !list_is_empty(&scrub->backlogs))
        end_check(first_in(&scrub->backlogs));
    for (struct disk_log *log;
         (log = first_in(&scrub->tails)) != NULL || (log = first_in(&scrub->backlogs)) != NULL;) {
        struct segment *segment = next_unchecked(log);
        if (segment == NULL)
            end_check(log);
        else if (segment->readable.bytes == 0) /* a rewrite that is under way */
            note_checked(segment);
        else
            return segment;
    }
    return NULL;
}

bool disk_log_is_checked(const struct disk_log *log) {
    return !log->is_snapshot_unchecked && log->unchecked_last == 0;
}

void disk_log_check(struct disk_log *log) {
    struct store *store = log->store;
    if (disk_log_is_checked(log) || list_is_linked(&log->in_checks))
        return;
    store->scrub.backlogs_until_ms = store->loop->now_ms + BACKLOG_TIMEOUT_MS;
    queue_check(log);
    advance(store);
}

void disk_log_check_everything(struct disk_log *log) {
    for (size_t i = 0; i < log->segment_count; i++)
        if (log->segments[i]->readable.bytes > 0)
            log->unchecked_last = log->segments[i]->readable.last;
    log->is_snapshot_unchecked = log->snapshot != NULL && log->snapshot->readable.bytes > 0;
    if (disk_log_is_checked(log))
        return;
    log->checks_everything = true;
    queue_check(log);
    advance(log->store);
}

/* Rounds */

static void begin_round(struct store *store) {
    size_t position = 0;
    for (struct segment *s; (s = id_map_next(&store->segments, &position)) != NULL;)
        if (s->recorded.bytes > 0)
            file_ids_add(&store->scrub.round, s->id);
    store->scrub.is_in_round = true;
}

static void end_round(struct store *store) {
    file_ids_free(&store->scrub.round);
    store->scrub.is_in_round = false;
    store->stats.scrubs++;
    timer_start(store->loop, &store->scrub.timer, store->options.scrub_interval_ms);
}

static struct segment *next_of_round(struct store *store) {
    struct scrub *scrub = &store->scrub;
    if (!scrub->is_in_round || timer_is_running(&scrub->timer))
        return NULL;
    while (scrub->round.count > 0) {
        struct segment *segment = segment_of_file(store, scrub->round.items[--scrub->round.count]);
        if (segment != NULL && segment->readable.bytes > 0)
            return segment;
    }
    end_round(store);
    return NULL;
}

static void on_round_due(struct timer *timer) {
    struct store *store = container_of(timer, struct store, scrub.timer);
    if (!store->scrub.is_in_round)
        begin_round(store);
    advance(store);
}

/* Both */

static void advance(struct store *store) {
    struct scrub *scrub = &store->scrub;
    if (scrub->is_busy || store->closing || timer_is_running(&scrub->retry))
        return;
    struct segment *segment = next_to_check(store);
    scrub->is_check = segment != NULL;
    if (segment == NULL && (segment = next_of_round(store)) == NULL)
        return;
    scrub->is_busy = true;
    scrub->file = segment->id;
    scrub->end = segment->readable;
    /* A round drops the cached pages, so that the next round reads the disk. A check keeps them,
     * since the queue is about to read them. */
    scrub->drops_cache = !scrub->is_check;
    store_submit(store, JOB_DISK, &scrub->job);
}

static void take_verdict(struct scrub *scrub, struct segment *segment) {
    if (scrub->verdict.failure == 0)
        segment_report_verdict(segment, &scrub->verdict);
    else
        segment_report_failed_read(segment, scrub->verdict.failure);
    if (!scrub->is_check)
        return;
    if (scrub->verdict.failure == 0 || segment->unreadable)
        note_checked(segment);
    else
        timer_start(store_of(scrub)->loop, &scrub->retry, RETRY_MS);
}

static void on_verified(struct job *job) {
    struct scrub *scrub = container_of(job, struct scrub, job);
    struct store *store = store_of(scrub);
    struct segment *segment = segment_of_file(store, scrub->file);
    scrub->is_busy = false;
    store->stats.read_bytes += scrub->verdict.read_bytes;
    if (segment != NULL)
        take_verdict(scrub, segment);
    else if (scrub->verdict.mended.number != 0) /* a file deleted meanwhile was restored */
        disposal_unlink(store, &(struct file_ids){.items = &scrub->verdict.mended, .count = 1});
    if (!scrub->is_check)
        timer_start(store->loop, &scrub->timer,
                    ROUND_MS_PER_FILE + scrub->verdict.read_bytes / ROUND_BYTES_PER_MS);
    advance(store);
    store_job_ended(store);
}

static void on_retry(struct timer *timer) {
    advance(container_of(timer, struct store, scrub.retry));
}

void scrub_init(struct store *store) {
    struct scrub *scrub = &store->scrub;
    scrub->job = (struct job){.run = verify_on_worker, .done = on_verified};
    scrub->timer.run = on_round_due;
    scrub->retry.run = on_retry;
    if (store->options.scrub_interval_ms > 0)
        timer_start(store->loop, &scrub->timer,
                    min_u64(store->options.scrub_interval_ms, FIRST_ROUND_AFTER_MS));
}

void scrub_free(struct store *store) {
    timer_stop(store->loop, &store->scrub.timer);
    timer_stop(store->loop, &store->scrub.retry);
    file_ids_free(&store->scrub.round);
}
