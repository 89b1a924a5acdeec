#include "queue/core/core.h"

#include "base/numbers.h"
#include "queue/core/compaction.h"
#include "queue/core/duplicates.h"
#include "queue/core/reduced.h"

enum { TURN_BUDGET_BYTES = 512 * 1024 };

bool queue_outlives_restart(const struct queue_def *def) {
    return def->durable && !def->exclusive;
}

enum death_strategy death_strategy_of(const struct queue_settings *settings) {
    if (settings->dead_letter_exchange.data == NULL)
        return STRATEGY_DISABLED;
    return settings->dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE ? STRATEGY_AT_LEAST_ONCE
                                                                       : STRATEGY_AT_MOST_ONCE;
}

void queue_count(struct queue *queue, enum counter counter, uint64_t amount) {
    meter_add(&queue->meter, queue->loop, counter, amount);
    queue->active_ms = queue->loop->now_ms;
}

void queue_set_levels(struct queue *queue, uint64_t ready, uint64_t unacked, uint64_t waiting) {
    struct meter *meter = &queue->meter;
    if (ready == meter->counts[LEVEL_READY] && unacked == meter->counts[LEVEL_UNACKED] &&
        waiting == meter->counts[LEVEL_WAITING])
        return;
    meter_add(meter, queue->loop, LEVEL_READY, ready - meter->counts[LEVEL_READY]);
    meter_add(meter, queue->loop, LEVEL_UNACKED, unacked - meter->counts[LEVEL_UNACKED]);
    meter_add(meter, queue->loop, LEVEL_WAITING, waiting - meter->counts[LEVEL_WAITING]);
}

void queue_post(struct queue *queue, uint32_t node, struct mail mail) {
    mail.node = node;
    mail.queue = queue->def->id;
    queue->host->post(queue->host, &mail);
}

void queue_refresh_budget(struct queue *queue) {
    if (queue->budget_turn != queue->loop->turn) {
        queue->budget_turn = queue->loop->turn;
        queue->budget_bytes = TURN_BUDGET_BYTES;
    }
}

static void set_timer(struct queue *queue) {
    if (queue->wake_ms == UINT64_MAX)
        return;
    /* An early timer is harmless, so it is moved only to an earlier time. */
    uint64_t delay_ms = subtract_saturating(queue->wake_ms, queue_now_ms(queue));
    if (!timer_is_running(&queue->timer) ||
        add_saturating(queue->loop->now_ms, delay_ms) < queue->timer.due_ms)
        timer_start(queue->loop, &queue->timer, delay_ms);
}

static void lead(struct queue *queue) {
    origins_resume(queue);
    answers_release(queue);
    origins_serve(queue);
    queue->machine->work(queue);
    lifetime_work(queue);
    removal_work(queue);
    accounting_work(queue);
    replica_flush(queue);
    reduced_drop_bodies(queue);
    outbox_seal(queue);
    outbox_release(queue);
    consumers_measure(&queue->consumers, queue->loop->now_ms);
}

static void run(struct task *task) {
    struct queue *queue = container_of(task, struct queue, task);
    if (queue->handover.watcher != NULL)
        task_schedule(queue->loop, queue->handover.watcher);
    if (queue->handover.is_frozen)
        return;
    queue_refresh_budget(queue);
    queue->wake_ms = UINT64_MAX;
    outbox_release(queue);
    if (!replica_is_current(queue))
        replica_reset(queue);
    if (queue->stage != STAGE_LEADING)
        replica_follow(queue);

    if (queue->stage == STAGE_LEADING) {
        lead(queue);
    } else if (!list_is_empty(&queue->origins)) { /* a stream's readers */
        origins_serve(queue);
        queue->machine->work(queue);
    }
    if (queue->stage != STAGE_RESTORING) {
        if (queue->duplicates != NULL)
            duplicates_work(queue);
        replica_maybe_snapshot(queue);
        compaction_work(queue);
    }

    set_timer(queue);
    if (!queue_has_budget(queue))
        task_postpone(queue->loop, &queue->task);
}

static void on_timer(struct timer *timer) {
    queue_wake(container_of(timer, struct queue, timer));
}

struct queue *queue_open(struct queue_host *host, const struct queue_def *def, struct log *log) {
    static const struct machine *const machines[] = {[QUEUE_CLASSIC] = &fifo_machine,
                                                     [QUEUE_QUORUM] = &fifo_machine,
                                                     [QUEUE_STREAM] = &stream_machine,
                                                     [QUEUE_DELAY] = &delay_machine,
                                                     [QUEUE_KV] = &kv_machine};
    struct queue *queue = memory_alloc(sizeof *queue);
    *queue = (struct queue){.host = host,
                            .loop = host->loop,
                            .def = def,
                            .log = log,
                            .machine = machines[def->type],
                            .task = {.run = run, .phase = PHASE_QUEUE},
                            .timer = {.run = on_timer},
                            .budget_turn = UINT64_MAX,
                            .active_ms = host->loop->now_ms};
    queue_definition_changed(queue);
    replica_reset(queue);
    log_watch(log, &queue->task);
    return queue;
}

void queue_close(struct queue **handle) {
    struct queue *queue = *handle;
    *handle = NULL;
    replica_reset(queue);
    outbox_release(queue);
    outbox_discard(queue);
    queue->machine->destroy(queue);
    log_watch(queue->log, NULL);
    task_cancel(&queue->task);
    timer_stop(queue->loop, &queue->timer);
    slice_release(&queue->handover.live);
    meter_free(&queue->meter);
    free(queue);
}

void queue_receive(struct queue *queue, struct mail *mail) {
    if (!replica_is_current(queue))
        replica_reset(queue);
    origins_receive(queue, mail);
    slice_release(&mail->payload);
    queue_wake(queue);
}

void queue_definition_changed(struct queue *queue) {
    queue_settings_resolve(&queue->settings, queue->def, queue->host->defaults);
    queue_wake(queue);
}

const struct queue_settings *queue_settings_of(const struct queue *queue) {
    return &queue->settings;
}

void queue_stop(struct queue *queue) {
    if (queue->stage == STAGE_LEADING && replica_is_current(queue))
        lifetime_stop(queue);
    queue->stopping = true;
    queue_wake(queue);
}

bool queue_is_stopped(const struct queue *queue) {
    bool awaits_move = !queue_is_replicated(queue) &&
                       (queue->is_moved_from || queue->moved_in_index > log_committed(queue->log));
    return !task_is_scheduled(&queue->task) && !awaits_move;
}

bool queue_report(struct queue *queue, struct queue_report *report) {
    if (queue->stage != STAGE_LEADING || !replica_is_current(queue))
        return false;
    *report = (struct queue_report){
        .consumers = queue->consumers.count,
        .consumer_utilisation = consumers_utilisation(&queue->consumers, queue->loop->now_ms),
        .has_consumer_room = queue->consumers.count > 0 && queue->consumers.had_room,
        .active_ms = queue->loop->wall_ms - (queue->loop->now_ms - queue->active_ms),
        .memory_bytes = sizeof *queue + queue->consumers.count * sizeof(struct consumer),
        .meter = &queue->meter};
    queue->machine->report(queue, report);
    accounting_report(queue, report);
    if (queue->duplicates != NULL)
        duplicates_report(queue, report);
    if (report->oldest_enqueued_ms != 0) /* to wall time, preserving the age */
        report->oldest_enqueued_ms += queue->loop->wall_ms - queue_now_ms(queue);
    return true;
}

struct head_report queue_report_head(struct queue *queue) {
    struct head_report report = {.timestamp_s = NO_TIMESTAMP};
    if (queue->machine->report_head != NULL)
        queue->machine->report_head(queue, &report);
    return report;
}

size_t queue_blocked_keys(struct queue *queue, struct blocked_key *keys, size_t most) {
    const struct machine *machine = queue->machine;
    return machine->blocked_keys != NULL ? machine->blocked_keys(queue, keys, most) : 0;
}

const struct meter *queue_meter(const struct queue *queue) {
    return &queue->meter;
}

bool queue_readers_report(struct queue *queue, struct queue_report *report) {
    *report = (struct queue_report){.consumers = queue->consumers.count, .meter = &queue->meter};
    return queue_traits(queue->def)->is_log && queue->stage == STAGE_FOLLOWING;
}

uint64_t queue_next_offset(struct queue *stream) {
    return stream->machine->next_offset(stream);
}
