/* limits.c: how messages die in a queue: lifetimes, length limits and dead-lettering. */
#include "queue/fifo/annotated.h"
#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "message/message.h"

/* Expiry and overflow pause at this many unsent dead letters, so as not to open a whole backlog, or
 * at this many dead letters in all, since each takes memory. */
enum { WAITING_DEAD_LETTERS = 65536, KEPT_DEAD_LETTERS = 250000 };

bool fifo_may_expire(const struct fifo *fifo) {
    return fifo->dead_letters.waiting.count < WAITING_DEAD_LETTERS;
}

/* For expiry that no consumer is waiting on, stuck dead letters count towards the limit too. */
static bool may_kill_unasked(const struct fifo *fifo) {
    return fifo_may_expire(fifo) && fifo->backlog.slots[SLOT_DEAD].count < KEPT_DEAD_LETTERS;
}

static bool has_length_limit(const struct queue_settings *settings) {
    return settings->max_length != UNLIMITED || settings->max_length_bytes != UNLIMITED;
}

static bool exceeds_limit(const struct queue_settings *settings, struct amount length) {
    /* UNLIMITED is the largest of unsigned numbers. */
    return length.count > (uint64_t)settings->max_length ||
           length.bytes > (uint64_t)settings->max_length_bytes;
}

static struct amount limited_length(const struct fifo *fifo) {
    const struct amount *slots = fifo->backlog.slots;
    struct amount length = backlog_ready(&fifo->backlog);
    amount_add(&length, slots[SLOT_DELAYED]);
    if (fifo->queue->settings.dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE)
        amount_add(&length, slots[SLOT_DEAD]);
    return length;
}

/* The prefix of the batch that fits the length limit. Messages that consumers have credit for do
 * not count, except under drop-head, which would drop the head if the consumer left first. */
static struct bytes fitting_records(struct fifo *fifo, struct bytes records, struct batch *fits) {
    fifo_deliver(fifo);
    struct amount length = limited_length(fifo);
    uint64_t ready = backlog_ready(&fifo->backlog).count;
    uint64_t credit = consumers_credit(&fifo->queue->consumers, ready + fits->count);
    if (fifo->queue->settings.overflow == OVERFLOW_DROP_HEAD ||
        fifo->queue->settings.ordering_header.len > 0) /* their keys may have to wait */
        credit = 0;
    if (credit >= ready)
        amount_take(&length, backlog_ready(&fifo->backlog));
    credit = subtract_saturating(credit, ready);

    struct cursor in = cursor_over(records);
    struct bytes fitting = {records.data, 0};
    struct message message;
    for (fits->count = fits->body_bytes = 0; cursor_has_more(&in) && read_message(&in, &message);) {
        struct amount longer = {length.count + 1, length.bytes + message.body.len};
        if (exceeds_limit(&fifo->queue->settings, longer))
            break;
        if (fits->count++ >= credit)
            length = longer;
        fits->body_bytes += (uint32_t)message.body.len;
        fitting.len = records.len - in.rest.len;
    }
    return fitting;
}

/* False if they will not be dead-lettered. */
static bool dead_letter_refused(struct fifo *fifo, struct batch batch, struct slice records) {
    if (fifo->queue->settings.dead_letter_exchange.data == NULL)
        return false;
    if (!may_kill_unasked(fifo)) { /* they are nacked, so their publisher still has them */
        logger_write(&fifo->queue->loop->logger, LEVEL_WARNING,
                     "%s refuses messages faster than it can dead-letter them, and drops some",
                     queue_label(fifo->queue->def).text);
        return false;
    }
    batch.flags |= BATCH_REFUSED;
    uint64_t index = queue_store(fifo->queue, &batch, records);
    fifo_kill(fifo, fifo_open(fifo, index, &batch, records.bytes), 0, batch.count, DEATH_MAXLEN);
    return true;
}

uint32_t fifo_enqueue(struct queue *queue, struct batch *batch, struct slice records) {
    struct fifo *fifo = fifo_of(queue);
    const struct queue_settings *settings = &queue->settings;
    struct batch whole = *batch;
    struct slice fitting = records;
    bool only_refuses = batch->when_full == WHEN_FULL_REFUSE;
    if ((settings->overflow != OVERFLOW_DROP_HEAD || only_refuses) && has_length_limit(settings)) {
        queue_refresh_budget(queue);
        fitting.bytes = fitting_records(fifo, records.bytes, batch);
    }
    batch->lane = (uint8_t)min_u64(batch->lane, fifo->backlog.lane_limit - 1);
    batch->flags |= BATCH_HAS_QUEUE_TTL | (fifo->backlog.delivering ? BATCH_DELIVERING : 0);
    batch->queue_ttl_ms = (uint64_t)settings->message_ttl_ms;
    if (batch->count < whole.count)
        batch->sender.refused_sequence = batch->sender.sequence;
    if (batch->count > 0)
        queue_store(queue, batch, fitting);

    if (batch->count < whole.count && settings->overflow == OVERFLOW_REJECT_PUBLISH_DLX &&
        !only_refuses) {
        struct batch refused = *batch;
        refused.count = whole.count - batch->count;
        refused.body_bytes = whole.body_bytes - batch->body_bytes;
        records.bytes = bytes_skip(records.bytes, fitting.bytes.len);
        if (dead_letter_refused(fifo, refused, records) && batch->when_full == WHEN_FULL_PASS_ON)
            return whole.count;
    }
    return batch->count;
}

static enum death_reason reason_in_x_death(unsigned cause) {
    return cause == DEATH_BY_OPERATOR ? DEATH_REJECTED : (enum death_reason)cause;
}

struct open_entry *fifo_kill(struct fifo *fifo, struct open_entry *entry, uint32_t first,
                             uint32_t count, unsigned cause) {
    struct queue *queue = fifo->queue;
    enum death_strategy strategy = death_strategy_of(&queue->settings);
    queue->host->deaths.died[queue_is_replicated(queue)][strategy][reason_in_x_death(cause)] +=
        count;
    queue_spend(queue, (uint64_t)count * sizeof(struct slot));
    struct mark mark = mark_settled(fate_of_death(cause, false));
    if (strategy == STRATEGY_DISABLED) {
        accounting_note_discards(queue, mark.detail, count);
    } else {
        mark = (struct mark){.state = SLOT_DEAD, .detail = cause};
        for (uint32_t i = first; i < first + count; i++)
            transfers_add(&fifo->dead_letters, message_id(entry->index, i));
    }
    return backlog_mark(&fifo->backlog, entry, first, count, mark);
}

uint64_t fifo_expiry_ms(const struct fifo *fifo, const struct open_entry *entry, uint32_t place) {
    uint64_t ttl_ms = backlog_queue_ttl_ms(&fifo->backlog, entry);
    if (entry->flags & BATCH_HAS_TTL) {
        struct cursor record = cursor_over(fifo_records(fifo, entry, place, 1));
        struct message message;
        if (read_message(&record, &message) && message.has_ttl)
            ttl_ms = min_u64(ttl_ms, message.ttl_ms);
    }
    return add_saturating(entry->enqueued_ms, ttl_ms);
}

bool fifo_expire_head(struct fifo *fifo, struct open_entry *entry) {
    uint32_t first = entry->first_ready;
    uint32_t end = first;
    while (end < entry->count && entry->slots[end].state == SLOT_READY &&
           fifo_expiry_ms(fifo, entry, end) <= queue_now_ms(fifo->queue))
        end++;
    if (end > first)
        fifo_kill(fifo, entry, first, end - first, DEATH_EXPIRED);
    return end > first;
}

/* False if it has to go on later. This also leaves the head of the lane open, which tells the age
 * of the oldest message. */
static bool expire_lane(struct fifo *fifo, uint32_t lane) {
    while (queue_has_budget(fifo->queue)) {
        struct open_entry *entry;
        enum finding finding = fifo_lane_head(fifo, lane, &entry);
        if (finding != FOUND)
            return finding == FOUND_NOTHING;
        if (entry->index > fifo->offered_index)
            return true;
        if (!may_kill_unasked(fifo))
            return false;
        finding = entry->flags & BATCH_HAS_TTL ? fifo_load(fifo, entry) : FOUND;
        if (finding == FOUND_LATER)
            return false;
        if (finding == FOUND && !fifo_expire_head(fifo, entry)) {
            queue_wake_at(fifo->queue, fifo_expiry_ms(fifo, entry, entry->first_ready));
            return true;
        }
    }
    return false;
}

static bool expire_heads(struct fifo *fifo) {
    bool done = true;
    for (uint32_t lane = 0; lane < fifo->backlog.lane_count; lane++)
        if (!lane_is_empty(&fifo->backlog.lanes[lane]))
            done &= expire_lane(fifo, lane);
    return done;
}

/* Drops messages from the head entry while the queue is too long. False if there were none. */
static bool drop_head(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    struct amount length = limited_length(fifo);
    amount_take(&length, (struct amount){queue->hidden_count, queue->hidden_bytes});
    struct open_entry *entry;
    if (!exceeds_limit(&queue->settings, length) ||
        fifo_head(fifo, queue_visible_index(queue), &entry) != FOUND)
        return false;
    /* With per-message TTLs, drop one at a time: the next may have expired instead. */
    uint32_t most = entry->flags & BATCH_HAS_TTL ? entry->first_ready + 1 : entry->count;
    uint32_t end = entry->first_ready;
    for (; end < most && entry->slots[end].state == SLOT_READY &&
           exceeds_limit(&queue->settings, length);
         end++)
        amount_take(&length, (struct amount){1, entry->slots[end].body_bytes});
    fifo_kill(fifo, entry, entry->first_ready, end - entry->first_ready, DEATH_MAXLEN);
    return true;
}

void fifo_enforce_limits(struct fifo *fifo) {
    const struct queue_settings *settings = &fifo->queue->settings;
    /* Consumers that are attaching to a new leader are offered the messages first. */
    fifo->has_expired_all = false;
    if (absence_is_gathering(fifo->queue))
        return;
    bool drops = settings->overflow == OVERFLOW_DROP_HEAD && has_length_limit(settings) &&
                 fifo->offer_ends_ms == 0;
    do
        fifo->has_expired_all = expire_heads(fifo);
    while (fifo->has_expired_all && drops && may_kill_unasked(fifo) && drop_head(fifo));
}

/* The delivery that a message died of has failed too. */
static uint32_t failures_at_death(const struct slot *slot) {
    bool died_of_one = slot->detail == DEATH_REJECTED || slot->detail == DEATH_DELIVERY_LIMIT;
    return slot->failures + (died_of_one && slot->failures < UINT32_MAX);
}

void fifo_send_dead_letters(struct fifo *fifo) {
    uint64_t id;
    while (transfers_next(&fifo->dead_letters, fifo->queue, &id)) {
        struct open_entry *entry = backlog_find(&fifo->backlog, message_index(id));
        uint32_t place = message_place(id);
        enum finding loaded = entry != NULL && entry->slots[place].state == SLOT_DEAD
                                  ? fifo_load(fifo, entry)
                                  : FOUND_NOTHING;
        if (loaded == FOUND_LATER)
            return;
        if (loaded == FOUND_NOTHING)
            transfers_skip(&fifo->dead_letters, fifo->queue);
        else
            transfers_send(&fifo->dead_letters, fifo->queue,
                           annotated_record(&fifo->backlog, message_id(entry->index, place),
                                            (struct slice){fifo->loaded.body.block,
                                                           fifo_records(fifo, entry, place, 1)}),
                           reason_in_x_death(entry->slots[place].detail),
                           failures_at_death(&entry->slots[place]));
    }
}

/* NULL if that dead letter has gone. */
static struct open_entry *find_dead_letter(struct fifo *fifo, uint64_t id) {
    struct open_entry *entry = backlog_find(&fifo->backlog, message_index(id));
    return entry != NULL && entry->slots[message_place(id)].state == SLOT_DEAD ? entry : NULL;
}

static bool purge_dead_letter(struct fifo *fifo, uint64_t id) {
    struct open_entry *entry = find_dead_letter(fifo, id);
    if (entry != NULL)
        backlog_mark(&fifo->backlog, entry, message_place(id), 1, mark_settled(FATE_PURGED));
    return entry != NULL;
}

uint64_t fifo_purge_dead_letters(struct fifo *fifo) {
    struct transfers *letters = &fifo->dead_letters;
    size_t stuck_count = letters->stuck.count;
    void **stuck = id_map_values(&letters->stuck);
    uint64_t dropped = 0;
    for (size_t i = 0; i < stuck_count; i++) {
        uint64_t id = *(const uint64_t *)stuck[i];
        transfers_drop(letters, fifo->queue, id);
        dropped += purge_dead_letter(fifo, id);
    }
    free(stuck);
    /* None leaves while the disk is full, and they may be what fills it. */
    for (size_t i = 0; log_is_full(fifo->queue->log) && i < letters->waiting.count; i++)
        dropped +=
            purge_dead_letter(fifo, *(uint64_t *)ring_at(&letters->waiting, i, sizeof(uint64_t)));
    return dropped;
}

void fifo_settle_dead_letter(struct fifo *fifo, uint64_t id, bool is_lost) {
    struct queue *queue = fifo->queue;
    struct open_entry *entry = find_dead_letter(fifo, id);
    if (entry == NULL)
        return;
    enum fate fate = fate_of_death(entry->slots[message_place(id)].detail, !is_lost);
    if (is_lost)
        accounting_note_discards(queue, fate, 1);
    else if (death_strategy_of(&queue->settings) == STRATEGY_AT_LEAST_ONCE)
        queue->host->deaths.confirmed++;
    backlog_mark(&fifo->backlog, entry, message_place(id), 1, mark_settled(fate));
}
