#include "store/reader.h"

#include "store/flaw.h"
#include "store/scanner.h"
#include "store/segment.h"
#include "store/tail.h"

enum {
    LOADS_AT_ONCE = 4,
    RETRY_MS = 250,
    /* A run that is read ahead is twice the one before. So when many readers push each other's runs
     * out of the cache, their runs stay small. */
    FIRST_RUN_BYTES = 16 * 1024,
    RUNS_PER_CACHE = 16,
};

enum run_state { RUN_WAITING, RUN_LOADING, RUN_LOADED };

/* What a worker is given, and what it brings back. */
struct load {
    struct job job;
    struct store *store;
    struct file_id file;
    struct file_end end;
    uint64_t from, wanted_bytes;
    struct seek_table seeks;
    struct seek_point next; /* where to start, and afterwards where it stopped */

    struct cached_entry *entries;
    size_t count, capacity;
    uint64_t bytes, read_bytes;
    int failure;
    bool found_damage;
    struct file_id mended; /* from its twin */
};

/* Every entry that a file has from load.from to just before load.next.index. */
struct run {
    struct load load;
    struct segment *segment; /* NULL if it was dropped while it was loading */
    enum run_state state;
    struct list_node in_log, in_store;
    uint64_t loaded_turn;
    bool has_read_ahead, has_mended, has_failed;
};

/* On a worker */

static void add_entry(struct load *load, struct cached_entry entry) {
    load->entries = array_reserve(load->entries, &load->capacity, load->count + 1, sizeof entry);
    load->entries[load->count++] = entry;
    load->bytes += entry_cost(&entry);
}

static void add_damage(struct load *load, uint64_t last) {
    load->found_damage = true;
    if (last >= load->from && last >= load->next.index)
        add_entry(load, (struct cached_entry){.value.entry.index = last, .state = ENTRY_DAMAGED});
}

/* False once the file has no more. */
static bool load_record(struct load *load, struct scanner *scanner) {
    struct scanned_record found;
    uint64_t index = scanner_next(scanner, &found) ? found.record.entry.entry.index : 0;
    if (index == 0 || found.follows_damage)
        add_damage(load, min_u64(index - 1, load->end.last));
    if (index == 0 || index > load->end.last || index < load->next.index) {
        load->next = (struct seek_point){load->end.last + 1, load->end.bytes};
        return false;
    }
    if (index >= load->from) {
        if (scanner_read_body(scanner, &found))
            add_entry(load, (struct cached_entry){found.record.entry, ENTRY_CLEAN, false});
        else
            add_damage(load, index);
    }
    load->next = (struct seek_point){index + 1, scanner->offset};
    seek_table_note(&load->seeks, load->next);
    return index < load->end.last;
}

static void load_records(struct load *load) {
    struct scanner scanner;
    scanner_open(&scanner, load->store->os, load->store->options.directory, load->file,
                 load->next.offset, load->end.bytes);
    for (bool more = true; more && load->bytes < load->wanted_bytes;)
        more = load_record(load, &scanner);
    load->failure = scanner.failure;
    load->read_bytes = scanner.read_bytes;
    scanner_close(&scanner);
}

static void load_run(struct job *job) {
    struct load *load = container_of(job, struct load, job);
    load_records(load);
    if (!file_has_twin(load->file) || (load->failure == 0 && !load->found_damage))
        return;
    struct verdict verdict =
        file_verify(load->store->os, load->store->options.directory, load->file, load->end);
    if (verdict.failure == 0)
        load->mended = verdict.mended;
}

/* On the loop */

static void free_entries(struct load *load) {
    for (; load->count > 0; load->count--)
        slice_release(&load->entries[load->count - 1].value.entry.body);
    free(load->entries);
    load->entries = NULL;
    load->capacity = load->bytes = 0;
}

static void drop_run(struct run *run) {
    list_remove(&run->in_log);
    list_remove(&run->in_store);
    run->segment = NULL;
    if (run->state == RUN_LOADING)
        return;
    run->load.store->run_bytes -= run->load.bytes;
    free_entries(&run->load);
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
    struct seek_point best = seek_table_find(&segment->seeks, index);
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
}

static void load_again(struct run *run) {
    free_entries(&run->load);
    run->state = RUN_WAITING;
    run->load.next = nearest_point(run->segment, run->load.from);
    list_push_back(&run->load.store->waiting_runs, &run->in_store);
}

static void accept_run(struct run *run) {
    struct store *store = run->load.store;
    struct segment *segment = run->segment;
    run->state = RUN_LOADED;
    run->loaded_turn = store->loop->turn;
    store->run_bytes += run->load.bytes;
    list_push_back(&store->loaded_runs, &run->in_store);
    for (size_t i = 0; i < SEEK_POINTS; i++)
        if (run->load.seeks.points[i].offset > 0)
            segment->seeks.points[i] = run->load.seeks.points[i];
    if (run->load.found_damage)
        segment_report_damage(segment, "holds records that are corrupt or missing");
    log_notify(&segment->log->local);
    tails_trim(store);
}

static void load_done(struct job *job) {
    struct run *run = container_of(job, struct run, load.job);
    struct store *store = run->load.store;
    store->load_count--;
    store->stats.read_bytes += run->load.read_bytes;
    if (run->segment == NULL) {
        free_entries(&run->load);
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

static void request_run(struct segment *segment, uint64_t index, uint64_t wanted_bytes) {
    struct store *store = segment->log->store;
    struct run *run = memory_zalloc(sizeof *run);
    run->load = (struct load){
        .job = {.run = load_run, .done = load_done},
        .store = store,
        .file = segment->id,
        .from = index,
        .wanted_bytes = min_u64(wanted_bytes, store->options.cache_bytes / RUNS_PER_CACHE + 1),
        .next = nearest_point(segment, index),
    };
    run->segment = segment;
    list_push_back(&segment->log->runs, &run->in_log);
    list_push_back(&store->waiting_runs, &run->in_store);
    start_loads(store);
}

static void read_ahead(struct run *run) {
    struct disk_log *log = run->segment->log;
    size_t position = segment_position(log, run->load.next.index);
    run->has_read_ahead = true;
    if (run->segment == log->snapshot || position == log->segment_count)
        return;
    struct segment *segment = log->segments[position];
    uint64_t index = max_u64(run->load.next.index, segment->first);
    const struct cached_entry *cached = tail_find(log, index);
    if (index <= segment->readable.last && (cached == NULL || cached->value.entry.index > index) &&
        find_run(segment, index) == NULL)
        request_run(segment, index, 2 * max_u64(run->load.wanted_bytes, run->load.bytes));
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

static void touch(struct run *run) {
    list_remove(&run->in_log);
    list_push_front(&run->segment->log->runs, &run->in_log);
    list_remove(&run->in_store);
    list_push_back(&run->load.store->loaded_runs, &run->in_store);
}

enum log_read_result reader_read(struct segment *segment, uint64_t index,
                                 struct disk_entry *entry) {
    for (index = max_u64(index, segment->first); index <= segment->readable.last;) {
        struct run *run = find_run(segment, index);
        if (run == NULL)
            request_run(segment, index, FIRST_RUN_BYTES);
        if (run == NULL || run->state != RUN_LOADED)
            return LOG_LOADING;

        size_t position = position_in_run(&run->load, index);
        if (position == run->load.count) {
            index = run->load.next.index;
            continue;
        }
        touch(run);
        if (!run->has_read_ahead && position >= run->load.count / 2)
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
        struct run *run = container_of(list_first(&store->loaded_runs), struct run, in_store);
        if (store->loop->turn <= run->loaded_turn + 1)
            return; /* the task that asked for this run may not have read it yet */
        drop_run(run);
    }
}
