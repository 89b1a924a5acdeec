/* A starting node takes the time from any running node. When all start together, each offers its
 * own estimate and the earliest wins, so one date that is ahead expires no message. Afterwards a
 * node that is behind another catches up. Reports can be delayed but never early, so cluster time
 * runs no faster than the fastest machine's clock. */
#include "cluster/clock.h"

#include "base/cursor.h"
#include "base/numbers.h"
#include "cluster/clock_file.h"
#include "cluster/peers/peers.h"
#include "os/job.h"
#include "os/os.h"
#include "store/store.h"

#include <inttypes.h>

enum {
    TICK_MS = 500,
    STALL_MS = 1500,        /* between two ticks */
    STALL_BACKLOG_MS = 250, /* to read what has piled up in the sockets during a stall */
    DATE_STEP_MS = 1000,
    SAVE_EVERY_MS = 60000,
    ROUNDING_MS = 2, /* two clocks that each count whole milliseconds */
};

struct peer_date {
    uint32_t node;
    int64_t offset_ms; /* from cluster time */
};

struct keeper {
    struct clock clock;
    struct os *os;
    struct loop *loop;
    struct peers *peers;
    const struct store *store;
    char *data_dir;
    struct timer tick;

    bool is_set;             /* by clock_start, or by a peer whose clock is set */
    int64_t least_offset_ms; /* until is_set: the highest lower bound that any node reported */
    bool is_started;

    int64_t own_date_offset_ms;
    struct peer_date dates[CLUSTER_NODES_MAX]; /* of the other nodes that are up */
    size_t date_count;

    struct job saving;
    struct moment saved; /* the worker's, while is_saving */
    uint64_t saved_at_commit;
    int save_result;
    bool is_saving, is_freed;
};

static struct keeper *keeper_of(const struct clock *clock) {
    return container_of(clock, struct keeper, clock);
}

uint64_t clock_to_date_ms(const struct clock *clock, uint64_t cluster_ms) {
    return cluster_ms == 0 ? 0 : cluster_ms + (uint64_t)clock->date_offset_ms;
}

uint64_t clock_from_date_ms(const struct clock *clock, uint64_t date_ms) {
    if (date_ms == 0 || clock->date_offset_ms >= 0)
        return subtract_saturating(date_ms, (uint64_t)clock->date_offset_ms);
    return add_saturating(date_ms, (uint64_t)-clock->date_offset_ms);
}

uint64_t clock_request_ms(const struct clock *clock) {
    uint64_t made_ms = clock->loop->now_ms;
    if (made_ms - clock->ticked_ms >= STALL_MS) /* sockets are read before timers run */
        made_ms = clock->ticked_ms;
    else if (made_ms - clock->stall_ended_ms < STALL_BACKLOG_MS)
        made_ms = clock->stall_began_ms;
    return made_ms + (uint64_t)clock->offset_ms;
}

/* Dates */

static struct peer_date *find_date(struct keeper *keeper, uint32_t node) {
    for (size_t i = 0; i < keeper->date_count; i++)
        if (keeper->dates[i].node == node)
            return &keeper->dates[i];
    return NULL;
}

int64_t clock_skew_ms(const struct clock *clock, uint32_t node) {
    struct keeper *keeper = keeper_of(clock);
    if (node == peers_self(keeper->peers))
        return keeper->own_date_offset_ms - clock->date_offset_ms;
    const struct peer_date *date = find_date(keeper, node);
    return date == NULL ? 0 : date->offset_ms - clock->date_offset_ms;
}

static int compare_offsets(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left;
    int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Takes the median date. With an even count, takes the middle one nearer to cluster time. */
static void choose_date(struct keeper *keeper) {
    int64_t offsets[CLUSTER_NODES_MAX + 1] = {keeper->own_date_offset_ms};
    size_t count = 1;
    for (size_t i = 0; i < keeper->date_count; i++)
        offsets[count++] = keeper->dates[i].offset_ms;
    qsort(offsets, count, sizeof *offsets, compare_offsets);
    int64_t low = offsets[(count - 1) / 2];
    int64_t high = offsets[count / 2];
    int64_t median = llabs(low) < llabs(high) ? low : high;
    keeper->clock.date_offset_ms = llabs(median) <= ROUNDING_MS ? 0 : median;
}

static void read_date(struct keeper *keeper) {
    keeper->own_date_offset_ms = (int64_t)(keeper->loop->wall_ms - clock_ms(&keeper->clock));
    choose_date(keeper);
}

/* The file */

static void keeper_free(struct keeper *keeper) {
    free(keeper->data_dir);
    free(keeper);
}

static void save(struct job *job) {
    struct keeper *keeper = container_of(job, struct keeper, saving);
    keeper->save_result = clock_file_save(keeper->os, keeper->data_dir, &keeper->saved);
}

static void on_saved(struct job *job) {
    struct keeper *keeper = container_of(job, struct keeper, saving);
    keeper->is_saving = false;
    if (keeper->save_result != 0)
        keeper->saved = (struct moment){0}; /* so it is due again */
    if (keeper->is_freed)
        keeper_free(keeper);
}

/* Saves after the date has been set, and periodically while the store commits, so that the file
 * stays close to the newest time in any log. */
static void save_if_due(struct keeper *keeper) {
    if (!keeper->is_started || keeper->is_saving)
        return;
    const struct moment *saved = &keeper->saved;
    uint64_t now_ms = clock_ms(&keeper->clock);
    uint64_t commit = store_stats(keeper->store).syncs;
    int64_t step_ms = keeper->own_date_offset_ms - (int64_t)(saved->wall_ms - saved->cluster_ms);
    bool is_old = now_ms - saved->cluster_ms >= SAVE_EVERY_MS && commit != keeper->saved_at_commit;
    if (saved->cluster_ms != 0 && llabs(step_ms) < DATE_STEP_MS && !is_old)
        return;
    keeper->saved = (struct moment){now_ms, keeper->loop->wall_ms, boot_read(keeper->os)};
    keeper->saved_at_commit = commit;
    keeper->is_saving = true;
    job_submit(keeper->os, JOB_DISK, &keeper->saving);
}

/* Other nodes */

static void report_to(struct keeper *keeper, uint32_t node) {
    uint8_t head[1 + 3 * 8];
    uint8_t *at = store_u64(store_u8(head, keeper->is_set), clock_ms(&keeper->clock));
    at = store_u64(at, keeper->loop->now_ms + (uint64_t)keeper->least_offset_ms);
    store_u64(at, keeper->loop->wall_ms);
    peers_send(keeper->peers, node, PEER_CLOCK, (struct bytes){head, sizeof head},
               (struct slice){0});
}

/* Differences within the tolerance are left alone, so that with right dates nothing ever moves. */
static void take_time(struct keeper *keeper, bool is_set, int64_t offset_ms,
                      int64_t least_offset_ms) {
    int64_t *own_ms = &keeper->clock.offset_ms;
    bool is_ahead = offset_ms > *own_ms + CLOCK_TOLERANCE_MS;
    bool is_behind = offset_ms < *own_ms - CLOCK_TOLERANCE_MS;
    if (is_set) {
        if (is_ahead || (is_behind && !keeper->is_set))
            *own_ms = offset_ms;
        keeper->is_set = true;
    } else if (!keeper->is_set) {
        if (least_offset_ms > keeper->least_offset_ms)
            keeper->least_offset_ms = least_offset_ms;
        if (is_behind)
            *own_ms = offset_ms;
        if (*own_ms < keeper->least_offset_ms)
            *own_ms = keeper->least_offset_ms;
    }
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    struct keeper *keeper = context;
    (void)body;
    struct cursor in = cursor_over(head);
    bool is_set = read_u8(&in);
    uint64_t cluster_ms = read_u64(&in);
    uint64_t least_ms = read_u64(&in);
    uint64_t wall_ms = read_u64(&in);
    if (in.failed)
        return;
    /* The loop's clock was read before this report came, perhaps long before. */
    uint64_t now_ms = os_clock_ns(keeper->os) / 1000000;
    take_time(keeper, is_set, (int64_t)(cluster_ms - now_ms), (int64_t)(least_ms - now_ms));

    struct peer_date *date = find_date(keeper, from);
    if (date == NULL && is_set && keeper->date_count < CLUSTER_NODES_MAX)
        date = &keeper->dates[keeper->date_count++];
    if (date != NULL)
        *date = (struct peer_date){from, (int64_t)(wall_ms - cluster_ms)};
    read_date(keeper);
}

static void check_majority(struct keeper *keeper) {
    uint64_t *since_ms = &keeper->clock.serving_since_ms;
    if (!keeper->is_started || !peers_have_majority(keeper->peers))
        *since_ms = UINT64_MAX;
    else if (*since_ms == UINT64_MAX)
        *since_ms = keeper->loop->now_ms;
}

static void on_up(void *context, uint32_t node) {
    report_to(context, node);
    check_majority(context);
}

static void on_down(void *context, uint32_t node) {
    struct keeper *keeper = context;
    struct peer_date *date = find_date(keeper, node);
    if (date != NULL)
        *date = keeper->dates[--keeper->date_count];
    check_majority(keeper);
}

static void notice_stall(struct keeper *keeper) {
    struct clock *clock = &keeper->clock;
    uint64_t now_ms = keeper->loop->now_ms;
    if (now_ms - clock->ticked_ms >= STALL_MS) {
        clock->stall_began_ms = clock->ticked_ms;
        clock->stall_ended_ms = now_ms;
        clock->serving_since_ms = UINT64_MAX;
    }
    clock->ticked_ms = now_ms;
}

static void on_tick(struct timer *timer) {
    struct keeper *keeper = container_of(timer, struct keeper, tick);
    timer_start(keeper->loop, timer, TICK_MS);
    notice_stall(keeper);
    check_majority(keeper);

    int64_t before_ms = keeper->own_date_offset_ms;
    read_date(keeper);
    int64_t step_ms = keeper->own_date_offset_ms - before_ms;
    if (llabs(step_ms) >= DATE_STEP_MS)
        logger_write(&keeper->loop->logger, LEVEL_WARNING,
                     "this machine's date has moved by %+" PRId64 " s; no lifetime is affected",
                     step_ms / 1000);
    save_if_due(keeper);

    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = peers_list(keeper->peers, nodes); i-- > 0;)
        if (nodes[i].id != peers_self(keeper->peers))
            report_to(keeper, nodes[i].id);
}

struct clock *clock_new(struct os *os, struct peers *peers, const struct store *store,
                        const char *data_dir) {
    static const struct peer_events events = {
        .received = on_received, .up = on_up, .down = on_down};
    struct loop *loop = os_loop(os);
    struct estimate estimate = clock_file_estimate(os, data_dir, loop->wall_ms);
    struct keeper *keeper = memory_alloc(sizeof *keeper);
    *keeper = (struct keeper){
        .clock = {.loop = loop,
                  .offset_ms = (int64_t)(estimate.likely_ms - loop->now_ms),
                  .ticked_ms = loop->now_ms,
                  .stall_ended_ms = loop->now_ms - STALL_BACKLOG_MS,
                  .serving_since_ms = UINT64_MAX},
        .os = os,
        .loop = loop,
        .peers = peers,
        .store = store,
        .data_dir = memory_printf("%s", data_dir),
        .tick = {.run = on_tick},
        .least_offset_ms = (int64_t)(estimate.least_ms - loop->now_ms),
        .saving = {.run = save, .done = on_saved},
    };
    read_date(keeper);
    peers_serve(peers, PEER_CLOCK, &events, keeper);
    timer_start(loop, &keeper->tick, TICK_MS);
    return &keeper->clock;
}

void clock_start(struct clock *clock) {
    struct keeper *keeper = keeper_of(clock);
    keeper->is_set = keeper->is_started = true;
    clock->ticked_ms = keeper->loop->now_ms; /* a slow start does not count as a stall */
    on_tick(&keeper->tick);
}

void clock_free(struct clock **clock) {
    if (*clock == NULL)
        return;
    struct keeper *keeper = keeper_of(*clock);
    *clock = NULL;
    peers_serve(keeper->peers, PEER_CLOCK, NULL, NULL);
    timer_stop(keeper->loop, &keeper->tick);
    keeper->is_freed = true;
    if (!keeper->is_saving)
        keeper_free(keeper);
}
