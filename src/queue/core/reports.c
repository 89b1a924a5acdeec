/* reports.c: answers the consumers that have asked where they stand, or to be drained. An answer
 * follows the deliveries that their credit allowed. */
#include "queue/core/reports.h"

#include "base/numbers.h"

static void answer(struct queue *queue, struct consumer *consumer, uint64_t available) {
    list_remove(&consumer->in_reporting);
    if (consumer->drains) {
        consumer->sent = max_u64(consumer->sent, consumer->limit);
        consumers_update(&queue->consumers, consumer);
    }
    origin_post(queue, consumer->origin,
                (struct mail){.kind = MAIL_DRAINED,
                              .consumer = consumer->id,
                              .drained = {consumer->sent, consumer->report, available}});
}

void reports_answer_due(struct queue *queue, bool has_no_more,
                        uint64_t (*available)(struct queue *, const struct consumer *)) {
    struct consumers *set = &queue->consumers;
    for (struct list_node *n = list_first(&set->reporting), *next; n != NULL; n = next) {
        struct consumer *consumer = container_of(n, struct consumer, in_reporting);
        next = list_next(&set->reporting, n);
        uint64_t count = available(queue, consumer);
        bool waits_its_turn = set->single && set->active != NULL && set->active != consumer;
        if (!consumer->is_away && (!consumer->drains || consumer->sent >= consumer->limit ||
                                   has_no_more || count == 0 || waits_its_turn))
            answer(queue, consumer, count);
    }
}
