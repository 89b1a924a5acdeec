/* settle.c: what becomes of messages that consumers hold: acks, returns, and retries after
 * a delay. */
#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "codec/amqp091/table.h"
#include "message/annotations.h"
#include "queue/fifo/annotated.h"

static const uint64_t LATEST_RETRY_MS = ((uint64_t)1 << 56) - 1; /* what a slot can hold */

static uint64_t retry_delay_ms(const struct queue_settings *settings, bool failed,
                               uint64_t failures) {
    if (settings->delayed_retry != RETRY_ALL &&
        settings->delayed_retry != (failed ? RETRY_FAILED : RETRY_RETURNED))
        return 0;
    uint64_t delay_ms;
    if (__builtin_mul_overflow((uint64_t)settings->delayed_retry_min_ms, max_u64(failures, 1),
                               &delay_ms))
        delay_ms = UINT64_MAX;
    return min_u64(delay_ms, (uint64_t)settings->delayed_retry_max_ms);
}

/* How long a consumer has asked for the message to be held back, in an annotation. */
static uint64_t asked_delay_ms(const struct fifo *fifo, uint64_t id) {
    int64_t due_ms = 0;
    if (annotated_has(&fifo->backlog, id))
        field_get_int(table_find(annotated_find(&fifo->backlog, id), DELIVERY_TIME_ANNOTATION),
                      &due_ms);
    return due_ms > 0 ? subtract_saturating((uint64_t)due_ms, fifo->queue->loop->wall_ms) : 0;
}

static void note_returns(struct fifo *fifo, uint64_t id, uint32_t returns) {
    uint64_t now_ms = fifo->queue->loop->now_ms;
    if (returns >= fifo->most_returns || now_ms >= fifo->most_returns_ms + MOST_RETURNS_KEPT_MS ||
        !backlog_offers(&fifo->backlog, fifo->most_returned_id)) {
        fifo->most_returned_id = id;
        fifo->most_returns = returns;
        fifo->most_returns_ms = now_ms;
    }
}

/* All the slots must have the same counts. */
static struct open_entry *requeue_alike(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                                        uint32_t count, bool failed) {
    const struct queue_settings *settings = &fifo->queue->settings;
    uint64_t failures = (uint64_t)entry->slots[first].failures + failed;
    uint64_t returns = (uint64_t)entry->slots[first].acquired + 1;
    if ((failed && failures > (uint64_t)settings->delivery_limit) ||
        returns >= (uint64_t)settings->return_limit)
        return fifo_kill(fifo, entry, first, count, DEATH_DELIVERY_LIMIT);
    note_returns(fifo, message_id(entry->index, first), (uint32_t)min_u64(returns, UINT32_MAX));
    struct mark mark = {
        .state = SLOT_READY, .redelivered = true, .acquired = true, .failed = failed};
    uint64_t delay_ms = asked_delay_ms(fifo, message_id(entry->index, first));
    if (delay_ms == 0)
        delay_ms = retry_delay_ms(settings, failed, failures);
    if (delay_ms > 0) {
        mark.state = SLOT_DELAYED;
        mark.detail = min_u64(add_saturating(queue_now_ms(fifo->queue), delay_ms), LATEST_RETRY_MS);
        for (uint32_t i = first; i < first + count; i++)
            heap_push(&fifo->retries, (struct heap_item){mark.detail, message_id(entry->index, i)});
    }
    return backlog_mark(&fifo->backlog, entry, first, count, mark);
}

static struct open_entry *requeue(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                                  uint32_t count, bool failed) {
    for (uint32_t end = first + count, alike; first < end; first += alike) {
        const struct slot *slots = &entry->slots[first];
        for (alike = 1; first + alike < end && fifo->backlog.annotated.count == 0 &&
                        slots[alike].failures == slots[0].failures &&
                        slots[alike].acquired == slots[0].acquired;)
            alike++;
        entry = requeue_alike(fifo, entry, first, alike, failed);
    }
    return entry;
}

static struct open_entry *settle_slots(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                                       uint32_t count, enum outcome outcome) {
    struct mark mark = {.state = SLOT_READY};
    switch (outcome) {
    case OUTCOME_ACK:
        queue_count(fifo->queue, COUNT_ACK, count);
        mark = mark_settled(FATE_ACKED);
        break;
    case OUTCOME_MOVED:
        mark = mark_settled(FATE_MOVED);
        break;
    case OUTCOME_CONSUMED:
        mark = mark_settled(FATE_AUTO_ACKED);
        break;
    case OUTCOME_DISCARD:
        return fifo_kill(fifo, entry, first, count, DEATH_REJECTED);
    case OUTCOME_REQUEUE:
    case OUTCOME_REQUEUE_FAILED:
        return requeue(fifo, entry, first, count, outcome == OUTCOME_REQUEUE_FAILED);
    case OUTCOME_ORPHANED:
        mark.redelivered = true;
        break;
    default:
        break;
    }
    return backlog_mark(&fifo->backlog, entry, first, count, mark);
}

static bool is_held_by(const struct slot *slot, uint32_t node) {
    return slot->state == SLOT_OUT && (node == ANY_NODE || slot->detail == node);
}

/* Settles only the slots that the node holds. The rest were redelivered, or the mail is a
 * repeat. */
static void settle_held(struct fifo *fifo, struct open_entry *entry, uint32_t first, uint64_t end,
                        uint32_t node, enum outcome outcome) {
    while (entry != NULL && first < min_u64(end, entry->count)) {
        const struct slot *slots = &entry->slots[first];
        uint64_t most = min_u64(end, entry->count) - first;
        uint32_t count = 0;
        while (count < most && is_held_by(&slots[count], node))
            count++;
        if (count > 0)
            entry = settle_slots(fifo, entry, first, count, outcome);
        first += count > 0 ? count : 1;
    }
}

void fifo_settle(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    struct cursor in = cursor_over(mail->payload.bytes);
    struct settled_run run;
    while (cursor_has_more(&in) && read_settled_run(&in, &run)) {
        uint32_t first = message_place(run.first_id);
        struct open_entry *entry = backlog_find(&fifo->backlog, message_index(run.first_id));
        if (run.outcome != OUTCOME_ANNOTATE) {
            settle_held(fifo, entry, first, first + run.count, origin->node, run.outcome);
            continue;
        }
        struct bytes annotations = read_long_string(&in);
        if (entry != NULL && first < entry->count && annotations.len > 0 &&
            is_held_by(&entry->slots[first], origin->node))
            annotated_add(&fifo->backlog, entry, first, annotations);
    }
    if (mail->sequence == 0)
        return;
    struct sender sender = sender_at(fifo->queue, origin);
    sender.settled_sequence = mail->sequence;
    senders_note(fifo->queue, sender);
    replica_flush_settled(fifo->queue, &sender);
    answer_when_committed(fifo->queue, origin,
                          (struct mail){.kind = MAIL_DONE, .sequence = mail->sequence}, false);
}

void fifo_release_retries(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    while (fifo->retries.count > 0 && queue_has_budget(queue)) {
        if (fifo->retries.items[0].key > queue_now_ms(queue)) {
            queue_wake_at(queue, fifo->retries.items[0].key);
            return;
        }
        struct heap_item due = heap_pop(&fifo->retries);
        struct open_entry *entry = backlog_find(&fifo->backlog, message_index(due.value));
        uint32_t place = message_place(due.value);
        queue_spend(queue, 0);
        if (entry != NULL && entry->slots[place].state == SLOT_DELAYED &&
            entry->slots[place].detail == due.key)
            backlog_mark(&fifo->backlog, entry, place, 1, (struct mark){.state = SLOT_READY});
    }
}

/* No consumer gave these back, so no count rises, except for a return limit: a message that makes
 * its holder's node crash must reach that too. */
void fifo_take_back(struct fifo *fifo, uint32_t node, bool has_lost_consumers) {
    if (fifo->backlog.slots[SLOT_OUT].count == 0)
        return;
    bool is_return = has_lost_consumers && fifo->queue->settings.return_limit != UNLIMITED;
    size_t count = fifo->backlog.open.count;
    void **entries = id_map_values(&fifo->backlog.open);
    for (size_t i = 0; i < count; i++)
        settle_held(fifo, entries[i], 0, BATCH_MAX_MESSAGES, node,
                    is_return ? OUTCOME_REQUEUE : OUTCOME_ORPHANED);
    free(entries);
}
