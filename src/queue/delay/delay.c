/* delay.c: the machine of a delayed exchange's hidden queue. It keeps the due time and the id of
 * each waiting message, 16 bytes, and hands those that are due to the forwarder. */
#include "queue/core/page.h"

#include "base/heap.h"
#include "base/numbers.h"
#include "catalog/route.h"
#include "message/format.h"
#include "queue/core/compaction.h"
#include "queue/core/transfers.h"

enum change { CHANGE_RELEASE = 1, CHANGE_DONE };
enum { MOST_RELEASED = 16384, KEEP_BUCKETS = 1 << 16, SAMPLED_MESSAGES = 1 << 16 };

struct delay {
    struct heap waiting;    /* (cluster time, id) */
    struct id_map released; /* uint64_t, by itself: ids that are due and not yet passed on */
    struct transfers transfers;
    uint64_t applied_count, applied_bytes; /* of records, for their mean size */
};

static void add_released(struct delay *delay, uint64_t id) {
    uint64_t *kept = memory_alloc(sizeof *kept);
    *kept = id;
    free(id_map_remove(&delay->released, id));
    id_map_put(&delay->released, id, kept);
}

static void create(struct queue *queue) {
    queue->state = memory_zalloc(sizeof(struct delay));
}

static void destroy(struct queue *queue) {
    struct delay *delay = queue->state;
    size_t position = 0;
    for (uint64_t *id; (id = id_map_next(&delay->released, &position)) != NULL;)
        free(id);
    id_map_free(&delay->released);
    heap_free(&delay->waiting);
    transfers_free(&delay->transfers);
    free(delay);
}

/* In coarse buckets, since a range for each message would take as much memory as they all do. */
static void keep_waiting(const struct heap *waiting, struct log_range all, struct keep *keep) {
    uint64_t width = (all.last - all.first) / KEEP_BUCKETS + 1;
    bool *used = memory_zalloc(KEEP_BUCKETS);
    for (size_t i = 0; i < waiting->count; i++)
        used[(message_index(waiting->items[i].value) - all.first) / width] = true;
    for (uint64_t bucket = 0; bucket < KEEP_BUCKETS; bucket++)
        if (used[bucket])
            keep_add(keep, all.first + bucket * width,
                     min_u64(all.first + (bucket + 1) * width - 1, all.last));
    free(used);
}

static void save(struct queue *queue, struct buffer *state, struct keep *keep) {
    const struct delay *delay = queue->state;
    const struct heap *waiting = &delay->waiting;
    struct log_range all = {UINT64_MAX, 0};
    for (size_t i = 0; i < waiting->count; i++) {
        all.first = min_u64(all.first, message_index(waiting->items[i].value));
        all.last = max_u64(all.last, message_index(waiting->items[i].value));
    }
    uint64_t earliest_ms = waiting->count > 0 ? waiting->items[0].key : 0;
    write_varint(state, earliest_ms);
    write_varint(state, all.first);
    write_varint(state, waiting->count);
    for (size_t i = 0; i < waiting->count; i++) {
        write_varint(state, waiting->items[i].key - earliest_ms);
        write_varint(state, waiting->items[i].value - message_id(all.first, 0));
    }
    if (waiting->count > 0)
        keep_waiting(waiting, all, keep);

    write_varint(state, delay->released.count);
    size_t position = 0;
    for (const uint64_t *id; (id = id_map_next(&delay->released, &position)) != NULL;) {
        write_varint(state, *id);
        keep_add(keep, message_index(*id), message_index(*id));
    }
}

static void need_message(const struct delay *delay, struct needs *needs, uint64_t id,
                         size_t count) {
    uint64_t mean_bytes = delay->applied_bytes / max_u64(delay->applied_count, 1);
    needs_add(needs, (struct log_range){message_index(id), message_index(id)}, (double)count,
              (double)(count * mean_bytes));
}

static void list_needs(struct queue *queue, struct needs *needs) {
    const struct delay *delay = queue->state;
    size_t step = needs->is_estimate ? delay->waiting.count / SAMPLED_MESSAGES + 1 : 1;
    for (size_t i = 0; i < delay->waiting.count; i += step) {
        uint64_t index = message_index(delay->waiting.items[i].value);
        if (index >= needs->within.first && index <= needs->within.last)
            need_message(delay, needs, delay->waiting.items[i].value, step);
    }
    size_t position = 0;
    for (const uint64_t *id; (id = id_map_next(&delay->released, &position)) != NULL;)
        need_message(delay, needs, *id, 1);
}

/* list_needs names each entry exactly, and a batch is needed whole. */
static bool reduce(struct queue *queue, struct log_entry *entry) {
    (void)queue, (void)entry;
    return true;
}

static void restore(struct queue *queue, struct cursor *state) {
    struct delay *delay = queue->state;
    uint64_t earliest_ms = read_varint(state);
    uint64_t first_id = message_id(read_varint(state), 0);
    for (uint64_t left = read_varint(state); left > 0 && !state->failed; left--) {
        uint64_t due_ms = earliest_ms + read_varint(state);
        heap_push(&delay->waiting, (struct heap_item){due_ms, first_id + read_varint(state)});
    }
    for (uint64_t left = read_varint(state); left > 0 && !state->failed; left--)
        add_released(delay, read_varint(state));
}

static uint64_t due_ms_of(const struct batch *batch, struct bytes record) {
    struct cursor in = cursor_over(record);
    struct message message;
    read_message(&in, &message);
    struct message_view view = {0};
    int64_t delay_ms = route_delay_ms(view_read_headers(&view, &message_formats, &message));
    view_free(&view);
    return add_saturating(batch->enqueued_ms, (uint64_t)delay_ms);
}

static void apply_batch(struct queue *queue, uint64_t index, const struct batch *batch,
                        struct bytes records) {
    struct delay *delay = queue->state;
    delay->applied_count += batch->count;
    delay->applied_bytes += records.len;
    for (uint32_t place = 0; place < batch->count; place++)
        heap_push(&delay->waiting, (struct heap_item){due_ms_of(batch, record_take(&records)),
                                                      message_id(index, place)});
    log_forget(queue->log, index); /* not needed until its messages are due */
}

/* A release names its last message and not a count, so that it replays correctly even if an entry
 * was lost. */
static void release_through(struct queue *queue, struct heap_item last) {
    struct delay *delay = queue->state;
    while (delay->waiting.count > 0 && !heap_item_before(last, delay->waiting.items[0]))
        add_released(delay, heap_pop(&delay->waiting).value);
}

static void forget(struct queue *queue, uint64_t id) {
    struct delay *delay = queue->state;
    free(id_map_remove(&delay->released, id));
    replica_count_freed(queue, message_index(id), 0, true);
}

static void apply_changes(struct queue *queue, struct cursor *changes) {
    while (cursor_has_more(changes)) {
        uint8_t change = read_u8(changes);
        if (change == CHANGE_RELEASE) {
            struct heap_item last = {.key = read_varint(changes)};
            last.value = read_varint(changes);
            release_through(queue, last);
        } else if (change == CHANGE_DONE) {
            forget(queue, read_varint(changes));
        } else {
            cursor_refuse_unknown(changes, true);
        }
    }
}

static void take_over(struct queue *queue) {
    struct delay *delay = queue->state;
    struct heap in_order = {0};
    size_t position = 0;
    for (const uint64_t *id; (id = id_map_next(&delay->released, &position)) != NULL;)
        heap_push(&in_order, (struct heap_item){*id, 0});
    while (in_order.count > 0)
        transfers_add(&delay->transfers, heap_pop(&in_order).key);
    heap_free(&in_order);
}

static uint32_t enqueue(struct queue *queue, struct batch *batch, struct slice records) {
    queue_store(queue, batch, records);
    return batch->count;
}

static void release_due(struct queue *queue) {
    struct delay *delay = queue->state;
    struct heap_item last = {0};
    while (delay->waiting.count > 0 && delay->transfers.waiting.count < MOST_RELEASED &&
           !queue->def->paused) {
        /* Clocks count whole milliseconds, and a message must not come early. */
        if (delay->waiting.items[0].key >= queue_now_ms(queue)) {
            queue_wake_at(queue, add_saturating(delay->waiting.items[0].key, 1));
            break;
        }
        last = delay->waiting.items[0];
        release_through(queue, last);
        transfers_add(&delay->transfers, last.value);
    }
    if (last.value != 0) {
        write_u8(&queue->changes, CHANGE_RELEASE);
        write_varint(&queue->changes, last.key);
        write_varint(&queue->changes, last.value);
    }
}

static void finish(struct queue *queue, uint64_t id) {
    write_u8(&queue->changes, CHANGE_DONE);
    write_varint(&queue->changes, id);
    forget(queue, id);
}

static void send_released(struct queue *queue) {
    struct delay *delay = queue->state;
    uint64_t id;
    while (transfers_next(&delay->transfers, queue, &id)) {
        struct log_entry entry = {0};
        if (queue_read(queue, message_index(id), &entry) == LOG_LOADING) {
            transfers_read_ahead(&delay->transfers, queue);
            return;
        }
        struct bytes rest = entry.body.bytes;
        uint32_t before = message_place(id);
        queue_spend(queue, records_take(&rest, &before, UINT64_MAX).len / 8);
        struct bytes record = record_take(&rest);
        if (entry.index == message_index(id) && record.len > 0) {
            replica_count_churn(queue, record.len, true);
            transfers_send(&delay->transfers, queue, slice_of(entry.body.block, record), 0, 0);
        } else {
            logger_write(&queue->loop->logger, LEVEL_ERROR,
                         "a delayed message of %s cannot be read, and is lost",
                         exchange_label(queue->def->delayed_exchange).text);
            transfers_skip(&delay->transfers, queue);
            finish(queue, id);
        }
        if (rest.len == 0) /* the messages of a batch are due together */
            log_forget(queue->log, entry.index);
        slice_release(&entry.body);
    }
}

static void work(struct queue *queue) {
    release_due(queue);
    send_released(queue);
}

static void transferred(struct queue *queue, const struct mail_transferred *news) {
    if (transfers_hear(&((struct delay *)queue->state)->transfers, queue, news))
        finish(queue, news->id);
}

/* Messages leave in order, so those before the first that is waiting have all left. */
static bool browse_entry(struct queue *queue, struct page *page, const struct log_entry *entry) {
    const struct delay *delay = queue->state;
    struct batch batch;
    struct bytes rest = entry->body.bytes;
    for (uint32_t place = 0; batch_decode(entry, &batch) && place < batch.count; place++) {
        struct browsed message = {.id = message_id(entry->index, place),
                                  .enqueued_ms = batch.enqueued_ms,
                                  .record = record_take(&rest)};
        message.due_ms = due_ms_of(&batch, message.record);
        if (message.id < page->next_position ||
            heap_item_before((struct heap_item){message.due_ms, message.id},
                             delay->waiting.items[0]))
            continue;
        if (!page_has_room(page, queue))
            return false;
        page_add(page, queue, &message);
    }
    return true;
}

static bool browse(struct queue *queue, struct origin *origin, const struct mail *mail) {
    const struct delay *delay = queue->state;
    struct page page = page_start(mail);
    page.is_at_end = delay->waiting.count == 0;
    for (bool goes_on = !page.is_at_end; goes_on;)
        goes_on =
            page_read(&page, queue, max_u64(message_index(page.next_position), 1), browse_entry);
    return page_finish(&page, queue, origin, mail);
}

static bool handle(struct queue *queue, struct origin *origin, const struct mail *mail) {
    if (mail->kind == MAIL_BROWSE)
        return browse(queue, origin, mail);
    return true;
}

static void report(struct queue *queue, struct queue_report *report) {
    const struct delay *delay = queue->state;
    report->delayed = report->persistent = delay->waiting.count + delay->released.count;
    report->memory_bytes += sizeof *delay + delay->waiting.count * sizeof(struct heap_item);
}

const struct machine delay_machine = {
    .create = create,
    .destroy = destroy,
    .save = save,
    .restore = restore,
    .apply_batch = apply_batch,
    .applies_records = true,
    .apply_changes = apply_changes,
    .take_over = take_over,
    .list_needs = list_needs,
    .reduce = reduce,
    .enqueue = enqueue,
    .handle = handle,
    .work = work,
    .report = report,
    .transferred = transferred,
};
