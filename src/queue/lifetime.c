/* lifetime.c: when a queue is in use, and when it asks to be deleted: auto-delete and x-expires. */
#include "queue/core.h"

#include "base/numbers.h"

enum {
    IDLE_AFTER_MS = 1000,
    RECONNECTION_MS = 10000,
    /* The catalog deletes a retired queue at once, unless it has no majority. */
    RETIRED_FOR_MS = 10000,
    /* How long a deletion waits for dead letters that are getting nowhere. */
    PASSING_ON_PATIENCE_MS = 5000,
};

static uint64_t append_unused(struct queue *queue, uint64_t unused_ms,
                              enum log_durability durability) {
    queue->unused_before_ms = unused_ms;
    struct buffer body = {0};
    write_u64(&body, unused_ms);
    struct slice slice = buffer_take(&body);
    const uint8_t head = ENTRY_UNUSED;
    uint64_t index = log_append(queue->log, (struct bytes){&head, 1}, slice, durability);
    replica_count_churn(queue, slice.bytes.len, true);
    slice_release(&slice);
    return index;
}

void lifetime_take_over(struct queue *queue) {
    queue->used_ms = queue->loop->now_ms;
    queue->expires_ms = queue->settings.expires_ms;
    queue->is_idle = false;
    queue->deletion_index = queue->passing_on_until_ms = 0;
}

void lifetime_use(struct queue *queue) {
    queue->used_ms = queue->loop->now_ms;
    queue->is_idle = false;
    if (queue->unused_before_ms != 0)
        append_unused(queue, 0, LOG_LAZY);
}

/* Only time in which a client could have used the queue counts. After a crash, a change of leader,
 * a stall or the loss of the majority, it is not known how much that was, so it starts again. */
static uint64_t unused_ms(const struct queue *queue) {
    uint64_t since_ms = max_u64(queue->used_ms, queue->host->clock->serving_since_ms);
    return queue->unused_before_ms + subtract_saturating(queue->loop->now_ms, since_ms);
}

void lifetime_retire(struct queue *queue, bool empty) {
    queue->retired_empty = empty || (lifetime_is_retired(queue) && queue->retired_empty);
    queue->retired_until_ms = queue->loop->now_ms + RETIRED_FOR_MS;
}

bool lifetime_may_end(struct queue *queue) {
    if (queue->machine->is_passing_on == NULL || !queue->machine->is_passing_on(queue)) {
        queue->passing_on_until_ms = 0;
        return true;
    }
    if (queue->passing_on_until_ms == 0)
        queue->passing_on_until_ms = queue->loop->now_ms + PASSING_ON_PATIENCE_MS;
    if (queue->loop->now_ms >= queue->passing_on_until_ms)
        return true;
    queue_wake_at_loop_time(queue, queue->passing_on_until_ms);
    return false;
}

/* Only a deletion that someone has asked for gives up on dead letters. */
static bool owes_dead_letters(struct queue *queue) {
    struct queue_report report = {0};
    queue->machine->report(queue, &report);
    return report.dead_letters > 0 ||
           (queue->machine->is_passing_on != NULL && queue->machine->is_passing_on(queue));
}

static void ask_for_deletion(struct queue *queue) {
    if (owes_dead_letters(queue))
        return;
    lifetime_retire(queue, false);
    /* A leader that was frozen or cut off must not delete what its successor has in use. Only one
     * that still leads can commit an entry. */
    if (queue_is_replicated(queue))
        queue->deletion_index = append_unused(queue, queue->unused_before_ms, LOG_SYNC);
    else
        queue_post(queue, queue->host->node, (struct mail){.kind = MAIL_UNUSED});
}

/* A stop is not a disuse: the consumers did not choose to leave. */
static bool is_abandoned(const struct queue *queue) {
    return queue->def->auto_delete && queue->had_consumer && queue->consumers.count == 0 &&
           !queue->stopping;
}

void lifetime_consumer_left(struct queue *queue) {
    queue->had_consumer = true;
    lifetime_use(queue);
    if (is_abandoned(queue) && !lifetime_is_retired(queue))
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
    /* Some is left, so that clients have time to come back after the start. */
    uint64_t most_ms = subtract_saturating((uint64_t)queue->expires_ms, RECONNECTION_MS);
    append_unused(queue, min_u64(unused_ms(queue), most_ms), LOG_LAZY);
    queue->used_ms = queue->loop->now_ms;
}

void lifetime_work(struct queue *queue) {
    if (queue->expires_ms != queue->settings.expires_ms) { /* a new policy starts a new lease */
        queue->expires_ms = queue->settings.expires_ms;
        lifetime_use(queue);
    }
    if (lifetime_is_retired(queue) && queue->loop->now_ms >= queue->retired_until_ms) {
        queue->retired_until_ms = queue->deletion_index = 0;
        queue_wake(queue); /* the mail that has waited goes first */
        return;
    }
    if (queue->deletion_index != 0 && queue->deletion_index <= log_committed(queue->log)) {
        queue->deletion_index = 0;
        queue_post(queue, queue->host->node, (struct mail){.kind = MAIL_UNUSED});
    }
    if (queue->consumers.count == 0 && !lifetime_is_retired(queue)) {
        if (!queue->is_idle)
            go_idle(queue);
        if (is_abandoned(queue) || (!queue->stopping && has_expired(queue)))
            ask_for_deletion(queue);
    }
    if (lifetime_is_retired(queue))
        queue_wake_at_loop_time(queue, queue->retired_until_ms);
}
