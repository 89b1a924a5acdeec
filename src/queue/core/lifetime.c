/* lifetime.c: when a queue is in use, and when it asks to be deleted: auto-delete and x-expires. */
#include "queue/core/core.h"

#include "base/numbers.h"

#include <inttypes.h>

enum {
    IDLE_AFTER_MS = 1000,
    RECONNECTION_MS = 10000,
    /* Time for the node to check for a majority, and for the catalog to delete the queue. */
    ENDING_MS = 4000,
    WITHOUT_MAJORITY_POLL_MS = 1000,
    /* How long a deletion waits for dead letters that make no progress. */
    PASSING_ON_TIMEOUT_MS = 5000,
};

static void record_unused(struct queue *queue, uint64_t unused_ms) {
    queue->unused_before_ms = unused_ms;
    replica_append_number(queue, ENTRY_UNUSED, unused_ms, LOG_LAZY);
}

void lifetime_take_over(struct queue *queue) {
    queue->used_ms = queue->loop->now_ms;
    queue->expires_ms = queue->settings.expires_ms;
    queue->is_idle = false;
    queue->ending = ENDING_NOT;
    queue->passing_on_until_ms = 0;
}

void lifetime_use(struct queue *queue) {
    queue->used_ms = queue->loop->now_ms;
    queue->is_idle = false;
    if (queue->unused_before_ms != 0)
        record_unused(queue, 0);
}

/* Only time in which a client could have used the queue counts. That is unknown after a crash, a
 * change of leader, a stall or the loss of the majority, so the count then restarts. */
static uint64_t unused_ms(const struct queue *queue) {
    uint64_t since_ms = max_u64(queue->used_ms, queue->host->clock->serving_since_ms);
    return queue->unused_before_ms + subtract_saturating(queue->loop->now_ms, since_ms);
}

bool lifetime_may_end(struct queue *queue) {
    if (queue->machine->is_passing_on == NULL || !queue->machine->is_passing_on(queue)) {
        queue->passing_on_until_ms = 0;
        return true;
    }
    if (queue->passing_on_until_ms == 0)
        queue->passing_on_until_ms = queue->loop->now_ms + PASSING_ON_TIMEOUT_MS;
    if (queue->loop->now_ms >= queue->passing_on_until_ms)
        return true;
    queue_wake_at_loop_time(queue, queue->passing_on_until_ms);
    return false;
}

/* Auto-delete and x-expires wait for dead letters. Only an explicit deletion abandons them. */
static bool owes_dead_letters(struct queue *queue) {
    struct queue_report report = {0};
    queue->machine->report(queue, &report);
    return report.dead_letters > 0 ||
           (queue->machine->is_passing_on != NULL && queue->machine->is_passing_on(queue));
}

static void ask_for_deletion(struct queue *queue) {
    if (owes_dead_letters(queue))
        return;
    queue->ending_batch_index = queue->last_batch_index;
    if (queue->host->clock->serving_since_ms == UINT64_MAX) {
        queue->ending = ENDING_MISSED;
        queue_wake_at(queue, queue_now_ms(queue) + WITHOUT_MAJORITY_POLL_MS);
    } else if (!removal_holds_back(queue)) {
        queue->ending = ENDING_ASKED;
        removal_hold(queue, ENDING_MS);
        queue_post(queue, queue->host->node, (struct mail){.kind = MAIL_UNUSED});
    }
}

/* Consumers that a node's stop has closed do not trigger auto-delete. */
static bool is_abandoned(const struct queue *queue) {
    return queue->def->auto_delete && queue->had_consumer && queue->consumers.count == 0 &&
           !queue->stopping;
}

bool lifetime_is_ending(const struct queue *queue) {
    return (queue->ending == ENDING_ASKED || queue->ending == ENDING_RETIRED) &&
           queue->loop->now_ms < queue->held_until_ms;
}

void lifetime_consumer_left(struct queue *queue) {
    queue->had_consumer = true;
    lifetime_use(queue);
    if (queue->ending == ENDING_MISSED)
        queue->ending = ENDING_NOT;
    if (is_abandoned(queue) && queue->ending == ENDING_NOT && !removal_is_retired(queue))
        ask_for_deletion(queue);
}

static void go_idle(struct queue *queue) {
    uint64_t idle_at_ms = queue->used_ms + IDLE_AFTER_MS;
    if (!queue->stopping && queue->loop->now_ms < idle_at_ms)
        queue_wake_at_loop_time(queue, idle_at_ms);
    else
        queue->is_idle = queue->machine->idle == NULL || queue->machine->idle(queue);
}

static bool has_expired(struct queue *queue) {
    if (queue->expires_ms == UNLIMITED)
        return false;
    uint64_t left_ms = subtract_saturating((uint64_t)queue->expires_ms, unused_ms(queue));
    if (left_ms > 0)
        queue_wake_at_loop_time(queue, add_saturating(queue->loop->now_ms, left_ms));
    return left_ms == 0;
}

void lifetime_stop(struct queue *queue) {
    if (queue->consumers.count > 0 || queue->expires_ms == UNLIMITED ||
        !queue_outlives_restart(queue->def))
        return;
    /* Leave clients time to reconnect after the restart. */
    uint64_t most_ms = subtract_saturating((uint64_t)queue->expires_ms, RECONNECTION_MS);
    record_unused(queue, min_u64(unused_ms(queue), most_ms));
    queue->used_ms = queue->loop->now_ms;
}

void lifetime_end(struct queue *queue) {
    if (queue->ending != ENDING_ASKED || !lifetime_is_ending(queue))
        return;
    bool is_expired = queue->consumers.count == 0 && has_expired(queue);
    if (!is_expired && !is_abandoned(queue)) { /* a consumer has come */
        queue->ending = ENDING_NOT;
        removal_release(queue);
        return;
    }
    struct queue_report report;
    queue_report(queue, &report);
    uint64_t messages = report.ready + report.unacked + report.delayed;
    if (is_expired || messages > 0)
        logger_write(&queue->loop->logger, LEVEL_INFO, "deleting %s with %" PRIu64 " messages: %s",
                     queue_label(queue->def).text, messages,
                     is_expired ? "it has been unused for as long as its x-expires"
                                : "it is auto-delete, and its last consumer has left");
    queue->ending = ENDING_RETIRED;
    queue->ending_index = removal_retire(queue, false);
}

/* A failed deletion is retried only if the queue has taken no message since. */
static void review_missed_deletion(struct queue *queue) {
    if (queue->last_batch_index == queue->ending_batch_index)
        return;
    if (is_abandoned(queue))
        logger_write(&queue->loop->logger, LEVEL_WARNING,
                     "auto-delete %s could not be deleted when its last consumer left, and has "
                     "taken messages since: it stays until its next consumer leaves",
                     queue_label(queue->def).text);
    queue->ending = ENDING_NOT;
    queue->had_consumer = false;
}

static void go_on_ending(struct queue *queue) {
    if (queue->ending == ENDING_MISSED) {
        review_missed_deletion(queue);
    } else if (queue->ending == ENDING_RETIRED &&
               queue->ending_index <= log_committed(queue->log)) {
        queue->ending_index = UINT64_MAX; /* so that it is sent only once */
        queue_post(
            queue, queue->host->node,
            (struct mail){.kind = MAIL_RETIRED, .retirement.kept_index = queue->retired_mark - 1});
    }
}

void lifetime_resume(struct queue *queue) {
    if (queue->ending == ENDING_ASKED || queue->ending == ENDING_RETIRED) {
        queue->ending = ENDING_MISSED;
        lifetime_use(queue);
    }
}

void lifetime_work(struct queue *queue) {
    if (queue->expires_ms != queue->settings.expires_ms) { /* a new x-expires restarts the count */
        queue->expires_ms = queue->settings.expires_ms;
        lifetime_use(queue);
    }
    go_on_ending(queue);
    if (queue->consumers.count > 0 || removal_is_retired(queue) || queue->ending == ENDING_ASKED)
        return;
    if (!queue->is_idle)
        go_idle(queue);
    if (is_abandoned(queue) || (!queue->stopping && has_expired(queue)))
        ask_for_deletion(queue);
}
