/* proxy_batches.c: gathers a turn's publishes and settlements for one queue. */
#include "broker/proxy.h"

#include "base/numbers.h"
#include "broker/alarms.h"
#include "broker/session_state.h"
#include "catalog/route.h"

enum {
    BATCH_BYTES = 120 * 1024,

    MEETS_DELETION_MS = 2000,
    /* What the proxy, the queue and the store each keep of a batch, added up. */
    BATCH_OVERHEAD_BYTES = 1024,
    WIDE_FAN_OUT = 8, /* references to a record, of which each queue takes one or two */
};

static uint8_t lane_of(const struct proxy *proxy, const struct message *message) {
    uint8_t unset = queue_traits(proxy->def)->default_priority;
    return (uint8_t)min_u64(message->has_priority ? message->priority : unset, proxy->max_priority);
}

static bool is_durable_in(const struct proxy *proxy, const struct message *message) {
    const struct queue_def *def = proxy->def;
    return queue_traits(def)->is_replicated || (message->persistent && queue_outlives_restart(def));
}

/* A publish that races with the deletion of its queue counts as unroutable, and is confirmed. One
 * that has waited long is nacked instead: its queue existed when it was published. */
static bool met_deletion(const struct proxy *proxy, const struct request *request) {
    enum when_full when_full = request->mail.enqueue.when_full;
    return proxy->is_deleted && when_full != WHEN_FULL_REFUSE &&
           when_full != WHEN_FULL_REFUSE_MOVE &&
           proxy->broker->loop->now_ms - request->made_ms < MEETS_DELETION_MS;
}

static void on_stored(struct proxy *proxy, const struct request *request, const struct mail *answer,
                      const struct error *failure) {
    uint32_t left = request->mail.enqueue.count;
    uint32_t stored = answer != NULL                 ? answer->stored.count
                      : met_deletion(proxy, request) ? left
                                                     : 0;
    bool is_shed = failure != NULL && failure->code == REPLY_RESOURCE_ERROR; /* by stalls.c */
    struct publisher_run *runs = request->context;
    stalls_note_ended(proxy, request->mail.payload.bytes.len, answer != NULL);
    for (const struct publisher_run *run = runs; left > 0; left -= run->count, run++) {
        uint32_t stored_of_run = (uint32_t)min_u64(stored, run->count);
        stored -= stored_of_run;
        proxy->broker->unstored_bytes -= run->record_bytes;
        struct session *session = session_find(proxy->broker, run->session);
        if (session == NULL)
            continue;
        if (stored_of_run < run->count && session->handler->refused != NULL)
            session->handler->refused(
                session->context,
                &(struct refusal_of_run){proxy->def, failure,
                                         run->first_number == 0 ? 0
                                                                : run->first_number + stored_of_run,
                                         run->count - stored_of_run});
        if (run->first_number == 0 && is_shed && session->handler->cancelled != NULL)
            session_cancel_later(session, (struct bytes){0}, CANCEL_PUBLISH_DROPPED, failure);
        session_note_stored(session, run, stored_of_run);
    }
    free(runs);
}

static void send_batch(struct proxy *proxy, struct open_batch *batch, struct slice records) {
    for (struct publisher_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        flow_add(run->flow, proxy->broker->loop, COUNT_PUBLISH, run->count);
        flow_release(&run->flow);
    }
    stalls_note_sent(proxy, records.bytes.len);
    proxy_queue_request(
        proxy, (struct mail){.kind = MAIL_ENQUEUE, .enqueue = batch->contents, .payload = records},
        on_stored, batch->runs);
    *batch = (struct open_batch){.contents.lane = batch->contents.lane};
}

static void seal_batch(struct proxy *proxy, struct open_batch *batch) {
    if (batch->contents.count == 0)
        return;
    proxy->usual_batch_bytes = batch->records.len;
    send_batch(proxy, batch, buffer_take(&batch->records));
}

static struct open_batch *batch_for(struct proxy *proxy, uint8_t lane) {
    for (size_t i = 0; i < proxy->batch_count; i++)
        if (proxy->batches[i].contents.lane == lane)
            return &proxy->batches[i];
    if (proxy->is_ordered && proxy->batch_count > 0) /* a key's order outranks priorities */
        seal_batch(proxy, &proxy->batches[--proxy->batch_count]);
    proxy->batches = array_reserve(proxy->batches, &proxy->batch_capacity, proxy->batch_count + 1,
                                   sizeof *proxy->batches);
    proxy->batches[proxy->batch_count] = (struct open_batch){.contents.lane = lane};
    task_schedule(proxy->broker->loop, &proxy->task);
    return &proxy->batches[proxy->batch_count++];
}

static void note_publisher(struct proxy *proxy, struct open_batch *batch,
                           const struct publisher *publisher, uint64_t number,
                           uint32_t record_bytes) {
    struct publisher_run *run = batch->run_count == 0 ? NULL : &batch->runs[batch->run_count - 1];
    if (run == NULL || run->publisher != publisher->number ||
        number != (run->first_number == 0 ? 0 : run->first_number + run->count)) {
        batch->runs =
            array_reserve(batch->runs, &batch->run_capacity, batch->run_count + 1, sizeof *run);
        run = &batch->runs[batch->run_count++];
        *run = (struct publisher_run){.session = publisher->session,
                                      .first_number = number,
                                      .publisher = publisher->number,
                                      .flow = flow_of_publishes(publisher, proxy)};
    }
    run->count++;
    run->record_bytes += record_bytes;
}

void proxy_publish(struct proxy *proxy, const struct message *message, struct bytes *record,
                   const struct publisher *publisher, uint64_t number) {
    uint32_t record_bytes = (uint32_t)record->len;
    struct open_batch *batch = batch_for(proxy, lane_of(proxy, message));
    bool is_durable = is_durable_in(proxy, message);
    bool shared = record_bytes >= SHARED_RECORD_BYTES && message->record.block != NULL;
    const struct message_identity *identity = message->identity;
    /* A batch is read and deleted as a whole, so its messages must be due together. */
    int64_t delay_ms = proxy->def->type == QUEUE_DELAY ? route_delay_ms(message->headers) : 0;
    if (shared || batch->delay_ms != delay_ms || identity != NULL ||
        batch->contents.count >= proxy->batch_messages ||
        batch->records.len + record_bytes > BATCH_BYTES ||
        batch->contents.is_durable != is_durable || batch->contents.when_full != message->when_full)
        seal_batch(proxy, batch);

    batch->delay_ms = delay_ms;
    batch->contents.is_durable = is_durable;
    batch->contents.has_ttl |= message->has_ttl;
    batch->contents.when_full = message->when_full;
    if (batch->contents.count++ == 0)
        alarms_expect(proxy->broker->parts.alarms, BATCH_OVERHEAD_BYTES);
    batch->contents.body_bytes += (uint32_t)message->body.len;
    note_publisher(proxy, batch, publisher, number, record_bytes);
    proxy->broker->unstored_bytes += record_bytes;
    if (identity != NULL) {
        batch->contents.producer = identity->producer;
        batch->contents.serial = identity->serial;
    }
    if (shared) {
        batch->contents.is_fanned_out = message->record.block->references > WIDE_FAN_OUT;
        send_batch(proxy, batch, slice_retain(message->record));
        return;
    }
    /* A second message means a burst, which is likely to be as long as the last. */
    if (batch->contents.count == 2)
        buffer_reserve(&batch->records, proxy->usual_batch_bytes);
    uint8_t *copy = buffer_extend(&batch->records, record_bytes);
    if (record->data != NULL)
        memcpy(copy, record->data, record_bytes);
    else
        bytes_put(message_store_prefix(copy, message), message->body);
    if (identity != NULL)
        seal_batch(proxy, batch);
    else
        record->data = copy;
}

static void seal_settled(struct proxy *proxy) {
    if (proxy->settling.count == 0)
        return;
    write_settled_run(&proxy->settled, proxy->settling);
    proxy->settling.count = 0;
    struct mail mail = {.kind = MAIL_SETTLE, .payload = buffer_take(&proxy->settled)};
    /* Mail to a local classic queue cannot be lost unless that moves, so it needs no answer. */
    if (!queue_traits(proxy->def)->is_replicated && proxy->state == PROXY_ATTACHED &&
        proxy->target == proxy->broker->self && proxy->def->relocation.to == 0)
        proxy_tell(proxy, mail);
    else
        proxy_queue_request(proxy, mail, NULL, NULL);
}

void proxy_seal(struct proxy *proxy) {
    size_t count = proxy->batch_count;
    proxy->batch_count = 0;
    for (size_t i = 0; i < count; i++)
        seal_batch(proxy, &proxy->batches[i]);
    seal_settled(proxy);
}
