#include "store/room.h"

#include "store/commit.h"
#include "store/disposal.h"
#include "store/reserve.h"
#include "store/tail.h"

enum {
    POLL_MS = 500,
    MEASUREMENT_LIFETIME_MS = 100,
    BLOCK_BYTES = 4096,
    /* Draining a log may take a new segment and a snapshot before it frees anything. */
    FILES_TO_DRAIN = 2,
    SPARE_FILES = 4, /* for the catalog's next segment and snapshot, and their twins */
    /* One commit may fill only this fraction of the free space, since the leaders on other nodes
     * also write here without asking. */
    COMMITS_PER_ROOM = 8,
    /* A follower cannot tell acknowledgements from messages, and must keep accepting the former. So
     * entries up to this size may use the whole reserve. */
    SMALL_ENTRY_BYTES = 1024,
    AMPLE_FLUSHES = 32,
    UNMEASURED_PER_RESERVE = 16,
};

static const struct cost wide_margin = {GIB, 100000};

static struct cost cost_plus(struct cost a, struct cost b) {
    return (struct cost){a.bytes + b.bytes, a.files + b.files};
}

static struct cost cost_minus(struct cost a, struct cost b) {
    return (struct cost){subtract_saturating(a.bytes, b.bytes),
                         subtract_saturating(a.files, b.files)};
}

static bool cost_fits(struct cost cost, struct cost room) {
    return cost.bytes <= room.bytes && cost.files <= room.files;
}

/* A short stretch is written twice: to its file and to the journal. */
static struct cost cost_of(uint64_t log_id, uint64_t bytes, bool starts_file) {
    uint64_t copies = log_id == STORE_TWINNED_LOG ? 2 : 1;
    bytes += RECORD_HEADER_MAX;
    return (struct cost){copies * (bytes + (starts_file ? BLOCK_BYTES : 0)) +
                             min_u64(bytes, COMMIT_DIRECT_BYTES),
                         starts_file ? copies : 0};
}

static struct cost owed(const struct store *store) {
    return cost_plus(store->commits[0].cost, store->commits[1].cost);
}

/* What new messages must leave free: enough to drain every log, and to write what is in no segment.
 */
static struct cost headroom(const struct store *store) {
    uint64_t logs = store->logs.count; /* any of them may have deferred entries */
    if (list_is_empty(&store->deferring_logs))
        logs = min_u64(logs, store->room.segment_files);
    return (struct cost){logs * BLOCK_BYTES + store->tail_bytes[ENTRY_VOLATILE] +
                             store->tail_bytes[ENTRY_DEFERRED],
                         logs * FILES_TO_DRAIN + SPARE_FILES};
}

/* Measuring */

static void note_space(struct store *store, struct disk_space space) {
    struct room *room = &store->room;
    room->space = space;
    room->free =
        (struct cost){space.free_bytes, space.total_files == 0 ? UINT64_MAX : space.free_files};
    room->measured_ms = store->loop->now_ms;
    room->measured_turn = store->loop->turn;
}

/* If the file system does not answer, the last figure stands. */
static void measure(struct store *store) {
    struct disk_space space;
    if (directory_space(store->os, store->options.directory, &space) == 0)
        note_space(store, space);
}

static void measure_on_worker(struct job *job) {
    struct store *store = container_of(job, struct store, room.job);
    store->room.job_result =
        directory_space(store->os, store->options.directory, &store->room.job_space);
}

static void take_measurement(struct job *job) {
    struct store *store = container_of(job, struct store, room.job);
    struct room *room = &store->room;
    room->is_measuring = false;
    if (room->job_result == 0 && room->measured_ms < room->job_began_ms) {
        note_space(store, room->job_space);
        room->measured_ms = room->job_began_ms;
    }
    store_job_ended(store);
}

static void start_measuring(struct store *store) {
    struct room *room = &store->room;
    if (room->is_measuring || store->closing)
        return;
    room->is_measuring = true;
    room->job_began_ms = store->loop->now_ms;
    room->job = (struct job){.run = measure_on_worker, .done = take_measurement};
    store_submit(store, JOB_DISK, &room->job);
}

static uint64_t measurement_age_ms(const struct store *store) {
    return store->loop->now_ms - store->room.measured_ms;
}

/* Between measurements the estimate only falls, so it is checked before anything is refused. With
 * room to spare, a worker renews it before it expires. */
static bool is_free(struct store *store, struct cost needed) {
    struct room *room = &store->room;
    if (cost_fits(cost_plus(needed, wide_margin), room->free)) {
        if (measurement_age_ms(store) >= MEASUREMENT_LIFETIME_MS / 2)
            start_measuring(store);
    } else if (measurement_age_ms(store) >= MEASUREMENT_LIFETIME_MS ||
               (!cost_fits(needed, room->free) && room->measured_turn != store->loop->turn)) {
        measure(store);
    }
    return cost_fits(needed, room->free);
}

/* Running out */

static void notify_logs(struct store *store) {
    size_t position = 0;
    for (struct disk_log *log; (log = id_map_next(&store->logs, &position)) != NULL;) {
        log->local.full = store->stats.full;
        log->local.low = store->stats.low;
        log_notify(&log->local);
    }
}

static void set_full(struct store *store, bool full) {
    store->stats.full = full;
    notify_logs(store);
    if (store->watcher != NULL)
        task_schedule(store->loop, store->watcher);
}

static void wake_waiting(struct store *store) {
    for (struct list_node *n; (n = list_pop_front(&store->room.waiting)) != NULL;)
        log_notify(&container_of(n, struct disk_log, in_waiting_for_room)->local);
}

static void run_out(struct store *store, struct cost wanted) {
    struct room *room = &store->room;
    if (store->stats.full)
        return;
    measure(store);
    bool lacks_files = room->free.files < cost_plus(headroom(store), wanted).files;
    logger_write(&store->loop->logger, LEVEL_ERROR,
                 "the disk that holds %s is full%s: publishing stops until there is room again",
                 store->options.directory, lacks_files ? " (it is short of inodes)" : "");
    room->wanted = wanted;
    reserve_remove(store);
    disposal_drop_spares(store);
    measure(store);
    set_full(store, true);
    timer_start(store->loop, &room->poll, POLL_MS);
}

void room_run_out(struct store *store) {
    run_out(store, (struct cost){0});
}

/* With no room beyond the reserve, the next write would only fill the disk again. */
static bool has_room_again(struct store *store) {
    struct cost reserve = {store->options.reserve_bytes, reserve_file_count(store)};
    struct cost margin = {reserve.bytes / 4, reserve.files / 4};
    struct cost needed = cost_plus(headroom(store), store->room.wanted);
    return is_free(store, cost_plus(needed, cost_plus(reserve, margin))) && reserve_take(store);
}

static void poll_for_room(struct timer *timer) {
    struct store *store = container_of(timer, struct store, room.poll);
    if (store->stats.full && has_room_again(store)) {
        logger_write(&store->loop->logger, LEVEL_INFO, "the disk that holds %s has room again",
                     store->options.directory);
        measure(store);
        set_full(store, false);
    }
    wake_waiting(store);
    tails_trim(store);
    if (store->stats.full)
        timer_start(store->loop, timer, POLL_MS);
}

/* Raises the disk alarm early, so that publishers are blocked before a message has to wait. */
static void check_headroom(struct store *store) {
    struct cost next_file = {0, 1 + FILES_TO_DRAIN};
    if (!store->stats.full && !is_free(store, cost_plus(headroom(store), next_file)))
        run_out(store, next_file);
}

void room_init(struct store *store) {
    store->room.poll.run = poll_for_room;
    store->room.free = (struct cost){UINT64_MAX, UINT64_MAX};
    measure(store);
    if (!reserve_take(store))
        room_run_out(store);
    measure(store);
    check_headroom(store);
}

void store_note_space(struct store *store, const struct disk_space *space, bool is_low) {
    note_space(store, *space);
    store->room.noted_bytes = space->free_bytes;
    check_headroom(store);
    if (is_low != store->stats.low) {
        store->stats.low = is_low;
        notify_logs(store);
    }
}

uint64_t store_spare_bytes(const struct store *store) {
    return store->stats.full ? 0 : cost_minus(store->room.free, headroom(store)).bytes;
}

/* Counting */

void room_count_record(struct commit *commit, const struct segment *segment, uint64_t bytes) {
    commit->cost =
        cost_plus(commit->cost, cost_of(segment->id.log, bytes, segment->appended.bytes == 0));
}

void room_count_copy(struct store *store, uint64_t bytes) {
    store->commits[store->open_commit].cost.bytes += RECORD_HEADER_MAX + bytes;
}

bool room_is_ample(const struct store *store) {
    struct cost flush = {store->options.journal_bytes + store->logs.count * BLOCK_BYTES,
                         store->logs.count};
    return !store->stats.full && !store->stats.low &&
           cost_fits((struct cost){flush.bytes * AMPLE_FLUSHES, flush.files * AMPLE_FLUSHES},
                     store->room.free);
}

void room_commit_ended(struct store *store, struct commit *commit) {
    store->room.free = cost_minus(store->room.free, commit->cost);
    store->room.measured_turn = UINT64_MAX;
    commit->cost = (struct cost){0};
    check_headroom(store);
    wake_waiting(store);
    if (store->watcher != NULL && store->room.free.bytes < store->room.noted_bytes / 8 * 7)
        task_schedule(store->loop, store->watcher);
}

/* Admitting */

/* True if `cost` fits with `kept` left free. If it would not fit even with no other write pending,
 * the store becomes full. At most the reserve's size counts for that, so that one huge write cannot
 * raise the alarm. */
static bool admit(struct store *store, struct cost cost, struct cost kept) {
    /* On an expired measurement it admits only what the reserve could make up for. */
    struct cost unmeasured = {store->options.reserve_bytes / UNMEASURED_PER_RESERVE, SPARE_FILES};
    if (measurement_age_ms(store) >= MEASUREMENT_LIFETIME_MS &&
        !cost_fits(cost_plus(owed(store), cost), unmeasured))
        measure(store);
    if (is_free(store, cost_plus(owed(store), cost_plus(cost, kept))))
        return true;
    cost.bytes = min_u64(cost.bytes, store->options.reserve_bytes);
    if (!is_free(store, cost_plus(cost, kept)))
        run_out(store, cost);
    return false;
}

static bool admit_messages(struct store *store, struct cost cost) {
    cost.files *= 1 + FILES_TO_DRAIN;
    return !store->stats.full && admit(store, cost, headroom(store)) &&
           store->commits[store->open_commit].cost.bytes <=
               store->room.free.bytes / COMMITS_PER_ROOM;
}

/* Half of the reserve is left to acknowledgements. */
static struct cost kept_of_reserve(const struct store *store, struct cost cost) {
    if (!store->stats.full)
        return (struct cost){0};
    return (struct cost){store->options.reserve_bytes / 2,
                         cost.files == 0 ? 0 : reserve_file_count(store) / 2};
}

static bool has_room(struct disk_log *log, uint64_t bytes, enum log_purpose purpose) {
    struct store *store = log->store;
    struct cost cost =
        cost_of(log->id, bytes, purpose == FOR_SNAPSHOT || commit_needs_new_segment(log));
    switch (purpose) {
    case FOR_MESSAGES:
        return admit_messages(store, cost);
    case FOR_REPLICATION:
        return admit(store, cost,
                     bytes <= SMALL_ENTRY_BYTES ? (struct cost){0} : kept_of_reserve(store, cost));
    case FOR_SNAPSHOT:
        /* Acknowledgements are never refused, so leave them as much space again as the pending
         * commits take. */
        return admit(store, cost, (struct cost){0}) &&
               is_free(store, cost_plus(cost, cost_plus(owed(store), owed(store))));
    }
    return false;
}

bool disk_log_has_room(struct disk_log *log, uint64_t bytes, enum log_purpose purpose) {
    struct store *store = log->store;
    if (has_room(log, bytes, purpose))
        return true;
    /* Every log hears when the store stops being full. */
    if (!disk_log_awaits_room(log) && !(purpose == FOR_MESSAGES && store->stats.full))
        list_push_back(&store->room.waiting, &log->in_waiting_for_room);
    if (!timer_is_running(&store->room.poll))
        timer_start(store->loop, &store->room.poll, POLL_MS);
    return false;
}

bool disk_log_awaits_room(const struct disk_log *log) {
    return list_is_linked(&log->in_waiting_for_room);
}

/* The bytes are part of the headroom, so only a new file can be too much. */
bool room_allows_spill(struct disk_log *log) {
    struct store *store = log->store;
    struct cost file = {0, commit_needs_new_segment(log)};
    return !store->stats.full && admit(store, file, (struct cost){0, headroom(store).files});
}
