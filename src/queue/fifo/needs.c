/* needs.c: what a classic or quorum queue needs of its log, for compaction. */
#include "queue/fifo/fifo.h"

#include "queue/core/compaction.h"
#include "queue/core/reduced.h"

static struct log_range stretch_at(const struct lane *lane, size_t position) {
    const struct stretch *stretch = ring_at(&lane->stretches, position, sizeof *stretch);
    return (struct log_range){stretch->first, stretch->last};
}

/* A lane counts its messages only as a whole, so they are taken to be spread evenly. */
static void list_lane(const struct lane *lane, struct needs *needs) {
    uint64_t length = 0;
    for (size_t i = 0; i < lane->stretches.count; i++)
        length += stretch_at(lane, i).last - stretch_at(lane, i).first + 1;
    for (size_t i = 0; i < lane->stretches.count; i++) {
        struct log_range stretch = stretch_at(lane, i);
        double share = (double)(stretch.last - stretch.first + 1) / (double)length;
        needs_add(needs, stretch, (double)lane->unopened.count * share,
                  (double)lane->unopened.bytes * share);
    }
}

void fifo_list_needs(struct queue *queue, struct needs *needs) {
    const struct backlog *backlog = &fifo_of(queue)->backlog;
    for (uint32_t i = 0; i < backlog->lane_count; i++)
        list_lane(&backlog->lanes[i], needs);
    size_t position = 0;
    for (const struct open_entry *open; (open = id_map_next(&backlog->open, &position)) != NULL;) {
        if (open->index < needs->within.first || open->index > needs->within.last)
            continue;
        uint64_t bytes = 0;
        for (uint32_t i = 0; i < open->count; i++)
            bytes += open->slots[i].state != SLOT_SETTLED ? open->slots[i].body_bytes : 0;
        needs_add(needs, (struct log_range){open->index, open->index}, open->unsettled,
                  (double)bytes);
    }
}

bool fifo_reduce(struct queue *queue, struct log_entry *entry) {
    struct fifo *fifo = fifo_of(queue);
    struct batch batch;
    if (!batch_decode(entry, &batch))
        return false;
    const struct open_entry *open = backlog_find(&fifo->backlog, entry->index);
    if (open == NULL)
        return fifo_batch_is_alive(fifo, entry->index, &batch) &&
               lane_next_index(&fifo->backlog.lanes[batch.lane], entry->index) == entry->index;
    if (open->unsettled < open->count) {
        bool is_needed[BATCH_MAX_MESSAGES];
        for (uint32_t i = 0; i < open->count; i++)
            is_needed[i] = open->slots[i].state != SLOT_SETTLED;
        struct slice reduced = reduced_body(entry->body.bytes, is_needed, open->count);
        slice_release(&entry->body);
        entry->body = reduced;
    }
    return true;
}
