#include "queue/transfers.h"

#include "base/numbers.h"

enum { WINDOW_BYTES = 2 * 1024 * 1024, RETRY_AFTER_MS = 1000, RETRIES_PER_MS = 10 };

static void push_id(struct ring *ring, uint64_t id) {
    *(uint64_t *)ring_push(ring, sizeof id) = id;
}

static uint64_t id_at(const struct ring *ring, size_t position) {
    return *(const uint64_t *)ring_at(ring, position, sizeof(uint64_t));
}

void transfers_add(struct transfers *transfers, uint64_t id) {
    push_id(&transfers->waiting, id);
}

void transfers_free(struct transfers *transfers) {
    ring_free(&transfers->waiting);
    ring_free(&transfers->failed);
}

static void retry_if_due(struct transfers *transfers, struct queue *queue) {
    if (transfers->failed.count == 0)
        return;
    /* The pause grows with their number, so that a missing target never costs much. */
    uint64_t due_ms = transfers->retry_ms + transfers->failed.count / RETRIES_PER_MS;
    if (queue->loop->now_ms < due_ms) {
        queue_wake_at_loop_time(queue, due_ms);
        return;
    }
    for (size_t i = 0; i < transfers->waiting.count; i++)
        push_id(&transfers->failed, id_at(&transfers->waiting, i));
    ring_free(&transfers->waiting);
    transfers->waiting = transfers->failed;
    transfers->failed = (struct ring){0};
}

bool transfers_next(struct transfers *transfers, struct queue *queue, uint64_t *id) {
    retry_if_due(transfers, queue);
    if (transfers->waiting.count == 0) {
        ring_free(&transfers->waiting);
        return false;
    }
    *id = id_at(&transfers->waiting, 0);
    return transfers->bytes_under_way < WINDOW_BYTES && queue_has_budget(queue) &&
           !queue->stopping && !log_is_full(queue->log) &&
           message_index(*id) <= queue_visible_index(queue);
}

void transfers_skip(struct transfers *transfers) {
    ring_drop_front(&transfers->waiting, 1);
}

void transfers_send(struct transfers *transfers, struct queue *queue, struct slice record,
                    enum death_reason reason) {
    uint64_t cost = record.bytes.len + STEP_COST_BYTES;
    transfers->bytes_under_way += cost;
    queue_spend(queue, cost);
    queue_post(queue, queue->host->node,
               (struct mail){.kind = MAIL_TRANSFER,
                             .attachment = queue->term,
                             .position = id_at(&transfers->waiting, 0),
                             .lane = reason,
                             .size = cost,
                             .payload = record});
    transfers_skip(transfers);
}

bool transfers_finish(struct transfers *transfers, struct queue *queue, const struct mail *mail) {
    transfers->bytes_under_way = subtract_saturating(transfers->bytes_under_way, mail->size);
    if (!(mail->flags & MAIL_FAILED))
        return true;
    if (transfers->failed.count == 0)
        transfers->retry_ms = queue->loop->now_ms + RETRY_AFTER_MS;
    push_id(&transfers->failed, mail->position);
    return false;
}
