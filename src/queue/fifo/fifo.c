#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "queue/core/reduced.h"
#include "queue/fifo/ordering.h"
#include "queue/question.h"
#include "store/space.h"

/* New messages are likely to be settled at once if there are consumers, and little ahead. */
static void predict_settling(struct queue *queue, bool has_consumers) {
    enum { SHORT_BACKLOG_BYTES = 32 * 1024 * 1024 };
    log_defer(queue->log, has_consumers && !queue->def->paused &&
                              backlog_ready(&fifo_of(queue)->backlog).bytes < SHORT_BACKLOG_BYTES);
}

static void on_released(struct backlog *backlog, const struct open_entry *entry) {
    struct queue *queue = container_of(backlog, struct fifo, backlog)->queue;
    log_forget(queue->log, entry->index);
    if (entry->flags & BATCH_DURABLE)
        reduced_note_settled(queue, entry->index);
    replica_count_freed(queue, entry->index, entry->record_bytes, entry->flags & BATCH_DURABLE);
}

static void create(struct queue *queue) {
    struct fifo *fifo = memory_zalloc(sizeof *fifo);
    backlog_init(&fifo->backlog, (uint32_t)queue->settings.max_priority + 1, &queue->account);
    fifo->backlog.released = on_released;
    fifo->queue = queue;
    queue->state = fifo;
}

static void destroy(struct queue *queue) {
    struct fifo *fifo = fifo_of(queue);
    if (fifo_is_ordered(fifo))
        ordering_free(&fifo->backlog);
    backlog_free(&fifo->backlog);
    slice_release(&fifo->loaded.body);
    heap_free(&fifo->retries);
    transfers_free(&fifo->dead_letters);
    free(fifo);
}

static void save(struct queue *queue, struct buffer *state, struct keep *keep) {
    backlog_save(&fifo_of(queue)->backlog, state, keep);
    if (fifo_of(queue)->refused_index != 0)
        keep_add(keep, fifo_of(queue)->refused_index, fifo_of(queue)->refused_index);
}

static void restore(struct queue *queue, struct cursor *state) {
    backlog_restore(&fifo_of(queue)->backlog, state, queue->snapshot_version);
}

static void save_transient(struct queue *queue, struct buffer *state) {
    write_varint(state, fifo_of(queue)->transient_floor);
    backlog_save_transient(&fifo_of(queue)->backlog, state);
}

static void restore_transient(struct queue *queue, struct cursor *state) {
    fifo_of(queue)->transient_floor = read_varint(state);
    backlog_restore_transient(&fifo_of(queue)->backlog, state);
}

static bool is_forwarding(struct queue *queue) {
    return fifo_of(queue)->dead_letters.bytes_under_way > 0;
}

static void apply_batch(struct queue *queue, uint64_t index, const struct batch *batch,
                        struct bytes records) {
    backlog_add(&fifo_of(queue)->backlog, index, batch, records.len);
    if (queue->stage == STAGE_LEADING)
        return;
    log_forget(queue->log, index);
    if (batch->flags & BATCH_REFUSED)
        fifo_of(queue)->refused_index = index;
}

static void apply_changes(struct queue *queue, struct cursor *changes) {
    struct backlog *backlog = &fifo_of(queue)->backlog;
    uint64_t opened = backlog->opened_count;
    backlog_replay(backlog, changes, queue->damaged);
    fifo_of(queue)->refused_index = 0;
    predict_settling(queue, backlog->seat_count > 0);
    if (backlog->opened_count - opened > DELIVERY_WINDOW) /* a purge has freed the disk */
        replica_request_snapshot(queue);
}

static int compare_ids(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void resume_retries_and_dead_letters(struct fifo *fifo) {
    size_t position = 0;
    for (struct open_entry *e; (e = id_map_next(&fifo->backlog.open, &position)) != NULL;) {
        for (uint32_t i = 0; i < e->count; i++) {
            uint64_t id = message_id(e->index, i);
            if (e->slots[i].state == SLOT_DELAYED)
                heap_push(&fifo->retries, (struct heap_item){e->slots[i].detail, id});
            else if (e->slots[i].state == SLOT_DEAD)
                transfers_add(&fifo->dead_letters, id);
        }
    }
    struct ring *ids = &fifo->dead_letters.waiting; /* new, so it has not wrapped around */
    if (ids->count > 0)
        qsort(ids->items, ids->count, sizeof(uint64_t), compare_ids);
}

static void take_over(struct queue *queue) {
    struct fifo *fifo = fifo_of(queue);
    fifo->offered_index = log_last(queue->log);
    if (!queue->handover.is_continued)
        fifo->transient_floor = log_last(queue->log);
    fifo->opened_committed = fifo->opened_pending = fifo->backlog.opened_count;
    backlog_lead(&fifo->backlog, &queue->changes);
    if (fifo->backlog.old_ttl == OLD_TTL_NEEDED)
        backlog_set_old_ttl(&fifo->backlog, (uint64_t)queue->settings.message_ttl_ms);
    resume_retries_and_dead_letters(fifo);
    fifo_inherit_holders(fifo);
}

static void purge(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    fifo_deliver(fifo); /* messages that consumers had room for are not purged */
    struct backlog *backlog = &fifo->backlog;
    uint64_t count = backlog_ready(backlog).count + backlog->slots[SLOT_DELAYED].count;
    count += fifo_purge_dead_letters(fifo);
    if (backlog->unopened.count > 0)
        replica_request_snapshot(fifo->queue);
    backlog_purge(backlog);
    heap_free(&fifo->retries);
    answer_when_committed(
        fifo->queue, origin,
        (struct mail){.kind = MAIL_COUNTED, .sequence = mail->sequence, .counted.messages = count},
        true);
}

static bool handle(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct fifo *fifo = fifo_of(queue);
    if (mail->kind == MAIL_SETTLE)
        fifo_settle(fifo, origin, mail);
    else if (mail->kind == MAIL_RECLAIM)
        return fifo_reclaim(fifo, origin, mail);
    else if (mail->kind == MAIL_GET)
        return fifo_get(fifo, origin, mail);
    else if (mail->kind == MAIL_BROWSE)
        return fifo_browse(fifo, origin, mail);
    else if (mail->kind == MAIL_DISPOSE)
        return fifo_dispose(fifo, origin, mail);
    else if (mail->kind == MAIL_PURGE)
        purge(fifo, origin, mail);
    return true;
}

static void work(struct queue *queue) {
    struct fifo *fifo = fifo_of(queue);
    fifo_release_retries(fifo);
    fifo_send_dead_letters(fifo); /* first, so that new dead letters cannot use up the budget */
    fifo_deliver(fifo);
    fifo_record_seats(fifo);
    predict_settling(queue, queue->consumers.count > 0);
    fifo_enforce_limits(fifo);
    fifo_send_dead_letters(fifo);
    if (fifo->heads[0].is_loading || fifo->heads[1].is_loading)
        fifo_finish_timestamps(fifo);
    slice_release(&fifo->loaded.body);
    fifo->loaded.index = 0;
    const struct amount *slots = fifo->backlog.slots;
    queue->is_moved_from &= slots[SLOT_OUT].count > 0;
    queue_set_levels(queue, backlog_ready(&fifo->backlog).count, slots[SLOT_OUT].count,
                     slots[SLOT_DELAYED].count + slots[SLOT_DEAD].count);
}

static void transferred(struct queue *queue, const struct mail_transferred *news) {
    struct fifo *fifo = fifo_of(queue);
    if (transfers_hear(&fifo->dead_letters, queue, news))
        fifo_settle_dead_letter(fifo, news->id, news->is_lost);
}

static bool idle(struct queue *queue) {
    struct fifo *fifo = fifo_of(queue);
    if (fifo->backlog.delivering)
        backlog_set_delivering(&fifo->backlog, false);
    return true;
}

/* Unrouted dead letters do not count: their target may never exist. */
static bool is_passing_on(struct queue *queue) {
    const struct fifo *fifo = fifo_of(queue);
    return queue->settings.dead_letter_exchange.data != NULL &&
           (!fifo->has_expired_all ||
            fifo->backlog.slots[SLOT_DEAD].count > fifo->dead_letters.unrouted.count);
}

static uint64_t oldest_enqueued_ms(struct backlog *backlog) {
    uint64_t oldest = UINT64_MAX;
    for (uint32_t lane = 0; lane < backlog->lane_count; lane++) {
        const struct open_entry *entry = backlog_reached(backlog, lane);
        if (entry != NULL)
            oldest = min_u64(oldest, entry->enqueued_ms);
    }
    return oldest == UINT64_MAX ? 0 : oldest;
}

static void report(struct queue *queue, struct queue_report *report) {
    struct fifo *fifo = fifo_of(queue);
    struct backlog *backlog = &fifo->backlog;
    report->hidden = min_u64(backlog_ready(backlog).count, queue->hidden_count);
    report->ready = backlog_ready(backlog).count - report->hidden;
    report->ready_bytes = subtract_saturating(backlog_ready(backlog).bytes, queue->hidden_bytes);
    report->unacked = backlog->slots[SLOT_OUT].count;
    report->unacked_bytes = backlog->slots[SLOT_OUT].bytes;
    report->delayed = backlog->slots[SLOT_DELAYED].count;
    report->dead_letters = backlog->slots[SLOT_DEAD].count;
    report->dead_letter_bytes = backlog->slots[SLOT_DEAD].bytes;
    report->stuck = fifo->dead_letters.stuck.count;
    report->persistent = subtract_saturating(backlog->durable.count, queue->hidden_count);
    report->persistent_bytes = subtract_saturating(backlog->durable.bytes, queue->hidden_bytes);
    report->oldest_enqueued_ms = oldest_enqueued_ms(backlog);
    if (queue->loop->now_ms < fifo->most_returns_ms + MOST_RETURNS_KEPT_MS &&
        backlog_offers(backlog, fifo->most_returned_id)) {
        report->most_returns = fifo->most_returns;
        report->most_returned_id = fifo->most_returned_id;
    }
    if (fifo_is_ordered(fifo))
        ordering_report(backlog, report);
    report->memory_bytes += sizeof *fifo + backlog->lane_count * sizeof(struct lane) +
                            backlog->open.count * sizeof(struct open_entry) +
                            backlog->slot_count * sizeof(struct slot);
}

const struct machine fifo_machine = {
    .create = create,
    .destroy = destroy,
    .save = save,
    .restore = restore,
    .apply_batch = apply_batch,
    .apply_changes = apply_changes,
    .take_over = take_over,
    .list_needs = fifo_list_needs,
    .reduce = fifo_reduce,
    .enqueue = fifo_enqueue,
    .handle = handle,
    .work = work,
    .report = report,
    .report_head = fifo_report_head,
    .blocked_keys = fifo_blocked_keys,
    .prepare_consumer = fifo_prepare_consumer,
    .node_left = fifo_node_left,
    .transferred = transferred,
    .idle = idle,
    .is_passing_on = is_passing_on,
    .is_forwarding = is_forwarding,
    .save_transient = save_transient,
    .restore_transient = restore_transient,
};
