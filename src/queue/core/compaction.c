/* While a queue changes, it weighs what it needs of each segment every few seconds. A segment that
 * is mostly waste at two such surveys, and is not being drained, is rewritten. */
#include "queue/core/compaction.h"

#include "base/numbers.h"
#include "store/space.h"

enum {
    SURVEY_INTERVAL_MS = 3000,
    TURN_RETRY_MS = 100,
    BYTES_PER_NEEDED_BYTE = 3, /* beyond which a segment is sparse */
    /* A segment below this fraction of the churn between two snapshots is left alone. */
    SMALLEST_FILE_DIVISOR = 128,
    LARGE_FILE_DIVISOR = 32,
    LEAST_RECORD_OVERHEAD_BYTES = 32,
    OVERHEAD_KEPT_MS = 10 * 60 * 1000,
};

struct weighed_file {
    struct log_file file;
    double count, bytes; /* of the needed messages */
    bool is_due;
};

struct compaction {
    struct weighed_file *files; /* at the last survey */
    size_t file_count, next_file;
    bool wants_survey; /* another, even if the queue does not change */

    bool is_rewriting; /* files[next_file] */
    struct keep ranges;
    size_t next_range;
    struct log_entry *entries;
    size_t entry_count, entry_capacity;
    uint64_t gathered_bytes;
    uint64_t awaited_index; /* the changes that justify the rewrite; 0 while it gathers */
};

static void weigh(struct compaction *compaction, struct log_range entries, double count,
                  double bytes) {
    size_t low = 0, high = compaction->file_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compaction->files[middle].file.entries.last < entries.first)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < compaction->file_count; low++) {
        struct weighed_file *weighed = &compaction->files[low];
        uint64_t first = max_u64(entries.first, weighed->file.entries.first);
        uint64_t last = min_u64(entries.last, weighed->file.entries.last);
        if (first > last)
            return;
        double share = (double)(last - first + 1) / (double)(entries.last - entries.first + 1);
        weighed->count += count * share;
        weighed->bytes += bytes * share;
    }
}

void needs_add(struct needs *needs, struct log_range entries, double count, double bytes) {
    uint64_t first = max_u64(entries.first, needs->within.first);
    uint64_t last = min_u64(entries.last, needs->within.last);
    if (first > last)
        return;
    if (needs->is_estimate)
        weigh(needs->compaction, entries, count, bytes);
    else
        keep_add(&needs->compaction->ranges, first, last);
}

static bool is_sparse(const struct queue *queue, const struct weighed_file *weighed) {
    uint64_t overhead = queue->loop->now_ms < queue->compacting.overhead_ends_ms
                            ? queue->compacting.overhead_bytes
                            : LEAST_RECORD_OVERHEAD_BYTES;
    double needed = weighed->bytes + weighed->count * (double)overhead;
    return weighed->file.bytes >= queue->host->snapshot_every_bytes / SMALLEST_FILE_DIVISOR &&
           needed * BYTES_PER_NEEDED_BYTE < (double)weighed->file.bytes;
}

static void list_files(struct queue *queue, struct compaction *compaction) {
    size_t capacity = 0;
    compaction->files = NULL;
    compaction->file_count = compaction->next_file = 0;
    for (struct log_file file = {0}; log_find_file(queue->log, file.entries.last + 1, &file) &&
                                     file.entries.last <= queue->snapshot_index;) {
        compaction->files = array_reserve(compaction->files, &capacity, compaction->file_count + 1,
                                          sizeof *compaction->files);
        compaction->files[compaction->file_count++] = (struct weighed_file){.file = file};
    }
}

/* A few changes after the snapshot would keep a large segment from being rewritten, so an idle
 * queue takes another. False if there is no such segment. */
static bool cover_last_file(struct queue *queue) {
    struct log_file file;
    if (queue->churn_bytes == 0 || !log_find_file(queue->log, queue->snapshot_index + 1, &file) ||
        file.entries.first > queue->snapshot_index ||
        file.bytes < max_u64(queue->host->snapshot_every_bytes / LARGE_FILE_DIVISOR,
                             queue->snapshot_bytes * BYTES_PER_NEEDED_BYTE))
        return false;
    if (queue->loop->now_ms >= queue->active_ms + SURVEY_INTERVAL_MS) {
        replica_request_snapshot(queue);
        queue_wake(queue);
    }
    return true;
}

static void survey(struct queue *queue, struct compaction *compaction) {
    struct weighed_file *earlier = compaction->files;
    size_t earlier_count = compaction->file_count, match = 0;
    list_files(queue, compaction);
    if (compaction->file_count > 0)
        queue->machine->list_needs(queue,
                                   &(struct needs){{1, queue->snapshot_index}, true, compaction});
    /* Deferred entries reach their segments without any change to the queue. */
    compaction->wants_survey = log_is_deferring(queue->log) || cover_last_file(queue);
    for (size_t i = 0; i < compaction->file_count; i++) {
        struct weighed_file *weighed = &compaction->files[i];
        while (match < earlier_count &&
               earlier[match].file.entries.last < weighed->file.entries.last)
            match++;
        if (!is_sparse(queue, weighed))
            continue;
        weighed->is_due = match < earlier_count &&
                          earlier[match].file.number == weighed->file.number &&
                          weighed->count * 4 >= earlier[match].count * 3;
        compaction->wants_survey |= !weighed->is_due;
    }
    free(earlier);
}

static void end_rewrite(struct queue *queue, struct compaction *compaction) {
    while (compaction->entry_count > 0)
        slice_release(&compaction->entries[--compaction->entry_count].body);
    compaction->ranges.count = compaction->next_range = 0;
    compaction->gathered_bytes = compaction->awaited_index = 0;
    compaction->is_rewriting = false;
    compaction->next_file++;
    log_end_rewrite(queue->log);
}

/* The machine knows only the bodies' sizes, and these messages have much else. */
static void correct_overhead(struct queue *queue, const struct weighed_file *weighed) {
    double overhead = ((double)weighed->file.bytes - weighed->bytes) / (weighed->count + 1);
    queue->compacting.overhead_bytes = max_u64((uint64_t)overhead, LEAST_RECORD_OVERHEAD_BYTES);
    queue->compacting.overhead_ends_ms = queue->loop->now_ms + OVERHEAD_KEPT_MS;
}

enum progress { PROGRESS_DONE, PROGRESS_LATER, PROGRESS_FUTILE };

static enum progress gather_entry(struct queue *queue, struct compaction *compaction) {
    struct log_range *range = &compaction->ranges.ranges[compaction->next_range];
    struct log_entry entry = {0};
    enum log_read_result result = queue_read(queue, range->first, &entry);
    if (result == LOG_LOADING || result == LOG_DAMAGED)
        return result == LOG_LOADING ? PROGRESS_LATER : PROGRESS_FUTILE;
    queue_spend(queue, entry.body.bytes.len);
    bool is_within = result == LOG_FOUND && entry.index <= range->last;
    compaction->next_range += !is_within || entry.index == range->last;
    range->first = entry.index + 1;
    if (!is_within || !queue->machine->reduce(queue, &entry)) {
        slice_release(&entry.body);
        return PROGRESS_DONE;
    }
    compaction->entries = array_reserve(compaction->entries, &compaction->entry_capacity,
                                        compaction->entry_count + 1, sizeof entry);
    compaction->entries[compaction->entry_count++] = entry;
    compaction->gathered_bytes += sizeof entry + entry.body.bytes.len;
    const struct weighed_file *weighed = &compaction->files[compaction->next_file];
    if (2 * compaction->gathered_bytes < weighed->file.bytes)
        return PROGRESS_DONE;
    correct_overhead(queue, weighed);
    return PROGRESS_FUTILE;
}

static enum progress rewrite(struct queue *queue, struct compaction *compaction) {
    while (compaction->next_range < compaction->ranges.count) {
        enum progress progress =
            queue_has_budget(queue) ? gather_entry(queue, compaction) : PROGRESS_LATER;
        if (progress != PROGRESS_DONE)
            return progress;
    }
    if (compaction->awaited_index == 0 && queue->stage == STAGE_LEADING)
        compaction->awaited_index = queue->changes_index;
    if (compaction->awaited_index > log_committed(queue->log))
        return PROGRESS_LATER;
    compaction->wants_survey |=
        !log_rewrite_file(queue->log, compaction->files[compaction->next_file].file,
                          compaction->entries, compaction->entry_count);
    return PROGRESS_DONE;
}

/* True once every file that is due has had its turn. */
static bool rewrite_due_files(struct queue *queue, struct compaction *compaction) {
    while (compaction->next_file < compaction->file_count) {
        const struct weighed_file *weighed = &compaction->files[compaction->next_file];
        if (compaction->is_rewriting) {
            if (rewrite(queue, compaction) == PROGRESS_LATER)
                return false;
            end_rewrite(queue, compaction);
        } else if (!weighed->is_due || !is_sparse(queue, weighed)) {
            compaction->next_file++;
        } else if (log_begin_rewrite(queue->log)) {
            compaction->is_rewriting = true;
            queue->machine->list_needs(queue,
                                       &(struct needs){weighed->file.entries, false, compaction});
            keep_merge(&compaction->ranges);
        } else { /* at different times, so that the queues do not all find the turn taken */
            queue_wake_at_loop_time(queue, queue->loop->now_ms + TURN_RETRY_MS +
                                               queue->def->id % TURN_RETRY_MS);
            return false;
        }
    }
    return true;
}

void compaction_note_change(struct queue *queue) {
    if (queue->compacting.survey_ms == 0 && queue->snapshot_index > 0 &&
        queue->machine->list_needs != NULL)
        queue->compacting.survey_ms = queue->loop->now_ms + SURVEY_INTERVAL_MS;
}

void compaction_work(struct queue *queue) {
    struct compacting *compacting = &queue->compacting;
    struct compaction *compaction = compacting->state;
    if (queue->damaged || queue->stopping)
        return;
    bool is_between_surveys = compaction == NULL || compaction->next_file == compaction->file_count;
    if (is_between_surveys && compacting->survey_ms != 0 &&
        queue->loop->now_ms >= compacting->survey_ms) {
        if (compaction == NULL)
            compaction = compacting->state = memory_zalloc(sizeof *compaction);
        compacting->survey_ms = 0;
        survey(queue, compaction);
    }
    if (compaction != NULL && !rewrite_due_files(queue, compaction))
        return;
    if (compaction != NULL && compaction->wants_survey)
        compaction_note_change(queue);
    else
        compaction_stop(queue);
    if (compacting->survey_ms != 0)
        queue_wake_at_loop_time(queue, max_u64(compacting->survey_ms, queue->loop->now_ms));
}

void compaction_stop(struct queue *queue) {
    struct compaction *compaction = queue->compacting.state;
    if (compaction == NULL)
        return;
    if (compaction->is_rewriting)
        end_rewrite(queue, compaction);
    free(compaction->files);
    free(compaction->ranges.ranges);
    free(compaction->entries);
    free(compaction);
    queue->compacting.state = NULL;
}
