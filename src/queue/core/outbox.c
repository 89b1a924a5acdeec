/* outbox.c: holds back a replicated queue's deliveries until the log has committed who gets them.
 * The next leader then knows every holder, even one that is silent, and marks no other message as
 * redelivered. All later mail to proxies waits behind them, to keep its order. */
#include "queue/core/core.h"

static const uint64_t UNSEALED = UINT64_MAX;

struct waiting_mail {
    uint64_t index, term; /* of the entry that must be committed first; or 0 */
    struct mail mail;
};

static struct waiting_mail *waiting_at(const struct queue *queue, size_t position) {
    return ring_at(&queue->outbox, position, sizeof(struct waiting_mail));
}

void outbox_post(struct queue *queue, const struct mail *mail, bool awaits_changes) {
    awaits_changes &= queue_is_replicated(queue);
    if (!awaits_changes && queue->outbox.count == 0) {
        queue->host->post(queue->host, mail);
        return;
    }
    assert(!awaits_changes || queue->stage == STAGE_LEADING);
    queue->changes_awaited |= awaits_changes;
    *(struct waiting_mail *)ring_push(&queue->outbox, sizeof(struct waiting_mail)) =
        (struct waiting_mail){queue->stage == STAGE_LEADING ? UNSEALED : 0, queue->term, *mail};
}

void outbox_seal(struct queue *queue) {
    for (size_t i = queue->outbox.count; i-- > 0 && waiting_at(queue, i)->index == UNSEALED;)
        waiting_at(queue, i)->index = queue->changes_index;
}

void outbox_discard(struct queue *queue) {
    for (size_t i = 0; i < queue->outbox.count; i++) {
        struct mail *mail = &waiting_at(queue, i)->mail;
        if (mail->kind == MAIL_MOVED)
            queue->host->post(queue->host, mail);
        else
            slice_release(&mail->payload);
    }
    ring_free(&queue->outbox);
}

/* A leader that hands over has stopped appending, but still sees its last entries committed. */
void outbox_release(struct queue *queue) {
    const struct log *log = queue->log;
    for (; queue->outbox.count > 0; ring_drop_front(&queue->outbox, 1)) {
        const struct waiting_mail *waiting = waiting_at(queue, 0);
        bool is_same_term = waiting->term == log_term(log);
        if (is_same_term && waiting->index <= log_committed(log)) {
            queue->host->post(queue->host, &waiting->mail);
        } else if (is_same_term && log_leader(log) == queue->host->node) {
            return;
        } else {
            outbox_discard(queue);
            return;
        }
    }
    ring_trim(&queue->outbox, sizeof(struct waiting_mail));
}
