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

static struct proxy *proxy_of(struct list_node *node) {
    return node == NULL ? NULL : container_of(node, struct proxy, in_stalls);
}

static uint64_t abandoned_budget(const struct broker *broker) {
    return min_u64(alarms_memory_limit_bytes(broker->parts.alarms) / ABANDONED_SHARE,
                   MOST_ABANDONED_BYTES);
}

static bool is_abandoned(const struct broker *broker, const struct request *request) {
    const struct publisher_run *run = request->context;
    for (uint32_t left = request->mail.enqueue.count; left > 0; left -= run->count, run++)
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

/* The oldest batches are kept. A queue that has a leader is only slow, so batches of open sessions
 * keep waiting. */
static bool is_excess(struct proxy *proxy, const struct request *request, void *context) {
    struct budgets *budgets = context;
    if (request->mail.kind != MAIL_ENQUEUE)
        return false;
    const struct slice *records = &request->mail.payload;
    uint64_t bytes = REQUEST_BYTES + records->bytes.len / records->block->references;
    if (is_abandoned(proxy->broker, request))
        return !spend(&budgets->abandoned, bytes) || !spend(&budgets->total, bytes);
    return proxy->state != PROXY_ATTACHED && !spend(&budgets->total, bytes);
}

static void shed(struct broker *broker) {
    struct stalls *stalls = &broker->stalls;
    struct budgets budgets = {abandoned_budget(broker),
                              alarms_memory_limit_bytes(broker->parts.alarms) / TOTAL_SHARE};
    if (stalls->bytes <= budgets.abandoned)
        return;
    for (struct proxy *proxy = proxy_of(list_first(&stalls->stalled)), *next; proxy != NULL;
         proxy = next) {
        next = proxy_of(list_next(&stalls->stalled, &proxy->in_stalls));
        struct error why;
        error_set(&why, REPLY_RESOURCE_ERROR, "%s does not answer, and too much is waiting for it",
                  queue_label(proxy->def).text);
        uint64_t before = proxy->unstored_bytes;
        proxy_fail_requests(proxy, is_excess, &budgets, &why);
        if (proxy->unstored_bytes < before)
            logger_write(&broker->loop->logger, LEVEL_WARNING,
                         "gave up on %" PRIu64 " bytes of unconfirmed publishes: %s",
                         before - proxy->unstored_bytes, error_detail(&why));
    }
    stalls->bytes_when_shed = stalls->bytes;
}

static void check(struct timer *timer) {
    struct broker *broker = container_of(timer, struct broker, stalls.timer);
    struct stalls *stalls = &broker->stalls;
    for (struct proxy *proxy; (proxy = proxy_of(list_first(&stalls->waiting))) != NULL &&
                              broker->loop->now_ms - proxy->waiting_since_ms >= STALL_MS;) {
        list_remove(&proxy->in_stalls);
        list_push_back(&stalls->stalled, &proxy->in_stalls);
        proxy->is_stalled = true;
        stalls->bytes += proxy->unstored_bytes;
    }
    shed(broker);
    if (!list_is_empty(&stalls->waiting) || !list_is_empty(&stalls->stalled))
        timer_start(broker->loop, timer, CHECK_EVERY_MS);
}

static void start_waiting(struct proxy *proxy) {
    struct broker *broker = proxy->broker;
    proxy->waiting_since_ms = broker->loop->now_ms;
    list_push_back(&broker->stalls.waiting, &proxy->in_stalls);
    broker->stalls.timer.run = check;
    if (!timer_is_running(&broker->stalls.timer))
        timer_start(broker->loop, &broker->stalls.timer, STALL_MS);
}

void stalls_note_sent(struct proxy *proxy, size_t record_bytes) {
    struct broker *broker = proxy->broker;
    struct stalls *stalls = &broker->stalls;
    if (proxy->unstored_bytes == 0)
        start_waiting(proxy);
    proxy->unstored_bytes += REQUEST_BYTES + record_bytes;
    if (!proxy->is_stalled)
        return;
    stalls->bytes += REQUEST_BYTES + record_bytes;
    if (stalls->bytes > stalls->bytes_when_shed + abandoned_budget(broker) / 2)
        timer_start(broker->loop, &stalls->timer, 0);
}

void stalls_note_ended(struct proxy *proxy, size_t record_bytes, bool was_answered) {
    struct stalls *stalls = &proxy->broker->stalls;
    proxy->unstored_bytes -= REQUEST_BYTES + record_bytes;
    if (proxy->is_stalled)
        stalls->bytes -= REQUEST_BYTES + record_bytes;
    if (!was_answered && proxy->unstored_bytes > 0)
        return;
    if (proxy->is_stalled)
        stalls->bytes -= proxy->unstored_bytes;
    stalls->bytes_when_shed = min_u64(stalls->bytes_when_shed, stalls->bytes);
    proxy->is_stalled = false;
    list_remove(&proxy->in_stalls);
    if (proxy->unstored_bytes > 0)
        start_waiting(proxy);
}

bool broker_stalled_publishes(const struct broker *broker, const struct queue_def *queue,
                              struct stalled_publishes *stalled) {
    const struct resident *resident = queue->attachment;
    const struct proxy *proxy = resident == NULL ? NULL : resident->proxies[PROXY_WRITER];
    if (proxy == NULL || !proxy->is_stalled)
        return false;
    *stalled =
        (struct stalled_publishes){.bytes = proxy->unstored_bytes,
                                   .waited_ms = broker->loop->now_ms - proxy->waiting_since_ms,
                                   .has_leader = proxy->state == PROXY_ATTACHED};
    return true;
}
