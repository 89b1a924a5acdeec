#include "broker/inquiry.h"

#include "base/numbers.h"
#include "broker/audit/changes.h"
#include "broker/proxy.h"
#include "cluster/clock.h"

struct inquiry {
    inquiry_callback *done; /* NULL once it is cancelled */
    void *context;
    uint64_t made_ms; /* of a purge */
    uint64_t queue_id;
    struct actor *actor; /* of inquiry_purge; owned */
    struct list_node in_broker;
    struct task failing;
    struct error error;
};

static void inquiry_free(struct inquiry *inquiry) {
    list_remove(&inquiry->in_broker);
    task_cancel(&inquiry->failing);
    free(inquiry->actor);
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

static struct inquiry_answer result_of(const struct mail *answer) {
    if (answer->kind == MAIL_END)
        return (struct inquiry_answer){.messages = answer->end.next_offset,
                                       .next_position = answer->end.last_batch_offset,
                                       .first_offset = answer->end.first_offset};
    if (answer->kind == MAIL_PAGE)
        return (struct inquiry_answer){.messages = answer->page.total,
                                       .page = answer->payload,
                                       .next_position = answer->page.next_position};
    return (struct inquiry_answer){.messages = answer->counted.messages,
                                   .consumers = answer->counted.consumers,
                                   .kept_index = answer->counted.kept_index};
}

static struct mail mail_of(const struct broker *broker, const struct question *question) {
    if (question->kind == ASK_DECLARE)
        return (struct mail){.kind = MAIL_DECLARE};
    if (question->kind == ASK_STREAM_END)
        return (struct mail){.kind = MAIL_FIND_END};
    if (question->kind == ASK_DISPOSE)
        return (struct mail){.kind = MAIL_DISPOSE, .dispose = {question->position, question->how}};
    if (question->kind == ASK_TRACKING)
        return (struct mail){.kind = MAIL_TRACKING,
                             .tracking.subject = question->subject,
                             .payload = slice_copy(question->name)};
    if (question->kind == ASK_RETIRE)
        return (struct mail){
            .kind = MAIL_RETIRE,
            .removal = {question->position, question->if_unused, question->if_empty}};
    uint64_t position = question->by_time
                            ? clock_from_date_ms(broker->parts.clock, question->position)
                            : question->position;
    uint32_t limit = (uint32_t)max_u64(min_u64(question->limit, BATCH_MAX_MESSAGES), 1);
    return (struct mail){.kind = MAIL_BROWSE,
                         .payload = slice_copy(question->query),
                         .browse = {position, limit, question->by_time, question->shows_all}};
}

static request_done on_answer;

static void ask_to_hold(struct proxy *proxy, struct inquiry *inquiry) {
    proxy_request(proxy, (struct mail){.kind = MAIL_HOLD, .removal.made_ms = inquiry->made_ms},
                  on_answer, inquiry);
}

/* A purge has two steps (queue/core/removal.c). Returns true if another step was sent. */
static bool go_on_purging(struct proxy *proxy, struct inquiry *inquiry, const struct mail *answer) {
    if (mail_refusal(answer) == REFUSAL_OVERTAKEN)
        ask_to_hold(proxy, inquiry);
    else if (answer->kind == MAIL_HELD)
        proxy_request(proxy, (struct mail){.kind = MAIL_PURGE, .held = answer->held}, on_answer,
                      inquiry);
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
    if (failure == NULL && go_on_purging(proxy, inquiry, answer))
        return;
    if (failure == NULL && answer->kind != MAIL_REFUSED) {
        struct inquiry_answer result = result_of(answer);
        if (inquiry->actor != NULL && answer->kind == MAIL_COUNTED)
            audit_add_purge(proxy->broker, inquiry->actor, inquiry->queue_id, result.messages);
        conclude(inquiry, &result);
        return;
    }
    if (failure != NULL)
        inquiry->error = *failure;
    else
        proxy_refusal(proxy, answer->refused.why, &inquiry->error);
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
    if (question->kind == ASK_PURGE && !queue_traits(queue)->hands_out) {
        error_set(&inquiry->error, REPLY_NOT_IMPLEMENTED,
                  "queue.purge not supported by %s queues %s", queue_traits(queue)->name,
                  queue_label(queue).text);
        task_schedule(broker->loop, &inquiry->failing);
        return inquiry;
    }
    if (question->kind == ASK_PURGE) {
        inquiry->made_ms = clock_request_ms(broker->parts.clock);
        ask_to_hold(proxy_for(broker, queue, PROXY_WRITER), inquiry);
        return inquiry;
    }
    proxy_request(proxy_for(broker, queue, PROXY_WRITER), mail_of(broker, question), on_answer,
                  inquiry);
    return inquiry;
}

struct inquiry *inquiry_purge(struct broker *broker, struct queue_def *queue, struct actor actor,
                              inquiry_callback *done, void *context) {
    struct inquiry *inquiry =
        inquiry_start(broker, queue, &(struct question){.kind = ASK_PURGE}, done, context);
    inquiry->queue_id = queue->id;
    inquiry->actor = memory_alloc(sizeof actor);
    *inquiry->actor = actor;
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
