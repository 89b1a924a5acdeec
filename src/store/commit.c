#include "store/commit.h"

#include "os/os.h"
#include "store/checkpoint.h"
#include "store/deferral.h"
#include "store/disk_job.h"
#include "store/disposal.h"
#include "store/ledger.h"
#include "store/room.h"
#include "store/seek.h"
#include "store/segment.h"
#include "store/sharing.h"
#include "store/tail.h"

enum {
    LAZY_DELAY_MS = 2,
    /* The node is quiet if it writes less than this fraction of a journal file in this time. */
    QUIET_MS = 4000,
    QUIET_PERIODS_PER_JOURNAL = 4,
    LAGGING_SPILLS_PER_BUDGET = 4,
    /* A growing log gives back the cached pages of older segments, to write its new ones to. Taking
     * fresh pages for all of a backlog pushes out other files, and is slow in a virtual machine. */
    WARM_SEGMENTS = 8,
};

static struct commit *open_commit(struct store *store) {
    return &store->commits[store->open_commit];
}

static struct commit *sealed_commit(struct store *store) {
    return &store->commits[!store->open_commit];
}

/* Gathering */

struct batch *commit_open_batch(struct store *store, enum log_durability durability) {
    struct commit *commit = open_commit(store);
    if (durability != LOG_LAZY && !commit->urgent) {
        commit->urgent = true;
        task_schedule(store->loop, &store->commit_task);
    } else if (!commit->wanted) {
        timer_start(store->loop, &store->lazy_timer, LAZY_DELAY_MS);
    }
    commit->wanted = true;
    return &commit->batch;
}

struct share *commit_share(struct disk_log *log, enum log_durability durability) {
    struct store *store = log->store;
    struct share *share = &log->shares[store->open_commit];
    commit_open_batch(store, durability);
    if (!list_is_linked(&share->in_commit)) {
        *share = (struct share){.log = log};
        list_push_back(&open_commit(store)->shares, &share->in_commit);
    }
    return share;
}

void commit_add_record(struct segment *segment, const struct disk_entry *entry,
                       enum log_durability durability) {
    struct store *store = segment->log->store;
    struct batch *batch = commit_open_batch(store, durability);
    if (segment->extent == 0)
        segment->extent = batch_add_extent(batch, segment->id, segment->appended.bytes) + 1;
    struct extent *extent = &batch->extents[segment->extent - 1];
    batch_add_record(batch, extent, entry);
    room_count_record(open_commit(store), segment, entry->entry.body.bytes.len);
    if (durability != LOG_VOLATILE)
        extent->route = segment->log->role == ROLE_STAGED ? ROUTE_DIRECT : ROUTE_JOURNAL;

    assert(!segment->closed && extent->file.number == segment->id.number);
    struct file_end end = {extent->offset + extent->len, entry->entry.index};
    store->stats.file_bytes += end.bytes - segment->appended.bytes;
    segment->appended = end;
    seek_table_note(&segment->seeks, (struct seek_point){end.last + 1, end.bytes});
}

static struct segment *last_segment(const struct disk_log *log) {
    return log->segment_count > 0 ? log->segments[log->segment_count - 1] : NULL;
}

bool commit_needs_new_segment(const struct disk_log *log) {
    const struct segment *last = last_segment(log);
    return last == NULL || last->closed || last->obsolete ||
           last->appended.bytes + last->shared.bytes >= log->segment_bytes;
}

void commit_add_entry(struct disk_log *log, const struct disk_entry *entry,
                      enum log_durability durability) {
    struct segment *segment = last_segment(log);
    assert(entry->entry.index > log->filing); /* a file holds its entries in order */
    if (commit_needs_new_segment(log)) {
        bool filled_one = segment != NULL && segment_is_full(segment);
        segment = segment_create(log, KIND_SEGMENT, entry->entry.index);
        segment->deserves_spare = filled_one;
        if (filled_one && log->segment_count > WARM_SEGMENTS)
            file_ids_add(&commit_open_batch(log->store, durability)->cooled,
                         log->segments[log->segment_count - 1 - WARM_SEGMENTS]->id);
    }
    struct disk_entry record = sharing_record_for(segment, entry);
    commit_add_record(segment, &record, durability);
    log->filing = entry->entry.index;
    log->batched = max_u64(log->batched, log->filing);
    commit_share(log, durability)->records_log |= durability != LOG_VOLATILE;
}

void commit_add_snapshot(struct segment *snapshot, struct slice body,
                         enum log_durability durability) {
    struct disk_entry entry = {.entry = {.index = SNAPSHOT_RECORD_INDEX, .body = body}};
    commit_add_record(snapshot, &entry, durability);
}

void commit_note_spill(struct store *store, uint64_t bytes) {
    open_commit(store)->spilled_bytes += bytes;
}

bool commit_spilling_lags(const struct store *store) {
    return store->commits[0].spilled_bytes + store->commits[1].spilled_bytes >
           store->options.volatile_bytes / LAGGING_SPILLS_PER_BUDGET;
}

/* Sealing */

static void route_extent(struct store *store, struct batch *batch, struct extent *extent) {
    struct segment *segment = id_map_get(&store->segments, extent->file.number);
    if (segment == NULL) {
        extent->route = ROUTE_SKIP;
        return;
    }
    segment->extent = 0;
    if (extent->offset == 0 && segment->deserves_spare)
        extent->spare = disposal_take_spare(store);
    if (extent->route == ROUTE_JOURNAL) {
        bool follows_spill = extent->offset > segment->recorded.bytes; /* a spill is never synced */
        if (follows_spill || extent->len >= COMMIT_DIRECT_BYTES)
            extent->route = ROUTE_DIRECT;
        else
            checkpoint_owes_sync(segment);
        segment->recorded = segment->appended;
        ledger_write_file(&batch->ledger, segment);
    }
    if (extent->route == ROUTE_DIRECT) {
        batch->syncs_directory |= !segment->name_is_synced;
        segment->name_is_synced = true;
    }
}

static void seal_share(struct batch *batch, struct share *share) {
    struct disk_log *log = share->log;
    share->stores_through = log->batched;
    share->files_through = log->filing;
    if (log->role != ROLE_DURABLE || !(share->records_log || share->records_details))
        return;
    log->recorded = true;
    ledger_write_log(&batch->ledger, log);
    if (share->records_details)
        ledger_write_details(&batch->ledger, log);
}

static void seal(struct store *store) {
    assert(!store->committing.busy && list_is_empty(&sealed_commit(store)->shares));
    struct commit *commit = open_commit(store);
    struct batch *batch = &commit->batch;
    for (size_t i = 0; i < batch->extent_count; i++)
        route_extent(store, batch, &batch->extents[i]);
    for (struct list_node *n = list_first(&commit->shares); n != NULL;
         n = list_next(&commit->shares, n))
        seal_share(batch, container_of(n, struct share, in_commit));
    commit->wanted = commit->urgent = false;
    sharing_forget_bodies(store);
    timer_stop(store->loop, &store->lazy_timer);
    store->open_commit = !store->open_commit;
}

void commit_poll(struct store *store) {
    if (!open_commit(store)->urgent || store->committing.busy || store->closing ||
        checkpoint_lags(store))
        return;
    seal(store);
    struct batch *batch = &sealed_commit(store)->batch;
    uint64_t journaled_bytes = batch_journaled_bytes(batch);
    store->recent_journal_bytes += journaled_bytes;
    store->stats.written_bytes += journaled_bytes;
    batch->ends_journal = checkpoint_is_due(store, journaled_bytes);
    if (batch->ends_journal)
        checkpoint_prepare(store, journal_position_after_turn(store->writer.journal.next));
    store->wants_small_journal = false;
    store->sealed_ms = store->loop->now_ms;
    disk_job_start(&store->committing);
}

/* Writing */

static bool write_sealed(struct store *store, struct disk_failure *failure) {
    uint64_t started_ns = os_clock_ns(store->os);
    bool ok = batch_write(&sealed_commit(store)->batch, &store->writer, failure);
    store->commit_ns = os_clock_ns(store->os) - started_ns;
    return ok;
}

static void count_sync(struct store_stats *stats, uint64_t took_us) {
    stats->syncs++;
    stats->sync_total_us += took_us;
    for (size_t i = 0; i < STORE_SYNC_BUCKETS; i++) {
        if (took_us <= (uint64_t)STORE_FIRST_BUCKET_US << i) {
            stats->sync_buckets[i]++;
            return;
        }
    }
}

static void finish_extent(struct store *store, const struct extent *extent) {
    struct segment *segment = id_map_get(&store->segments, extent->file.number);
    if (extent->route != ROUTE_SKIP)
        store->stats.written_bytes += extent->len;
    if (segment != NULL)
        segment->readable = (struct file_end){extent->offset + extent->len,
                                              min_u64(extent->last_index, segment->appended.last)};
}

static void finish_share(struct store *store, const struct share *share) {
    struct disk_log *log = share->log;
    if (share->files_through > log->filed)
        tail_written(log, log->filed + 1, share->files_through);
    log->filed = max_u64(log->filed, share->files_through);
    log->stored = max_u64(log->stored, share->stores_through);
    const struct share *next = &log->shares[store->open_commit];
    bool awaits_next = list_is_linked(&next->in_commit) && next->first_awaited > 0;
    log->local.committed = awaits_next ? next->first_awaited - 1 : log->local.last;
    assert(log->stored <= log->batched && log->local.committed <= log->local.last);
    log_notify(&log->local);
}

static void finish_files(struct store *store, struct commit *commit) {
    for (size_t i = 0; i < commit->batch.extent_count; i++)
        finish_extent(store, &commit->batch.extents[i]);
    for (struct list_node *n; (n = list_pop_front(&commit->shares)) != NULL;)
        finish_share(store, container_of(n, struct share, in_commit));
}

static void finish_sealed(struct store *store) {
    struct commit *commit = sealed_commit(store);
    struct batch *batch = &commit->batch;
    store->sealed_ms = 0;
    finish_files(store, commit);
    if (batch_needs_commit(batch)) {
        count_sync(&store->stats, store->commit_ns / 1000);
        if (!timer_is_running(&store->quiet_timer))
            timer_start(store->loop, &store->quiet_timer, QUIET_MS);
    }
    if (batch->ends_journal)
        checkpoint_start(store);
    else
        checkpoint_note_commit(store);
    disposal_unlink(store, &batch->removals);
    disposal_keep_spares(store, &batch->spares);
    commit->spilled_bytes = 0;
    batch_clear(batch);
    room_commit_ended(store, commit);
    tails_trim(store);
    commit_poll(store);
}

bool commit_flush(struct store *store) {
    if (!disk_job_complete(&store->committing))
        return false;
    deferral_flush_all(store);
    if (open_commit(store)->wanted) {
        seal(store);
        disk_job_start(&store->committing);
    }
    return disk_job_complete(&store->committing);
}

bool commit_write_segments(struct store *store, struct disk_failure *failure) {
    struct commit *commit = open_commit(store);
    struct batch *batch = &commit->batch;
    seal(store);
    for (size_t i = 0; i < batch->extent_count; i++)
        batch->extents[i].route = ROUTE_DIRECT;
    batch->ledger.len = 0;
    if (!batch_write(batch, &store->writer, failure))
        return false;
    finish_files(store, commit);
    commit->cost = (struct cost){0};
    batch_clear(batch);
    return true;
}

static void run_commit_task(struct task *task) {
    commit_poll(container_of(task, struct store, commit_task));
}

static void stop_being_lazy(struct timer *timer) {
    commit_open_batch(container_of(timer, struct store, lazy_timer), LOG_SYNC);
}

/* A quiet node gives back the memory of its deferred entries, and the space of its journal. */
static void check_for_quiet(struct timer *timer) {
    struct store *store = container_of(timer, struct store, quiet_timer);
    bool is_quiet =
        store->recent_journal_bytes < store->options.journal_bytes / QUIET_PERIODS_PER_JOURNAL;
    store->recent_journal_bytes = 0;
    if (is_quiet)
        deferral_flush_old(store);
    if (!is_quiet || store->checkpointing.busy || !list_is_empty(&store->deferring_logs))
        timer_start(store->loop, timer, QUIET_MS);
    if (!is_quiet)
        return;
    store->wants_small_journal = !store->stats.full; /* acknowledgements need its space */
    commit_open_batch(store, LOG_LAZY);
}

void commit_init(struct store *store) {
    store->quiet_timer.run = check_for_quiet;
    store->commit_task = (struct task){.run = run_commit_task, .phase = PHASE_STORE};
    store->lazy_timer.run = stop_being_lazy;
    disk_job_init(&store->committing, store, JOB_JOURNAL, write_sealed, finish_sealed);
}
