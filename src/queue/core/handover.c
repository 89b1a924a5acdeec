#include "queue/handover.h"

#include "queue/core/core.h"
#include "queue/core/duplicates.h"

/* A dead letter that its target has yet to confirm would be sent again from the new log. */
enum { DEAD_LETTER_WAIT_MS = 2000 };

void queue_watch(struct queue *queue, struct task *task) {
    queue->handover.watcher = task;
}

bool queue_needed_entries(struct queue *queue, struct log_range **ranges, size_t *count) {
    if (queue->stage != STAGE_LEADING)
        return false;
    struct buffer state = {0};
    struct keep keep = {0};
    replica_save(queue, &state, &keep);
    buffer_free(&state);
    *ranges = keep.ranges;
    *count = keep.count;
    return true;
}

/* The proxy on the queue's own node does not keep its settlements, so it cannot resend them. */
static bool has_unrepeatable_mail(const struct queue *queue) {
    const struct origin *origin = origin_find(queue, queue->host->node, false);
    for (size_t i = 0; origin != NULL && i < origin->inbox.count; i++) {
        const struct letter *letter = ring_at(&origin->inbox, i, sizeof *letter);
        if (letter->mail.kind == MAIL_SETTLE && letter->mail.sequence == 0)
            return true;
    }
    return false;
}

static bool may_freeze(struct queue *queue) {
    struct handover *handover = &queue->handover;
    if (queue->stage != STAGE_LEADING || queue->stopping || removal_holds_back(queue) ||
        removal_is_retired(queue) || has_unrepeatable_mail(queue))
        return false;
    if (handover->leaving_since_ms == 0)
        handover->leaving_since_ms = queue->loop->now_ms;
    return !queue->machine->is_forwarding(queue) ||
           queue->loop->now_ms >= handover->leaving_since_ms + DEAD_LETTER_WAIT_MS;
}

bool queue_freeze(struct queue *queue, struct queue_image *image) {
    if (!may_freeze(queue))
        return false;
    replica_flush(queue);
    answers_release(queue);
    queue->handover.is_frozen = true;

    struct buffer snapshot = {0}, live = {0};
    struct keep keep = {0};
    replica_save(queue, &snapshot, &keep);
    free(keep.ranges);
    write_varint(&live, queue->last_batch_index);
    write_u8(&live, queue->had_transient);
    write_account(&live, &queue->account);
    for (struct list_node *n = list_first(&queue->origins); n != NULL;
         n = list_next(&queue->origins, n)) {
        struct origin *origin = container_of(n, struct origin, in_queue);
        write_u32(&live, origin->node);
        write_u8(&live, (uint8_t)absence_seat(queue, origin));
        origin_post(queue, origin, (struct mail){.kind = MAIL_MOVED});
        absence_begin(queue, origin);
    }
    write_u32(&live, 0);
    queue->machine->save_transient(queue, &live);
    if (queue->duplicates != NULL)
        duplicates_save_transient(queue, &live);
    *image = (struct queue_image){log_last(queue->log), buffer_take(&snapshot), buffer_take(&live)};
    return true;
}

void queue_thaw(struct queue *queue) {
    if (queue->handover.is_frozen)
        absence_gather(queue);
    queue->handover.is_frozen = false;
    queue->handover.leaving_since_ms = 0;
    queue_wake(queue);
}

void queue_continue(struct queue *queue, struct slice live) {
    queue->handover.live = live;
}

void handover_restore(struct queue *queue) {
    struct handover *handover = &queue->handover;
    handover->is_continued = handover->live.bytes.len > 0 && !queue->damaged;
    if (handover->is_continued) {
        struct cursor in = cursor_over(handover->live.bytes);
        uint64_t last_batch_index = read_varint(&in);
        if (last_batch_index <= log_last(queue->log))
            queue->last_batch_index = last_batch_index;
        queue->had_transient = read_u8(&in);
        queue->account = read_account(&in);
        for (uint32_t node; (node = read_u32(&in)) != 0;)
            absence_inherit(queue, node, read_u8(&in));
        queue->machine->restore_transient(queue, &in);
        if (queue->duplicates != NULL)
            duplicates_restore_transient(queue, &in);
        if (!cursor_is_done(&in))
            logger_write(&queue->loop->logger, LEVEL_ERROR,
                         "%s came with a state that makes no sense: transient messages may be lost",
                         queue_label(queue->def).text);
        replica_request_snapshot(queue); /* frees what was settled during the copy */
    }
    slice_release(&handover->live);
}
