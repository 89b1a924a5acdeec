/* holders.c: keeps each node's unacknowledged messages and seat across a change of leader or of
 * attachment. */
#include "queue/fifo/fifo.h"

void fifo_record_seats(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    struct backlog *backlog = &fifo->backlog;
    if (!queue_is_replicated(queue))
        return;
    for (size_t i = backlog->seat_count; i-- > 0;)
        if (origin_find(queue, backlog->seats[i].node, 0) == NULL)
            backlog_set_seat(backlog, (struct seat){.node = backlog->seats[i].node});
    for (struct list_node *n = list_first(&queue->origins); n != NULL;
         n = list_next(&queue->origins, n)) {
        const struct origin *origin = container_of(n, struct origin, in_queue);
        backlog_set_seat(backlog, (struct seat){origin->node, absence_seat(queue, origin)});
    }
}

static void await_holders(struct fifo *fifo) {
    size_t position = 0;
    for (struct open_entry *entry; (entry = id_map_next(&fifo->backlog.open, &position)) != NULL;)
        for (uint32_t i = 0; i < entry->count; i++)
            if (entry->slots[i].state == SLOT_OUT)
                absence_inherit(fifo->queue, (uint32_t)entry->slots[i].detail, 0);
}

void fifo_inherit_holders(struct fifo *fifo) {
    struct queue *queue = fifo->queue;
    struct backlog *backlog = &fifo->backlog;
    if (queue->handover.is_continued) { /* its state shows every delivery */
        await_holders(fifo);
        return;
    }
    if (backlog->delivering || (queue->damaged && queue_is_replicated(queue)))
        backlog_suspect(backlog);
    if (!queue_is_replicated(queue)) {
        fifo_take_back(fifo, ANY_NODE, true);
        return;
    }
    if (backlog->delivering) /* in a log that an earlier release wrote */
        backlog_set_delivering(backlog, false);
    for (size_t i = 0; i < backlog->seat_count; i++)
        absence_inherit(queue, backlog->seats[i].node, backlog->seats[i].flags);
    await_holders(fifo);
}

void fifo_node_left(struct queue *queue, uint32_t node) {
    fifo_take_back(fifo_of(queue), node, true);
}

bool fifo_reclaim(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    struct settled_run run;
    struct open_entry *entry;
    /* Resumes where the last attempt waited: rereading from the start might overflow the cache and
     * never finish. */
    struct cursor in = cursor_over(bytes_skip(mail->payload.bytes, origin->reclaimed_bytes));
    while (cursor_has_more(&in) && read_settled_run(&in, &run)) {
        if (fifo_entry(fifo, message_index(run.first_id), &entry) == FOUND_LATER)
            return false;
        origin->reclaimed_bytes = mail->payload.bytes.len - in.rest.len;
    }
    origin->reclaimed_bytes = 0;

    fifo_take_back(fifo, origin->node, mail->reclaim.is_first);
    struct mark held = {.state = SLOT_OUT, .detail = origin->node};
    for (in = cursor_over(mail->payload.bytes);
         cursor_has_more(&in) && read_settled_run(&in, &run);) {
        entry = backlog_find(&fifo->backlog, message_index(run.first_id));
        uint32_t first = message_place(run.first_id);
        for (uint32_t i = first; entry != NULL && i < min_u64(first + run.count, entry->count); i++)
            if (entry->slots[i].state == SLOT_READY)
                backlog_mark(&fifo->backlog, entry, i, 1, held);
    }
    return true;
}
