#include "store/reader.h"

#include "store/flaw.h"
#include "store/load.h"
#include "store/seek.h"
#include "store/segment.h"
#include "store/tail.h"

enum {
    LOADS_AT_ONCE = 4,
    RETRY_MS = 250,
    /* A read at a new place loads one entry. Each run that continues another is twice its size. */
    SMALLEST_RUN_BYTES = 16 * 1024,
    RUNS_PER_CACHE = 16,
    NEAR_ENTRIES = 8, /* a reader that skips no more than this may still be going in order */
    MOST_SINGLE_ENTRY_RUNS = 128, /* of one log, since its runs are searched one by one */
    /* A run is busy until its reader moves on or pauses for this long. Evicting a busy run only
     * makes the reader load it again for each message, so busy runs may exceed the cache. */
    BUSY_MS = 2000,
    CACHES_FOR_BUSY_RUNS = 16,
};

enum run_state { RUN_WAITING, RUN_LOADING, RUN_LOADED };

/* Every entry that a file has from load.from to just before load.next.index. */
struct run {
    struct load load;
    struct segment *segment; /* NULL if it was dropped while it was loading */
    enum run_state state;
    struct list_node in_log, in_store;
    uint64_t loaded_turn, used_ms;
    uint64_t used_bytes; /* of the entries that have been read, up to `used_count` */
    size_t used_count;
    bool is_busy, reads_ahead, has_mended, has_failed;
};

static bool is_near(uint64_t end, uint64_t index) {
    return index >= end && index - end <= NEAR_ENTRIES;
}

static void set_busy(struct run *run, bool is_busy) {
    struct store *store = run->load.store;
    store->busy_run_count += (size_t)is_busy - run->is_busy;
    run->is_busy = is_busy;
    run->used_ms = store->loop->now_ms;
    list_remove(&run->in_store);
    list_push_back(is_busy ? &store->busy_runs : &store->idle_runs, &run->in_store);
    if (is_busy && !timer_is_running(&store->busy_timer))
        timer_start(store->loop, &store->busy_timer, BUSY_MS);
}

static void retire_paused_runs(struct timer *timer) {
    struct store *store = container_of(timer, struct store, busy_timer);
    for (struct list_node *n; (n = list_first(&store->busy_runs)) != NULL;) {
        struct run *run = container_of(n, struct run, in_store);
        if (store->loop->now_ms < run->used_ms + BUSY_MS) {
            timer_start(store->loop, timer, BUSY_MS);
            break;
        }
        set_busy(run, false);
    }
    tails_trim(store);
}

static void drop_run(struct run *run) {
    list_remove(&run->in_log);
    list_remove(&run->in_store);
    run->segment = NULL;
    if (run->state == RUN_LOADING)
        return;
    run->load.store->busy_run_count -= run->is_busy;
    run->load.store->run_bytes -= run->load.bytes;
    load_clear(&run->load);
    free(run);
}

static struct run *first_run(const struct disk_log *log) {
    struct list_node *node = list_first(&log->runs);
    return node == NULL ? NULL : container_of(node, struct run, in_log);
}

static struct run *next_run(const struct disk_log *log, const struct run *run) {
    struct list_node *node = list_next(&log->runs, &run->in_log);
    return node == NULL ? NULL : container_of(node, struct run, in_log);
}

static struct seek_point nearest_point(const struct segment *segment, uint64_t index) {
    struct seek_point best = seek_find(segment, index);
    for (struct run *run = first_run(segment->log); run != NULL; run = next_run(segment->log, run))
        if (run->segment == segment && run->state == RUN_LOADED && run->load.next.index <= index &&
            run->load.next.offset > best.offset)
            best = run->load.next;
    return best;
}

static void start_loads(struct store *store) {
    while (store->load_count < LOADS_AT_ONCE && !list_is_empty(&store->waiting_runs) &&
           !timer_is_running(&store->load_timer) && !store->closing) {
        struct run *run = container_of(list_pop_front(&store->waiting_runs), struct run, in_store);
        run->load.end = run->segment->readable;
        run->load.seeks = run->segment->seeks;
        run->load.found_damage = false;
        run->load.damaged_shared_file = 0;
        run->load.mended = (struct file_id){0};
        run->state = RUN_LOADING;
        store->load_count++;
        store_submit(store, JOB_DISK, &run->load.job);
    }
}

static void retry_loads(struct timer *timer) {
    start_loads(container_of(timer, struct store, load_timer));
}

void reader_init(struct store *store) {
    store->load_timer.run = retry_loads;
    store->busy_timer.run = retire_paused_runs;
}

static void load_again(struct run *run) {
    load_clear(&run->load);
    run->state = RUN_WAITING;
    run->load.indexes = false;
    run->load.next = nearest_point(run->segment, run->load.from);
    list_push_back(&run->load.store->waiting_runs, &run->in_store);
}

static void accept_run(struct run *run) {
    struct store *store = run->load.store;
    struct segment *segment = run->segment;
    run->state = RUN_LOADED;
    run->loaded_turn = store->loop->turn;
    store->run_bytes += run->load.bytes;
    set_busy(run, true);
    uint64_t passed_bytes = is_near(segment->resume.index, run->load.from)
                                ? subtract_saturating(run->load.next.offset, segment->resume.offset)
                                : 0;
    segment->passed_bytes = segment->passed_bytes / 2 + max_u64(passed_bytes, run->load.bytes);
    segment->used_bytes /= 2;
    segment->resume = run->load.next;
    segment->resume_bytes = run->load.bytes;
    if (run->load.indexes)
        seek_extend_index(segment, &run->load.points);
    seek_points_free(&run->load.points);
    for (size_t i = 0; i < SEEK_POINTS; i++)
        if (run->load.seeks.points[i].offset > 0)
            segment->seeks.points[i] = run->load.seeks.points[i];
    if (run->load.found_damage)
        segment_report_damage(segment, "holds records that are corrupt or missing");
    if (run->load.damaged_shared_file != 0)
        shared_file_report_damage(store, run->load.damaged_shared_file);
    log_notify(&segment->log->local);
    tails_trim(store);
}

static void load_done(struct job *job) {
    struct run *run = container_of(job, struct run, load.job);
    struct store *store = run->load.store;
    store->load_count--;
    store->stats.read_bytes += run->load.read_bytes;
    if (run->segment == NULL) {
        load_clear(&run->load);
        free(run);
    } else if (run->load.mended.number != 0 && !run->has_mended) {
        run->has_mended = true; /* only once, in case the repair does not last */
        segment_report_verdict(run->segment,
                               &(struct verdict){.is_intact = true, .mended = run->load.mended});
        load_again(run);
    } else if (run->load.failure != 0) {
        run->has_failed = segment_report_failed_read(run->segment, run->load.failure);
        log_notify(&run->segment->log->local);
        load_again(run);
        timer_start(store->loop, &store->load_timer, RETRY_MS);
    } else {
        accept_run(run);
    }
    start_loads(store);
    store_job_ended(store);
}

/* A run that is still loading is assumed to extend to the end of its file. So a file has one load
 * at a time, and each starts where the last stopped. */
static struct run *find_run(const struct segment *segment, uint64_t index) {
    struct run *coming = NULL;
    for (struct run *run = first_run(segment->log); run != NULL;
         run = next_run(segment->log, run)) {
        if (run->segment != segment || index < run->load.from)
            continue;
        if (run->state != RUN_LOADED)
            coming = run;
        else if (index < run->load.next.index)
            return run;
    }
    return coming;
}

static bool is_well_used(const struct run *run) {
    return run->used_bytes * 3 >= run->load.bytes;
}

/* Scattered reads leave many runs behind, and often land near one by chance. */
static bool continues(const struct run *run, uint64_t index) {
    if (run->state != RUN_LOADED || !is_well_used(run))
        return false;
    return run->load.wanted_bytes == 1 ? index == run->load.next.index
                                       : is_near(run->load.next.index, index);
}

/* The size of the run that a read of `index` continues, or 0. */
static uint64_t bytes_before(const struct segment *segment, uint64_t index) {
    if (segment->used_bytes * 3 < segment->passed_bytes * 2)
        return 0;
    for (struct run *run = first_run(segment->log); run != NULL; run = next_run(segment->log, run))
        if (continues(run, index))
            return run->load.bytes;
    return is_near(segment->resume.index, index) ? segment->resume_bytes : 0;
}

static void limit_single_entry_runs(struct disk_log *log) {
    size_t count = 0;
    for (struct run *run = first_run(log), *next; run != NULL; run = next) {
        next = next_run(log, run);
        if (run->used_count == 1 && run->load.wanted_bytes == 1 && ++count > MOST_SINGLE_ENTRY_RUNS)
            drop_run(run);
    }
}

/* The more readers there are, the smaller their runs, so that all of them fit in the cache. */
static uint64_t run_bytes_after(const struct store *store, uint64_t previous_bytes) {
    if (previous_bytes == 0)
        return 1;
    uint64_t cache = store->options.cache_bytes;
    uint64_t share = min_u64(2 * previous_bytes, cache / (2 * store->busy_run_count + 1));
    return min_u64(max_u64(share, SMALLEST_RUN_BYTES), cache / RUNS_PER_CACHE + 1);
}

static void request_run(struct segment *segment, uint64_t index, uint64_t previous_bytes) {
    struct store *store = segment->log->store;
    limit_single_entry_runs(segment->log);
    struct run *run = memory_zalloc(sizeof *run);
    run->load = (struct load){
        .job = {.run = load_run, .done = load_done},
        .store = store,
        .file = segment->id,
        .from = index,
        .wanted_bytes = run_bytes_after(store, previous_bytes),
        .next = nearest_point(segment, index),
        .index_from = seek_index_end(segment),
    };
    run->load.indexes = previous_bytes == 0 &&
                        max_u64(run->load.next.index, segment->first) < index &&
                        run->load.index_from.index < index && seek_wants_index(segment);
    run->reads_ahead = previous_bytes > 0;
    run->segment = segment;
    list_push_back(&segment->log->runs, &run->in_log);
    list_push_back(&store->waiting_runs, &run->in_store);
    start_loads(store);
}

static void read_ahead(struct run *run) {
    struct disk_log *log = run->segment->log;
    size_t position = segment_position(log, run->load.next.index);
    run->reads_ahead = false;
    if (run->segment == log->snapshot || position == log->segment_count ||
        log->store->run_bytes > log->store->options.cache_bytes)
        return;
    struct segment *segment = log->segments[position];
    uint64_t index = max_u64(run->load.next.index, segment->first);
    const struct cached_entry *cached = tail_find(log, index);
    if (index <= segment->readable.last && (cached == NULL || cached->value.entry.index > index) &&
        find_run(segment, index) == NULL)
        request_run(segment, index, max_u64(run->load.wanted_bytes, run->load.bytes));
}

static size_t position_in_run(const struct load *load, uint64_t index) {
    size_t low = 0, high = load->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (load->entries[middle].value.entry.index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void touch(struct run *run, size_t position) {
    if (position >= run->used_count) {
        run->used_bytes += entry_cost(&run->load.entries[position]);
        run->segment->used_bytes += entry_cost(&run->load.entries[position]);
        run->used_count = position + 1;
    }
    struct disk_log *log = run->segment->log;
    struct run *previous = first_run(log);
    if (previous != run && previous->is_busy && is_near(previous->load.next.index, run->load.from))
        set_busy(previous, false);
    list_remove(&run->in_log);
    list_push_front(&log->runs, &run->in_log);
    set_busy(run, true);
}

enum log_read_result reader_read(struct segment *segment, uint64_t index,
                                 struct disk_entry *entry) {
    if (segment->is_rewrite && segment->readable.bytes == 0)
        return LOG_LOADING;
    for (index = max_u64(index, segment->first); index <= segment->readable.last;) {
        struct run *run = find_run(segment, index);
        if (run == NULL)
            request_run(segment, index, bytes_before(segment, index));
        if (run == NULL || run->state != RUN_LOADED)
            return LOG_LOADING;

        size_t position = position_in_run(&run->load, index);
        if (position == run->load.count) {
            index = run->load.next.index;
            continue;
        }
        touch(run, position);
        if (run->reads_ahead && position >= run->load.count / 2 && is_well_used(run))
            read_ahead(run);
        entry_share(entry, &run->load.entries[position].value);
        return run->load.entries[position].state == ENTRY_DAMAGED ? LOG_DAMAGED : LOG_FOUND;
    }
    return LOG_END;
}

struct segment *reader_abandon(struct disk_log *log, uint64_t index) {
    size_t position = segment_position(log, index);
    if (position == log->segment_count)
        return NULL;
    struct segment *segment = log->segments[position];
    struct run *run = find_run(segment, max_u64(index, segment->first));
    if (run == NULL || run->state == RUN_LOADED || !run->has_failed)
        return NULL;
    drop_run(run);
    log_notify(&log->local); /* another reader may have waited for it too */
    return segment;
}

/* A queue forgets in about the order in which it reads, so a run goes with its last entry. */
void reader_forget(struct disk_log *log, uint64_t index) {
    for (struct run *run = first_run(log); run != NULL; run = next_run(log, run)) {
        if (run->state == RUN_LOADED && run->segment != log->snapshot &&
            run->load.next.index == index + 1) {
            drop_run(run);
            return;
        }
    }
}

void reader_drop_segment(struct segment *segment) {
    struct disk_log *log = segment->log;
    seek_drop_index(segment);
    for (struct run *run = first_run(log), *next; run != NULL; run = next) {
        next = next_run(log, run);
        if (run->segment != segment)
            continue;
        if (run->state != RUN_LOADED)
            log_notify(&log->local); /* so that a waiting reader asks again */
        drop_run(run);
    }
}

void reader_trim(struct store *store, uint64_t budget_bytes) {
    while (store->run_bytes > budget_bytes) {
        struct list_node *oldest = list_first(&store->idle_runs);
        if (oldest == NULL && store->run_bytes <= CACHES_FOR_BUSY_RUNS * store->options.cache_bytes)
            return;
        struct run *run = container_of(oldest != NULL ? oldest : list_first(&store->busy_runs),
                                       struct run, in_store);
        if (store->loop->turn <= run->loaded_turn + 1)
            return; /* the task that asked for this run may not have read it yet */
        drop_run(run);
    }
}
