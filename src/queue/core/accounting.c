/* accounting.c: keeps a queue's account (queue/account.h) where its log alone would not, and
 * reports the messages that it discards or refuses.
 *
 * Durable messages need nothing here: their batches and settlements are in the log, and every
 * replica counts them as it applies those. Transient messages and refusals leave no entry, so the
 * leader writes the whole account at a clean stop, and soon after a refusal or a discard. The
 * recent losses go with it, so that the next leader reports them too. */
#include "queue/core/core.h"

#include <inttypes.h>

enum {
    RECORD_EVERY_MS = 1000,
    LOG_EVERY_MS = 60 * 1000,
    NODE_LINES_PER_PERIOD = 100,
};

/* A queue has this from a loss until its leader has seen none for LOSSES_KEPT_MS. */
struct loss_watch {
    struct losses losses;   /* in cluster time */
    struct losses reported; /* the same on the loop's clock */
    struct account unlogged;
    uint64_t log_at_ms, record_at_ms;
    bool has_unlogged, has_unrecorded;
};

static uint64_t depth_of(struct queue *queue, uint64_t *durable) {
    struct queue_report report = {0};
    queue->machine->report(queue, &report);
    *durable = report.persistent;
    return queue_report_depth(&report);
}

void accounting_save(struct queue *queue, struct buffer *out) {
    struct account account = queue->account;
    if (queue->had_transient) {
        uint64_t durable, transient = depth_of(queue, &durable);
        transient -= durable;
        /* After a crash nothing tells whether they were consumed first, so they are left out. */
        account_leave(&account, queue->stopping ? FATE_RESTART : FATE_UNRECORDED, transient);
    }
    write_account(out, &account);
    if (queue->loss_watch == NULL)
        return;
    const struct losses *losses = &queue->loss_watch->losses;
    write_account(out, &losses->counts);
    write_varint(out, losses->began_ms);
    write_varint(out, losses->last_discard_ms);
    write_varint(out, losses->last_refusal_ms);
}

void accounting_restore(struct queue *queue, struct cursor *in) {
    queue->account = read_account(in);
    accounting_forget_losses(queue);
    if (!cursor_has_more(in))
        return;
    queue->loss_watch = memory_zalloc(sizeof *queue->loss_watch);
    struct losses *losses = &queue->loss_watch->losses;
    losses->counts = read_account(in);
    losses->began_ms = read_varint(in);
    losses->last_discard_ms = read_varint(in);
    losses->last_refusal_ms = read_varint(in);
    losses->last_ms = max_u64(losses->last_discard_ms, losses->last_refusal_ms);
}

void accounting_balance(struct queue *queue) {
    struct account *account = &queue->account;
    uint64_t durable, known = account_left(account) + depth_of(queue, &durable);
    if (account->entered > known)
        account->left[FATE_DAMAGED] += account->entered - known;
    else
        account->entered = known;
}

/* Every change to the account raises this. */
static uint64_t progress_of(const struct account *account) {
    return account->entered + account->refused + account_left(account);
}

static void record(struct queue *queue) {
    queue->recorded_progress = progress_of(&queue->account);
    if (!queue_outlives_restart(queue->def) || log_is_full(queue->log))
        return;
    replica_flush(queue);
    struct buffer body = {0};
    accounting_save(queue, &body);
    replica_append_entry(queue, ENTRY_ACCOUNT, &body, LOG_LAZY);
}

static struct loss_watch *watch_losses(struct queue *queue) {
    if (queue->loss_watch == NULL) {
        queue->loss_watch = memory_zalloc(sizeof *queue->loss_watch);
        queue->loss_watch->losses.began_ms = queue_now_ms(queue);
    }
    queue->loss_watch->losses.last_ms = queue_now_ms(queue);
    queue->loss_watch->has_unlogged = queue->loss_watch->has_unrecorded = true;
    return queue->loss_watch;
}

void accounting_note_discards(struct queue *queue, enum fate fate, uint64_t count) {
    struct loss_watch *watch = watch_losses(queue);
    watch->losses.counts.left[fate] += count;
    watch->losses.last_discard_ms = queue_now_ms(queue);
    watch->unlogged.left[fate] += count;
}

void accounting_refuse(struct queue *queue, uint64_t count) {
    struct loss_watch *watch = watch_losses(queue);
    queue->account.refused += count;
    watch->losses.counts.refused += count;
    watch->losses.last_refusal_ms = queue_now_ms(queue);
    watch->unlogged.refused += count;
}

static bool node_may_log(struct queue_host *host) {
    if (host->loop->now_ms >= host->loss_lines.period_ends_ms)
        host->loss_lines = (struct loss_lines){host->loop->now_ms + LOG_EVERY_MS, 0};
    return host->loss_lines.count++ < NODE_LINES_PER_PERIOD;
}

static void log_losses(struct queue *queue, struct loss_watch *watch) {
    watch->log_at_ms = queue->loop->now_ms + LOG_EVERY_MS;
    if (!node_may_log(queue->host))
        return;
    struct buffer reasons = {0};
    account_describe_discards(&reasons, &watch->unlogged);
    if (reasons.len > 0)
        logger_write(&queue->loop->logger, LEVEL_WARNING,
                     "%s has discarded messages that no other queue took: %s",
                     queue_label(queue->def).text, (const char *)reasons.data);
    if (watch->unlogged.refused > 0 && queue->def->type != QUEUE_KV) /* there, by a guard */
        logger_write(&queue->loop->logger, LEVEL_WARNING,
                     "%s is full, and has refused %" PRIu64 " of the messages sent to it",
                     queue_label(queue->def).text, watch->unlogged.refused);
    buffer_free(&reasons);
    watch->unlogged = (struct account){0};
    watch->has_unlogged = false;
}

static void tend_losses(struct queue *queue, struct loss_watch *watch) {
    uint64_t now_ms = queue->loop->now_ms;
    if (watch->has_unrecorded && (now_ms >= watch->record_at_ms || queue->stopping)) {
        record(queue);
        watch->has_unrecorded = false;
        watch->record_at_ms = now_ms + RECORD_EVERY_MS;
    }
    if (watch->has_unlogged && now_ms >= watch->log_at_ms)
        log_losses(queue, watch);
    uint64_t ends_ms = watch->losses.last_ms + LOSSES_KEPT_MS;
    if (queue_now_ms(queue) >= ends_ms)
        accounting_forget_losses(queue);
    else if (watch->has_unrecorded || watch->has_unlogged)
        queue_wake_at_loop_time(queue,
                                watch->has_unrecorded ? watch->record_at_ms : watch->log_at_ms);
    else
        queue_wake_at(queue, ends_ms);
}

void accounting_work(struct queue *queue) {
    if (queue->loss_watch != NULL)
        tend_losses(queue, queue->loss_watch);
    if (queue->stopping && queue->had_transient &&
        queue->recorded_progress != progress_of(&queue->account))
        record(queue);
}

void accounting_forget_losses(struct queue *queue) {
    struct loss_watch *watch = queue->loss_watch;
    if (watch != NULL && watch->has_unlogged)
        log_losses(queue, watch);
    free(watch);
    queue->loss_watch = NULL;
}

/* 0 stays 0, for never. A time before the loop's clock began wraps around, which keeps its age. */
static uint64_t on_loop_clock(const struct queue *queue, uint64_t cluster_ms) {
    return cluster_ms == 0
               ? 0
               : queue->loop->now_ms - subtract_saturating(queue_now_ms(queue), cluster_ms);
}

static const struct losses *report_losses(const struct queue *queue, struct loss_watch *watch) {
    const struct losses *losses = &watch->losses;
    watch->reported = (struct losses){losses->counts, on_loop_clock(queue, losses->began_ms),
                                      on_loop_clock(queue, losses->last_ms),
                                      on_loop_clock(queue, losses->last_discard_ms),
                                      on_loop_clock(queue, losses->last_refusal_ms)};
    return &watch->reported;
}

void accounting_report(const struct queue *queue, struct queue_report *report) {
    report->account = queue->account;
    report->losses = queue->loss_watch != NULL ? report_losses(queue, queue->loss_watch) : NULL;
    if (queue_traits(queue->def)->is_log) {
        report->account.entered = report->next_offset;
        report->account.left[FATE_TRIMMED] = report->first_offset;
    } else {
        report->account.entered -= report->hidden;
    }
}
