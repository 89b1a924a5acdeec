/* head.c: what a listing says about the messages at the head of the queue. Nothing is kept up to
 * date as messages pass: the open entries are searched, and two records read, when it is asked. */
#include "queue/fifo/fifo.h"

#include "message/format.h"
#include "message/view.h"

static uint64_t timestamp_in(struct bytes records, uint32_t place) {
    struct cursor in = cursor_over(records);
    struct message message;
    for (uint32_t i = 0; i <= place; i++)
        read_message(&in, &message);
    if (in.failed)
        return NO_TIMESTAMP;
    struct message_view view = {0};
    view_read(&view, &message_formats, &message);
    uint64_t seconds =
        view_has(&view, VIEW_TIMESTAMP) ? view_number(&view, VIEW_TIMESTAMP) : NO_TIMESTAMP;
    view_free(&view);
    return seconds;
}

static void read_timestamp(struct fifo *fifo, struct head_timestamp *head) {
    struct log_entry entry = {0};
    enum log_read_result result = queue_read(fifo->queue, message_index(head->id), &entry);
    head->is_loading = result == LOG_LOADING;
    if (result == LOG_FOUND && entry.index == message_index(head->id))
        head->seconds = timestamp_in(entry.body.bytes, message_place(head->id));
    slice_release(&entry.body);
}

/* An answer is remembered, so a queue that stands still is read once. An id of 0 is no message. */
static uint64_t timestamp_of(struct fifo *fifo, struct head_timestamp *head, uint64_t id) {
    if (id == 0 || head->id != id)
        *head = (struct head_timestamp){.id = id, .seconds = NO_TIMESTAMP, .is_loading = id != 0};
    if (head->is_loading)
        read_timestamp(fifo, head);
    return head->seconds;
}

void fifo_finish_timestamps(struct fifo *fifo) {
    for (size_t i = 0; i < ARRAY_LEN(fifo->heads); i++) {
        struct head_timestamp *head = &fifo->heads[i];
        if (head->is_loading)
            timestamp_of(fifo, head,
                         backlog_find(&fifo->backlog, message_index(head->id)) ? head->id : 0);
    }
}

static uint64_t next_ready_id(struct backlog *backlog) {
    for (uint32_t lane = backlog->lane_count; lane-- > 0;) {
        const struct open_entry *entry = backlog_reached(backlog, lane);
        if (entry != NULL)
            return message_id(entry->index, entry->first_ready);
    }
    return 0;
}

void fifo_report_head(struct queue *queue, struct head_report *report) {
    struct fifo *fifo = fifo_of(queue);
    uint64_t unacked_id = 0;
    size_t position = 0;
    for (const struct open_entry *entry; (entry = id_map_next(&fifo->backlog.open, &position));) {
        for (uint32_t i = 0; i < entry->count; i++) {
            const struct slot *slot = &entry->slots[i];
            uint64_t id = message_id(entry->index, i);
            report->returned += slot->state == SLOT_READY && slot->acquired > 0;
            if (slot->state == SLOT_OUT && (unacked_id == 0 || id < unacked_id))
                unacked_id = id;
        }
    }
    report->timestamp_s =
        min_u64(timestamp_of(fifo, &fifo->heads[0], unacked_id),
                timestamp_of(fifo, &fifo->heads[1], next_ready_id(&fifo->backlog)));
}
