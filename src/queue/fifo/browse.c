/* browse.c: lists a queue's messages without opening an entry. */
#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "queue/core/page.h"
#include "queue/core/reduced.h"

/* The open entries from that index on that have something to show. */
static struct heap open_entries_from(const struct backlog *backlog, uint64_t index,
                                     bool shows_all) {
    struct heap indexes = {0};
    bool shows_unready = shows_all || backlog->slots[SLOT_DELAYED].count > 0;
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&backlog->open, &position)) != NULL;)
        if (entry->index >= index && (entry->ready > 0 || shows_unready))
            heap_push(&indexes, (struct heap_item){entry->index, 0});
    return indexes;
}

static bool browse_entry(struct queue *queue, struct page *page, const struct log_entry *stored) {
    struct fifo *fifo = queue->state;
    struct batch batch;
    if (!batch_decode(stored, &batch))
        return true;
    const struct open_entry *open = backlog_find(&fifo->backlog, stored->index);
    if (open == NULL &&
        (!fifo_batch_is_alive(fifo, stored->index, &batch) ||
         lane_next_index(&fifo->backlog.lanes[batch.lane], stored->index) != stored->index))
        return true;

    struct bytes rest = stored->body.bytes;
    for (uint32_t place = 0; place < batch.count; place++) {
        struct slot slot = open != NULL ? open->slots[place] : (struct slot){.state = SLOT_READY};
        struct browsed message = {.id = message_id(stored->index, place),
                                  .enqueued_ms = batch.enqueued_ms,
                                  .due_ms = slot.state == SLOT_DELAYED ? slot.detail : 0,
                                  .acquired_count = slot.acquired,
                                  .delivery_count = slot.failures,
                                  .holder = slot.state == SLOT_OUT ? (uint32_t)slot.detail : 0,
                                  .redelivered = slot.redelivered,
                                  .is_dead_letter = slot.state == SLOT_DEAD,
                                  .record = record_take(&rest)};
        if (message.id < page->next_position || record_is_placeholder(message.record) ||
            slot.state == SLOT_SETTLED ||
            (!page->shows_all && (slot.state == SLOT_OUT || slot.state == SLOT_DEAD)))
            continue;
        if (!page_has_room(page, queue))
            return false;
        page_add(page, queue, &message);
    }
    return true;
}

bool fifo_browse(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    struct queue *queue = fifo->queue;
    struct page page = page_start(mail);
    struct heap open =
        open_entries_from(&fifo->backlog, message_index(mail->browse.position), page.shows_all);
    for (bool goes_on = true; goes_on;) {
        uint64_t from = message_index(page.next_position);
        while (open.count > 0 && open.items[0].key < from)
            heap_pop(&open);
        uint64_t index = min_u64(fifo_next_unpassed(fifo, from),
                                 open.count > 0 ? open.items[0].key : UINT64_MAX);
        goes_on = page_read(&page, queue, index, browse_entry);
    }
    heap_free(&open);
    return page_finish(&page, queue, origin, mail);
}
