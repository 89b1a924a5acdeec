/* lifetime.c: when a queue is in use, and when it asks to be deleted: auto-delete and x-expires. */
#include "queue/core.h"

#include "base/numbers.h"

enum {
    IDLE_AFTER_MS = 1000,
    /* The catalog deletes a retired queue at once, unless it has no majority. */
    RETIRED_FOR_MS = 10000,
    /* How long a deletion waits for dead letters that are getting nowhere. */
    PASSING_ON_PATIENCE_MS = 5000,
};

static uint64_t append_unused(struct queue *queue, uint64_t wall_ms,
                              enum log_durability durability) {
    queue->logged_unused_ms = wall_ms;
    struct buffer body = {0};
    write_u64(&body, wall_ms);
    struct slice slice = buffer_take(&body);
    const uint8_t head = ENTRY_UNUSED;
    uint64_t index = log_append(queue->log, (struct bytes){&head, 1}, slice, durability);
    replica_count_churn(queue, slice.bytes.len, true);
    slice_release(&slice);
    return index;
}

static void log_unused_since(struct queue *queue, uint64_t wall_ms) {
    if (queue->logged_unused_ms != wall_ms)
        append_unused(queue, wall_ms, LOG_LAZY);
}

void lifetime_take_over(struct queue *queue) {
    queue->used_ms = queue->logged_unused_ms != 0 ? queue->logged_unused_ms : queue->loop->wall_ms;
    queue->expires_ms = queue->settings.expires_ms;
    queue->is_idle = false;
    queue->deletion_index = queue->passing_on_until_ms = 0;
}

void lifetime_use(struct queue *queue) {
    queue->used_ms = queue->loop->wall_ms;
    queue->is_idle = false;
    log_unused_since(queue, 0);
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

static void ask_for_deletion(struct queue *queue) {
    if (!lifetime_may_end(queue))
        return;
    lifetime_retire(queue, false);
    /* A leader that was frozen or cut off must not delete what its successor has in use. Only one
     * that still leads can commit an entry. */
    if (queue_is_replicated(queue))
        queue->deletion_index = append_unused(queue, queue->used_ms, LOG_SYNC);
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
    if (!queue->stopping && queue->loop->wall_ms < idle_at_ms) {
        queue_wake_at(queue, idle_at_ms);
        return;
    }
    queue->is_idle = queue->machine->idle == NULL || queue->machine->idle(queue);
    if (!queue->stopping && queue_outlives_restart(queue->def) &&
        queue->settings.expires_ms != UNLIMITED)
        log_unused_since(queue, queue->used_ms);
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
        uint64_t ends_ms = queue->expires_ms == UNLIMITED
                               ? UINT64_MAX
                               : add_saturating(queue->used_ms, (uint64_t)queue->expires_ms);
        if (is_abandoned(queue) || queue->loop->wall_ms >= ends_ms)
            ask_for_deletion(queue);
        else
            queue_wake_at(queue, ends_ms);
    }
    if (lifetime_is_retired(queue))
        queue_wake_at_loop_time(queue, queue->retired_until_ms);
}
