#include "broker/alarms.h"

#include "base/cursor.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "broker/space_probe.h"
#include "cluster/peers/peers.h"
#include "os/file.h"
#include "os/job.h"
#include "os/os.h"
#include "os/process.h"
#include "store/store.h"

#include <inttypes.h>

enum {
    IDLE_PERIOD_MS = 1000,
    RAISED_PERIOD_MS = 100, /* publishers are waiting */
    /* A published byte is copied a few times, so measure well before the room is used up. */
    ROOM_SHARE = 16,
    /* A share of ulimit -v or -d. Exceeding the limit is fatal, so the rest is kept for consumers
     * and operators. */
    MOST_CAP_PERCENT = 70,
    QUIET_BUSY_NS = 10 * 1000 * 1000, /* in one IDLE_PERIOD_MS */
    ALL_ALARMS = ALARM_MEMORY | ALARM_DISK,
};

#define LEAST_STRIDE_BYTES (256 * KIB)
#define MOST_STRIDE_BYTES (64 * MIB)
#define AMPLE_SPARE_BYTES (4 * GIB) /* peers need not hear of changes above it */
#define AMPLE_DISK_ROOM_BYTES GIB
#define WORTH_TRIMMING_BYTES MIB
#define TURN_BYTES (8 * MIB)

struct remote_alarms {
    uint32_t node;
    unsigned raised;
    uint64_t spare_bytes;
};

struct alarms {
    struct os *os;
    struct loop *loop;
    struct peers *peers;
    struct store *store;
    char *data_dir;

    struct alarm_status status;
    uint64_t machine_memory_bytes;
    uint64_t told_spare_bytes;
    uint64_t expected_bytes, expected_in_turn;
    uint64_t bytes_to_measure; /* that may be published before the next measurement */
    struct space_probe *probe;
    uint64_t written_before_probe;
    uint64_t busy_ns,
        trimmed_bytes; /* the loop's at the last timer; the least resident since a trim */
    struct timer timer;
    struct task store_changed;

    struct remote_alarms *remote; /* only of nodes that are up */
    size_t remote_count, remote_capacity;
    unsigned in_cluster;
    struct list watchers;
    struct task announce;
};

/* The cluster's alarms */

static void run_announce(struct task *task) {
    struct alarms *alarms = container_of(task, struct alarms, announce);
    for (struct list_node *n = list_first(&alarms->watchers), *next; n != NULL; n = next) {
        next = list_next(&alarms->watchers, n);
        struct alarm_watcher *watcher = container_of(n, struct alarm_watcher, in_alarms);
        watcher->changed(watcher);
    }
}

static void combine(struct alarms *alarms) {
    unsigned before = alarms->in_cluster;
    alarms->in_cluster = alarms->status.raised;
    for (size_t i = 0; i < alarms->remote_count; i++)
        alarms->in_cluster |= alarms->remote[i].raised;
    if (alarms->in_cluster != before)
        task_schedule(alarms->loop, &alarms->announce);
}

static struct remote_alarms *find_remote(const struct alarms *alarms, uint32_t node) {
    for (size_t i = 0; i < alarms->remote_count; i++)
        if (alarms->remote[i].node == node)
            return &alarms->remote[i];
    return NULL;
}

static void set_remote(struct alarms *alarms, struct remote_alarms news) {
    struct remote_alarms *known = find_remote(alarms, news.node);
    if (news.raised != 0 && (known == NULL || known->raised != news.raised))
        logger_write(&alarms->loop->logger, LEVEL_WARNING, "node %s is %s: publishers are blocked",
                     peers_name(alarms->peers, news.node), alarms_reason(news.raised));
    if (known == NULL) {
        alarms->remote = array_reserve(alarms->remote, &alarms->remote_capacity,
                                       alarms->remote_count + 1, sizeof *alarms->remote);
        known = &alarms->remote[alarms->remote_count++];
    }
    *known = news;
    combine(alarms);
}

/* A message is a byte with all the alarms that its sender has, and then its spare disk space. */
static void tell_peer(void *ctx, uint32_t node) {
    struct alarms *alarms = ctx;
    uint8_t head[1 + 8];
    store_u64(store_u8(head, (uint8_t)alarms->status.raised), alarms->told_spare_bytes);
    peers_send(alarms->peers, node, PEER_ALARMS, (struct bytes){head, sizeof head},
               (struct slice){0});
}

static void tell_peers(struct alarms *alarms) {
    struct peer_info nodes[CLUSTER_NODES_MAX];
    size_t count = peers_list(alarms->peers, nodes);
    for (size_t i = 0; i < count; i++)
        if (nodes[i].id != peers_self(alarms->peers))
            tell_peer(alarms, nodes[i].id);
}

static void on_peer_message(void *ctx, uint32_t from, struct bytes head, struct slice body) {
    (void)body;
    struct cursor in = cursor_over(head);
    struct remote_alarms news = {.node = from, .raised = read_u8(&in) & ALL_ALARMS};
    news.spare_bytes = read_u64(&in);
    if (!in.failed)
        set_remote(ctx, news);
}

static void on_peer_down(void *ctx, uint32_t node) {
    struct alarms *alarms = ctx;
    struct remote_alarms *known = find_remote(alarms, node);
    if (known != NULL)
        *known = alarms->remote[--alarms->remote_count];
    combine(alarms);
}

static const struct peer_events peer_events = {
    .received = on_peer_message, .up = tell_peer, .down = on_peer_down};

/* This node's alarms */

static uint64_t threshold_bytes(struct threshold threshold, uint64_t total_memory) {
    double bytes = threshold.fraction * (double)total_memory;
    return !threshold.is_relative ? threshold.bytes : bytes < 0x1p64 ? (uint64_t)bytes : UINT64_MAX;
}

static void measure_memory_once(struct alarms *alarms) {
    struct alarm_status *status = &alarms->status;
    struct memory_cap cap = process_memory_cap(alarms->os);
    status->memory_total_bytes = min_u64(alarms->machine_memory_bytes, cap.limit_bytes);
    uint64_t most = min_u64(status->memory_total_bytes, cap.limit_bytes / 100 * MOST_CAP_PERCENT);
    status->memory_limit_bytes = min_u64(
        threshold_bytes(status->options.memory_watermark, status->memory_total_bytes), most);
    status->memory_used_bytes = max_u64(process_resident_bytes(alarms->os), cap.used_bytes);
    if (alarms->expected_in_turn == alarms->loop->turn)
        status->memory_used_bytes += alarms->expected_bytes;
}

static bool measure_memory(struct alarms *alarms) {
    const struct alarm_status *status = &alarms->status;
    measure_memory_once(alarms);
    if (status->memory_used_bytes > status->memory_limit_bytes) {
        process_trim_memory(alarms->os); /* freed but resident memory must not raise the alarm */
        measure_memory_once(alarms);
    }
    return status->memory_used_bytes > status->memory_limit_bytes;
}

static void note_space(struct alarms *alarms, struct disk_space space) {
    alarms->status.disk_free_bytes = space.free_bytes;
    store_note_space(alarms->store, &space, space.free_bytes < alarms->status.disk_limit_bytes);
}

static bool has_ample_disk(const struct alarm_status *status) {
    return subtract_saturating(status->disk_free_bytes, status->disk_limit_bytes) >
           AMPLE_DISK_ROOM_BYTES;
}

static void measure(struct alarms *alarms);

static void on_probed(void *ctx, struct disk_space space) {
    struct alarms *alarms = ctx;
    uint64_t written = store_stats(alarms->store).written_bytes - alarms->written_before_probe;
    space.free_bytes = alarms->status.disk_free_bytes =
        subtract_saturating(space.free_bytes, written);
    if (has_ample_disk(&alarms->status))
        note_space(alarms, space);
    else
        measure(alarms);
}

/* Far from the limit the answer can wait for a worker. Near it, publishers must not get ahead of
 * the measurement. If the file system does not answer, the last figure stands. */
static bool measure_disk(struct alarms *alarms) {
    struct alarm_status *status = &alarms->status;
    struct disk_space space;
    status->disk_limit_bytes =
        threshold_bytes(status->options.disk_free_limit, status->memory_total_bytes);
    if (!has_ample_disk(status)) {
        space_probe_cancel(&alarms->probe);
        if (directory_space(alarms->os, alarms->data_dir, &space) == 0)
            note_space(alarms, space);
    } else if (alarms->probe == NULL) {
        alarms->written_before_probe = store_stats(alarms->store).written_bytes;
        space_probe_start(&alarms->probe, alarms->os, alarms->data_dir, on_probed, alarms);
    }
    return status->disk_free_bytes < status->disk_limit_bytes || store_is_full(alarms->store);
}

static void log_change(struct alarms *alarms, bool raised, const char *resource, const char *state,
                       uint64_t bytes, uint64_t limit) {
    logger_write(&alarms->loop->logger, raised ? LEVEL_WARNING : LEVEL_INFO,
                 "%s alarm %s: %" PRIu64 " bytes are %s and the limit is %" PRIu64 "%s", resource,
                 raised ? "raised" : "cleared", bytes, state, limit,
                 raised ? "; publishers are blocked" : "");
}

static void set_raised(struct alarms *alarms, unsigned raised) {
    struct alarm_status *status = &alarms->status;
    unsigned changed = raised ^ status->raised;
    if (changed == 0)
        return;
    status->raised = raised;
    if (changed & ALARM_MEMORY)
        log_change(alarms, raised & ALARM_MEMORY, "memory", "in use", status->memory_used_bytes,
                   status->memory_limit_bytes);
    if (changed & ALARM_DISK)
        log_change(alarms, raised & ALARM_DISK, "disk", "free", status->disk_free_bytes,
                   status->disk_limit_bytes);
    tell_peers(alarms);
    combine(alarms);
}

static void tell_spare_if_changed(struct alarms *alarms) {
    uint64_t spare = min_u64(store_spare_bytes(alarms->store), AMPLE_SPARE_BYTES);
    uint64_t told = alarms->told_spare_bytes;
    if (max_u64(spare, told) - min_u64(spare, told) <= told / 16)
        return;
    alarms->told_spare_bytes = spare;
    tell_peers(alarms);
}

static void measure(struct alarms *alarms) {
    const struct alarm_status *status = &alarms->status;
    unsigned raised = measure_memory(alarms) ? ALARM_MEMORY : 0;
    raised |= measure_disk(alarms) ? ALARM_DISK : 0;
    tell_spare_if_changed(alarms);
    set_raised(alarms, raised);

    uint64_t room =
        min_u64(subtract_saturating(status->memory_limit_bytes, status->memory_used_bytes),
                subtract_saturating(status->disk_free_bytes, status->disk_limit_bytes));
    alarms->bytes_to_measure =
        min_u64(max_u64(room / ROOM_SHARE, LEAST_STRIDE_BYTES), MOST_STRIDE_BYTES);
    timer_start(alarms->loop, &alarms->timer, raised != 0 ? RAISED_PERIOD_MS : IDLE_PERIOD_MS);
}

struct trim {
    struct job job;
    struct os *os;
};

static void run_trim(struct job *job) {
    process_trim_memory(container_of(job, struct trim, job)->os);
}

static void free_trim(struct job *job) {
    free(container_of(job, struct trim, job));
}

/* The allocator keeps what a burst has freed, for the next one. A quiet node gives it back. */
static void trim_memory_if_quiet(struct alarms *alarms) {
    uint64_t busy_ns = process_loop_lag(alarms->os).busy_ns;
    bool is_quiet = busy_ns - alarms->busy_ns < QUIET_BUSY_NS;
    alarms->busy_ns = busy_ns;
    alarms->trimmed_bytes = min_u64(alarms->trimmed_bytes, alarms->status.memory_used_bytes);
    if (!is_quiet ||
        alarms->status.memory_used_bytes < alarms->trimmed_bytes + WORTH_TRIMMING_BYTES)
        return;
    alarms->trimmed_bytes = alarms->status.memory_used_bytes;
    struct trim *trim = memory_alloc(sizeof *trim);
    *trim = (struct trim){{.run = run_trim, .done = free_trim}, alarms->os};
    job_submit(alarms->os, JOB_SPACE, &trim->job);
}

static void on_timer(struct timer *timer) {
    struct alarms *alarms = container_of(timer, struct alarms, timer);
    measure(alarms);
    trim_memory_if_quiet(alarms);
}

static void on_store_changed(struct task *task) {
    measure(container_of(task, struct alarms, store_changed));
}

struct alarms *alarms_new(struct os *os, struct peers *peers, struct store *store,
                          const char *data_dir, const struct alarm_options *options) {
    uint64_t total = options->total_memory_bytes;
    struct alarms *alarms = memory_alloc(sizeof *alarms);
    *alarms = (struct alarms){
        .os = os,
        .loop = os_loop(os),
        .peers = peers,
        .store = store,
        .data_dir = memory_strdup(data_dir),
        .status = {.options = *options},
        .machine_memory_bytes = total != 0 ? total : process_memory_limit_bytes(os),
        .timer.run = on_timer,
        .store_changed.run = on_store_changed,
        .announce.run = run_announce,
    };
    peers_serve(peers, PEER_ALARMS, &peer_events, alarms);
    store_watch(store, &alarms->store_changed);
    measure(alarms);
    return alarms;
}

void alarms_free(struct alarms **alarms) {
    struct alarms *a = *alarms;
    if (a == NULL)
        return;
    peers_serve(a->peers, PEER_ALARMS, NULL, NULL);
    store_watch(a->store, NULL);
    space_probe_cancel(&a->probe);
    timer_stop(a->loop, &a->timer);
    task_cancel(&a->store_changed);
    task_cancel(&a->announce);
    while (list_pop_front(&a->watchers) != NULL) {
    }
    free(a->remote);
    free(a->data_dir);
    free(a);
    *alarms = NULL;
}

unsigned alarms_in_cluster(const struct alarms *alarms) {
    return alarms->in_cluster;
}

unsigned alarms_on_node(const struct alarms *alarms, uint32_t node) {
    if (node == peers_self(alarms->peers))
        return alarms->status.raised;
    const struct remote_alarms *remote = find_remote(alarms, node);
    return remote == NULL ? 0 : remote->raised;
}

uint64_t alarms_spare_bytes_on_node(const struct alarms *alarms, uint32_t node) {
    const struct remote_alarms *remote = find_remote(alarms, node);
    return remote == NULL ? UINT64_MAX : remote->spare_bytes;
}

const char *alarms_reason(unsigned set) {
    if (set == ALL_ALARMS)
        return "low on disk & memory";
    return set == ALARM_DISK ? "low on disk" : "low on memory";
}

void alarms_watch(struct alarms *alarms, struct alarm_watcher *watcher) {
    list_push_back(&alarms->watchers, &watcher->in_alarms);
}

void alarms_count_published(struct alarms *alarms, uint64_t bytes) {
    if (bytes < alarms->bytes_to_measure)
        alarms->bytes_to_measure -= bytes;
    else
        measure(alarms);
}

void alarms_expect(struct alarms *alarms, uint64_t bytes) {
    if (alarms->expected_in_turn != alarms->loop->turn)
        alarms->expected_bytes = 0;
    alarms->expected_in_turn = alarms->loop->turn;
    alarms->expected_bytes += bytes;
    alarms_count_published(alarms, bytes);
}

bool alarms_turn_is_spent(const struct alarms *alarms) {
    return alarms->expected_bytes > TURN_BYTES && alarms->expected_in_turn == alarms->loop->turn;
}

uint64_t alarms_memory_limit_bytes(const struct alarms *alarms) {
    return alarms->status.memory_limit_bytes;
}

struct alarm_status alarms_status(struct alarms *alarms) {
    measure(alarms);
    return alarms->status;
}

void alarms_set_memory_watermark(struct alarms *alarms, struct threshold watermark) {
    alarms->status.options.memory_watermark = watermark;
    measure(alarms);
}

void alarms_set_disk_free_limit(struct alarms *alarms, struct threshold limit) {
    alarms->status.options.disk_free_limit = limit;
    measure(alarms);
}
