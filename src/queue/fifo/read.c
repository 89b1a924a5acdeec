/* read.c: finds the head of the queue in the log, and the records of its slots. */
#include "queue/fifo/fifo.h"

#include "base/numbers.h"
#include "message/message.h"
#include "queue/core/reduced.h"

#include <inttypes.h>

/* Leaves the body in fifo->loaded, which holds the reference. */
static enum log_read_result read_entry(struct fifo *fifo, uint64_t index, struct log_entry *entry) {
    *entry = (struct log_entry){0};
    enum log_read_result result = queue_read(fifo->queue, index, entry);
    slice_release(&fifo->loaded.body);
    fifo->loaded = (struct loaded){result == LOG_FOUND ? entry->index : 0, entry->body};
    return result;
}

/* Sets each slot's offset. False if the records do not match the entry's slots. The entry counts as
 * located only if no unsettled slot has a placeholder. */
static bool locate(struct open_entry *entry, struct bytes records, bool take_sizes) {
    struct cursor in = cursor_over(records);
    bool is_complete = true;
    for (uint32_t i = 0; i < entry->count; i++) {
        struct message message;
        entry->slots[i].offset = (uint32_t)(records.len - in.rest.len);
        struct bytes record = in.rest;
        read_message(&in, &message);
        record.len -= in.rest.len;
        is_complete &= !record_is_placeholder(record) || entry->slots[i].state == SLOT_SETTLED;
        if (take_sizes)
            entry->slots[i].body_bytes = (uint32_t)message.body.len;
    }
    entry->record_bytes = (uint32_t)records.len;
    entry->located = cursor_is_done(&in) && is_complete;
    return cursor_is_done(&in);
}

struct open_entry *fifo_open(struct fifo *fifo, uint64_t index, const struct batch *batch,
                             struct bytes records) {
    struct open_entry *entry = open_entry_new(index, batch, records.len);
    locate(entry, records, true);
    backlog_open(&fifo->backlog, entry);
    return entry;
}

bool fifo_batch_is_alive(const struct fifo *fifo, uint64_t index, const struct batch *batch) {
    return !(batch->flags & BATCH_REFUSED) && batch->lane < fifo->backlog.lane_count &&
           ((batch->flags & BATCH_DURABLE) || index > fifo->transient_floor);
}

/* Entries that were opened out of turn must each be passed, readable or not. */
static void pass_unreadable(struct fifo *fifo, uint32_t lane, uint64_t last, bool record) {
    struct backlog *backlog = &fifo->backlog;
    const struct heap *reached = &backlog->lanes[lane].reached;
    backlog_reached(backlog, lane);
    if (reached->count > 0 && reached->items[0].key < last)
        backlog_pass(backlog, lane, reached->items[0].key, true);
    else
        backlog_pass(backlog, lane, last, record);
}

/* Moves a lane on by one entry. False if that has to be read first. */
static bool advance(struct fifo *fifo, uint32_t lane, struct stretch stretch) {
    struct log_entry entry;
    enum log_read_result result = read_entry(fifo, stretch.first, &entry);
    queue_spend(fifo->queue, 0);
    uint64_t index = entry.index;
    struct batch batch;
    if (result == LOG_LOADING)
        return false;
    if (result == LOG_DAMAGED) {
        pass_unreadable(fifo, lane, min_u64(index, stretch.last), true);
    } else if (result == LOG_END || index > stretch.last) {
        pass_unreadable(fifo, lane, stretch.last, false);
    } else if (batch_decode(&entry, &batch) && batch.lane == lane &&
               fifo_batch_is_alive(fifo, index, &batch)) {
        if (backlog_find(&fifo->backlog, index) == NULL)
            fifo_open(fifo, index, &batch, fifo->loaded.body.bytes);
        backlog_pass(&fifo->backlog, lane, index, batch.flags & BATCH_DURABLE);
    } else {
        backlog_pass(&fifo->backlog, lane, index, false);
    }
    return true;
}

enum finding fifo_lane_head(struct fifo *fifo, uint32_t lane, struct open_entry **entry) {
    const struct ring *stretches = &fifo->backlog.lanes[lane].stretches;
    while ((*entry = backlog_reached(&fifo->backlog, lane)) == NULL) {
        if (stretches->count == 0) {
            const struct heap *reached = &fifo->backlog.lanes[lane].reached;
            if (reached->count == 0)
                return FOUND_NOTHING;
            backlog_pass(&fifo->backlog, lane, reached->items[0].key, true); /* after damage */
        } else if (!queue_has_budget(fifo->queue) ||
                   !advance(fifo, lane,
                            *(struct stretch *)ring_at(stretches, 0, sizeof(struct stretch)))) {
            return FOUND_LATER;
        }
    }
    return FOUND;
}

enum finding fifo_head(struct fifo *fifo, uint64_t last_index, struct open_entry **entry) {
    for (uint32_t lane = fifo->backlog.lane_count; lane-- > 0;) {
        if (lane_is_empty(&fifo->backlog.lanes[lane]))
            continue;
        enum finding finding = fifo_lane_head(fifo, lane, entry);
        if (finding == FOUND_LATER || (finding == FOUND && (*entry)->index <= last_index))
            return finding;
    }
    return FOUND_NOTHING;
}

uint64_t fifo_next_unpassed(const struct fifo *fifo, uint64_t index) {
    uint64_t next = UINT64_MAX;
    for (uint32_t lane = 0; lane < fifo->backlog.lane_count; lane++) {
        uint64_t in_lane = lane_next_index(&fifo->backlog.lanes[lane], index);
        if (in_lane != 0)
            next = min_u64(next, in_lane);
    }
    return next;
}

bool fifo_advance_at(struct fifo *fifo, uint64_t index) {
    uint32_t lane = 0;
    while (lane_next_index(&fifo->backlog.lanes[lane], index) != index)
        lane++;
    const struct ring *stretches = &fifo->backlog.lanes[lane].stretches;
    return advance(fifo, lane, *(struct stretch *)ring_at(stretches, 0, sizeof(struct stretch)));
}

enum finding fifo_entry(struct fifo *fifo, uint64_t index, struct open_entry **entry) {
    *entry = backlog_find(&fifo->backlog, index);
    if (*entry != NULL)
        return FOUND;
    if (fifo_next_unpassed(fifo, index) != index)
        return FOUND_NOTHING;
    struct log_entry stored;
    if (read_entry(fifo, index, &stored) == LOG_LOADING)
        return FOUND_LATER;
    struct batch batch;
    if (fifo->loaded.index != index || !batch_decode(&stored, &batch) ||
        !fifo_batch_is_alive(fifo, index, &batch) ||
        lane_next_index(&fifo->backlog.lanes[batch.lane], index) != index)
        return FOUND_NOTHING;
    *entry = fifo_open(fifo, index, &batch, fifo->loaded.body.bytes);
    return FOUND;
}

static void give_up(struct fifo *fifo, struct open_entry *entry) {
    logger_write(&fifo->queue->loop->logger, LEVEL_ERROR,
                 "%" PRIu32 " messages of %s cannot be read, and are lost", entry->unsettled,
                 queue_label(fifo->queue->def).text);
    for (uint32_t i = 0; entry != NULL && i < entry->count; i++)
        if (entry->slots[i].state != SLOT_SETTLED)
            entry = backlog_mark(&fifo->backlog, entry, i, 1, mark_settled(FATE_DAMAGED));
}

/* These messages were settled, and damage has since taken the changes that said so. */
static void settle_placeholders(struct fifo *fifo, struct open_entry *entry, struct bytes records) {
    for (uint32_t i = 0; entry != NULL && i < entry->count; i++)
        if (record_is_placeholder(record_take(&records)) && entry->slots[i].state != SLOT_SETTLED)
            entry = backlog_mark(&fifo->backlog, entry, i, 1, mark_settled(FATE_DAMAGED));
}

enum finding fifo_load(struct fifo *fifo, struct open_entry *entry) {
    struct log_entry stored;
    if (fifo->loaded.index != entry->index &&
        read_entry(fifo, entry->index, &stored) == LOG_LOADING)
        return FOUND_LATER;
    struct bytes records = fifo->loaded.body.bytes;
    bool is_loaded = fifo->loaded.index == entry->index;
    if (is_loaded && entry->located && entry->record_bytes == records.len)
        return FOUND; /* else it is new, or a compaction has moved its records */
    if (!is_loaded || !locate(entry, records, false)) {
        give_up(fifo, entry);
        return FOUND_NOTHING;
    }
    if (entry->located)
        return FOUND;
    settle_placeholders(fifo, entry, records);
    queue_wake(fifo->queue);
    return FOUND_LATER;
}

struct bytes fifo_records(const struct fifo *fifo, const struct open_entry *entry, uint32_t first,
                          uint32_t count) {
    assert(fifo->loaded.index == entry->index && entry->located);
    uint32_t start = entry->slots[first].offset;
    uint32_t end =
        first + count < entry->count ? entry->slots[first + count].offset : entry->record_bytes;
    return (struct bytes){fifo->loaded.body.bytes.data + start, end - start};
}
