#include "broker/audit/trail.h"

#include "base/loop.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "broker/audit/files.h"
#include "cluster/peers/peers.h"
#include "os/file.h"
#include "os/job.h"
#include "os/os.h"

enum {
    TICK_MS = 1000,
    DAY_MS = 24 * 60 * 60 * 1000,
    TRANSIENT_BYTES_PER_TICK = MIB, /* of a faster churn, only the newest are kept */
    PEER_BACKLOG_MAX_BYTES = 64 * MIB,
};

static const struct {
    const char *name;
    unsigned eighths;
    bool is_synced;
} kinds[AUDIT_KINDS] = {
    [AUDIT_DEFINITIONS] = {"definitions", 4, true}, [AUDIT_OPERATIONS] = {"operations", 1, true},
    [AUDIT_EXPIRING] = {"expiring", 1, false},      [AUDIT_TRANSIENT] = {"transient", 1, false},
    [AUDIT_TEMPORARY] = {"temporary", 1, false},
};

/* A record passes through these buffers in order. */
struct kind_log {
    struct audit_files files;
    struct buffer unsent, waiting;
    /* The job's while it runs. What it could not write stays for the next one. */
    struct buffer writing;
    bool is_unsynced;
};

struct audit_trail {
    struct os *os;
    struct loop *loop;
    struct peers *peers;
    char *directory; /* NULL if no trail is kept */
    uint64_t last_sequence;
    struct kind_log logs[AUDIT_KINDS];
    struct task flush;
    struct timer tick;
    struct list searches;
    bool is_sync_due, has_unsynced, has_failed, is_draining;

    /* One job at a time writes every kind, and then serves a search. */
    struct job job;
    bool is_working, is_freed;
    struct audit_search *search; /* NULL if there is none, or it was cancelled */
    struct {
        uint64_t now_ms;
        bool syncs;
        struct audit_query query; /* owns its texts; the limit is 0 without a search */
        struct buffer found;
        int write_result, read_result;
    } work;
};

static void write_kind(struct audit_trail *trail, enum audit_kind kind) {
    struct kind_log *log = &trail->logs[kind];
    log->is_unsynced |= kinds[kind].is_synced && log->writing.len > 0;
    bool syncs = log->is_unsynced && trail->work.syncs;
    if (log->writing.len == 0 && !syncs)
        return;
    int result =
        audit_files_append(&log->files, buffer_bytes(&log->writing), trail->work.now_ms, syncs);
    if (result < 0) {
        trail->work.write_result = result;
        return;
    }
    buffer_free(&log->writing);
    log->is_unsynced &= !syncs;
}

static void search_kinds(struct audit_trail *trail) {
    struct buffer all = {0};
    for (struct kind_log *log = trail->logs; log < trail->logs + AUDIT_KINDS; log++) {
        int result = audit_files_select(&log->files, &trail->work.query, &all);
        trail->work.read_result = result < 0 ? result : trail->work.read_result;
        write_bytes(&all, buffer_bytes(&log->writing));
    }
    audit_records_select(&trail->work.found, buffer_bytes(&all), &trail->work.query);
    buffer_free(&all);
}

static void run_job(struct job *job) {
    struct audit_trail *trail = container_of(job, struct audit_trail, job);
    for (enum audit_kind kind = 0; kind < AUDIT_KINDS; kind++)
        write_kind(trail, kind);
    if (trail->work.query.limit > 0 && trail->directory != NULL)
        search_kinds(trail);
}

static void append_newest(struct buffer *to, struct bytes records, size_t max_bytes) {
    write_bytes(to, records);
    if (to->len > max_bytes)
        audit_records_trim(to, max_bytes * 3 / 4);
}

static void take_search(struct audit_trail *trail) {
    struct list_node *node = list_pop_front(&trail->searches);
    if (node == NULL)
        return;
    trail->search = container_of(node, struct audit_search, in_trail);
    struct audit_query *query = &trail->work.query;
    *query = trail->search->query;
    query->since_ms = max_u64(
        query->since_ms, subtract_saturating(trail->work.now_ms, trail->logs->files.max_age_ms));
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        if (query->texts[text].data != NULL)
            query->texts[text] = bytes_copy(query->texts[text]);
}

static void start_job_if_due(struct audit_trail *trail) {
    bool is_due = trail->is_sync_due || !list_is_empty(&trail->searches);
    for (struct kind_log *log = trail->logs; log < trail->logs + AUDIT_KINDS; log++)
        is_due |= log->waiting.len > 0;
    if (!is_due || trail->is_working)
        return;
    for (struct kind_log *log = trail->logs; log < trail->logs + AUDIT_KINDS; log++) {
        append_newest(&log->writing, buffer_bytes(&log->waiting), log->files.file_max_bytes);
        buffer_free(&log->waiting);
    }
    memset(&trail->work, 0, sizeof trail->work);
    trail->work.now_ms = trail->loop->wall_ms;
    trail->work.syncs = trail->is_sync_due || trail->is_draining;
    trail->is_sync_due = false;
    take_search(trail);
    trail->is_working = true;
    job_submit(trail->os, JOB_DISK, &trail->job);
}

static void tick_soon(struct audit_trail *trail) {
    if (!timer_is_running(&trail->tick))
        timer_start(trail->loop, &trail->tick, TICK_MS);
}

static void destroy(struct audit_trail *trail) {
    for (struct kind_log *log = trail->logs; log < trail->logs + AUDIT_KINDS; log++) {
        buffer_free(&log->unsent);
        buffer_free(&log->waiting);
        buffer_free(&log->writing);
    }
    free(trail->directory);
    free(trail);
}

static void note_outcome(struct audit_trail *trail) {
    if (trail->work.write_result < 0 && !trail->has_failed)
        logger_write(&trail->loop->logger, LEVEL_WARNING,
                     "cannot write the audit trail in %s, so it waits in memory: %s",
                     trail->directory, file_error_text(trail->work.write_result));
    trail->has_unsynced = trail->has_failed = trail->work.write_result < 0;
    for (struct kind_log *log = trail->logs; log < trail->logs + AUDIT_KINDS; log++)
        trail->has_unsynced |= log->is_unsynced;
    if (trail->has_unsynced)
        tick_soon(trail);
}

static void finish_job(struct job *job) {
    struct audit_trail *trail = container_of(job, struct audit_trail, job);
    struct audit_search *search = trail->search;
    int read_result = trail->work.read_result;
    trail->search = NULL;
    if (search != NULL)
        search->done(search, buffer_bytes(&trail->work.found),
                     read_result < 0 ? file_error_text(read_result) : NULL);
    buffer_free(&trail->work.found);
    for (enum audit_text text = 0; text < AUDIT_TEXTS; text++)
        bytes_free(&trail->work.query.texts[text]);
    trail->is_working = false;
    if (trail->is_freed) {
        destroy(trail);
        return;
    }
    note_outcome(trail);
    start_job_if_due(trail);
}

static void send_kind(struct audit_trail *trail, uint8_t kind) {
    struct kind_log *log = &trail->logs[kind];
    if (log->unsent.len == 0)
        return;
    struct slice records = buffer_take(&log->unsent);
    struct peer_info nodes[CLUSTER_NODES_MAX];
    for (size_t i = peers_list(trail->peers, nodes); i-- > 0;)
        if (nodes[i].is_up && nodes[i].id != peers_self(trail->peers) &&
            peers_backlog(trail->peers, nodes[i].id, PEER_AUDIT) < PEER_BACKLOG_MAX_BYTES)
            peers_send(trail->peers, nodes[i].id, PEER_AUDIT, (struct bytes){&kind, 1}, records);
    append_newest(&log->waiting, records.bytes, log->files.file_max_bytes);
    slice_release(&records);
}

static void flush(struct task *task) {
    struct audit_trail *trail = container_of(task, struct audit_trail, flush);
    for (enum audit_kind kind = 0; kind < AUDIT_TRANSIENT; kind++)
        send_kind(trail, (uint8_t)kind);
    start_job_if_due(trail);
}

static void flush_all(struct audit_trail *trail) {
    send_kind(trail, AUDIT_TRANSIENT);
    send_kind(trail, AUDIT_TEMPORARY);
    flush(&trail->flush);
}

static void tick(struct timer *timer) {
    struct audit_trail *trail = container_of(timer, struct audit_trail, tick);
    trail->is_sync_due |= trail->has_unsynced;
    flush_all(trail);
}

static void on_received(void *context, uint32_t from, struct bytes head, struct slice body) {
    (void)from;
    struct audit_trail *trail = context;
    if (head.len == 0 || head.data[0] >= AUDIT_KINDS || trail->directory == NULL)
        return;
    struct kind_log *log = &trail->logs[head.data[0]];
    append_newest(&log->waiting, body.bytes, log->files.file_max_bytes);
    task_schedule(trail->loop, &trail->flush);
}

struct audit_trail *audit_trail_new(struct os *os, struct peers *peers,
                                    const struct audit_options *options) {
    struct audit_trail *trail = memory_alloc(sizeof *trail);
    *trail = (struct audit_trail){.os = os,
                                  .loop = os_loop(os),
                                  .peers = peers,
                                  .flush = {.run = flush, .phase = PHASE_MAIL},
                                  .tick.run = tick,
                                  .job = {.run = run_job, .done = finish_job}};
    if (options->data_dir != NULL && options->max_bytes > 0)
        trail->directory = memory_printf("%s/audit", options->data_dir);
    for (enum audit_kind kind = 0; kind < AUDIT_KINDS; kind++)
        trail->logs[kind].files = (struct audit_files){
            os, trail->directory, kinds[kind].name,
            options->max_bytes / 8 * kinds[kind].eighths / 2, options->max_age_days * DAY_MS};
    peers_serve(peers, PEER_AUDIT, &(struct peer_events){.received = on_received}, trail);
    return trail;
}

static struct bytes text_or_empty(const char *text) {
    return bytes_of(text != NULL ? text : "");
}

void audit_add(struct audit_trail *trail, const struct actor *actor,
               const struct audit_entry *entry) {
    if (trail->directory == NULL)
        return;
    struct buffer *unsent = &trail->logs[entry->kind].unsent;
    audit_record_write(
        unsent,
        &(struct audit_record){
            trail->loop->wall_ms, ++trail->last_sequence,
            .texts = {[AUDIT_NODE] = bytes_of(peers_name(trail->peers, peers_self(trail->peers))),
                      [AUDIT_USER] = bytes_of(actor_name(actor)),
                      [AUDIT_ADDRESS] = bytes_of(actor->address),
                      [AUDIT_PROTOCOL] = text_or_empty(actor->protocol),
                      [AUDIT_ACTION] = bytes_of(entry->action),
                      [AUDIT_VHOST] = entry->vhost,
                      [AUDIT_NAME] = entry->name,
                      [AUDIT_REASON] =
                          text_or_empty(entry->reason != NULL ? entry->reason : actor->reason)},
            .details = entry->details});
    if (entry->kind < AUDIT_TRANSIENT) {
        task_schedule(trail->loop, &trail->flush);
        return;
    }
    if (unsent->len > TRANSIENT_BYTES_PER_TICK)
        audit_records_trim(unsent, TRANSIENT_BYTES_PER_TICK / 2);
    tick_soon(trail);
}

void audit_search(struct audit_trail *trail, struct audit_search *search) {
    list_push_back(&trail->searches, &search->in_trail);
    flush_all(trail);
}

void audit_search_cancel(struct audit_trail *trail, struct audit_search *search) {
    list_remove(&search->in_trail);
    if (trail->search == search)
        trail->search = NULL;
}

bool audit_trail_drain(struct audit_trail *trail) {
    trail->is_draining = true;
    trail->is_sync_due |= trail->has_unsynced && !trail->has_failed && !trail->is_working;
    flush_all(trail);
    return !trail->is_working;
}

void audit_trail_free(struct audit_trail **handle) {
    struct audit_trail *trail = *handle;
    *handle = NULL;
    peers_serve(trail->peers, PEER_AUDIT, NULL, NULL);
    task_cancel(&trail->flush);
    timer_stop(trail->loop, &trail->tick);
    trail->is_freed = true;
    if (!trail->is_working)
        destroy(trail);
}
