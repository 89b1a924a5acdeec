#include "queue/core/transfers.h"

#include "base/numbers.h"

enum {
    WINDOW_BYTES = 2 * 1024 * 1024,
    RETRY_AFTER_MS = 1000,
    RETRIES_PER_MS = 10,
    READS_AHEAD = 16
};

struct recall {
    uint64_t id, target;
};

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
    ring_free(&transfers->unrouted);
    ring_free(&transfers->recalled);
    size_t position = 0;
    for (uint64_t *id; (id = id_map_next(&transfers->stuck, &position)) != NULL;)
        free(id);
    id_map_free(&transfers->stuck);
}

static void retry_if_due(struct transfers *transfers, struct queue *queue) {
    if (transfers->unrouted.count == 0)
        return;
    /* The pause grows with the number of unrouted messages, to bound the cost of a missing
     * target. */
    uint64_t due_ms = transfers->retry_ms + transfers->unrouted.count / RETRIES_PER_MS;
    if (queue->loop->now_ms < due_ms) {
        queue_wake_at_loop_time(queue, due_ms);
        return;
    }
    for (size_t i = 0; i < transfers->waiting.count; i++)
        push_id(&transfers->unrouted, id_at(&transfers->waiting, i));
    ring_free(&transfers->waiting);
    transfers->waiting = transfers->unrouted;
    transfers->unrouted = (struct ring){0};
}

static struct recall first_in_turn(const struct transfers *transfers) {
    if (transfers->recalled.count > 0)
        return *(const struct recall *)ring_at(&transfers->recalled, 0, sizeof(struct recall));
    return (struct recall){.id = id_at(&transfers->waiting, 0)};
}

static struct recall take_first(struct transfers *transfers) {
    struct recall first = first_in_turn(transfers);
    ring_drop_front(first.target != 0 ? &transfers->recalled : &transfers->waiting, 1);
    return first;
}

bool transfers_next(struct transfers *transfers, struct queue *queue, uint64_t *id) {
    retry_if_due(transfers, queue);
    if (transfers->waiting.count + transfers->recalled.count == 0) {
        ring_free(&transfers->waiting);
        ring_free(&transfers->recalled);
        return false;
    }
    *id = first_in_turn(transfers).id;
    return transfers->bytes_under_way < WINDOW_BYTES && queue_has_budget(queue) &&
           !queue->stopping && queue->handover.leaving_since_ms == 0 && !log_is_full(queue->log) &&
           message_index(*id) <= queue_visible_index(queue);
}

void transfers_read_ahead(const struct transfers *transfers, struct queue *queue) {
    uint64_t bytes = 0;
    size_t count = min_u64(transfers->waiting.count, READS_AHEAD);
    for (size_t i = 1; i < count && bytes < WINDOW_BYTES; i++) {
        uint64_t index = message_index(id_at(&transfers->waiting, i));
        struct log_entry entry = {0};
        if (index != message_index(id_at(&transfers->waiting, i - 1)))
            log_read(queue->log, index, &entry);
        bytes += entry.body.bytes.len;
        slice_release(&entry.body);
    }
}

static void post(struct transfers *transfers, struct queue *queue, struct recall which,
                 struct mail mail) {
    mail.kind = MAIL_TRANSFER;
    mail.transfer.term = queue->term;
    mail.transfer.number = ++transfers->sent_count;
    mail.transfer.id = which.id;
    mail.transfer.target = which.target;
    queue_post(queue, queue->host->node, mail);
}

static void unstick(struct transfers *transfers, uint64_t id) {
    if (transfers->stuck.count == 0)
        return;
    free(id_map_remove(&transfers->stuck, id));
    if (transfers->stuck.count == 0)
        id_map_free(&transfers->stuck);
}

static void withdraw(struct transfers *transfers, struct queue *queue, struct recall which) {
    unstick(transfers, which.id);
    post(transfers, queue, which, (struct mail){0});
}

void transfers_skip(struct transfers *transfers, struct queue *queue) {
    queue_spend(queue, 0);
    withdraw(transfers, queue, take_first(transfers));
}

void transfers_drop(struct transfers *transfers, struct queue *queue, uint64_t id) {
    withdraw(transfers, queue, (struct recall){.id = id});
}

void transfers_send(struct transfers *transfers, struct queue *queue, struct slice record,
                    enum death_reason reason, uint32_t failures) {
    uint64_t cost = record.bytes.len + STEP_COST_BYTES;
    transfers->bytes_under_way += cost;
    queue_spend(queue, cost);
    post(transfers, queue, take_first(transfers),
         (struct mail){.transfer = {.reason = reason, .failures = failures, .charged_bytes = cost},
                       .payload = record});
}

bool transfers_hear(struct transfers *transfers, struct queue *queue,
                    const struct mail_transferred *news) {
    uint64_t id = news->id;
    transfers->bytes_under_way =
        subtract_saturating(transfers->bytes_under_way, news->charged_bytes);
    if (news->news == TRANSFER_DONE) {
        unstick(transfers, id);
        return true;
    }
    if (news->news == TRANSFER_RECALLED) {
        *(struct recall *)ring_push(&transfers->recalled, sizeof(struct recall)) =
            (struct recall){id, news->target};
        return false;
    }
    if (news->news == TRANSFER_UNROUTED) {
        if (transfers->unrouted.count == 0)
            transfers->retry_ms = queue->loop->now_ms + RETRY_AFTER_MS;
        push_id(&transfers->unrouted, id);
    }
    if (id_map_get(&transfers->stuck, id) == NULL) {
        uint64_t *kept = memory_alloc(sizeof *kept);
        *kept = id;
        id_map_put(&transfers->stuck, id, kept);
    }
    return false;
}
