/* lifetime.c: when a queue is in use, and when it asks to be deleted: auto-delete and x-expires. */
#include "queue/core.h"

#include "base/numbers.h"

enum {
    IDLE_AFTER_MS = 1000,
    /* The catalog deletes a retired queue at once, unless it has no majority. */
    RETIRED_FOR_MS = 10000,
};

static void log_unused_since(struct queue *queue, uint64_t wall_ms) {
    if (queue->logged_unused_ms == wall_ms)
        return;
    queue->logged_unused_ms = wall_ms;
    struct buffer body = {0};
    write_u64(&body, wall_ms);
    struct slice slice = buffer_take(&body);
    const uint8_t head = ENTRY_UNUSED;
    log_append(queue->log, (struct bytes){&head, 1}, slice, LOG_LAZY);
    replica_count_churn(queue, slice.bytes.len, true);
    slice_release(&slice);
}

void lifetime_take_over(struct queue *queue) {
    queue->used_ms = queue->logged_unused_ms != 0 ? queue->logged_unused_ms : queue->loop->wall_ms;
    queue->expires_ms = queue->settings.expires_ms;
    queue->is_idle = false;
}

void lifetime_use(struct queue *queue) {
    queue->used_ms = queue->loop->wall_ms;
    queue->is_idle = false;
    log_unused_since(queue, 0);
}

void lifetime_retire(struct queue *queue, bool empty) {
    queue->retired_until_ms = queue->loop->now_ms + RETIRED_FOR_MS;
    queue->retired_empty = empty;
}

static void ask_for_deletion(struct queue *queue) {
    lifetime_retire(queue, false);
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
        queue->retired_until_ms = 0;
        queue_wake(queue); /* for the mail that has waited */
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
