/* removal.c: makes a purge or a deletion remove only messages that the queue held when it was
 * requested.
 *
 * Either request can be delayed for longer than its client waits. So its first step destroys
 * nothing: it makes the queue hold back new messages. The second step is sent only if the client is
 * still waiting, and is void if the queue has resumed meanwhile.
 *
 * For a purge the hold is brief, and the queue itself validates the second step. A deletion is
 * validated by the catalog, so the queue retires: it holds back until the catalog has either
 * deleted it or recorded that it is kept. The latter voids every deletion still in flight. */
#include "queue/core/core.h"

#include <inttypes.h>

enum {
    HOLD_MS = 1000,
    /* A request younger than this counts as concurrent with any newer message. */
    LATE_MS = 1000,
    /* A retired queue that is still there after this long asks to be kept. */
    RETIRED_MS = 3000,
};

bool removal_is_retired(const struct queue *queue) {
    return queue->retired_mark > queue->def->kept_index || queue->def->vhost->is_closing;
}

bool removal_holds_back(const struct queue *queue) {
    return queue->stage == STAGE_LEADING && (queue->loop->now_ms < queue->held_until_ms ||
                                             (removal_is_retired(queue) && !queue->retired_empty));
}

void removal_hold(struct queue *queue, uint64_t duration_ms) {
    queue->held_until_ms = queue->loop->now_ms + duration_ms;
    queue_wake_at_loop_time(queue, queue->held_until_ms);
}

void removal_release(struct queue *queue) {
    queue->held_until_ms = 0;
    queue_wake(queue);
}

uint64_t removal_retire(struct queue *queue, bool is_empty) {
    queue->retired_empty = is_empty;
    queue->retired_mark = queue->def->kept_index + 1;
    queue->keep_asked_ms = queue->loop->now_ms;
    /* A classic queue needs no record: the catalog keeps it whenever its node starts. */
    if (!queue_is_replicated(queue))
        return 0;
    /* The entry tells the next leader to hold back too. It also fences this one: a deposed leader
     * cannot commit it, and so cannot delete a queue that its successor is using. */
    return replica_append_number(queue, ENTRY_RETIRED, queue->retired_mark, LOG_SYNC);
}

void removal_work(struct queue *queue) {
    uint64_t now_ms = queue->loop->now_ms;
    if (now_ms < queue->held_until_ms)
        queue_wake_at_loop_time(queue, queue->held_until_ms);
    if (!removal_is_retired(queue)) {
        queue->keep_asked_ms = 0;
        queue->retired_empty = false;
        return;
    }
    if (queue->keep_asked_ms == 0) {
        queue->keep_asked_ms = now_ms;
    } else if (now_ms >= queue->keep_asked_ms + RETIRED_MS) {
        queue->keep_asked_ms = now_ms;
        queue_post(
            queue, queue->host->node,
            (struct mail){.kind = MAIL_KEEP, .retirement.kept_index = queue->def->kept_index});
    }
    queue_wake_at_loop_time(queue, queue->keep_asked_ms + RETIRED_MS);
}

bool removal_admit(struct queue *queue, struct origin *origin, const struct mail *mail) {
    uint64_t made_ms = mail->removal.made_ms;
    if (queue->last_batch_ms >= made_ms && queue_now_ms(queue) >= made_ms + LATE_MS) {
        origin_refuse(queue, origin, mail, REFUSAL_LATE);
        return false;
    }
    removal_hold(queue, HOLD_MS);
    return true;
}

static enum refusal check_conditions(const struct queue *queue, const struct mail *mail,
                                     const struct queue_report *report) {
    if (mail->removal.if_empty &&
        report->ready + report->delayed + report->dead_letters + queue->hidden_count > 0)
        return REFUSAL_NOT_EMPTY;
    return mail->removal.if_unused && report->consumers > 0 ? REFUSAL_IN_USE : REFUSAL_NONE;
}

static bool retire(struct queue *queue, struct origin *origin, const struct mail *mail) {
    struct queue_report report;
    if (!queue_count_settled(queue, &report))
        return false;
    struct mail answer = {.kind = MAIL_REFUSED,
                          .sequence = mail->sequence,
                          .refused.why = check_conditions(queue, mail, &report)};
    if (!lifetime_may_end(queue))
        return false;
    if (answer.refused.why == REFUSAL_NONE) {
        answer = (struct mail){.kind = MAIL_COUNTED,
                               .sequence = mail->sequence,
                               .counted = {report.ready, report.consumers, queue->def->kept_index}};
        if (report.ready + report.unacked + report.delayed > 0)
            logger_write(&queue->loop->logger, LEVEL_INFO,
                         "%s is being deleted with %" PRIu64 " messages in it",
                         queue_label(queue->def).text,
                         report.ready + report.unacked + report.delayed);
        if (report.dead_letters > 0)
            logger_write(&queue->loop->logger, LEVEL_WARNING,
                         "%s is being deleted with %" PRIu64
                         " dead letters that no target has taken",
                         queue_label(queue->def).text, report.dead_letters);
        replica_flush(queue);
        uint64_t index = removal_retire(queue, mail->removal.if_empty);
        queue->changes_index = index != 0 ? index : queue->changes_index;
    }
    removal_release(queue);
    answer_when_committed(queue, origin, answer, true);
    return true;
}

bool removal_prepare(struct queue *queue, struct origin *origin, const struct letter *letter) {
    const struct mail *mail = &letter->mail;
    if (queue->last_batch_index != letter->after_index) { /* other mail kept it waiting too long */
        origin_refuse(queue, origin, mail, REFUSAL_LATE);
        return true;
    }
    removal_hold(queue, HOLD_MS);
    if (!queue_may_answer(queue, letter))
        return false;
    if (mail->kind == MAIL_RETIRE)
        return retire(queue, origin, mail);
    origin_answer(queue, origin, mail,
                  (struct mail){.kind = MAIL_HELD, .held = {queue->term, queue->last_batch_index}});
    return true;
}

bool removal_purge(struct queue *queue, struct origin *origin, const struct mail *mail) {
    if (mail->held.last_batch_index != queue->last_batch_index || mail->held.term != queue->term) {
        origin_refuse(queue, origin, mail, REFUSAL_OVERTAKEN);
        return true;
    }
    removal_release(queue);
    return queue->machine->handle(queue, origin, mail);
}
