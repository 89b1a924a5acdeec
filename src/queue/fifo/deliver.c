/* deliver.c: hands the head of the queue to consumers, and to gets. */
#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "queue/core/reports.h"
#include "queue/fifo/annotated.h"
#include "queue/fifo/ordering.h"

/* How long on-demand consumers have to answer, before TTL and length limits apply to new
 * messages. */
enum { OFFER_MS = 2 };

static void append_changes_now(struct queue *queue) {
    queue->changes_awaited = queue->changes.len > 0;
    replica_flush(queue);
}

bool fifo_prepare_consumer(struct queue *queue) {
    struct fifo *fifo = fifo_of(queue);
    if (queue_is_replicated(queue)) /* it commits each delivery first */
        return true;
    if (!fifo->backlog.delivering) {
        backlog_set_delivering(&fifo->backlog, true);
        if (fifo->backlog.durable.count > 0) {
            append_changes_now(queue);
            fifo->delivering_index = queue->changes_index;
        }
    }
    return fifo->delivering_index <= log_committed(queue->log);
}

/* Holds deliveries back, so that the committed log lags them by DELIVERY_WINDOW at most. */
static bool is_within_window(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    uint64_t opened = fifo->backlog.opened_count;
    if (queue_is_replicated(queue) || opened - fifo->opened_committed < DELIVERY_WINDOW / 2)
        return true;
    if (fifo->opened_pending == fifo->opened_committed) {
        append_changes_now(queue);
        fifo->opened_pending = opened;
        fifo->opened_pending_index = queue->changes_index;
    }
    if (fifo->opened_pending_index <= log_committed(queue->log)) {
        fifo->opened_committed = fifo->opened_pending;
        return is_within_window(fifo);
    }
    return opened - fifo->opened_committed < DELIVERY_WINDOW;
}

static bool may_deliver(struct fifo *fifo) {
    return !absence_is_gathering(fifo->queue) && fifo_prepare_consumer(fifo->queue);
}

/* A message is offered to consumers once before it can expire, even with a TTL of zero. */
static bool may_have_expired(const struct fifo *fifo, const struct open_entry *entry) {
    bool has_ttl = (entry->flags & BATCH_HAS_TTL) ||
                   backlog_queue_ttl_ms(&fifo->backlog, entry) != (uint64_t)UNLIMITED;
    return has_ttl && entry->index <= fifo->offered_index;
}

/* A replicated queue's delivery waits in the outbox instead: one commit then serves both. */
static bool awaits_commit(const struct queue *queue, const struct open_entry *entry) {
    return queue->duplicates != NULL && !queue_is_replicated(queue) &&
           entry->index > queue_visible_index(queue);
}

static enum finding find_next(struct fifo *fifo, struct open_entry **entry, uint32_t *place) {
    if (fifo_is_ordered(fifo))
        return ordering_next(fifo, entry, place);
    enum finding finding = fifo_head(fifo, log_last(fifo->queue->log), entry);
    if (finding == FOUND)
        *place = (*entry)->first_ready;
    return finding;
}

/* The next message, loaded and not expired. */
__attribute__((always_inline)) static inline enum finding
next_to_deliver(struct fifo *fifo, struct open_entry **entry, uint32_t *place) {
    while (queue_has_budget(fifo->queue)) {
        enum finding finding = find_next(fifo, entry, place);
        if (finding != FOUND)
            return finding;
        finding = is_within_window(fifo) && !awaits_commit(fifo->queue, *entry)
                      ? fifo_load(fifo, *entry)
                      : FOUND_LATER;
        if (finding == FOUND_LATER)
            return finding;
        if (finding == FOUND_NOTHING)
            continue;
        if (!may_have_expired(fifo, *entry) ||
            fifo_expiry_ms(fifo, *entry, *place) > queue_now_ms(fifo->queue))
            return FOUND;
        if (!fifo_may_expire(fifo))
            return FOUND_NOTHING;
        if (*place == (*entry)->first_ready)
            fifo_expire_head(fifo, *entry);
        else
            fifo_kill(fifo, *entry, *place, 1, DEATH_EXPIRED);
    }
    return FOUND_LATER;
}

/* How many slots from that place fit in one mail. They must share their redelivery counts. */
static uint32_t run_length(const struct fifo *fifo, const struct open_entry *entry, uint32_t place,
                           const struct consumer *consumer) {
    const struct slot *first = &entry->slots[place];
    uint64_t most = min_u64(consumer_share(consumer), entry->count - place);
    if (most == 1)
        return 1;
    uint64_t room_bytes = consumer->limit_bytes - consumer->sent_bytes;
    bool check_expiry = (entry->flags & BATCH_HAS_TTL) && may_have_expired(fifo, entry);
    uint64_t first_id = message_id(entry->index, place);
    for (uint32_t i = 1; fifo_is_ordered(fifo) && i < most; i++)
        if (!ordering_allows(&fifo->backlog, first_id + i))
            most = i;
    if (annotated_has(&fifo->backlog, first_id))
        return 1;
    uint32_t count = 1;
    for (const struct slot *slot = first + 1; count < most; slot++, count++) {
        if (slot->state != SLOT_READY || slot->redelivered != first->redelivered ||
            slot->acquired != first->acquired || slot->failures != first->failures ||
            slot->offset - first->offset >= room_bytes ||
            annotated_has(&fifo->backlog, first_id + count))
            break;
        if (check_expiry && fifo_expiry_ms(fifo, entry, place + count) <= queue_now_ms(fifo->queue))
            break;
    }
    return count;
}

/* Takes slots of the loaded entry out of the queue, and returns the mail that carries them. */
static struct mail hand_out(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                            uint32_t count, const struct origin *origin, bool no_ack,
                            bool wants_counts) {
    struct queue *queue = fifo->queue;
    const struct slot *slot = &entry->slots[first];
    assert(queue->stage == STAGE_LEADING && count > 0);
    assert(slot->state == SLOT_READY || slot->state == SLOT_DELAYED); /* one holder at a time */
    struct mail mail = {
        .run = {.first = message_id(entry->index, first),
                .count = count,
                .redelivered = slot->redelivered},
        .payload = annotated_record(
            &fifo->backlog, message_id(entry->index, first),
            (struct slice){fifo->loaded.body.block, fifo_records(fifo, entry, first, count)})};
    /* A classic queue reports returns only if it has a limit on them or delayed retries. */
    if (wants_counts || queue_is_replicated(queue) || queue->settings.delivery_limit != UNLIMITED ||
        queue->settings.return_limit != UNLIMITED ||
        queue->settings.delayed_retry != RETRY_DISABLED) {
        mail.run.acquired = slot->acquired;
        mail.run.failures = slot->failures;
    }
    if (slot->redelivered)
        queue_count(queue, COUNT_REDELIVER, count);
    queue_spend(queue, mail.payload.bytes.len);
    /* The outbox may be discarded, and mail to another node lost with its peering, while the client
     * stays connected. So a no-ack message that takes either way waits for OUTCOME_CONSUMED. */
    bool is_sure_to_arrive = !queue_is_replicated(queue) && origin->node == queue->host->node;
    backlog_mark(&fifo->backlog, entry, first, count,
                 no_ack && is_sure_to_arrive
                     ? mark_settled(FATE_AUTO_ACKED)
                     : (struct mark){.state = SLOT_OUT, .detail = origin->node});
    return mail;
}

static void announce(struct queue *queue, const struct consumer *consumer, bool active) {
    if (consumer != NULL)
        origin_post(queue, consumer->origin,
                    (struct mail){.kind = MAIL_ACTIVITY,
                                  .consumer = consumer->id,
                                  .activity.is_active = active});
}

/* False while the active consumer settles its messages, before one of higher priority takes
 * over. */
static bool choose_active(struct queue *queue) {
    struct consumers *set = &queue->consumers;
    struct consumer *active = set->active;
    if (active != NULL && (active->is_away || !queue_is_replicated(queue) ||
                           list_first(&set->levels) == &active->level->in_levels))
        return true;
    struct consumer *next = consumers_candidate(set, queue_is_replicated(queue));
    if (next == active)
        return true;
    if (active != NULL && !active->no_ack && active->settled < active->sent)
        return false;
    announce(queue, active, false);
    announce(queue, next, true);
    consumers_activate(set, next);
    return true;
}

static void ask_for_credit(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    if (!list_is_empty(&queue->consumers.unasked) && fifo->offer_ends_ms == 0 &&
        fifo->offered_index < queue_visible_index(queue))
        fifo->offer_ends_ms = queue->loop->now_ms + OFFER_MS;
    for (struct list_node *n; (n = list_pop_front(&queue->consumers.unasked)) != NULL;) {
        const struct consumer *consumer = container_of(n, struct consumer, in_demand);
        origin_post(queue, consumer->origin,
                    (struct mail){.kind = MAIL_WANT, .consumer = consumer->id});
    }
}

static void give_back_credit(struct queue *queue) {
    for (struct list_node *n; (n = list_first(&queue->consumers.granted)) != NULL;) {
        struct consumer *consumer = container_of(n, struct consumer, in_demand);
        consumer->sent = consumer->limit;
        consumers_update(&queue->consumers, consumer);
        origin_post(queue, consumer->origin,
                    (struct mail){.kind = MAIL_DRAINED,
                                  .consumer = consumer->id,
                                  .drained.limit = consumer->limit});
    }
}

/* Returns FOUND if the consumers ran out of credit, else why there was no next message. */
static enum finding deliver_all(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    for (struct consumer *consumer; (consumer = consumers_next(&queue->consumers)) != NULL;) {
        struct open_entry *entry;
        uint32_t place = 0;
        enum finding finding = next_to_deliver(fifo, &entry, &place);
        if (finding != FOUND)
            return finding;
        struct mail mail = hand_out(fifo, entry, place, run_length(fifo, entry, place, consumer),
                                    consumer->origin, consumer->no_ack, consumer->wants_counts);
        mail.kind = MAIL_DELIVER;
        mail.consumer = consumer->id;
        queue_count(queue, consumer->no_ack ? COUNT_DELIVER_NO_ACK : COUNT_DELIVER, mail.run.count);
        consumers_charge(&queue->consumers, consumer, mail.run.count, mail.payload.bytes.len);
        mail = origin_address(queue, consumer->origin, mail);
        outbox_post(queue, &mail, true);
    }
    return FOUND;
}

static uint64_t ready_count(struct queue *queue, const struct consumer *consumer) {
    (void)consumer;
    return subtract_saturating(backlog_ready(&fifo_of(queue)->backlog).count, queue->hidden_count);
}

/* Asking for credit while every key waits would only have it given back, again and again. */
static bool has_deliverable(struct fifo *fifo) {
    struct open_entry *entry;
    uint32_t place;
    if (fifo_is_ordered(fifo) && !list_is_empty(&fifo->queue->consumers.unasked))
        return ordering_next(fifo, &entry, &place) == FOUND;
    return backlog_ready(&fifo->backlog).count > 0;
}

void fifo_deliver(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    struct consumers *set = &queue->consumers;
    if (queue->settings.ordering_header.len > 0 || fifo_is_ordered(fifo))
        ordering_adopt_settings(fifo);
    enum finding stopped_by = FOUND;
    if (set->count > 0 && !queue->def->paused && may_deliver(fifo) &&
        (!set->single || choose_active(queue)))
        stopped_by = deliver_all(fifo);
    if (stopped_by == FOUND_NOTHING)
        give_back_credit(queue);
    else if (has_deliverable(fifo))
        ask_for_credit(fifo);
    if (!list_is_empty(&set->reporting))
        reports_answer_due(queue, stopped_by == FOUND_NOTHING || queue->def->paused, ready_count);

    if (stopped_by == FOUND_NOTHING || queue->loop->now_ms >= fifo->offer_ends_ms)
        fifo->offer_ends_ms = 0;
    if (fifo->offer_ends_ms != 0)
        queue_wake_at_loop_time(queue, fifo->offer_ends_ms);
    else if (stopped_by != FOUND_LATER || !queue_has_budget(queue))
        fifo->offered_index = queue_visible_index(queue);
}

static enum finding find_by_id(struct fifo *fifo, uint64_t id, struct open_entry **entry) {
    enum finding finding = fifo_entry(fifo, message_index(id), entry);
    if (finding != FOUND)
        return finding;
    if (message_place(id) >= (*entry)->count || (*entry)->index > queue_visible_index(fifo->queue))
        return FOUND_NOTHING;
    enum slot_state state = (*entry)->slots[message_place(id)].state;
    return state == SLOT_READY || state == SLOT_DELAYED ? fifo_load(fifo, *entry) : FOUND_NOTHING;
}

bool fifo_get(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    struct queue *queue = fifo->queue;
    bool by_id = mail->get.id != 0;
    if (by_id && queue_refuses_moves(queue)) {
        origin_refuse(queue, origin, mail, REFUSAL_STOPPING);
        return true;
    }
    if (removal_is_retired(queue))
        return false;
    lifetime_use(queue);
    if (!may_deliver(fifo))
        return false;
    /* Earlier publishes go to consumers and meet the limits first, as if there had been no
     * batching. */
    fifo_deliver(fifo);
    fifo_enforce_limits(fifo);

    queue->is_moved_from |= by_id;
    struct open_entry *entry = NULL;
    uint32_t place = message_place(mail->get.id);
    enum finding finding = by_id                ? find_by_id(fifo, mail->get.id, &entry)
                           : queue->def->paused ? FOUND_NOTHING
                                                : next_to_deliver(fifo, &entry, &place);
    if (finding == FOUND_LATER)
        return false;
    bool no_ack = mail->get.no_ack;
    struct mail answer = {.run = {0}};
    if (finding == FOUND) {
        answer = hand_out(fifo, entry, place, 1, origin, no_ack, false);
        answer.run.left =
            subtract_saturating(backlog_ready(&fifo->backlog).count, queue->hidden_count);
    }
    if (!by_id)
        queue_count(queue,
                    finding != FOUND ? COUNT_GET_EMPTY
                    : no_ack         ? COUNT_GET_NO_ACK
                                     : COUNT_GET,
                    1);
    answer.kind = MAIL_GOT;
    answer.sequence = mail->sequence;
    answer = origin_address(queue, origin, answer);
    outbox_post(queue, &answer, finding == FOUND);
    return true;
}
