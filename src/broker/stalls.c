/* stalls.c: bounds the publishes that wait for queues which do not answer, such as one without a
 * majority. Left alone they would raise the memory alarm, and so block every other queue. None of
 * them has been confirmed. */
#include "broker/proxy.h"

#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/session_state.h"

#include <inttypes.h>

enum {
    STALL_MS = 2000, /* longer than a change of leader takes */
    CHECK_EVERY_MS = 500,
    REQUEST_BYTES = 256, /* what a batch costs besides its records */
    /* Shares of the memory watermark: for publishers that have left, and for all. */
    ABANDONED_SHARE = 8,
    TOTAL_SHARE = 4,
    MOST_ABANDONED_BYTES = 32 * 1024 * 1024,
};

static struct link *link_of(struct list_node *node) {
    return node == NULL ? NULL : container_of(node, struct link, in_stalls);
}

static uint64_t abandoned_budget(const struct broker *broker) {
    return min_u64(alarms_memory_limit_bytes(broker->parts.alarms) / ABANDONED_SHARE,
                   MOST_ABANDONED_BYTES);
}

static bool is_abandoned(const struct broker *broker, const struct request *request) {
    const struct publisher_run *run = request->context;
    for (uint32_t left = request->mail.count; left > 0; left -= run->count, run++)
        if (session_find(broker, run->session) != NULL)
            return false;
    return true;
}

static bool spend(uint64_t *budget, uint64_t bytes) {
    bool fits = bytes <= *budget;
    *budget = subtract_saturating(*budget, bytes);
    return fits;
}

struct budgets {
    uint64_t abandoned, total;
};

/* The oldest stay. A queue that has a leader is only slow, so its live publishers are left to wait.
 */
static bool is_excess(struct link *link, const struct request *request, void *context) {
    struct budgets *budgets = context;
    if (request->mail.kind != MAIL_ENQUEUE)
        return false;
    const struct slice *records = &request->mail.payload;
    uint64_t bytes = REQUEST_BYTES + records->bytes.len / records->block->references;
    if (is_abandoned(link->broker, request))
        return !spend(&budgets->abandoned, bytes) || !spend(&budgets->total, bytes);
    return link->state != LINK_ATTACHED && !spend(&budgets->total, bytes);
}

static void shed(struct broker *broker) {
    struct stalls *stalls = &broker->stalls;
    struct budgets budgets = {abandoned_budget(broker),
                              alarms_memory_limit_bytes(broker->parts.alarms) / TOTAL_SHARE};
    if (stalls->bytes <= budgets.abandoned)
        return;
    for (struct link *link = link_of(list_first(&stalls->stalled)), *next; link != NULL;
         link = next) {
        next = link_of(list_next(&stalls->stalled, &link->in_stalls));
        struct error why;
        error_set(&why, REPLY_RESOURCE_ERROR, "%s does not answer, and too much is waiting for it",
                  queue_label(link->def).text);
        uint64_t before = link->unstored_bytes;
        link_fail_requests(link, is_excess, &budgets, &why);
        if (link->unstored_bytes < before)
            logger_write(&broker->loop->logger, LEVEL_WARNING,
                         "gave up on %" PRIu64 " bytes of unconfirmed publishes: %s",
                         before - link->unstored_bytes, error_detail(&why));
    }
    stalls->bytes_when_shed = stalls->bytes;
}

static void check(struct timer *timer) {
    struct broker *broker = container_of(timer, struct broker, stalls.timer);
    struct stalls *stalls = &broker->stalls;
    for (struct link *link; (link = link_of(list_first(&stalls->waiting))) != NULL &&
                            broker->loop->now_ms - link->waiting_since_ms >= STALL_MS;) {
        list_remove(&link->in_stalls);
        list_push_back(&stalls->stalled, &link->in_stalls);
        link->is_stalled = true;
        stalls->bytes += link->unstored_bytes;
    }
    shed(broker);
    if (!list_is_empty(&stalls->waiting) || !list_is_empty(&stalls->stalled))
        timer_start(broker->loop, timer, CHECK_EVERY_MS);
}

static void start_waiting(struct link *link) {
    struct broker *broker = link->broker;
    link->waiting_since_ms = broker->loop->now_ms;
    list_push_back(&broker->stalls.waiting, &link->in_stalls);
    broker->stalls.timer.run = check;
    if (!timer_is_running(&broker->stalls.timer))
        timer_start(broker->loop, &broker->stalls.timer, STALL_MS);
}

void stalls_note_sent(struct link *link, size_t record_bytes) {
    struct broker *broker = link->broker;
    struct stalls *stalls = &broker->stalls;
    if (link->unstored_bytes == 0)
        start_waiting(link);
    link->unstored_bytes += REQUEST_BYTES + record_bytes;
    if (!link->is_stalled)
        return;
    stalls->bytes += REQUEST_BYTES + record_bytes;
    if (stalls->bytes > stalls->bytes_when_shed + abandoned_budget(broker) / 2)
        timer_start(broker->loop, &stalls->timer, 0);
}

void stalls_note_ended(struct link *link, size_t record_bytes, bool was_answered) {
    struct stalls *stalls = &link->broker->stalls;
    link->unstored_bytes -= REQUEST_BYTES + record_bytes;
    if (link->is_stalled)
        stalls->bytes -= REQUEST_BYTES + record_bytes;
    if (!was_answered && link->unstored_bytes > 0)
        return;
    if (link->is_stalled)
        stalls->bytes -= link->unstored_bytes;
    stalls->bytes_when_shed = min_u64(stalls->bytes_when_shed, stalls->bytes);
    link->is_stalled = false;
    list_remove(&link->in_stalls);
    if (link->unstored_bytes > 0)
        start_waiting(link);
}

bool broker_stalled_publishes(const struct broker *broker, const struct queue_def *queue,
                              struct stalled_publishes *stalled) {
    const struct resident *resident = queue->attachment;
    const struct link *link = resident == NULL ? NULL : resident->links[LINK_WRITER];
    if (link == NULL || !link->is_stalled)
        return false;
    *stalled =
        (struct stalled_publishes){.bytes = link->unstored_bytes,
                                   .waited_ms = broker->loop->now_ms - link->waiting_since_ms,
                                   .has_leader = link->state == LINK_ATTACHED};
    return true;
}
