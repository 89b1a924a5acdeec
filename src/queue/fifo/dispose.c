/* dispose.c: an operator's action on one message, wherever in the queue it is. */
#include "queue/fifo/fifo.h"

#include "queue/question.h"

/* A holder's later settlement finds that the message is no longer its own, and does nothing. */
static void remove_message(struct fifo *fifo, struct open_entry *entry, uint32_t place,
                           enum disposal how) {
    if (how == DISPOSE_DEAD_LETTER) {
        fifo_kill(fifo, entry, place, 1, DEATH_BY_OPERATOR);
        return;
    }
    if (entry->slots[place].state == SLOT_DEAD)
        transfers_drop(&fifo->dead_letters, fifo->queue, message_id(entry->index, place));
    backlog_mark(&fifo->backlog, entry, place, 1,
                 mark_settled(fate_of_death(DEATH_BY_OPERATOR, false)));
}

static enum refusal apply(struct fifo *fifo, struct open_entry *entry, uint32_t place,
                          enum disposal how) {
    enum slot_state state = place < entry->count ? entry->slots[place].state : SLOT_SETTLED;
    if (state == SLOT_SETTLED)
        return REFUSAL_NO_MESSAGE;
    if (state == SLOT_DEAD && how != DISPOSE_DELETE)
        return REFUSAL_DEAD_LETTER;
    if (how == DISPOSE_DEAD_LETTER && fifo->queue->settings.dead_letter_exchange.data == NULL)
        return REFUSAL_NO_DEAD_LETTER_EXCHANGE;
    if (how != DISPOSE_RELEASE)
        remove_message(fifo, entry, place, how);
    else if (state == SLOT_DELAYED) /* one that is held is given back by its holder's node */
        backlog_mark(&fifo->backlog, entry, place, 1, (struct mark){.state = SLOT_READY});
    return REFUSAL_NONE;
}

bool fifo_dispose(struct fifo *fifo, struct origin *origin, const struct mail *mail) {
    struct queue *queue = fifo->queue;
    uint64_t index = message_index(mail->dispose.id);
    struct open_entry *entry = NULL;
    enum finding finding =
        index <= queue_visible_index(queue) ? fifo_entry(fifo, index, &entry) : FOUND_NOTHING;
    if (finding == FOUND_LATER)
        return false;
    enum refusal why = finding == FOUND
                           ? apply(fifo, entry, message_place(mail->dispose.id), mail->dispose.how)
                           : REFUSAL_NO_MESSAGE;
    if (why != REFUSAL_NONE)
        origin_refuse(queue, origin, mail, why);
    else
        answer_when_committed(
            queue, origin, (struct mail){.kind = MAIL_COUNTED, .sequence = mail->sequence}, true);
    return true;
}
