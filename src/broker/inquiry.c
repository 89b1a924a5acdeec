#include "broker/inquiry.h"

#include "broker/proxy.h"
#include "cluster/clock.h"

struct inquiry {
    inquiry_callback *done; /* NULL once it is cancelled */
    void *context;
    uint64_t made_ms; /* of a purge */
    struct list_node in_broker;
    struct task failing;
    struct error error;
};

static void inquiry_free(struct inquiry *inquiry) {
    list_remove(&inquiry->in_broker);
    task_cancel(&inquiry->failing);
    free(inquiry);
}

static void conclude(struct inquiry *inquiry, const struct inquiry_answer *answer) {
    if (inquiry->done != NULL)
        inquiry->done(inquiry->context, answer);
    inquiry_free(inquiry);
}

static void report_failure(struct task *task) {
    struct inquiry *inquiry = container_of(task, struct inquiry, failing);
    conclude(inquiry, &(struct inquiry_answer){.error = &inquiry->error});
}

static request_done on_answer;

static void ask_to_hold(struct proxy *proxy, struct inquiry *inquiry) {
    proxy_request(proxy,
                  (struct mail){.kind = MAIL_ASK, .lane = ASK_HOLD, .position = inquiry->made_ms},
                  on_answer, inquiry);
}

/* A purge has two steps (queue/core/removal.c). True if another has begun. */
static bool go_on_purging(struct proxy *proxy, struct inquiry *inquiry, const struct mail *question,
                          const struct mail *answer) {
    if (answer->refusal == REFUSAL_OVERTAKEN)
        ask_to_hold(proxy, inquiry);
    else if (answer->refusal == REFUSAL_NONE && question->lane == ASK_HOLD)
        proxy_request(proxy,
                      (struct mail){.kind = MAIL_ASK,
                                    .lane = ASK_PURGE,
                                    .position = answer->position,
                                    .total = answer->total},
                      on_answer, inquiry);
    else
        return false;
    return true;
}

static void on_answer(struct proxy *proxy, const struct request *request, const struct mail *answer,
                      const struct error *failure) {
    struct inquiry *inquiry = request->context;
    if (inquiry->done == NULL) {
        inquiry_free(inquiry);
        return;
    }
    if (failure == NULL && go_on_purging(proxy, inquiry, &request->mail, answer))
        return;
    if (failure == NULL && answer->refusal == REFUSAL_NONE) {
        conclude(inquiry, &(struct inquiry_answer){.messages = answer->total,
                                                   .consumers = answer->limit,
                                                   .page = answer->payload,
                                                   .next_position = answer->position,
                                                   .kept_index = answer->position});
        return;
    }
    if (failure != NULL)
        inquiry->error = *failure;
    else
        proxy_refusal(proxy, answer->refusal, &inquiry->error);
    task_schedule(proxy->broker->loop, &inquiry->failing);
}

struct inquiry *inquiry_start(struct broker *broker, struct queue_def *queue,
                              const struct question *question, inquiry_callback *done,
                              void *context) {
    struct inquiry *inquiry = memory_zalloc(sizeof *inquiry);
    inquiry->done = done;
    inquiry->context = context;
    inquiry->failing = (struct task){.run = report_failure, .phase = PHASE_MAIL};
    list_push_back(&broker->inquiries, &inquiry->in_broker);
    if (question->kind == ASK_PURGE &&
        (queue->type == QUEUE_STREAM || queue->type == QUEUE_DELAY)) {
        error_set(&inquiry->error, REPLY_NOT_IMPLEMENTED,
                  "queue.purge not supported by %s queues %s",
                  queue->type == QUEUE_STREAM ? "stream" : "delay", queue_label(queue).text);
        task_schedule(broker->loop, &inquiry->failing);
        return inquiry;
    }
    if (question->kind == ASK_PURGE) {
        inquiry->made_ms = clock_request_ms(broker->parts.clock);
        ask_to_hold(proxy_for(broker, queue, PROXY_WRITER), inquiry);
        return inquiry;
    }
    uint32_t limit = question->limit < BATCH_MAX_MESSAGES ? question->limit : BATCH_MAX_MESSAGES;
    proxy_request(
        proxy_for(broker, queue, PROXY_WRITER),
        (struct mail){.kind = MAIL_ASK,
                      .lane = question->kind,
                      .flags = (question->if_unused ? MAIL_IF_UNUSED : 0) |
                               (question->if_empty ? MAIL_IF_EMPTY : 0) |
                               (question->by_time ? MAIL_BY_TIME : 0),
                      .position = question->by_time
                                      ? clock_from_date_ms(broker->parts.clock, question->position)
                                      : question->position,
                      .count = limit > 0 ? limit : 1},
        on_answer, inquiry);
    return inquiry;
}

void inquiry_cancel(struct inquiry **inquiry) {
    if (*inquiry != NULL)
        (*inquiry)->done = NULL;
    *inquiry = NULL;
}

void inquiries_free(struct broker *broker) {
    for (struct list_node *n; (n = list_first(&broker->inquiries)) != NULL;)
        inquiry_free(container_of(n, struct inquiry, in_broker));
}
